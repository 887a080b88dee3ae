"""The one scanner: a log's committed records, in their canonical spelling. It stops at damage."""

import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from jobqueue.classad import secrets
from jobqueue.errors import DamagedLogError, UnreadableError
from jobqueue.log import fast_scan, identity, records
from jobqueue.log.file import LogFile, is_tar
from jobqueue.log.file_kinds import described, kind_of
from jobqueue.log.records import Records

_ANY_RECORD = records.pattern(rb"(?m)^\s*<any-change>\s+-?\d+\.-?\d+\s")
_ANY_BEGIN = records.pattern(rb"(?m)\n[ \t]*+<begin>[ \t\r]*$")
_BEGIN_LINE = b"\n" + records.BEGIN
COMMIT_LINE_START = b"\n" + records.END_TRANSACTION + b" "


class Finder(Protocol):
    """A regular expression is one."""

    def search(self, text: bytes, start: int, /) -> re.Match[bytes] | None: ...


class Commit(NamedTuple):
    """One transaction, or else records that stood outside any, which count at once."""

    start: int
    end: int
    records: Records
    enclosed: bool
    may_be_wanted: bool = True  # if not, it can be several


class Scanner:
    def __init__(self, log: LogFile, start: int = 0, stop: int | None = None) -> None:
        self.log, self.start = log, start
        self.stop = log.size if stop is None else min(stop, log.size)
        self.offset = start  # the end of what has been given out
        self.editor_marks: set[str] = set()
        self.saw_transaction = False

    @property
    def cut_short(self) -> bool:
        """A compaction is published whole, so only a bad copy ends in mid-line before its first transaction."""
        return self.start == 0 and self.offset < self.stop == self.log.size and not self.saw_transaction

    def batches(self) -> Iterator[Records]:
        """Committed records, many transactions at a time."""
        pending: list[Records] = []
        for start, end, data in self._lines():
            closed = closed_length(data, inside=bool(pending))
            if closed or not (pending or data):
                self.offset = end if closed == len(data) else start + closed
                yield from pending
                yield Records(data[:closed])
                pending = []
            if closed < len(data):
                pending.append(Records(data[closed:]))

    def commits(self, wanted: Finder | None = None) -> Iterator[Commit]:
        """Committed records, one transaction at a time.

        Transactions in which ``wanted`` finds nothing may come many at a time, as one. It starts with a newline.
        """
        pending: list[bytes] = []
        for start, end, data in self._lines():
            # So a line that starts at an offset in the data has its newline at the same offset in the text.
            text, done, next_wanted = b"\n" + data, 0, -1
            while True:
                if not pending:
                    if wanted and next_wanted < done:
                        next_wanted = found.start() if (found := wanted.search(text, done)) else len(text)
                        if (last := text.rfind(COMMIT_LINE_START, done, next_wanted)) >= 0:
                            stop = data.index(b"\n", last) + 1
                            yield self._commit(end if stop == len(data) else start + stop, data[done:stop], True, False)
                            done = stop
                    if (begin := text.find(_BEGIN_LINE, done)) < 0:
                        break
                    if done < begin:
                        yield self._commit(start + begin, data[done:begin], False)
                    done = begin
                if (last := text.find(COMMIT_LINE_START, done)) < 0:
                    pending.append(data[done:])
                    break
                stop = data.index(b"\n", last) + 1
                whole = b"".join([*pending, data[:stop]]) if pending else data[done:stop]
                done, pending = stop, []
                yield self._commit(end if done == len(data) else start + done, whole, True)
            if not pending and self.offset < end:
                yield self._commit(end, data[done:], False)

    def _commit(self, end: int, committed: bytes, enclosed: bool, may_be_wanted: bool = True) -> Commit:
        start, self.offset = self.offset, end
        return tuple.__new__(Commit, (start, end, committed, enclosed, may_be_wanted))  # a third of the usual cost

    def _lines(self) -> Iterator[tuple[int, int, bytes]]:
        if self.start == 0:
            require_log(self.log)
        for offset, data, canonical in fast_scan.pieces(self.log, self.start, self.stop):
            end = offset + len(data)
            if not canonical:
                try:
                    data, marks = records.read_line(data)
                except records.BadLineError as bad:
                    line = self.log.line_at(offset)
                    raise DamagedLogError(self.log.name, line, offset, secrets.shown(data), str(bad)) from None
                self.editor_marks.update(marks)
            self.saw_transaction = self.saw_transaction or data.startswith(records.BEGIN) or _BEGIN_LINE in data
            yield offset, end, data


def closed_length(lines: bytes, *, inside: bool) -> int:
    """How much of these canonical lines comes before the transaction, if any, that is still open at their end."""
    text = b"\n" + lines
    commit = text.rfind(COMMIT_LINE_START)
    if commit < 0 and inside:
        return 0
    begin = text.find(_BEGIN_LINE, max(commit, 0))
    return len(lines) if begin < 0 else begin


def base_end(log: LogFile) -> int:
    """Where the compacted queue that opens a generation surely has ended: at its first transaction."""
    offset = 0
    for block in log.blocks(0, log.size):
        if begin := _ANY_BEGIN.search(b"\n" + block):
            return offset + begin.start()
        offset += len(block)
    return offset


def promotion_end(log: LogFile) -> int | None:
    """In a standby's log, the end of the commit that promoted it. What comes before was copied from the primary."""
    offset = base_end(log) if log.identity.copy else log.size
    marking: bytes = identity.of_new_copy(log.identity.copy)
    if any(marking in block for block in log.blocks(offset, log.size)):
        return next((commit.end for commit in Scanner(log, offset).commits() if commit.records.count(marking)), None)
    return None


def require_log(log: LogFile) -> None:
    """Refuse a file that is empty or of another kind. A log whose start is damaged is still a log."""
    if log.size == 0:
        raise UnreadableError(
            f"{log.name} is empty (zero bytes). A schedd never leaves it so; it would start on it with no jobs",
            code="empty-log",
        )
    start = log.read(0, 1 << 16)
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        kind = "was saved as UTF-16, which no schedd reads. Convert it back: iconv -f UTF-16 -t UTF-8"
    elif is_tar(start):
        kind = "is a tar archive, not a job queue log"
    elif not log.has_header and (other := kind_of(log)) and not _has_a_record(log):
        kind = described(other, "job queue log")
    elif (log.has_header and start.strip().count(b"\n") <= 1) or _has_a_record(log):
        return
    elif start.startswith(records.HEADER + b" ") and b"\n" not in start:
        kind = "has no line feed: it is cut short in its first line, or its line ends were changed"
    else:
        kind = "holds only zero bytes at its start" if not start.strip(b"\0") else "is no job queue log"
    raise UnreadableError(f"{log.name} {kind}", code="not-a-log")


def _has_a_record(log: LogFile) -> bool:
    return any(map(_ANY_RECORD.search, log.blocks(0, min(log.size, 80 << 20))))
