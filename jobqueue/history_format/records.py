"""Cutting a history file into records, from either end. A record is an ad's lines, and then a banner."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from jobqueue.classad import syntax
from jobqueue.classad.types import Value
from jobqueue.errors import UnreadableError
from jobqueue.log import keys
from jobqueue.log.file import MAX_LINE_BYTES, LogFile
from jobqueue.log.keys import Key

# Small at first, so that a few records come at once from a file of any size.
_FIRST_BYTES, _MOST_BYTES = 64 << 10, 2 << 20
_FIRST_LINES_BYTES = 4096
_ID = re.compile(rb"(?:([A-Z_]+) |Offset = \d+ )?ClusterId ?= ?(\d{1,10}) ProcId ?= ?(\d{1,10})\b")
_IDS_IN_A_BANNER = [re.compile(rb"\b%s ?= ?\d" % name) for name in (b"ClusterId", b"ProcId")]
_IDS_IN_AN_AD = [re.compile(rb"\n%s = (\d{1,10})(?=\n)" % name) for name in (b"ClusterId", b"ProcId")]
_FIRST_LINES = re.compile(rb"(\n\S++ = )(.*+)(\n\S++ = )?.*+(\n\S++ = )?")
_IN_A_BANNER = (b"Offset = ", b"ClusterId = ", b"ProcId = ", b"Owner = ", b"CompletionDate = ", b"CurrentTime = ")
_NO_PUNCTUATION = bytes(set(range(256)) - set(b'\n =*"\0\r\xef'))
# Matches before each line that is not plainly right. The group is the value, if only that remains to be judged.
_NEEDS_A_LOOK = re.compile(
    rb'\n(?![A-Za-z0-9_.]++ = (?:[0-9]++(?:\.[0-9]++)?|"[^"\n]*+"|true|false)\n|\Z)(?:[A-Za-z0-9_.]++ = (.*+))?'
)


class Record(NamedTuple):
    key: Key
    text: bytes  # each line with a newline before it
    end: int  # the offset after its banner


class Block(NamedTuple):
    """A block holds whole records, except at the end of a file."""

    file: LogFile
    offset: int
    data: bytes

    def __reduce__(self) -> tuple[object, ...]:
        """A helper process reads the data itself."""
        return _read_block, (self.file, self.offset, len(self.data))


def _read_block(file: LogFile, offset: int, size: int) -> Block:
    return Block(file, offset, file.read(offset, size))


Warn = Callable[[str], None]


def batches(file: LogFile, warn: Warn, *, start: int = 0) -> Iterator[list[Record]]:
    """Oldest first."""
    return (readable(records_in(block, warn), file, warn) for block in blocks(file, forwards=True, start=start))


def blocks(file: LogFile, *, forwards: bool, start: int = 0) -> Iterator[Block]:
    for offset, data in _forwards(file, start) if forwards else _backwards(file):
        if len(data) == file.size and b"***" not in data and not _looks_like_an_ad(data):
            raise UnreadableError(f"{file.name} is no history file", code="not-a-history")
        yield Block(file, offset, data)


def records_in(block: Block, warn: Warn) -> list[Record]:
    """The records of finished jobs and of runs. The epoch file's other kinds, such as transfers, are passed over."""
    file, start, data = block
    text = b"\n" + data.removesuffix(b"\n")
    first, *others = text.split(b"\n***")
    banners = [part[: end if (end := part.find(b"\n")) >= 0 else None] for part in others]
    ads = [first, *(part[len(banner) :] for part, banner in zip(others, banners, strict=True))]
    ends = accumulate(
        (len(ad) + len(b"\n***") + len(banner) for ad, banner in zip(ads, banners, strict=False)), initial=start
    )
    if not (is_clean := _is_clean(text)):
        ads = list(map(_as_written, ads))
    starts = list(map(_FIRST_LINES.match, ads))
    before = file.read(max(start - 1000, 0), min(start, 1000)).rpartition(b"\n***")[2].partition(b"\n")[0]
    glued, found, place = _glued(text, starts, [before, *banners]), [], next(ends)
    for number, (ad, lines, banner, end) in enumerate(zip(ads, starts, banners, ends, strict=False)):
        if not (named := _ID.match(banner, 1) or _named_by_its_ad(banner, ad)):
            warn(f"{file.name}, offset {place}: a record is damaged, and is skipped")
        elif named[1] in (None, b"EPOCH"):
            key = keys.make(int(named[2]), int(named[3]))
            if lines and number not in glued and (is_clean or _is_clean(ad)) and _is_whole(ad, lines, named):
                found.append(Record(key, ad, min(end, start + len(data))))
            else:
                warn(f"{file.name}, offset {place}: the record of job {key.decode()} is damaged, and is skipped")
        place = end
    if ads[-1].strip():
        warn(f"{file.name}, offset {place}: the last record is cut short, or is being written, and is skipped")
    return found


def _named_by_its_ad(banner: bytes, ad: bytes) -> re.Match[bytes] | None:
    """Old schedds and sites' scripts write other banners. One that is torn has run into an attribute."""
    if b"=" in banner and not all(pattern.search(banner) for pattern in _IDS_IN_A_BANNER):
        return None
    numbers = [found[-1] for pattern in _IDS_IN_AN_AD if (found := pattern.findall(ad + b"\n"))]
    return _ID.match(b"ClusterId = %s ProcId = %s" % tuple(numbers)) if len(numbers) == 2 else None


