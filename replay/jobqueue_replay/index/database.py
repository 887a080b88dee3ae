"""Keeping an index level with its log. Rows and position change in one SQLite transaction."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from datetime import tzinfo
from pathlib import Path
from threading import Thread

from jobqueue.errors import RefusedError, UnreadableError
from jobqueue.log import keys
from jobqueue.log.position import Position
from jobqueue.model import stored as stored_ads
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.totals import CountKey, Totals, totals_from_counts
from jobqueue.text import to_text
from jobqueue_replay.events.builder import TrackingState
from jobqueue_replay.events.reader import Bookmark, EventReader
from jobqueue_replay.index import rows, schema
from jobqueue_replay.sources.source import Source


@dataclass
class Update:
    position: Position
    events: int
    warnings: list[str]


class Index:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path

    def catch_up(self, source: Source, zone: tzinfo | None, *, rebuild: bool = False) -> Update:
        stored = None if rebuild else self._connection.execute("select * from position").fetchone()
        if stored is None:
            self._connection.execute("delete from events")
            return self._rewrite(source, EventReader(zone), source.numbers())
        bookmark = Bookmark(*stored[:4])
        try:
            bookmark.require_queue_of(source.current, self._path)
        except RefusedError as error:
            raise RefusedError(f"{error}. `jobqueue index --rebuild` starts it afresh", code=error.code) from None
        if update := self._continue(source, zone, bookmark, stored):
            return update
        reader, later = EventReader(zone), [number for number in source.numbers() if number > bookmark.generation]
        if later:
            reader.state = TrackingState(self.state())
            update = self._rewrite(source, reader, later, gap=True)
            why = f"generation {bookmark.generation} is gone or was changed, so some events are missing from the index"
        else:
            # Events of generations that have been rotated away stay; the others are told again.
            self._connection.execute("delete from events where generation >= ?", source.numbers()[:1])
            update = self._rewrite(source, reader, source.numbers())
            why = f"{source.current.name} was changed in place, or is an older copy, so the index was built again"
        update.warnings.append(why)
        return update

    def state(self) -> State:
        return stored_ads.load_into(State(), self._connection.execute("select key, ad from _ads"))

    def job_count(self) -> int:
        return int(self._connection.execute("select count(*) from jobs").fetchone()[0])

    def totals(self) -> Totals:
        columns = ", ".join(schema.COUNT_KEY_COLUMNS)
        kinds: Counter[CountKey] = Counter()
        for *kind, number in self._connection.execute(f"select {columns}, count(*) from jobs group by {columns}"):
            kinds[CountKey._make(to_text(part) if isinstance(part, bytes) else part for part in kind)] += number
        query = "select key, ad from clusters join _ads on key = cast('0' || ClusterId || '.-1' as blob) where factory"
        return totals_from_counts(kinds, factories(stored_ads.load_into(State(), self._connection.execute(query))))

    def _continue(
        self, source: Source, zone: tzinfo | None, bookmark: Bookmark, stored: tuple[object, ...]
    ) -> Update | None:
        """None, with nothing changed, if the log is not what was indexed."""
        is_newest = bookmark.generation == source.newest
        if not is_newest and bookmark.generation not in source.numbers():
            return None
        generation, reader, state = (
            source.generation(bookmark.generation),
            EventReader(zone),
            rows.IndexBackedState(self._connection),
        )
        reader.resume(generation, bookmark, state)
        reader.saw_transaction, reader.editor_marks = bool(stored[4]), set(str(stored[5]).splitlines())
        if not is_newest:
            if not bookmark.fits(generation.log):
                return None
            reader.state = TrackingState(self.state())
            return self._rewrite(source, reader, [n for n in source.numbers() if n >= bookmark.generation])
        # Summing the old part of the log needs no Python, so it runs beside the reading of the new part.
        fits: list[bool] = []
        summing = Thread(target=lambda: fits.append(bookmark.fits(generation.log)))
        summing.start()
        self._connection.execute("savepoint unproven")
        try:
            events = rows.write_events(self._connection, reader.through(source, [source.newest]))
            for cluster in list(filter(keys.is_cluster, state.touched)):
                state.touched.update(state.jobs_of(cluster))
            rows.write_ads(self._connection, state, state.touched)
        except Exception:
            summing.join()
            if any(fits):
                raise
        summing.join()
        if not any(fits):
            self._connection.execute("rollback to unproven")
            return None
        return self._moved(reader, events, stored)

    def _rewrite(self, source: Source, reader: EventReader, numbers: list[int], *, gap: bool = False) -> Update:
        events = rows.write_events(self._connection, reader.through(source, numbers, gap=gap))
        for table in ("_ads", "jobs", "clusters", "users"):
            self._connection.execute(f"delete from {table}")
        rows.write_ads(self._connection, reader.state, reader.state.all_keys())
        return self._moved(reader, events, None)

    def _moved(self, reader: EventReader, events: int, stored: tuple[object, ...] | None) -> Update:
        bookmark = reader.bookmark
        row = (*astuple(bookmark), reader.saw_transaction, "\n".join(sorted(reader.editor_marks)))
        if row != stored:
            self._connection.execute("delete from position")
            self._connection.execute("insert into position values (?, ?, ?, ?, ?, ?)", row)
        return Update(Position(bookmark.birth, bookmark.generation, bookmark.offset), events, reader.warnings)


@contextmanager
def opened(path: Path, *, dry_run: bool = False) -> Iterator[Index]:
    """The index, created if need be, inside one transaction that is committed when the block ends."""
    is_imaginary = dry_run and not path.exists()
    if not (is_imaginary or path.exists()):
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    with (
        database_errors(path),
        closing(sqlite3.connect("" if is_imaginary else path, isolation_level=None, timeout=120)) as connection,
    ):
        connection.execute("begin immediate")
        if connection.execute("select count(*) from sqlite_master").fetchone()[0] == 0:
            for statement in schema.statements():
                connection.execute(statement)
        require_index(connection, path)
        yield Index(connection, path)
        connection.execute("rollback" if dry_run else "commit")


def require_index(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("pragma application_id").fetchone()[0] != schema.APPLICATION_ID:
        raise RefusedError(f"{path} is a database, but no jobqueue index", code="not-an-index")
    if (version := connection.execute("pragma user_version").fetchone()[0]) > schema.VERSION:
        message = (
            f"{path} has format version {version}, and this jobqueue reads up to {schema.VERSION}. Upgrade jobqueue"
        )
        raise UnreadableError(message, code="newer-format")


@contextmanager
def database_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise UnreadableError(f"cannot use the index {path}: {error}", code="bad-index") from error
