"""The public functions. Each imports what it needs when called, so that other commands start quickly."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from datetime import tzinfo
from itertools import chain, islice
from pathlib import Path
from threading import Event as Signal

from jobqueue import Job, JobId, Queue
from jobqueue.errors import InvalidValueError
from jobqueue.log import keys
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.host import locate
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.events.event import Event
from jobqueue_replay.times import When, as_target


def read(
    source: StrPath,
    *,
    at: When | None = None,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
) -> Queue:
    """The queue in a spool, log, snapshot or backup repository, at its end or at an earlier moment."""
    from jobqueue_replay.sources.opening import open_source

    target = as_target(at)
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
    from jobqueue_replay.events.reader import EventStream
    from jobqueue_replay.sources.opening import open_source

    with using_key(key_file):
        opened = open_source(source, log)
    with opened:
        yield from EventStream(opened, log_timezone, None if job is None else str(job))


def history(
    source: StrPath,
    jobs: JobId | str | Iterable[JobId | str] = (),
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
    from jobqueue_replay.history_search.files import history_files
    from jobqueue_replay.history_search.query import Query, answer

    query = Query(keys.selection(jobs), [] if constraint is None else [constraint], limit=limit, forwards=forwards)
    with ExitStack() as held:
        with using_key(key_file):
            files = held.enter_context(history_files(source, log, warn, epochs=epochs, of_events=True))
        for table in answer(files, query, warn, with_secrets=True):
            yield from map(Job, table)


def rows(
    source: StrPath,
    columns: str | Iterable[str],
    *,
    finished: bool = False,
    constraint: str | None = None,
    at: When | None = None,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
) -> Iterator[dict[str, object]]:
    """For each job in the queue, or each that has left it, the values of some expressions."""
    from jobqueue_replay.asking import finished_tables, queue_table
    from jobqueue_replay.plain_values import columns_of

    if not (typed := keys.selection(columns)) or (finished and at is not None):
        raise InvalidValueError("name some columns; and `at` is for the queue, and not for finished jobs")
    if finished:
        tables: Iterable[JobTable] = finished_tables(source, constraint, key_file=key_file, log=log)
    else:
        tables = queue_table(source, constraint, at=as_target(at), key_file=key_file, log=log).slices()
    return (dict(zip(typed, row, strict=True)) for one in tables for row in zip(*columns_of(one, typed), strict=True))


def watch(
    spool: StrPath,
    *,
    cursor: StrPath | None = None,
    stop: Signal | None = None,
    from_now: bool = False,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
) -> Generator[Event, None, None]:
    """Events as they are committed, until ``stop`` is set. With a cursor file, it goes on where it left off.

    Otherwise it begins with a ``present`` event for each job; or, with ``from_now``, with what follows this call.
    """
    from jobqueue_replay.events.cursor import follow

    def events() -> Generator[Event, None, None]:
        with closing(news):
            yield from (event for event in chain(first, news) if isinstance(event, Event))

    def lazily() -> Generator[Event | State, None, None]:
        yield from follow(locate(spool, log), Path(cursor) if cursor else None, log_timezone, stop, from_now=from_now)

    news = lazily()
    first = list(islice(news, 1)) if from_now else []
    return events()