def with_banner(record: Record) -> bytes:
    return b"%s\n*** ClusterId = %d ProcId = %d\n" % (record.text[1:], *keys.numbers(record.key))


def readable(found: list[Record], file: LogFile, warn: Warn) -> list[Record]:
    """The records whose every value parses.

    That is slow to find out, so it is asked only of those that are given out.
    """

    def parses(text: bytes) -> bool:
        return all(value and syntax.is_valid(value) for value in set(_NEEDS_A_LOOK.findall(text + b"\n")))

    if parses(b"".join(record.text for record in found)):
        return found
    for key, _, end in (bad := [record for record in found if not parses(record.text)]):
        warn(f"{file.name}, before offset {end}: the record of job {key.decode()} is damaged, and is skipped")
    return [record for record in found if record not in bad]


def _looks_like_an_ad(block: bytes) -> bool:
    """The first record of a file may be half written. A list of ads has empty lines."""
    return _FIRST_LINES.match(b"\n" + block) is not None and not re.search(rb"\n\r?\n", block)


def _forwards(file: LogFile, start: int) -> Iterator[tuple[int, bytes]]:
    size = _FIRST_BYTES
    while start < file.size:
        block = file.read(start, min(size, file.size - start))
        is_last = start + size >= file.size
        if is_last or (end := _end_of_banner(block, block.rfind(b"\n***", 0, block.rfind(b"\n")))):
            yield start, block if is_last else block[:end]
            start, size = file.size if is_last else start + end, min(2 * size, _MOST_BYTES)
        else:
            size = _larger(size, file, start)


def _backwards(file: LogFile) -> Iterator[tuple[int, bytes]]:
    end, size = file.size, _FIRST_BYTES
    while end:
        block = file.read(start := max(end - size, 0), end - start)
        cut = _end_of_banner(block, block.find(b"\n***")) if start else 0
        if not start or 0 < cut < len(block):
            yield start + cut, block[cut:]
            end, size = start + cut, min(2 * size, _MOST_BYTES)
        else:
            size = _larger(size, file, start)


def _end_of_banner(block: bytes, start: int) -> int:
    return block.find(b"\n", start + 1) + 1 if start >= 0 else 0


def _larger(size: int, file: LogFile, offset: int) -> int:
    if size >= MAX_LINE_BYTES:
        raise UnreadableError(f"{file.name} has no record in the 64 MiB from offset {offset} on", code="limit")
    return 2 * size


def _is_clean(text: bytes) -> bool:
    """Is each line an attribute or a banner? Its punctuation alone tells, which is far shorter."""
    marks = text.translate(None, _NO_PUNCTUATION)
    if b"\r" in marks and (b"\r\n" in text or text.endswith(b"\r")):  # inside a string, it is the job's own
        return False
    if b"\0" in marks or marks.count(b"\n") != marks.count(b"\n = ") + marks.count(b"\n***"):
        return False
    return b" \n" not in text[:_FIRST_LINES_BYTES]  # an editor that adds blanks does so everywhere


def _as_written(ad: bytes) -> bytes:
    """Take out what an editor may have added."""
    return re.sub(rb"\n\s*(?=\n|\Z)|[ \t\r]+(?=\n|\Z)", b"", ad.replace(b"\n" + codecs.BOM_UTF8, b"\n"))


def _is_whole(ad: bytes, lines: re.Match[bytes], banner: re.Match[bytes]) -> bool:
    """A torn record has no banner, and so runs into the next. Its first names then come twice."""
    first, value, second, third = lines.groups()
    if not second or not syntax.is_valid(Value(value)) or ad.find(first, 1) >= 0:
        return False
    if ad.find(second, lines.end(3)) >= 0 or (third and ad.find(third, lines.end(4)) >= 0):
        return False
    cluster, proc = b"\nClusterId = " + banner[2], b"\nProcId = " + banner[3]
    return (cluster + b"\n" in ad or ad.endswith(cluster)) and (proc + b"\n" in ad or ad.endswith(proc))


def _glued(text: bytes, starts: list[re.Match[bytes] | None], banners_before: list[bytes]) -> set[int]:
    """The records whose first line has run into the end of a torn one, which shows in no other way.

    Torn in its banner, that has swallowed the line. Torn in its first or second name, it has left some letters before
    the line, which make a name that no other record has.
    """
    pairs = [start.group(1, 3) if start else (None, None) for start in starts]
    firsts = {first[1:] for first, _ in set(pairs) if first}
    names = {name for pair in set(pairs) for name in pair if name} if starts[2:] else set()
    odd = {name for name in names if any(name[2:].endswith(first) for first in firsts) and text.count(name) == 1}
    swallowed = [first for first in firsts if not any(own.endswith(first) for own in _IN_A_BANNER)]
    everything = b"\n".join(banners_before)
    swallowed = [first for first in swallowed if first in everything]
    return {
        number
        for number, (pair, banner) in enumerate(zip(pairs, banners_before, strict=True) if odd or swallowed else ())
        if not odd.isdisjoint(pair) or any(first in banner for first in swallowed)
    }
