"""The jobs of any source that fit a constraint, for the interfaces that give values and ads."""

import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack

from jobqueue.classad import syntax
from jobqueue.history_format.table import HistoryTable
from jobqueue.model.table import JobTable
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.history_search.files import history_files
from jobqueue_replay.history_search.query import Query, answer
from jobqueue_replay.server_time import add_server_time
from jobqueue_replay.sources.opening import open_source_or_dump
from jobqueue_replay.times import ReplayTarget


def queue_table(
    source: StrPath,
    constraint: str | None,
    *,
    at: ReplayTarget | None = None,
    key_file: StrPath | None,
    log: StrPath | None,
) -> JobTable:
    condition = syntax.expression("true" if constraint is None else constraint)
    with using_key(key_file), open_source_or_dump(source, log) as opened:
        queue, reached = opened.replay(at)
        if not opened.is_dump:
            add_server_time(queue.state, at if isinstance(at, float) else (reached and reached.time) or time.time())
    for warning in queue.warnings:
        warnings.warn(warning, stacklevel=3)
    return JobTable(queue.state).where(condition).sorted()


def finished_tables(
    source: StrPath,
    constraint: str | None,
    *,
    limit: int | None = None,
    stop_at: str | None = None,
    epochs: bool = False,
    key_file: StrPath | None,
    log: StrPath | None,
) -> Iterator[HistoryTable]:
    query = Query(constraints=[] if constraint is None else [constraint], limit=limit, stop_at=stop_at)
    with ExitStack() as held:
        with using_key(key_file):
            files = held.enter_context(history_files(source, log, warnings.warn, epochs=epochs, of_events=True))
        yield from answer(files, query, warnings.warn)
