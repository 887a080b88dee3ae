"""The fast path: split a log into long stretches of canonical lines, and the few irregular lines between them.

A canonical line is a valid record, spelled as a schedd writes it. ``records.read_line`` would return it unchanged.
This is where a replay spends half of its time, so one regular expression checks a whole block.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from jobqueue import progress, second_core
from jobqueue.classad import shapes, syntax
from jobqueue.errors import UnreadableError
from jobqueue.log import records
from jobqueue.log.file import LogFile

_NUMBER = rb"[1-9][0-9]{0,8}+"
_KEY = rb"(?:%s\.(?:%s|0|-(?!1\b)%s)|0%s\.-1|0\.(?:0|%s)|-1\.-1)" % ((_NUMBER,) * 5)
_NAME = rb"[A-Za-z0-9_]++"
_PLAIN_VALUE = rb'(?:%s\n|"[^"\n\0]*+"\n|0\n|true\n|false\n|%s\n)' % (rb"[1-9][0-9]*+", syntax.REAL)
_PLAIN_LINE = b"|".join(
    (
        rb"<set> %s %s %s" % (_KEY, _NAME, _PLAIN_VALUE),
        rb"<begin> \n",
        rb"<commit> (?:# <stamp>(?: NONDURABLE)?)?\n",
        rb"<delete> %s %s\n" % (_KEY, _NAME),
        rb"<new> %s [A-Za-z()]++ [A-Za-z()]++\n" % _KEY,
        rb"<destroy> %s\n" % _KEY,
    )
)
# Matches before each line that is not plainly right. The group is the value, if only that remains to be judged.
_NEEDS_A_LOOK = records.pattern(rb"\n(?!%s|\Z)(?:<set> %s %s (\S.*+)(?<!\s))?" % (_PLAIN_LINE, _KEY, _NAME))
_HELPER_ABOVE, _SPAN_BYTES, _LINE_BYTES = 8 << 20, 2 << 20, 1 << 10

Span = tuple[LogFile, int, int]  # it starts where a line does


class Piece(NamedTuple):
    offset: int
    data: bytes
    canonical: bool  # any number of canonical lines, or else one irregular line


def pieces(log: LogFile, start: int, stop: int) -> Iterator[Piece]:
    with progress.task("Reading the log", stop - start) as advance:
        for block, is_canonical in _judged_blocks(log, start, stop):
            if is_canonical or _all_canonical(block):
                yield Piece(start, block, True)
            else:
                yield from _split_block(block, start)
            start += len(block)
            advance(len(block))


def _judged_blocks(log: LogFile, start: int, stop: int) -> Iterator[tuple[bytes, bool]]:
    """Each with whether it is known to be canonical. In a long log, a second core finds that out ahead."""
    spans = list(_spans(log, start, stop)) if stop - start > _HELPER_ABOVE else [(log, start, stop)]
    found = second_core.shared_map(_canonical_blocks, spans) if spans[1:] else iter([list[int]()])
    for (_, first, end), lengths in zip(spans, map(iter, found), strict=True):
        for block in log.blocks(first, end):
            yield block, next(lengths, None) == len(block)
            first += len(block)
        if first < end:  # the log has been cut meanwhile, or ends in mid-line
            return


def _spans(log: LogFile, start: int, stop: int) -> Iterator[Span]:
    for middle in range(start + _SPAN_BYTES, stop, _SPAN_BYTES):
        if rest := log.read(middle, min(_LINE_BYTES, stop - middle)).find(b"\n") + 1:
            yield log, start, (start := middle + rest)
    yield log, start, stop


def _canonical_blocks(span: Span) -> list[int]:
    """The length of each block that is all canonical, and 0 for any other. It ends at a line that is too long."""
    (log, start, stop), lengths = span, []
    with suppress(UnreadableError):
        for block in log.blocks(start, stop):
            lengths.append(len(block) if _all_canonical(block) else 0)
    return lengths


def _all_canonical(block: bytes) -> bool:
    """A value that only some schedds can read is given a closer look, so that ``check`` can tell of it."""
    values = set(_NEEDS_A_LOOK.findall(b"\n" + block))
    return b"" not in values and shapes.are_sound(values)


def _split_block(block: bytes, offset: int) -> Iterator[Piece]:
    done = 0
    for line in _NEEDS_A_LOOK.finditer(b"\n" + block):
        if line[1] and shapes.are_sound([line[1]]):
            continue
        start = line.start()
        if done < start:
            yield Piece(offset + done, block[done:start], True)
        done = block.index(b"\n", start) + 1
        yield Piece(offset + start, block[start:done], False)
    if done < len(block):
        yield Piece(offset + done, block[done:], True)
