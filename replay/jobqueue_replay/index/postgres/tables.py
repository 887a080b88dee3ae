"""Writing one access point's rows into PostgreSQL, with COPY."""

import io
import json
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime
from itertools import groupby
from math import inf
from typing import Any, NamedTuple

import psycopg
from psycopg.copy import Copy, FileWriter

from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model import codes
from jobqueue.model.state import State
from jobqueue.model.stored import StoredAd
from jobqueue.model.table import JobTable
from jobqueue.model.totals import COUNT_KEY_ATTRIBUTES, CountKey
from jobqueue.text import printable
from jobqueue.threads import started
from jobqueue_replay import nodes
from jobqueue_replay.history_search.following import Place
from jobqueue_replay.index import rows
from jobqueue_replay.index.columns import FINISHED_COLUMNS, JOB_COLUMNS
from jobqueue_replay.index.postgres import partitions, schema
from jobqueue_replay.index.postgres.access_point import AccessPoint
from jobqueue_replay.index.postgres.server import Server
from jobqueue_replay.index.rows import Row
from jobqueue_replay.index.tables import Progress, Tables
from jobqueue_replay.schedd import exposure
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import iso

LONGEST_TEXT = 600  # characters in a typed column, since an entry of a B-tree holds 2,700 bytes
_BATCHES_AHEAD = 6
_EVENT_COLUMNS = 'schedd, job, event, time, estimated, generation, "offset", detail, changes'
_CENTURY = 100 * 365 * 86400
# The server gives up on a writer that has vanished or hangs, so that its lock comes free.
_SESSION = """
set tcp_keepalives_idle = 10; set tcp_keepalives_interval = 5; set tcp_keepalives_count = 3;
set idle_session_timeout = '2min'; set idle_in_transaction_session_timeout = '15min';
set default_transaction_isolation = 'read committed';
select set_config(name, 'lz4', false) from pg_settings
where name = 'default_toast_compression' and 'lz4' = any(enumvals)
"""


class Batch(NamedTuple):
    texts: dict[str, bytes]  # for the COPY of each table
    counts: dict[str, int]  # by how many the jobs of each kind grow


