"""An access point's own row: who may write it, how far it has come, and when it was last heard of."""

import hashlib
import time
from dataclasses import astuple, dataclass, field
from math import inf
from typing import Any

from psycopg.types.json import Jsonb

from jobqueue.arguments import argument
from jobqueue.errors import InUseError, RefusedError
from jobqueue.log.identity import Identity
from jobqueue.log.position import Position
from jobqueue.spool.liveness import may_be_running
from jobqueue.text import printable
from jobqueue_replay.history_search.following import Place
from jobqueue_replay.index.postgres.server import Connection
from jobqueue_replay.index.tables import Progress
from jobqueue_replay.sources.source import Source
from jobqueue_replay.sources.tailer import Bookmark

FRESH_SECONDS = 10
_HANDOVER_SECONDS = 40  # in which the server notices that a writer's host has died


@dataclass
class Heartbeat:
    looked: float  # on the monotonic clock, before the log was read
    is_followed: bool
    fault: tuple[str, str] | None = None  # a verdict and its reason, whatever the jobs are doing
    doubt: str | None = None  # why it is not "safe", even if no job is at risk
    warnings: list[str] = field(default_factory=list)


class AccessPoint:
    def __init__(self, connection: Connection, schedd: str) -> None:
        self._connection, self._schedd = connection, schedd

    def lock(self, source: Source, *, supersede: bool, dry_run: bool) -> None:
        """The lock lasts until the connection ends. The writer of a copy that this one has succeeded is made to let go.

        While that copy has a schedd running, this one is more likely a trial restore.
        """
        deadline = time.monotonic() + 1  # the server may not yet have noticed the end of a writer on this host
        ((schema,),) = self._connection.execute("select current_schema()")
        key = int.from_bytes(hashlib.sha256(f"{schema} {self._schedd}".encode()).digest()[:8], signed=True)
        may_ask = not dry_run
        while self._connection.execute("select pg_try_advisory_lock(%s)", [key]).fetchone() != (True,):
            is_other = may_ask and self._is_other_copy(source, supersede=supersede)
            if is_other and (supersede or self._select("in_use and fresh_until > now()") != (True,)):
                self._update("former_copies = former_copies || copy")
                may_ask, deadline = False, deadline + _HANDOVER_SECONDS
            if time.monotonic() > deadline:
                where = ", ".join(filter(None, self._select("source, host") if not dry_run else ()))
                raise InUseError(f"another `jobqueue index` writes {self._schedd}{where and f', from {where}'}")
            time.sleep(0.1)

    def admit(self, source: Source, *, supersede: bool) -> bool:
        """Is it another copy of the queue than the rows are of, or an earlier state that is to replace them?"""
        log = source.current
        insert = "insert into _access_points (schedd, copy) values (%s, %s) on conflict do nothing"
        self._connection.execute(insert, [self._schedd, log.identity.copy])
        is_other = self._is_other_copy(source, supersede=supersede)
        if is_other or supersede:
            mark = log.identity.copy
            self._update("former_copies = array_remove(former_copies || copy, %s), copy = %s", mark, mark)
        return is_other

    def progress(self) -> Progress | None:
        row = self._select('birth, generation, "offset", checksum, queue, saw_transaction, editor_marks, latest')
        return Progress(Bookmark(*row[:5]), row[5], set(row[6]), row[7]) if row and row[0] is not None else None

    def save_progress(self, progress: Progress) -> None:
        self._update(
            '(birth, generation, "offset", checksum, queue, saw_transaction, editor_marks, latest) = '
            "(%s, %s, %s, %s, %s, %s, %s, %s)",
            *astuple(progress.bookmark),
            progress.saw_transaction,
            sorted(progress.editor_marks),
            progress.latest,
        )

    def next_in_order(self, records: int) -> int:
        """The first of so many places among the finished jobs."""
        self._update("last_order = last_order + %s", records)
        return int(self._select("last_order")[0]) - records + 1

    def history_places(self) -> dict[int, Place]:
        return {int(start): Place(*place) for start, place in self._select("history_files")[0].items()}

    def save_history_places(self, places: dict[int, Place]) -> None:
        self._update("history_files = %s", Jsonb(places))

    def beat(self, source: Source, beat: Heartbeat) -> None:
        """The heartbeat goes by the server's clock, so that no other has to be right."""
        age, (verdict, reason) = time.monotonic() - beat.looked, beat.fault or (None, None)
        behind, patience = source.lag()
        ago = "clock_timestamp() - make_interval(secs => %s)"
        self._update(
            f"source = %s, host = %s, log_written = {ago}, heartbeat = {ago}, fresh_until = {ago}, "
            "follower = case when %s then pg_backend_pid() end, fault_verdict = %s, fault = %s, doubt = %s, "
            "warnings = %s, in_use = %s",
            printable(source.name),
            printable(source.host() or "") or None,
            max(time.time() - source.current.modified, 0),
            age + behind,
            age + behind - FRESH_SECONDS - patience,
            beat.is_followed,
            verdict,
            reason and printable(reason),
            beat.doubt,
            list(map(printable, beat.warnings)),
            bool(source.live_spool and may_be_running(source.live_spool)),
        )

    def note_trouble(self, reason: str) -> None:
        """This leaves no heartbeat, since the rows are behind."""
        self._update("fault_verdict = 'unknown', fault = %s", printable(reason.replace("\n", " ")))

    def _is_other_copy(self, source: Source, *, supersede: bool) -> bool:
        """After a failover, the old host's queue must not come back in place of the one that runs the jobs."""
        log, row = source.current, self._select('copy, former_copies, birth, generation, "offset", queue')
        if not row or row[2] is None or not log.is_of_queue(position := Position(*row[2:])):
            return False
        known, own = Identity(copy=row[0]), log.identity
        way_out = f"If this is the one that runs the jobs, give {argument('supersede', True)}"
        is_earlier = own.copied_at < known.copied_at and log.generation <= position.generation
        if (own.copy in row[1] or is_earlier) and not supersede:
            message = f"the queue of {self._schedd} has gone on in another copy than {log.name}"
            raise RefusedError(f"{message}, after a restore or a failover. {way_out}", code="superseded")
        # A power cut can take the end of a spool's own log.
        end = (log.generation, inf if source.live_spool else log.size)
        is_behind = own.copy == known.copy and end < (position.generation, position.offset)
        if is_behind and not supersede:
            message = f"{log.name} is behind {self._schedd} in the index, which is at {position}"
            raise RefusedError(f"{message}. {way_out}", code="behind-index")
        return own.copy != known.copy or is_behind

    def _select(self, columns: str) -> tuple[Any, ...]:
        query = f"select {columns} from _access_points where schedd = %s"
        return self._connection.execute(query, [self._schedd]).fetchone() or ()

    def _update(self, assignments: str, *values: object) -> None:
        self._connection.execute(f"update _access_points set {assignments} where schedd = %s", [*values, self._schedd])
