"""Answering from an SQLite index, which is imported only when one is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING

from jobqueue.errors import InvalidValueError
from jobqueue_replay.servers import is_server
from jobqueue_replay.sources.source import Source

if TYPE_CHECKING:
    from jobqueue_replay.index.catching_up import Update
    from jobqueue_replay.index.sqlite.tables import SqliteTables


@contextmanager
def caught_up(source: Source, path: Path, zone: tzinfo | None) -> Iterator[tuple["SqliteTables", "Update"]]:
    """An index that can stand in for the source: it has the same position and warnings."""
    from jobqueue_replay.index.catching_up import Index
    from jobqueue_replay.index.sqlite.tables import SqliteTables

    if is_server(path):
        raise InvalidValueError("this takes an SQLite file. `jobqueue index --follow` keeps PostgreSQL in sync")
    with (tables := SqliteTables(path)).transaction():
        update = (index := Index(tables)).catch_up(source, zone)
        if source.live_spool:  # a copy's history would have to be fetched whole
            index.take_finished(source, update)
        update.warnings += source.warnings(tables.job_count)
        update.position = source.position_in_queue(update.position)
        yield tables, update
