from hypothesis import example, given, settings
from hypothesis import strategies as st

from jobqueue.classad import shapes

OPERANDS = [
    b'"a"',
    b'"\'"',
    b'"//"',
    b'"\\""',
    b'"2020-01-01"',
    b"'a\"b'",
    b"x",
    b"x7",
    b"0",
    b"18",
    b"-018",
    b"-017",
    b"2.5e9",
]
JUNK = [b'"', b"'", b"\\", b"\0", b"/*", b"*/", b"//", b"(", b")", b"0x", b"9", b".", b" ", b"\xe9"]
EXPRESSIONS = st.recursive(
    st.sampled_from(OPERANDS),
    lambda inner: st.builds(
        lambda form, one, other: form % (one, other),
        st.sampled_from([b"%s + %s", b"{%s, %s}", b"absTime(%s) > %s", b"f(%s)[%s]", b"%s /* %s */", b"%s%s"]),
        inner,
        inner,
    ),
    max_leaves=4,
)
DAMAGED = st.builds(
    lambda value, at, junk: value[:at] + junk + value[at:], EXPRESSIONS, st.integers(0, 20), st.sampled_from(JUNK)
)


@settings(max_examples=1500)
@given(st.lists(EXPRESSIONS | DAMAGED, min_size=1, max_size=3))
@example([b'x + "a', b'b" + 1'])
@example([b'relTime("")', b"-08"])
@example([b"(" * 200 + b"7" + b")" * 200])
def test_shapes_tell_exactly_what_the_parser_does(values):
    assert shapes.are_sound(values) == all(map(shapes.is_sound, values))


def test_values_of_one_shape_are_parsed_once(monkeypatch):
    asked, is_sound = [], shapes.is_sound
    monkeypatch.setattr(shapes, "is_sound", lambda value: asked.append(value) or is_sound(value))
    assert shapes.are_sound([b'OnlyHere == "node%d" && Memory > %d' % (number, number) for number in range(1, 999)])
    assert len(asked) == 1
