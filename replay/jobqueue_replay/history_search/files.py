"""Finding the history files of whatever a user has named."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.history_format.records import Warn
from jobqueue.history_format.table import HistoryTable
from jobqueue.log.file import LogFile
from jobqueue.log.file_kinds import kind_of
from jobqueue.spool import layout
from jobqueue.spool.host import locate
from jobqueue.spool.layout import StrPath
from jobqueue_replay.history_search.query import Query, answer
from jobqueue_replay.sources.finished_files import as_history, files_of_jobs_in, joined
from jobqueue_replay.sources.opening import is_repository, is_snapshot, open_source
from jobqueue_replay.sources.source import Source

_A_QUEUES_LOG = re.compile(rb"(?:\xef\xbb\xbf)?\s*\d{3} ")


@contextmanager
def history_files(
    where: StrPath, log: StrPath | None, warn: Warn, *, epochs: bool, of_events: bool = False
) -> Iterator[list[LogFile]]:
    """Oldest first. All are opened at once, so that a rotation meanwhile hides none."""
    files = _opened(where, log, warn, epochs=epochs, of_events=of_events)
    try:
        yield files
    finally:
        for file in files:
            file.close()


def finished_in(source: Source, query: Query, warn: Warn, *, epochs: bool = False) -> Iterator[HistoryTable]:
    """Finished jobs for an answer that is about the queue too, and does without them if it must."""
    try:
        yield from answer(source.open_history(_knob(epochs)), query, warn)
    except (JobQueueError, OSError) as error:
        warn(f"finished jobs are left out: {error}")


def _knob(epochs: bool) -> str:
    return "JOB_EPOCH_HISTORY" if epochs else "HISTORY"


def _opened(where: StrPath, log: StrPath | None, warn: Warn, *, epochs: bool, of_events: bool) -> list[LogFile]:
    path, knob = Path(where), _knob(epochs)
    if is_repository(where) or is_snapshot(path):
        with open_source(where) as source:
            return source.open_history(knob)
    if not os.path.exists(path):
        raise UnreadableError(f"there is no spool or history file at {path}", code="missing-history")
    if paths := files_of_jobs_in(path):
        return [joined(paths)]
    if not path.is_dir() and not path.name.startswith(layout.LOG_NAME):
        file = LogFile.open(path)
        if kind_of(file) or not _A_QUEUES_LOG.match(file.read(0, 20)):
            return [as_history(file, warn, of_runs=epochs, of_events=of_events)]
    spool = locate(where, log)
    if not (os.path.lexists(spool.log) or spool.version_file.exists() or spool.history_files()):
        raise UnreadableError(f"{spool.directory} is no spool, and has no history file", code="missing-history")
    if not spool.history_path(knob):
        raise UnreadableError(f"this schedd keeps no such history: {knob} is empty", code="missing-history")
    return spool.open_history(knob)
