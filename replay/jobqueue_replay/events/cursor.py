"""Following a live log through its compactions, with a cursor that outlives the follower."""

import time
from collections.abc import Generator
from datetime import tzinfo
from pathlib import Path
from threading import Event as Signal
from typing import Literal

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.model.state import State
from jobqueue.spool.layout import Spool
from jobqueue_replay.documents import parse_versioned
from jobqueue_replay.events.event import Event
from jobqueue_replay.events.reader import EventReader
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_replay.sources.tailer import Bookmark, LiveTailer
from jobqueue_replay.sources.wakeups import wakeups

_SAVE_SECONDS = 0.5


class Cursor(BaseModel):
    format: Literal["jobqueue-cursor"] = "jobqueue-cursor"
    version: Literal[1, 2] = 2
    bookmark: Bookmark


def follow(
    spool: Spool,
    cursor: Path | None,
    zone: tzinfo | None,
    stop: Signal | None = None,
    *,
    from_now: bool = False,
) -> Generator[Event | State, None, None]:
    """Events, and the queue whenever it has caught up. The cursor passes an event only after the next is asked for."""
    saved = parse_versioned(Cursor, cursor.read_bytes(), cursor).bookmark if cursor and cursor.exists() else None
    reader, saved_at = EventReader(zone, start_at_end=True), 0.0

    def save() -> None:
        nonlocal saved, saved_at
        if cursor and reader.tail and (bookmark := reader.tail.bookmark) != saved:
            with write_errors(cursor):
                disk.publish(cursor, [Cursor(bookmark=bookmark).model_dump_json().encode() + b"\n"], disk.Access())
            saved = bookmark
        saved_at = time.monotonic()

    with SpoolSource(spool) as source:
        if saved:
            saved.require_queue_of(source.current, cursor)
        with LiveTailer(source, saved, since=source.newest) as tailer:
            try:
                for _ in wakeups(spool.log, stop):
                    tailer.look_again()
                    tailer.require_same_queue()
                    is_first = from_now and not saved and not reader.tail
                    for event in reader.read(tailer):
                        if is_first and event.event == "present":
                            continue
                        if time.monotonic() > saved_at + _SAVE_SECONDS:
                            save()
                        yield event
                    save()
                    yield reader.state
            except (GeneratorExit, KeyboardInterrupt, SystemExit):
                save()
                raise
