"""Read-only SQL on an index."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlite_utils

from jobqueue.errors import InvalidValueError, RefusedError, UnreadableError
from jobqueue_replay.index.sqlite.tables import database_errors, require_index

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_DESCRIBING = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list")


@contextmanager
def answer(path: Path, sql: str) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """The names of the columns, and the rows."""
    if not path.is_file() or not path.stat().st_size:
        raise UnreadableError(f"there is no index at {path}; `jobqueue index` makes one", code="missing-index")
    _undo_interrupted_update(path)
    with (
        database_errors(path),
        closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=120)) as connection,
    ):
        require_index(connection, path)
        database = sqlite_utils.Database(connection, execute_plugins=False)
        connection.set_authorizer(_only_reading)
        try:
            cursor = database.execute(sql)
            yield [column[0] for column in cursor.description or ()], cursor
        except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
                raise RefusedError("`sql` only reads; this query would change something", code="read-only") from None
            raise InvalidValueError(f"{error}, in: {sql}", code="bad-query") from None


def _only_reading(action: int, subject: str | None, *_: str | None) -> int:
    """Opening read-only is not enough: ATTACH and VACUUM INTO write other files."""
    allowed = action in _READING or (action == sqlite3.SQLITE_PRAGMA and subject in _DESCRIBING)
    # Table-valued functions register themselves through this; the read-only connection stops a real write.
    return (
        sqlite3.SQLITE_OK
        if allowed or (action, subject) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
        else sqlite3.SQLITE_DENY
    )


def _undo_interrupted_update(path: Path) -> None:
    """A killed ``index`` leaves a journal, which SQLite rolls back only for a connection that may write."""
    if Path(f"{path.resolve()}-journal").exists():
        with database_errors(path), closing(sqlite3.connect(path, timeout=120)) as connection:
            connection.execute("pragma user_version")
