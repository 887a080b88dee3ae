"""Following a live log through its compactions, with a cursor that outlives the follower."""

import time
from collections.abc import Generator, Iterator
from datetime import tzinfo
from pathlib import Path
from threading import Event as Signal
from typing import Literal

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.log.file import LogFile
from jobqueue.model.replay import replay
from jobqueue.spool.layout import Spool
from jobqueue_replay.documents import parse_versioned
from jobqueue_replay.events.builder import TrackingState
from jobqueue_replay.events.event import Event
from jobqueue_replay.events.reader import Bookmark, EventReader
from jobqueue_replay.sources.source import Generation, generations_between
from jobqueue_replay.sources.wakeups import successors, wakeups

_RECENT_BYTES = 4096
_SAVE_SECONDS = 0.5


class Cursor(BaseModel):
    format: Literal["jobqueue-cursor"] = "jobqueue-cursor"
    version: Literal[1] = 1
    bookmark: Bookmark


class Follower:
    def __init__(self, spool: Spool, zone: tzinfo | None) -> None:
        self.reader = EventReader(zone)
        self._spool = spool
        self._logs = [LogFile.open(spool.log)]  # the one being read, then those that replaced it
        self._recent = b""

    def start(self, bookmark: Bookmark | None = None, keeper: object = None) -> Iterator[Event]:
        """Without a bookmark, or where its history is gone, tell of each job that is there."""
        if bookmark:
            bookmark.require_queue_of(self._logs[0], keeper)
            self._logs[:0] = generations_between(self._spool, bookmark.generation - 1, self._logs[0])
        first = self._logs[0]
        if bookmark and first.generation == bookmark.generation and bookmark.fits(first):
            self.reader.resume(Generation(first), bookmark, TrackingState(replay(first, bookmark.offset).state))
        else:
            yield from self.reader.enter(Generation(first), gap=bookmark is not None, at_end=bookmark is None)
        self._recent = self._bytes_before_offset()

    def poll(self) -> Iterator[Event]:
        self._logs += successors(self._spool, self._logs[-1])
        while True:
            log = self._logs[0]
            log.refresh()
            if self._recent != self._bytes_before_offset():
                log = self._logs[0] = log.reopened()
                yield from self._enter(log, gap=True, at_end=True)
            yield from self.reader.read()
            self._recent = self._bytes_before_offset()
            if len(self._logs) == 1:
                return
            following = self._logs[1]
            # A file that was swapped in without a compaction has no start that matches where we are.
            yield from self._enter(following, gap=False, at_end=following.generation <= log.generation)
            self._logs.pop(0).close()
            self._recent = self._bytes_before_offset()

    def close(self) -> None:
        for log in self._logs:
            log.close()

    def _enter(self, log: LogFile, *, gap: bool, at_end: bool) -> Iterator[Event]:
        if self.reader.log and log.size and log.birth != self.reader.log.birth:
            raise RefusedError(f"{log.name} has been replaced by another queue's log", code="other-queue")
        return self.reader.enter(Generation(log), gap=gap, at_end=at_end)

    def _bytes_before_offset(self) -> bytes:
        start = max(self.reader.offset - _RECENT_BYTES, 0)
        return self._logs[0].read(start, self.reader.offset - start)


def follow(
    spool: Spool, cursor: Path | None, zone: tzinfo | None, stop: Signal | None = None
) -> Generator[Event | None, None, None]:
    """Events, and None whenever it has caught up. The cursor passes an event only after the next is asked for."""
    saved = parse_versioned(Cursor, cursor.read_bytes(), cursor).bookmark if cursor and cursor.exists() else None
    follower, saved_at = Follower(spool, zone), 0.0

    def save() -> None:
        nonlocal saved, saved_at
        if cursor and follower.reader.log and (bookmark := follower.reader.bookmark) != saved:
            with write_errors(cursor):
                disk.publish(cursor, [Cursor(bookmark=bookmark).model_dump_json().encode() + b"\n"], disk.Access())
            saved = bookmark
        saved_at = time.monotonic()

    try:
        yield from follower.start(saved, cursor)
        for _ in wakeups(spool.log, stop):
            for event in follower.poll():
                if time.monotonic() > saved_at + _SAVE_SECONDS:
                    save()
                yield event
            save()
            yield None
    except (GeneratorExit, KeyboardInterrupt, SystemExit):
        save()
        raise
    finally:
        follower.close()
