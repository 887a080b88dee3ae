"""The public functions. Each imports what it needs when called, so that other commands start quickly."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime, tzinfo
from pathlib import Path
from threading import Event as Signal

from jobqueue import Job, JobId, Position, Queue
from jobqueue.spool.host import locate
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.events.event import Event
from jobqueue_replay.times import LogOffset, ReplayTarget, parse_target


def read(
    source: StrPath,
    *,
    at: datetime | Position | str | None = None,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
) -> Queue:
    """The queue in a spool, log, snapshot or backup repository, at its end or at an earlier moment."""
    from jobqueue_replay.sources.opening import open_source

    target: ReplayTarget | None = None
    if isinstance(at, Position):
        target = LogOffset(at.generation, at.offset, at)
    elif at is not None:
        target = parse_target(at.isoformat() if isinstance(at, datetime) else str(at))
    with using_key(key_file), open_source(source, log) as opened:
        return Queue(opened.replay(target, log_timezone)[0])


def log(
    source: StrPath,
    job: JobId | str | None = None,
    *,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
) -> Iterator[Event]:
    """What has happened, oldest first, to all jobs, to a cluster (``"12"``) or to one job (``"12.0"``)."""
    from jobqueue_replay.events.reader import events_of
    from jobqueue_replay.sources.opening import open_source

    with using_key(key_file):
        opened = open_source(source, log)
    with opened:
        yield from events_of(opened, log_timezone, None if job is None else str(job))


def history(
    source: StrPath,
    jobs: Iterable[JobId | str] = (),
    *,
    constraint: str | None = None,
    limit: int | None = None,
    forwards: bool = False,
    epochs: bool = False,
    warn: Callable[[str], None] = warnings.warn,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
) -> Iterator[Job]:
    """The jobs that have left the queue, newest first, or with ``epochs`` each run. ``jobs`` may name owners too."""
    from jobqueue_replay.finished.files import history_files
    from jobqueue_replay.finished.query import Query, answer

    query = Query(list(map(str, jobs)), [] if constraint is None else [constraint], limit=limit, forwards=forwards)
    with ExitStack() as held:
        with using_key(key_file):
            files = held.enter_context(history_files(source, log, epochs=epochs))
        for table in answer(files, query, warn, with_secrets=True):
            yield from map(Job, table)


def watch(
    spool: StrPath,
    *,
    cursor: StrPath | None = None,
    stop: Signal | None = None,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
) -> Generator[Event, None, None]:
    """Events as they are committed, until ``stop`` is set. With a cursor file, it goes on where it left off."""
    from jobqueue_replay.events.cursor import follow

    for event in follow(locate(spool, log), Path(cursor) if cursor else None, log_timezone, stop):
        if isinstance(event, Event):
            yield event
