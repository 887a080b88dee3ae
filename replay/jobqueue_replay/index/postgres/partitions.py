"""Events and finished jobs have a table for each week, so that old ones go without a trace of work."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta

import psycopg

from jobqueue_replay.index.postgres.schema import SCHEMA_LOCK, exists
from jobqueue_replay.index.postgres.server import Connection

UNDATED = 0.0  # the time of a row that has none, or one that cannot be right
_EARLIEST, _LATEST = 946_857_600, 4_102_444_800  # a Monday in 2000, and 2100
_WEEK = 7 * 86400
_NAME = re.compile(r"_(?:events|finished_jobs)_(2\d{7})")


def believable(seconds: float | None) -> float:
    return seconds if seconds is not None and _EARLIEST <= seconds < _LATEST else UNDATED


def week_of(seconds: float) -> int:
    return int(seconds - (seconds - _EARLIEST) % _WEEK)


class Partitions:
    """What it knows holds for one transaction."""

    def __init__(self, connection: Connection, aside: Callable[[], AbstractContextManager[Connection]]) -> None:
        """``aside`` gives a connection on which to make one, so that other writers need not wait for this one."""
        self._connection, self._aside = connection, aside
        self._known = set[str]()
        self._oldest: float | None = None

    def name_for(self, table: str, week: int) -> str | None:
        """Returns None if that week is no longer kept."""
        if self._oldest is None:
            self._oldest = _oldest_kept(self._connection)
        if _EARLIEST <= week <= self._oldest - _WEEK:
            return None
        start = datetime.fromtimestamp(week, UTC)
        name = f"_{table}_{start:%Y%m%d}"
        if name not in self._known and not exists(self._connection, name):
            with self._aside() as other, other.transaction():
                other.execute(SCHEMA_LOCK)
                if not exists(other, name):
                    # Unlike `partition of`, attaching does not wait for those who read and write the table.
                    other.execute(
                        f"create table {name} (like {table} including defaults); alter table {table} attach partition "
                        f"{name} for values from ('{start}') to ('{start + timedelta(weeks=1)}')"
                    )
        self._known.add(name)
        return name


def drop_expired(connection: Connection) -> None:
    """Call this outside a transaction. A table that is in use stays, since waiting for it would hold up all writers."""
    oldest = _oldest_kept(connection)
    query = "select relname from pg_class join pg_inherits on oid = inhrelid where pg_table_is_visible(oid)"
    with suppress(psycopg.errors.LockNotAvailable):
        for (name,) in connection.execute(query).fetchall() if oldest else ():
            start = (dated := _NAME.fullmatch(name)) and datetime.strptime(dated[1], "%Y%m%d").replace(tzinfo=UTC)
            if start and start.timestamp() <= oldest - _WEEK:
                with connection.transaction():
                    connection.execute(f"set local lock_timeout = '200ms'; drop table if exists {name}")


def _oldest_kept(connection: Connection) -> float:
    query = "select extract(epoch from now()) - extract(epoch from keep) from _jobqueue"
    return max((float(seconds or 0) for (seconds,) in connection.execute(query)), default=0)
