"""Writing an SQLite index.

Rows go in through ``executemany`` and not through sqlite-utils. Its ``insert_all`` takes nearly three times as long,
and importing it would add two fifths to an answer from the index.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple
from datetime import datetime
from pathlib import Path

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.errors import RefusedError, UnreadableError
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import stored
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.stored import StoredAd
from jobqueue.model.totals import CountKey, Totals, totals_from_counts
from jobqueue.text import to_text
from jobqueue_replay.history_search.following import Place
from jobqueue_replay.index import rows
from jobqueue_replay.index.columns import COUNT_KEY_COLUMNS, FINISHED_COLUMNS, JOB_COLUMNS
from jobqueue_replay.index.sqlite import schema
from jobqueue_replay.index.tables import Progress, Tables
from jobqueue_replay.sources.tailer import Bookmark
from jobqueue_replay.times import iso


class SqliteTables(Tables):
    """Each transaction opens the file, and creates it if need be."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path

    @contextmanager
    def transaction(self, *, dry_run: bool = False) -> Iterator[None]:
        path = self._path
        is_imaginary = dry_run and not path.exists()
        if not (is_imaginary or path.exists()):
            path.touch(0o600)
        with (
            database_errors(path),
            closing(sqlite3.connect("" if is_imaginary else path, isolation_level=None, timeout=120)) as connection,
        ):
            connection.execute("begin immediate")
            if connection.execute("select count(*) from sqlite_master").fetchone()[0] == 0:
                schema.create(connection)
            require_index(connection, path)
            schema.upgrade(connection)
            self._connection = connection
            yield
            connection.execute("rollback" if dry_run else "commit")

    def execute(self, statement: str) -> None:
        self._connection.execute(statement)

    def progress(self) -> Progress | None:
        if (row := self._connection.execute("select * from position").fetchone()) is None:
            return None
        birth, generation, offset, checksum, saw_transaction, editor_marks, queue = row
        bookmark = Bookmark(birth, generation, offset, checksum, queue)
        last = self._connection.execute("select time from events order by id desc limit 1").fetchone()
        latest = datetime.fromisoformat(last[0]).timestamp() if last and last[0] else None
        return Progress(bookmark, bool(saw_transaction), set(editor_marks.splitlines()), latest)

    def save_progress(self, progress: Progress) -> None:
        *place, queue = astuple(progress.bookmark)
        row = (*place, progress.saw_transaction, "\n".join(sorted(progress.editor_marks)), queue)
        self.execute("delete from position")
        self._connection.execute("insert into position values (?, ?, ?, ?, ?, ?, ?)", row)

    def ads(self, wanted: Collection[Key] | None = None) -> Iterable[tuple[Key, StoredAd]]:
        if wanted is None:
            return self._connection.execute("select key, ad from _ads")
        query = "select key, ad from _ads where key = ?"
        return (row for key in wanted for row in self._connection.execute(query, (key,)))

    def jobs_of(self, clusters: Collection[int]) -> Iterable[Key]:
        query = "select cast(id as blob) from jobs where ClusterId = ?"
        return [job for cluster in clusters for (job,) in self._connection.execute(query, (cluster,))]

    def job_count(self) -> int:
        return int(self._connection.execute("select count(*) from jobs").fetchone()[0])

    def totals(self) -> Totals:
        columns = ", ".join(COUNT_KEY_COLUMNS)
        counted: Counter[CountKey] = Counter()
        for *key, number in self._connection.execute(f"select {columns}, count(*) from jobs group by {columns}"):
            counted[CountKey._make(to_text(part) if isinstance(part, bytes) else part for part in key)] += number
        query = "select key, ad from clusters join _ads on key = cast('0' || ClusterId || '.-1' as blob) where factory"
        return totals_from_counts(counted, factories(stored.load_into(State(), self._connection.execute(query))))

    def rows_of_ads(self, state: State, present: dict[Key, StoredAd]) -> dict[str, list[rows.Row]]:
        jobs, lines = rows.queued(state, present)
        return {
            "_ads": list(present.items()),
            "jobs": list(rows.of_jobs(jobs, JOB_COLUMNS, _text, lines)),
            "clusters": list(rows.of_clusters(present, _text)),
            "users": list(rows.of_users(present, _text)),
        }

    def write_ads(self, made: dict[str, list[rows.Row]], present: list[Key], gone: list[Key]) -> None:
        each = self._connection.executemany
        each("delete from _ads where key = ?", ((key,) for key in gone))
        each("delete from jobs where id = ?", ((key.decode(),) for key in keys.jobs_among(gone)))
        each("delete from clusters where ClusterId = ?", (keys.numbers(key)[:1] for key in keys.clusters_among(gone)))
        each("delete from users where id = ?", (keys.numbers(key)[1:] for key in filter(keys.is_user, gone)))
        for table, found in made.items():
            self._put(f"replace into {table}", found)

    def forget_ads(self) -> None:
        for table in ("_ads", "jobs", "clusters", "users"):
            self.execute(f"delete from {table}")

    def rows_of_events(self, events: Iterable[rows.EventRow]) -> list[rows.Row]:
        # sqlite3 binds a number faster than a truth value.
        return [
            (job, event, None if time is None else iso(time), int(estimated), generation, offset, detail, changes)
            for job, event, time, estimated, generation, offset, detail, changes in events
        ]

    def write_events(self, made: list[rows.Row]) -> None:
        self._connection.executemany("insert into events values (null, ?, ?, ?, ?, ?, ?, ?, ?)", made)

    def forget_events(self, from_generation: int) -> None:
        self._connection.execute("delete from events where generation >= ?", (from_generation,))

    def write_finished(self, table: HistoryTable) -> None:
        found = rows.of_jobs(table, FINISHED_COLUMNS, _text, table.attribute_lines())
        self._put("insert or ignore into finished_jobs", list(found))

    def forget_finished(self) -> None:
        self.execute("delete from finished_jobs")
        self.save_history_places({})

    def history_places(self) -> dict[int, Place]:
        return {row[0]: Place(*row[1:]) for row in self._connection.execute("select * from _history_files")}

    def save_history_places(self, places: dict[int, Place]) -> None:
        self.execute("delete from _history_files")
        marks = [(start, *place) for start, place in places.items()]
        self._connection.executemany("insert into _history_files values (?, ?, ?)", marks)

    def _put(self, statement: str, found: list[rows.Row]) -> None:
        if found:
            self._connection.executemany(f"{statement} values ({', '.join('?' * len(found[0]))})", found)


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


def _text(value: Value) -> str | bytes | None:
    """SQLite's text must be UTF-8, so anything else is kept as a blob."""
    text = values.as_str(value)
    try:
        return text and text.encode().decode()
    except UnicodeEncodeError:
        return syntax.unquote(value)
