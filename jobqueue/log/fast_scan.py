"""The fast path: split a log into long stretches of canonical lines, and the few irregular lines between them.

A canonical line is a valid record, spelled as a schedd writes it. ``records.read_line`` would return it unchanged.
This is where a replay spends half of its time, so one regular expression checks a whole block.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from jobqueue import progress, second_core
from jobqueue.classad import shapes, syntax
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
_HELPER_ABOVE = 8 << 20


class Piece(NamedTuple):
    offset: int
    data: bytes
    canonical: bool  # any number of canonical lines, or else one irregular line


def pieces(log: LogFile, start: int, stop: int) -> Iterator[Piece]:
    with _helper(log, start, stop) as verdicts, progress.task("Reading the log", stop - start) as advance:
        for block in log.blocks(start, stop):
            if next(verdicts, None) == len(block) or _all_canonical(block):
                yield Piece(start, block, True)
            else:
                yield from _split_block(block, start)
            start += len(block)
            advance(len(block))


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


def _helper(log: LogFile, start: int, stop: int) -> AbstractContextManager[Iterator[int]]:
    """Judge the blocks on a second core."""
    if stop - start <= _HELPER_ABOVE:
        return nullcontext(iter(()))
    return second_core.reader(partial(_verdicts, start, stop), log.descriptor)


def _verdicts(start: int, stop: int, descriptor: int) -> Iterator[int]:
    """The length of a block that is all canonical, or else 0."""
    with LogFile(os.dup(descriptor), "") as log:
        for block in log.blocks(start, stop):
            yield len(block) if _all_canonical(block) else 0
