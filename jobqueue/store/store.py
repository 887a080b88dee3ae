"""The durable store: a job queue that Python programs write, and a real schedd can start from."""

import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import count
from math import inf
from typing import Self

from jobqueue.classad import evaluation, values
from jobqueue.errors import InvalidValueError, JobQueueError, NoSuchJobError, RefusedError, WriteError
from jobqueue.job import Job
from jobqueue.log import keys, records
from jobqueue.log.keys import JobId, Key
from jobqueue.log.position import Position
from jobqueue.model import codes, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.model.totals import Totals
from jobqueue.query import Query
from jobqueue.queue import Readable
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.store import answers
from jobqueue.store.claim import Claim, Start, checked_seconds, lease_end
from jobqueue.store.open_log import KEEP_GENERATIONS, LogOptions, OpenLog
from jobqueue.store.outcomes import Outcomes
from jobqueue.store.pending import PendingChanges
from jobqueue.store.runs import run_of
from jobqueue.store.transaction import Transaction

_MAX_RETRIES, _KEY_SECONDS = 5, 86400
_SWEEP_SECONDS = 0.05  # completions that come faster share one sync of the history file
_GLANCE_SECONDS = 0.02  # how often a waiting claim looks at the size of a shared log


class Store(Readable):
    """Use ``Store.open``. Any thread may read or write; transactions run one after another."""

    def __init__(
        self, spool: Spool, options: LogOptions, max_retries: int = _MAX_RETRIES, keep_keys: float = _KEY_SECONDS
    ) -> None:
        self._log, self._is_shared, self._max_retries = OpenLog(spool, options), options.shared, max_retries
        self._salt, self._claims = os.urandom(4).hex(), count()  # which tell a claim from any other
        self._outcomes = Outcomes(self._log.spool, keep_keys)
        self._sweep_failure: WriteError | None = None

    @classmethod
    def open(
        cls,
        spool: StrPath,
        *,
        create: bool = False,
        log: StrPath | None = None,
        assume_stopped: bool = False,
        uid_domain: str | None = None,
        keep_generations: int = KEEP_GENERATIONS,
        compact_above: int | None = 4 << 20,
        shared: bool = False,
        indexed: Collection[str] = (),
        max_retries: int = _MAX_RETRIES,
        keep_keys: float = _KEY_SECONDS,
    ) -> Self:
        """Take a stopped spool for writing. docs/python.md explains the options."""
        declared = list(map(values.checked_name, [indexed] if isinstance(indexed, str) else indexed))
        keep_keys = checked_seconds("keep_keys", keep_keys, may_be_zero=True)
        if not (isinstance(max_retries, int) and max_retries >= 0):
            raise InvalidValueError("max_retries must be a whole number, 0 or more")
        layout = locate(spool, log)
        layout = replace(layout, directory=layout.directory.absolute(), log=layout.log.absolute())  # for os.chdir
        require_current(layout, named=log is not None)
        if fence := layout.fence:  # a scheduler must not start there either
            raise fence.refusal(layout.directory)
        options = LogOptions(create, assume_stopped, uid_domain, keep_generations, compact_above, shared, declared)
        return cls(layout, options, max_retries, keep_keys)

    @property
    def position(self) -> Position:
        return self._log.position

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[Transaction]:
        """All or nothing, and on disk when the block ends. If not durable, it survives a kill but not a power cut."""
        return _Block(self, durable)

    def claim(
        self,
        worker: str,
        constraint: str | None = None,
        *,
        params: Mapping[str, object] | None = None,
        lease: float = 300,
        timeout: float | None = 0,
    ) -> Claim | None:
        """Start the idle job that fits and has the highest JobPrio, or of those the oldest.

        None if there is none within ``timeout`` seconds. With a timeout of None, it waits for one.
        """
        if not (isinstance(worker, str) and worker):
            raise InvalidValueError("a worker needs a name")
        query, lease = Query.of(constraint, params), checked_seconds("lease", lease)
        deadline = inf if timeout is None else time.monotonic() + checked_seconds("timeout", timeout, may_be_zero=True)
        while not (claim := self._try_to_claim(worker, query, lease)):
            if not self._wait_for(query, deadline):
                return None
        return claim

    def claims(self, worker: str | None = None) -> list[Claim]:
        """The claims whose leases still hold. A worker that has been restarted finds its own here."""
        indexes, now = (committed := self._log.current()).indexes(), time.time()
        with committed.lock:
            jobs = [committed.state.job(key) for key in sorted(indexes.claimed(), key=keys.numbers)]
        found = (Claim(self, job, self._max_retries) for job in jobs)
        return [claim for claim in found if claim.expires > now and worker in (None, claim.worker)]

    def finished(self, job: JobId | str) -> Job | None:
        """The job as it completed or was removed. None while it has done neither."""
        key, committed = keys.of_job(job), self._log.current()
        with committed.lock:
            departed, present = (
                committed.departed.get(key),
                committed.state.job(key) if key in committed.state else None,
            )
        if present and keys.is_job(key):
            return Job(present) if present.status in codes.FINISHED else None
        if not departed:
            self._log.flush()
        if last := departed.job if departed else self._outcomes.last_record(key):
            return Job(last)
        raise NoSuchJobError(f"there is no job {key.decode()}, in the queue or in its history")

    def submitted(self, key: str) -> list[JobId] | None:
        """The jobs that were submitted with this key, as long as it is remembered."""
        return Transaction(PendingChanges(self._log.current()), outcomes=self._outcomes).submitted(key)

    def totals(self) -> Totals:
        return answers.totals(PendingChanges(self._log.current()))

    def compact(self) -> None:
        """Write the state as the next generation, and keep the present log as ``job_queue.log.N``."""
        self._log.compact()

    def close(self) -> None:
        self._log.close()
        failure, self._sweep_failure = self._sweep_failure, None
        if failure:
            raise failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, query: Query) -> JobTable:
        return answers.answer(PendingChanges(self._log.current()), query)

    def _whole_state(self) -> State:
        with (committed := self._log.current()).lock:
            return State(committed.state)

    def _find(self, job: Key) -> Ad | None:
        with (committed := self._log.current()).lock:
            return committed.state.job(job) if job in committed.state else None

    def _try_to_claim(self, worker: str, query: Query, lease: float) -> Claim | None:
        log = self._log
        while True:
            pending = log.begin()
            try:
                committed, now = pending.committed, time.time()
                indexes = committed.indexes()
                with committed.lock:
                    lapsed = indexes.lapsed(now)
                    best = None if lapsed else indexes.best(query)
                for ad in map(committed.state.job, lapsed):
                    why = f"the lease of {ad.string('RemoteHost')} has ended"
                    changes = lifecycle.retry(ad, now, int(lease_end(ad)), 0, why, self._max_retries)
                    pending.amend(ad.key, records.changes(ad.key, changes))
                start = self._start(pending, best, now, worker, lease) if best else None
            except BaseException:
                log.end_turn()
                raise
            log.commit(pending, durable=bool(pending.records), sweeps=not pending.records)
            if not lapsed:
                return Claim(self, pending.claimed, self._max_retries, lease, start) if pending.claimed else None

    def _start(self, pending: PendingChanges, key: Key, now: float, worker: str, lease: float) -> Start | None:
        job, secret = pending.committed.state.job(key), f"{self._salt}{next(self._claims):x}"
        pending.claiming = key, now + lease
        if run := run_of(job, now, worker, lease):
            pending.amend(key, run.start(key, now, secret.encode()))
            return Start(run, now + lease)
        pending.amend(key, records.changes(key, lifecycle.claim(job, now, worker, lease, secret)))
        return None

    def _wait_for(self, query: Query, deadline: float) -> bool:
        """Wait until a claim is worth trying. A commit ends the wait, and so does the end of a lease or of a delay."""
        log = self._log
        reads_the_clock = any(map(evaluation.reads_the_clock, query.clauses))
        while (left := deadline - time.monotonic()) > 0:
            indexes = (committed := log.current()).indexes()
            with log.lock:
                log.require_usable()
                if (until_timer := indexes.next_timer() - time.time()) <= 0 or indexes.best(query):
                    return True
                if committed is log.committed:
                    longest = _GLANCE_SECONDS if self._is_shared else 1 if reads_the_clock else 60
                    log.wait_for_change(min(left, until_timer, longest))
        return False

    def _commit(self, pending: PendingChanges, durable: bool) -> None:
        log, committed = self._log, pending.committed
        try:
            for job in pending.leaving_with_key:
                log.require_ours()
                self._outcomes.note(job)
        except BaseException:
            log.end_turn()
            raise
        log.commit(pending, durable=durable)
        if pending.departing and (
            time.monotonic() > log.last_sweep + _SWEEP_SECONDS or not committed.indexes().has_ready()
        ):
            try:
                log.commit(log.begin(), durable=False, sweeps=True)
            except WriteError as error:  # the completion is durable, so this is for a later call to raise
                self._sweep_failure = error
            except JobQueueError:  # closed, or refused: another thread or a later call finds that out too
                pass


class _Block:
    __slots__ = ("_durable", "_pending", "_store", "_transaction")

    def __init__(self, store: Store, durable: bool) -> None:
        self._store, self._durable = store, durable

    def __enter__(self) -> Transaction:
        self._pending = self._store._log.begin()
        self._transaction = Transaction(self._pending, outcomes=self._store._outcomes)
        return self._transaction

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._transaction._end()
        if kind is None:
            self._store._commit(self._pending, self._durable)
        else:
            self._store._log.end_turn()


@contextmanager
def raw_transaction(store: Store) -> Iterator[PendingChanges]:
    """A durable transaction for this project's own tools, which write whole ads."""
    with _Block(store, durable=True) as transaction:
        yield transaction._pending


def has_long_line(store: Store) -> bool:
    return store._log.has_long_line


def require_current(spool: Spool, *, named: bool = False) -> None:
    if spool.is_rotated and not named:
        raise RefusedError(f"{spool.log} is not the current log, and history is not changed", code="read-only")
