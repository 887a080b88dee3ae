"""Values as ``condor_q -xml`` writes them."""

import re
from html import escape

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.text import printable, to_bytes, to_text

_KEYWORDS = {b"true": '<b v="t"/>', b"false": '<b v="f"/>', values.UNDEFINED: "<un/>", values.ERROR: "<er/>"}
_UNUSUAL = re.compile(rb"[^ -\[\]-~]")
_LETTERS = {code: bytes([letter]) for code, letter in zip(b"\a\b\f\n\r\t\v\\", b"abfnrtv\\", strict=True)}


def xml_text(value: Value) -> str:
    return _KEYWORDS.get(value.lower()) or _element(values.decode(value), 1)


def _element(value: object, depth: int) -> str:
    match value:
        case None | bool():
            return _KEYWORDS[values.encode(value)]
        case int():
            return f"<i>{value}</i>"
        case float():
            return f"<r>{value:.15E}</r>" if value else "<r>0.0</r>"
        case str():
            return f"<s>{_escaped(to_text(_UNUSUAL.sub(_backslashed, to_bytes(value))))}</s>"
        case list():
            return "<l>" + "".join(_element(item, depth) for item in value) + "</l>"
        case dict():
            indent = "    " * (depth + 1)
            members = (
                f'{indent}<a n="{escape(name)}">{_element(item, depth + 1)}</a>\n' for name, item in value.items()
            )
            return f"<c>\n{''.join(members)}{indent[4:]}</c>"
    text = Value(to_bytes(str(value)))
    spelled = text if syntax.is_too_large(text) else syntax.from_classad2(repr(syntax.tree(text)))
    return f"<e>{_escaped(to_text(spelled))}</e>"


def _escaped(text: str) -> str:
    return printable(escape(text, quote=False))


def _backslashed(found: re.Match[bytes]) -> bytes:
    """Escape text as the new ClassAd syntax does."""
    return b"\\" + _LETTERS.get(found[0][0], b"%03o" % found[0][0])
