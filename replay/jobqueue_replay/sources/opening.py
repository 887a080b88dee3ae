"""Telling what kind of source a user has named."""

import os
import re
from pathlib import Path
from typing import IO

from jobqueue.errors import InvalidValueError
from jobqueue.log.file import ZSTD_MAGIC, is_tar
from jobqueue.spool.host import locate
from jobqueue.spool.layout import LOG_NAME, StrPath
from jobqueue.spool.settings import declared_with
from jobqueue_replay.archive.encryption import AGE_MAGIC
from jobqueue_replay.repository import REPOSITORY_MARKER, TIMELINES
from jobqueue_replay.servers import is_server
from jobqueue_replay.sources.source import Source
from jobqueue_replay.sources.spool import SpoolSource


def open_source(where: StrPath | IO[bytes], log: StrPath | None = None) -> Source:
    """A stream is a snapshot. The readers of snapshots and repositories are slow to import, so that is done late."""
    if not isinstance(where, str | os.PathLike):
        from jobqueue_replay.sources.snapshot import SnapshotSource

        return SnapshotSource(where, "on standard input")
    if is_server(where):
        raise InvalidValueError("a PostgreSQL index is a source only for q, history, status, fleet and sql")
    if is_repository(where):
        from jobqueue_replay.sources.repository import RepositorySource

        return RepositorySource(os.fspath(where), declared_with(where))
    if is_snapshot(Path(where)):
        from jobqueue_replay.sources.snapshot import SnapshotSource

        return SnapshotSource(Path(where), os.fspath(where), declared_with(where))
    source = SpoolSource(locate(where, log), os.fspath(where))
    source.infer_lost_header()
    return source


def open_source_or_dump(where: StrPath, log: StrPath | None = None, *, or_finished: bool = False) -> Source:
    """A dump can answer a question that is about the jobs alone. With ``or_finished``, so can finished jobs alone."""
    path = Path(where)
    is_a_file = os.path.isfile(path) and not path.name.startswith(LOG_NAME) and not is_snapshot(path)
    if log is None and (is_a_file or (os.path.isdir(path) and not os.path.lexists(path / LOG_NAME))):
        from jobqueue_replay.sources.dump import source_of_ads

        if source := source_of_ads(path, or_finished=or_finished):
            return source
    return open_source(where, log)


def is_repository(where: StrPath) -> bool:
    """A timeline can be named after an @."""
    path = os.fspath(where)
    if "://" in path:
        return True
    folder = path if os.path.lexists(path) else re.sub(r"@\d+$", "", path)
    return any(os.path.exists(Path(folder, name)) for name in (REPOSITORY_MARKER, TIMELINES))


def is_snapshot(path: Path) -> bool:
    """Is it encrypted, or zstd with something other than a log inside? One too damaged to tell goes by its name."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        start = file.read(len(AGE_MAGIC))
    if not start.startswith(ZSTD_MAGIC):
        return start == AGE_MAGIC
    from jobqueue.zstd import zstd

    try:
        with zstd.open(path) as content:
            return is_tar(content.read(512))
    except (EOFError, zstd.ZstdError):
        return ".log" not in path.name
