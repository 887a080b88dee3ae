"""Keeping an index level with its log. Rows and position change in one SQLite transaction."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from datetime import tzinfo
from pathlib import Path

from jobqueue.errors import JobQueueError, RefusedError, UnreadableError
from jobqueue.log import keys
from jobqueue.log.position import Position
from jobqueue.model import stored
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.totals import CountKey, Totals, totals_from_counts
from jobqueue.text import to_text
from jobqueue_replay.events.builder import TrackingState
from jobqueue_replay.events.reader import EventReader
from jobqueue_replay.finished.following import Place, news_in
from jobqueue_replay.index import rows, schema
from jobqueue_replay.sources.source import Source
from jobqueue_replay.sources.tailer import Bookmark, Continuity, Tail, Tailer


@dataclass
class Update:
    position: Position
    events: int
    warnings: list[str]


@dataclass
class _Progress:
    """The row of the table ``position``."""

    bookmark: Bookmark
    saw_transaction: bool
    editor_marks: set[str]

    def restore(self, tail: Tail) -> None:
        tail.saw_transaction, tail.editor_marks = self.saw_transaction, set(self.editor_marks)


class Index:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path

    def catch_up(self, source: Source, zone: tzinfo | None, *, rebuild: bool = False) -> Update:
        progress = None if rebuild else self._progress()
        if progress is None:
            for table in ("events", "finished_jobs", "_history_files"):
                self._connection.execute(f"delete from {table}")
            return self._rewrite(EventReader(zone), Tailer(source))
        try:
            progress.bookmark.require_queue_of(source.current, self._path)
        except RefusedError as error:
            raise RefusedError(f"{error}. `jobqueue index --rebuild` starts it afresh", code=error.code) from None
        if progress.bookmark.generation < source.newest:
            return self._cross_compactions(source, zone, progress)
        if progress.bookmark.generation == source.newest and (update := self._extend(source, zone, progress)):
            return update
        # Events of generations that have been rotated away stay; the others are told again.
        self._connection.execute("delete from events where generation >= ?", source.numbers()[:1])
        update = self._rewrite(EventReader(zone), Tailer(source))
        update.warnings.append(
            f"{source.current.name} was changed in place, or is an older copy, so the index was built again"
        )
        return update

    def take_finished(self, source: Source, update: Update) -> None:
        """After ``catch_up``, which has found the source to be of this queue."""
        known = {row[0]: Place(*row[1:]) for row in self._connection.execute("select * from _history_files")}
        try:
            for table in news_in(source.open_history("HISTORY"), places := dict(known), update.warnings.append):
                rows.write_finished(self._connection, table)
        except (JobQueueError, OSError) as error:
            update.warnings.append(f"finished_jobs is not up to date: {error}")
            return
        if known and places and known.keys().isdisjoint(places):
            update.warnings.append("the history files were all rotated away, so finished_jobs may lack some")
        if places != known:
            self._connection.execute("delete from _history_files")
            marks = [(start, *place) for start, place in places.items()]
            self._connection.executemany("insert into _history_files values (?, ?, ?)", marks)

    def state(self) -> State:
        return stored.load_into(State(), self._connection.execute("select key, ad from _ads"))

    def job_count(self) -> int:
        return int(self._connection.execute("select count(*) from jobs").fetchone()[0])

    def totals(self) -> Totals:
        columns = ", ".join(schema.COUNT_KEY_COLUMNS)
        counted: Counter[CountKey] = Counter()
        for *key, number in self._connection.execute(f"select {columns}, count(*) from jobs group by {columns}"):
            counted[CountKey._make(to_text(part) if isinstance(part, bytes) else part for part in key)] += number
        query = "select key, ad from clusters join _ads on key = cast('0' || ClusterId || '.-1' as blob) where factory"
        return totals_from_counts(counted, factories(stored.load_into(State(), self._connection.execute(query))))

    def _extend(self, source: Source, zone: tzinfo | None, progress: _Progress) -> Update | None:
        """Within one generation, only the rows that changed. None, with nothing changed, for another log."""
        tailer, state = Tailer(source, since=source.newest), rows.IndexBackedState(self._connection)
        tailer.tail.move_to(progress.bookmark.offset, progress.bookmark.checksum)
        tailer.tail.continuity = Continuity.RESUMED
        progress.restore(tailer.tail)
        self._connection.execute("savepoint unproven")
        # Checking the old part of the log needs no Python, so it runs beside the reading of the new part.
        with ThreadPoolExecutor(1) as pool:
            fits = pool.submit(progress.bookmark.fits, tailer.tail.log)
            try:
                events = rows.write_events(self._connection, EventReader(zone, state).read_history(tailer))
                for cluster in keys.clusters_among(state.touched):
                    state.touched.update(state.jobs_of(cluster))
                rows.write_ads(self._connection, state, state.touched)
            except Exception:
                if fits.result():
                    raise
        if not fits.result():
            self._connection.execute("rollback to unproven")
            return None
        return self._moved(tailer.tail, events)

    def _cross_compactions(self, source: Source, zone: tzinfo | None, progress: _Progress) -> Update:
        tailer, warnings = Tailer(source, progress.bookmark), []
        if tailer.tail.continuity is Continuity.RESUMED:
            progress.restore(tailer.tail)
        else:
            if tailer.tail.continuity is Continuity.CHANGED:
                tailer.advance()
            number = progress.bookmark.generation
            warnings = [f"generation {number} is gone or was changed, so some events are missing from the index"]
        update = self._rewrite(EventReader(zone, TrackingState(self.state())), tailer)
        update.warnings += warnings
        return update

    def _rewrite(self, reader: EventReader, tailer: Tailer) -> Update:
        events = rows.write_events(self._connection, reader.read_history(tailer))
        for table in ("_ads", "jobs", "clusters", "users"):
            self._connection.execute(f"delete from {table}")
        rows.write_ads(self._connection, reader.state, reader.state.all_keys())
        return self._moved(tailer.tail, events)

    def _progress(self) -> _Progress | None:
        if (row := self._connection.execute("select * from position").fetchone()) is None:
            return None
        birth, generation, offset, checksum, saw_transaction, editor_marks, queue = row
        return _Progress(
            Bookmark(birth, generation, offset, checksum, queue), bool(saw_transaction), set(editor_marks.splitlines())
        )

    def _moved(self, tail: Tail, events: int) -> Update:
        bookmark = tail.bookmark
        if _Progress(bookmark, tail.saw_transaction, tail.editor_marks) != self._progress():
            *place, queue = astuple(bookmark)
            row = (*place, tail.saw_transaction, "\n".join(sorted(tail.editor_marks)), queue)
            self._connection.execute("delete from position")
            self._connection.execute("insert into position values (?, ?, ?, ?, ?, ?, ?)", row)
        return Update(bookmark.position, events, tail.warnings)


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
            schema.create(connection)
        require_index(connection, path)
        schema.upgrade(connection)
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