class PostgresTables(Tables):
    """On one connection, which holds the access point's lock from ``lock()`` until it is closed."""

    def __init__(self, server: Server, schedd: str) -> None:
        self.name, self._server, self._schedd = f"{schedd} in {server.name}", server, schedd
        self._connection = server.connect()
        self.access_point = AccessPoint(self._connection, schedd)
        self._is_empty = False
        self._sending = deque[Future[None]]()

    def close(self) -> None:
        self._connection.close()

    def lock(self, source: Source, *, supersede: bool, dry_run: bool) -> None:
        with self._server.errors():
            self._connection.execute(_SESSION)
            if not dry_run:
                with self._connection.transaction():
                    schema.ensure(self._connection, self._server.name)
            self.access_point.lock(source, supersede=supersede, dry_run=dry_run)

    def keep_for(self, seconds: float) -> None:
        """This holds for the whole database."""
        keep = None if seconds == inf else min(seconds, _CENTURY)
        self._connection.execute("update _jobqueue set keep = make_interval(secs => %s)", [keep])

    def tidy(self, *, has_loaded: bool) -> None:
        """Call this outside a transaction.

        The planner must know of a first load sooner than the server would tell it.
        """
        with self._server.errors():
            partitions.drop_expired(self._connection)
            if has_loaded:
                self.execute(
                    "set default_statistics_target = 20; analyze (skip_locked) _ads (schedd, id), clusters (schedd), "
                    'jobs (schedd, id, clusterid, owner, "user", jobstatus, stake)'
                )

    @contextmanager
    def transaction(self, *, dry_run: bool = False) -> Iterator[None]:
        connection = self._connection
        with self._server.errors(), connection.transaction(force_rollback=dry_run):
            (schema.ensure if dry_run else schema.require_known)(connection, self._server.name)
            self._partitions = partitions.Partitions(
                connection, lambda: nullcontext(connection) if dry_run else closing(self._server.connect())
            )
            ((now,),) = connection.execute("select extract(epoch from now())")
            self._server_ahead, self._is_empty = float(now) - time.time(), False
            self._last_week: int | None = None
            try:
                yield
            finally:
                self._await_sent()

    def execute(self, statement: str) -> None:
        self._await_sent()
        self._connection.execute(statement)

    def admit(self, source: Source, *, supersede: bool) -> bool:
        self._margin, self._log_written = exposure.usual_margin(source.settings), source.current.modified
        return self.access_point.admit(source, supersede=supersede)

    def progress(self) -> Progress | None:
        return self.access_point.progress()

    def save_progress(self, progress: Progress) -> None:
        self.access_point.save_progress(progress)

    def history_places(self) -> dict[int, Place]:
        return self.access_point.history_places()

    def save_history_places(self, places: dict[int, Place]) -> None:
        self.access_point.save_history_places(places)

    def ads(self, wanted: Collection[Key] | None = None) -> Iterable[tuple[Key, StoredAd]]:
        query = "select id::bytea, ad from _ads where schedd = %s"
        return self._rows(query) if wanted is None else self._rows(f"{query} and id = any(%s::text[])", _array(wanted))

    def jobs_of(self, clusters: Collection[int]) -> Iterable[Key]:
        query = "select id::bytea from jobs where schedd = %s and clusterid = any(%s::bigint[])"
        return [job for (job,) in self._rows(query, _array(b"%d" % number for number in clusters))]

    def job_count(self) -> int:
        return int(self._rows("select coalesce(sum(jobs), 0) from job_counts where schedd = %s")[0][0])

    def rows_of_ads(self, state: State, present: dict[Key, StoredAd]) -> Batch:
        jobs, lines = rows.queued(state, present)
        jobs.raw(*JOB_COLUMNS, *nodes.OF_A_QUEUED_JOB, *exposure.ASKED_OF_ALL)  # one pass over the ads
        typed = rows.of_jobs(jobs, JOB_COLUMNS, _text, lines)
        kinds = dict(
            zip(jobs.keys, map_distinct(_kind, zip(*jobs.values(*COUNT_KEY_ATTRIBUTES), strict=True)), strict=True)
        )
        more = zip(_nodes(jobs, nodes.OF_A_QUEUED_JOB), self._exposures(jobs), strict=True)
        tables: dict[str, Iterable[Row]] = {
            "_ads": ((key.decode(), kinds.get(key), ad) for key, ad in present.items()),
            "jobs": ((*row, on, *exposed) for row, (on, exposed) in zip(typed, more, strict=True)),
            "clusters": rows.of_clusters(present, _text),
            "users": rows.of_users(present, _text),
        }
        return Batch({table: self._copy_text(found) for table, found in tables.items()}, Counter(kinds.values()))

    def write_ads(self, made: Batch, present: list[Key], gone: list[Key]) -> None:
        changes = Counter(made.counts)
        changes.subtract(() if self._is_empty else self._delete([*present, *gone]))
        self._send(Batch(made.texts, {kind: change for kind, change in changes.items() if change}))

    def forget_ads(self) -> None:
        for table in ("_ads", "jobs", "clusters", "users", "job_counts"):
            self._rows(f"delete from {table} where schedd = %s")
        self._is_empty = True

    def rows_of_events(self, events: Iterable[rows.EventRow]) -> list[tuple[int, bytes]]:
        """Each run of one week's events, with that week."""
        # An estimate comes from attributes, which their owner can set to anything.
        latest, written = time.time() + 86400, self._log_written
        timed = (
            (partitions.believable(when if (when := one[2]) and when < latest else written), one) for one in events
        )
        made = []
        for week, run in groupby(timed, lambda pair: partitions.week_of(pair[0])):
            found = (
                (job, event, iso(when), estimated, generation, offset, detail, changes)
                for when, (job, event, _, estimated, generation, offset, detail, changes) in run
            )
            made.append((week, self._copy_text(found)))
        return made

    def write_events(self, made: list[tuple[int, bytes]]) -> None:
        for week, text in made:
            if week != self._last_week:  # finding its table needs the connection
                self._await_sent()
            self._last_week = week
            if name := self._partitions.name_for("events", week):
                self._send(Batch({f"{name} ({_EVENT_COLUMNS})": text}, {}))

    def forget_events(self, from_generation: int) -> None:
        self._rows("delete from events where schedd = %s and generation >= %s", from_generation)

    def write_finished(self, table: HistoryTable) -> None:
        self._await_sent()
        weeks, records = defaultdict(list), list(table.attribute_lines())
        first = self.access_point.next_in_order(len(records))
        typed, hosts = rows.of_jobs(table, FINISHED_COLUMNS, _text, records), _nodes(table, nodes.OF_A_FINISHED_JOB)
        times = table.integers("EnteredCurrentStatus", "CompletionDate")
        for order, (row, on, lines, entered, completed) in enumerate(
            zip(typed, hosts, records, *times, strict=True), first
        ):
            when = partitions.believable(completed if entered is None else entered)
            weeks[partitions.week_of(when)].append((*row, on, _timestamp(when), b"\n".join([b"", *lines]), order))
        for week, found in weeks.items():
            if name := self._partitions.name_for("finished_jobs", week):
                self._copy_what_is_new(name, found)

    def forget_finished(self) -> None:
        self._rows("delete from finished_jobs where schedd = %s")
        self.save_history_places({})

    def _exposures(self, jobs: JobTable) -> Iterator[tuple[str | None, datetime | None, datetime | None]]:
        def end(job: exposure.Exposed | None) -> datetime | None:
            is_limited = job is not None and job.tolerates < inf
            return _timestamp(now + self._server_ahead + min(job.tolerates, _CENTURY)) if job and is_limited else None

        now = time.time()
        active, deferred = exposure.active(jobs, now, self._margin), {j.key: j for j in exposure.deferred(jobs, now)}
        for job, waiting in zip(map(active.get, jobs.keys), map(deferred.get, jobs.keys), strict=True):
            yield (job and job.stake.name.lower(), end(job), end(waiting)) if job or waiting else (None, None, None)

    def _delete(self, ads: list[Key]) -> list[str]:
        """Returns the kinds of the jobs that were there."""
        found = self._rows(
            "delete from _ads where schedd = %s and id = any(%s::text[]) returning id::bytea, kind", _array(ads)
        )
        if jobs := [key for key, kind in found if kind]:
            self._rows("delete from jobs where schedd = %s and id = any(%s::text[])", _array(jobs))
        for table, column, is_one, part in (
            ("clusters", "clusterid", keys.is_cluster, 0),
            ("users", "id", keys.is_user, 1),
        ):
            if numbers := [b"%d" % keys.numbers(key)[part] for key, _ in found if is_one(key)]:
                self._rows(f"delete from {table} where schedd = %s and {column} = any(%s::bigint[])", _array(numbers))
        return [kind for _, kind in found if kind]

    def _send(self, batch: Batch) -> None:
        """On a thread, so that the next rows are made while the server takes these in."""

        def send() -> None:
            wait(before)
            for target, text in batch.texts.items():
                self._copy(target, text)
            if batch.counts:
                self._count(batch.counts)

        self._await_sent(all_but=_BATCHES_AHEAD)
        before = list(self._sending)
        self._sending.append(started(send))

    def _await_sent(self, all_but: int = 0) -> None:
        try:
            while len(self._sending) > all_but:
                self._sending.popleft().result()
        except BaseException:  # what follows a failure fails too, and tells nothing
            wait(self._sending)
            self._sending.clear()
            raise

    def _count(self, changes: dict[str, int]) -> None:
        counted = [CountKey(*json.loads(kind)) for kind in changes]
        owners = [key.owner and printable(key.owner) for key in counted]
        statuses = [codes.STATUS_NAMES.get(key.status or 0) for key in counted]
        self._connection.execute(
            "insert into job_counts select %s, *, md5(kind) from unnest(%s::text[], %s::text[], %s::bigint[], "
            "%s::text[]) as t (owner, status, jobs, kind) "
            "on conflict (schedd, _hash) do update set jobs = job_counts.jobs + excluded.jobs",
            [self._schedd, owners, statuses, list(changes.values()), list(changes)],
        )
        self._connection.execute("delete from job_counts where schedd = %s and jobs = 0", [self._schedd])

    def _copy_what_is_new(self, table: str, found: list[Row]) -> None:
        """Records come twice only when a history file has been changed, or restored."""
        text = self._copy_text(found)
        try:
            with self._connection.transaction():
                self._copy(table, text)
        except psycopg.errors.UniqueViolation:
            self.execute("create temporary table arriving (like finished_jobs)")
            self._copy("arriving", text)
            self.execute(f"insert into {table} select * from arriving on conflict do nothing; drop table arriving")

    def _copy_text(self, found: Iterable[Row]) -> bytes:
        """Made ahead, since the sending thread would keep the server waiting each time that it needs Python."""
        with Copy(self._connection.cursor(), writer=FileWriter(text := io.BytesIO())) as copy:
            for row in found:
                copy.write_row((self._schedd, *row))
        return text.getvalue()

    def _copy(self, target: str, text: bytes) -> None:
        if text:
            with self._connection.cursor().copy(f"copy {target} from stdin") as copy:
                copy.write(text)

    def _rows(self, statement: str, *values: object) -> list[Any]:
        """The first parameter is the access point."""
        self._await_sent()
        cursor = self._connection.execute(statement, [self._schedd, *values], binary=True, prepare=False)
        return cursor.fetchall() if cursor.description else []


def _array(items: Iterable[bytes]) -> str:
    """Keys and numbers need no quoting, and psycopg would look at each."""
    return "{" + b",".join(items).decode() + "}"


def _text(value: Value) -> str | None:
    text = values.as_str(value)
    return text and printable(text)[:LONGEST_TEXT]


def _kind(row: tuple[Value, ...]) -> str:
    """What a job is counted as. JSON can hold the bytes that the other columns spell out."""
    return json.dumps(CountKey.of(row))


def _nodes(table: JobTable, attributes: tuple[str, ...]) -> list[str | None]:
    def array(named: tuple[Value, ...]) -> str | None:
        names = sorted({printable(nodes.short_name(node))[:LONGEST_TEXT] for node in nodes.nodes_in(named)})
        return "{" + json.dumps(names, ensure_ascii=False)[1:-1] + "}" if names else None

    return map_distinct(array, zip(*table.values(*attributes), strict=True))


def _timestamp(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
