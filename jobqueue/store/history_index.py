"""Where the history files have each job's record, and each key's.

The current file is small, and is indexed in memory. The rotated ones never change, and are indexed in an SQLite file
that can be made again from them.
"""

import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from jobqueue import disk
from jobqueue.errors import WriteError
from jobqueue.history_format.records import blocks
from jobqueue.log.file import LogFile
from jobqueue.spool.layout import Spool
from jobqueue.spool.lock import lock_file
from jobqueue.store.indexes import NOT_LAST, SUBMIT_KEY

Result = TypeVar("Result")

_VERSION, _PATIENCE_SECONDS = 1, 30
_SCHEMA = f"""begin immediate;
create table if not exists files (id integer primary key autoincrement, name blob unique, size integer, last integer);
create table if not exists places (mark, file, start, stop, primary key (mark, file, start)) without rowid;
pragma user_version = {_VERSION}; commit"""
_ID = rb"(?:Offset = \d+ )?ClusterId ?= ?(\d{1,10}) ProcId ?= ?(\d{1,10})\b"
# Each starts with the bytes that `re` can search for quickest.
_BANNER = re.compile(rb"\*\*\*(?<=\n\*\*\*)(?: %s)?.*+\n" % _ID)
_LEFT = re.compile(rb"EnteredCurrentStatus = (\d{1,18})")
_KEY, _NOT_LAST = (b"\n%s = " % name.encode() for name in (SUBMIT_KEY, NOT_LAST))


class Place(NamedTuple):
    mark: int
    start: int
    stop: int


def mark_of_job(cluster: int, proc: int) -> int:
    return (cluster << 32 | proc) % 2**63


def mark_of_key(key: bytes) -> int:
    """Other keys may have the same."""
    return -1 - zlib.crc32(key)


def places_in(file: LogFile, start: int = 0) -> Iterator[Place]:
    """The records are not checked, which is for whoever reads one."""
    for _, offset, data in blocks(file, forwards=True, start=start):
        text, begin, has_keys = b"\n" + data, 0, _KEY[1:] in data
        for banner in _BANNER.finditer(text):
            end = banner.end() - 1
            if banner[1]:
                yield Place(mark_of_job(int(banner[1]), int(banner[2])), offset + begin, offset + end)
            # A copy's history can be ahead of its log, and one job's record does not prove that the others ran.
            if has_keys and (at := text.rfind(_KEY, begin, end)) >= 0 and text.find(_NOT_LAST, begin, end) < 0:
                key = text[at + len(_KEY) : text.find(b"\n", at + 1)].rstrip()
                yield Place(mark_of_key(key), offset + begin, offset + end)
            begin = end


class RotatedFiles:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._path = spool, spool.beside_log("history-index")
        self._database: sqlite3.Connection | None = None
        self._files: dict[int, Path] = {}

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def catch_up(self) -> None:
        """Index the files that are new, and forget those that have gone."""
        if self._files or self._listed():
            self._with_database(self._catch_up)

    def places(self, mark: int) -> list[tuple[Path, int, int]]:
        """Oldest first."""
        query = "select file, start, stop from places where mark = ?"
        rows = self._with_database(lambda database: database.execute(query, [mark]).fetchall()) if self._files else ()
        return sorted((self._files[file], start, stop) for file, start, stop in rows if file in self._files)

    def delete_those_before(self, moment: float) -> None:
        """The files whose every job had left by then."""
        query = "select id from files where last + 1 < ?"
        rows = self._with_database(lambda database: database.execute(query, [moment]).fetchall()) if self._files else ()
        for path in (old := [self._files[file] for (file,) in rows if file in self._files]):
            with suppress(FileNotFoundError):  # another process was first
                disk.remove(path)
        if old:
            self.catch_up()

    def _listed(self) -> dict[tuple[bytes, int], Path]:
        found = {}
        for path in (path for path in self._spool.history_files() if path != self._spool.history):
            with suppress(FileNotFoundError):
                found[os.fsencode(path.name), path.stat().st_size] = path
        return found

    def _catch_up(self, database: sqlite3.Connection) -> None:
        def known() -> dict[tuple[bytes, int], int]:
            return {(name, size): file for file, name, size in database.execute("select id, name, size from files")}

        while (indexed := known()).keys() != (listed := self._listed()).keys():
            with database:
                database.execute("begin immediate")
                indexed, listed = known(), self._listed()
                for gone in indexed.keys() - listed.keys():
                    database.execute("delete from files where id = ?", [indexed[gone]])
                if indexed.keys() - listed.keys():
                    database.execute("delete from places where file not in (select id from files)")
                for new in sorted(listed.keys() - indexed.keys()):
                    _add(database, listed[new], *new)
        self._files = {indexed[name]: path for name, path in listed.items()}

    def _with_database(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            try:
                return work(self._database or self._open())
            except sqlite3.DatabaseError as error:
                if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorname != "SQLITE_READONLY_DBMOVED":
                    raise
                self.close()  # it is damaged, of another version, or has been deleted
                self._path.unlink(missing_ok=True)
                self._catch_up(database := self._open())
                return work(database)
        except (sqlite3.Error, OSError) as error:
            raise WriteError(f"cannot use {self._path}: {error}") from error

    def _open(self) -> sqlite3.Connection:
        if not self._path.is_file() or self._path.is_symlink():
            with lock_file(self._path):  # which gives it the spool's owner, and follows no link
                pass
        self._database = database = sqlite3.connect(
            self._path, _PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
        )
        if not (version := database.execute("pragma user_version").fetchone()[0]):
            database.executescript(_SCHEMA)
        elif version != _VERSION:
            raise sqlite3.DatabaseError(f"it has version {version}")
        return database


def _add(database: sqlite3.Connection, path: Path, name: bytes, size: int) -> None:
    with closing(LogFile.open(path)) as file:
        times = (when for block in blocks(file, forwards=True) for when in _LEFT.findall(block.data))
        row = [name, size, max(map(int, times), default=None)]
        number = database.execute("insert into files values (null, ?, ?, ?)", row).lastrowid
        rows = ((mark, number, start, stop) for mark, start, stop in places_in(file))
        database.executemany("insert into places values (?, ?, ?, ?)", rows)
