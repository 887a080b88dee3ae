"""The one tailer: from a bookmark it gives the commits that follow, through compactions.

It also says how each log continues what was read before, so that no reader takes a changed log for the one it knew.
Watch, backup and the index all catch up through it.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from jobqueue.errors import RefusedError
from jobqueue.log.file import LogFile
from jobqueue.log.position import Position
from jobqueue.log.records import Records
from jobqueue.log.scanner import Commit, Finder, Scanner
from jobqueue.model.replay import warnings_about
from jobqueue_replay.sources.generations import KEPT_OPEN, Generation, Generations

# Between two looks at a live log, only this much before the offset is compared. A bookmark covers all of it.
_RECENT_BYTES = 4096


@dataclass(frozen=True)
class Bookmark:
    """A position, with the CRC-32 of the log up to it, which tells that the log was changed in place."""

    birth: int
    generation: int
    offset: int
    checksum: int
    queue: str = ""

    @property
    def position(self) -> Position:
        return Position(self.birth, self.generation, self.offset, self.queue)

    def require_queue_of(self, log: LogFile, keeper: object) -> None:
        if not log.is_of_queue(self.position):
            message = f"{log.name} is another queue's log than {keeper} was made from"
            raise RefusedError(message, code="other-queue")

    def fits(self, log: LogFile) -> bool:
        return log.size >= self.offset and log.checksum(0, self.offset) == self.checksum


class Continuity(Enum):
    """How a log stands to what was read before it."""

    FIRST = auto()  # nothing was read before
    RESUMED = auto()  # it is the bookmark's log, unchanged up to there
    COMPACTED = auto()  # it is the next generation, and the last one was read to its end
    GAP = auto()  # it is a later generation, and some history in between is missing
    CHANGED = auto()  # it was changed in place, or replaced by an older copy


class Tail:
    """One generation, and how far it has been read."""

    def __init__(self, generation: Generation, continuity: Continuity) -> None:
        self.generation, self.log, self.continuity = generation, generation.log, continuity
        self.number, self._start = self.log.generation, self.log.position(0)
        self.editor_marks: set[str] = set()
        self.saw_transaction = False
        self.move_to(0, 0)

    def move_to(self, offset: int, checksum: int) -> None:
        """The caller vouches for the checksum of the log up to there."""
        self.offset, self._summed = offset, (offset, checksum)
        self.is_read_whole = False
        self._note_recent_bytes()

    def resume(self, bookmark: Bookmark) -> bool:
        """Go on from a bookmark, if this log is still what it was up to there."""
        if fits := bookmark.generation == self.number and bookmark.fits(self.log):
            self.move_to(bookmark.offset, bookmark.checksum)
        return fits

    @property
    def bookmark(self) -> Bookmark:
        start, so_far = self._summed
        self._summed = (self.offset, self.log.checksum(start, self.offset, so_far))
        return Bookmark(self._start.birth, self.number, *self._summed, self._start.queue)

    @property
    def warnings(self) -> list[str]:
        cut_short = self.offset < self.log.size and not self.saw_transaction
        return warnings_about(self.log.name, self.editor_marks, cut_short=cut_short)

    def commits(self, wanted: Finder | None = None) -> Iterator[Commit]:
        """What has been committed since the last call. The offset passes a commit when the next is asked for."""
        scanner, self.is_read_whole = Scanner(self.log, self.offset), False
        for commit in scanner.commits(wanted):
            yield commit
            self.offset = commit.end
        self._finish(scanner)

    def batches(self, stop: int | None = None) -> Iterator[Records]:
        """The same, many transactions at a time. The offset moves ahead of what is given out."""
        scanner, self.is_read_whole = Scanner(self.log, self.offset, stop), False
        for batch in scanner.batches():
            self.offset = scanner.offset
            yield batch
        self._finish(scanner)

    def refresh(self) -> bool:
        """Take in what was appended. False if what was read before has changed."""
        was_empty, (offset, recent) = not self.log.size, self._recent
        self.log.refresh()
        return recent_bytes(self.log, offset) == recent and not (was_empty and self.log.size)

    def close(self) -> None:
        """The bookmark can still be asked for afterwards."""
        self._summed = (self.offset, self.bookmark.checksum)
        self.log.close()

    def _finish(self, scanner: Scanner) -> None:
        self.editor_marks |= scanner.editor_marks
        self.saw_transaction |= scanner.saw_transaction
        is_all_there = self.generation.fault is None and self.generation.open_since is None
        self.is_read_whole = is_all_there and scanner.stop == self.log.size
        self._note_recent_bytes()

    def _note_recent_bytes(self) -> None:
        self._recent = (self.offset, recent_bytes(self.log, self.offset))


def recent_bytes(log: LogFile, offset: int) -> bytes:
    """The bytes just before an offset. If they have changed, the log is no longer the one that was read."""
    return log.read(max(offset - _RECENT_BYTES, 0), min(offset, _RECENT_BYTES))


class Tailer:
    def __init__(self, source: Generations, bookmark: Bookmark | None = None, *, since: int = 0) -> None:
        """Start at a bookmark, or else at the oldest generation from ``since`` on."""
        self._source = source
        since = min(bookmark.generation if bookmark else since, source.newest)
        first, *later = [since] if since == source.newest else [n for n in source.numbers() if n >= since]
        # Numbers are opened only when their turn comes, since a repository has to fetch them.
        self._waiting: deque[int | Generation] = deque(later)
        self.tail = Tail(source.generation(first), Continuity.FIRST)
        self._start = self.tail.log.position(0)
        if bookmark and self.tail.resume(bookmark):
            self.tail.continuity = Continuity.RESUMED
        elif bookmark:
            self.tail.continuity = Continuity.GAP if first > bookmark.generation else Continuity.CHANGED

    @property
    def is_at_newest(self) -> bool:
        return not self._waiting

    def catch_up(self) -> Iterator[Tail]:
        """The tail that is being read, then each later one. If the caller fails on one, the next call starts there."""
        yield self.tail
        while self._waiting:
            self.advance()
            yield self.tail

    def advance(self) -> None:
        """Leave the present generation, whether or not it has been read."""
        previous, following = self.tail, self._opened(self._waiting.popleft())
        if following.log.generation <= previous.number:
            continuity = Continuity.CHANGED
        elif following.log.generation == previous.number + 1 and previous.is_read_whole:
            continuity = Continuity.COMPACTED
        else:
            continuity = Continuity.GAP
        self._leaving(previous)
        self.tail = Tail(following, continuity)

    def _opened(self, waiting: int | Generation) -> Generation:
        return self._source.generation(waiting) if isinstance(waiting, int) else waiting

    def _leaving(self, tail: Tail) -> None:
        """The source keeps its log open, for whoever reads the history again."""


class LiveTailer(Tailer):
    """A tailer of a source that goes on changing. Logs stay open until they are read, so rotation cannot take them."""

    def __init__(self, source: Generations, bookmark: Bookmark | None = None, *, since: int = 0) -> None:
        super().__init__(source, bookmark, since=since)
        self._waiting = deque(self._opened(one) if i < KEPT_OPEN else one for i, one in enumerate(self._waiting))
        if self._waiting or (bookmark and bookmark.generation < source.newest):
            for number in source.numbers()[:KEPT_OPEN]:
                if number < self.tail.number:
                    source.generation(number).log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for generation in (self.tail.generation, *self._open_ones()):
            generation.log.close()

    @property
    def newest_log(self) -> LogFile:
        return self._opened(self._waiting[-1]).log if self._waiting else self.tail.log

    @property
    def next_log(self) -> LogFile:
        return self._opened(self._waiting[0]).log

    def look_again(self) -> None:
        """Take in new logs, and what was appended. In that order, a log that is replaced is seen to its end."""
        self._waiting += self._source.successors(self.newest_log)
        for generation in self._open_ones():
            generation.log.refresh()
        if not self.tail.refresh():
            self.tail.log.read_header()
            self.tail = Tail(self.tail.generation, Continuity.CHANGED)

    def require_same_queue(self) -> None:
        if self.newest_log.size and not self.newest_log.is_of_queue(self._start):
            raise RefusedError(f"{self.newest_log.name} has been replaced by another queue's log", code="other-queue")

    def _open_ones(self) -> list[Generation]:
        return [self._opened(one) for one in self._waiting if not isinstance(one, int) or one == self._source.newest]

    def _leaving(self, tail: Tail) -> None:
        tail.close()
