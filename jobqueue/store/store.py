"""The durable store: a job queue that Python programs write, and a real schedd can start from."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from math import inf
from typing import Self

from jobqueue.classad import evaluation, values
from jobqueue.errors import InvalidValueError, JobQueueError, RefusedError, WriteError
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
from jobqueue.store import answers, interrupts
from jobqueue.store.claim import Claim, Start, checked_seconds, lease_end
from jobqueue.store.interrupts import uninterrupted
from jobqueue.store.open_log import KEEP_GENERATIONS, LogOptions, NoTurnError, OpenLog
from jobqueue.store.outcomes import Outcomes
from jobqueue.store.pending import CommittedState, PendingChanges
from jobqueue.store.runs import run_of
from jobqueue.store.transaction import Transaction

_MAX_RETRIES, _KEY_SECONDS = 5, 86400
_SWEEP_SECONDS = 0.05  # completions that come faster share one sync of the history file
_GLANCE_SECONDS = 0.02  # how often a waiting claim looks at the size of a shared log
_LONGEST_WAIT_SECONDS = 0.2  # and how often any looks at the fence, and for a signal


class Store(Readable):
    """Use ``Store.open``. Any thread may read or write; transactions run one after another."""

    def __init__(
        self,
        spool: Spool,
        options: LogOptions,
        max_retries: int = _MAX_RETRIES,
        keep_keys: float = _KEY_SECONDS,
        keep_history: float | None = None,
    ) -> None:
        self._log, self._is_shared, self._max_retries = OpenLog(spool, options), options.shared, max_retries
        self._salt, self._claims = os.urandom(4).hex(), count()  # which tell a claim from any other
        self._outcomes = Outcomes(self._log.spool, self._log.unwritten, keep_keys, keep_history)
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
        keep_history: float | None = None,
    ) -> Self:
        """Take a stopped spool for writing. docs/python.md explains the options."""
        declared = list(map(values.checked_name, [indexed] if isinstance(indexed, str) else indexed))
        keep_keys = checked_seconds("keep_keys", keep_keys, may_be_zero=True)
        if keep_history is not None:
            keep_history = checked_seconds("keep_history", keep_history, may_be_zero=True)
        if not (isinstance(max_retries, int) and max_retries >= 0):
            raise InvalidValueError("max_retries must be a whole number, 0 or more")
        layout = locate(spool, log)
        layout = replace(layout, directory=layout.directory.absolute(), log=layout.log.absolute())  # for os.chdir
        require_current(layout, named=log is not None)
        if fence := layout.fence:  # a scheduler must not start there either
            raise fence.refusal(layout.directory)
        options = LogOptions(create, assume_stopped, uid_domain, keep_generations, compact_above, shared, declared)
        store = cls(layout, replace(options, obeys_fence=True), max_retries, keep_keys, keep_history)
        with ExitStack() as unless_it_works:
            unless_it_works.callback(store.close)
            store._catch_up_with_parents()
            if keep_history is not None:
                store._tidy_history()
            unless_it_works.pop_all()
        return store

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
        claims = self.claim_many(worker, 1, constraint, params=params, lease=lease, timeout=timeout)
        return claims[0] if claims else None

    @uninterrupted
    def claim_many(
        self,
        worker: str,
        count: int,
        constraint: str | None = None,
        *,
        params: Mapping[str, object] | None = None,
        lease: float = 300,
        timeout: float | None = 0,
    ) -> list[Claim]:
        """Like ``claim``, for up to ``count`` jobs in one commit. It waits only while there is none."""
        if not (isinstance(worker, str) and worker):
            raise InvalidValueError("a worker needs a name")
        if not (isinstance(count, int) and count > 0):
            raise InvalidValueError(f"count must be a whole number above 0, not {count!r}")
        query, lease = Query.of(constraint, params), checked_seconds("lease", lease)
        deadline = _deadline(timeout)
        with suppress(NoTurnError):
            # Without a timeout it waits for no job, but for any writer that is at work.
            while not (claims := self._try_to_claim(worker, query, count, lease, None if timeout == 0 else deadline)):
                if not self._wait_for_a_job(query, deadline):
                    break
            return claims
        return []

    @uninterrupted
    def complete_many(
        self, claims: Iterable[Claim], exit_code: int = 0, *, results: Iterable[object] | None = None
    ) -> None:
        """Complete all in one commit, or, if any has lost its job, none. ``results`` has one for each claim."""
        claims = list(claims)
        if len(results := [None] * len(claims) if results is None else list(results)) != len(claims):
            raise InvalidValueError(f"there are {len(claims):,} claims, and {len(results):,} results")
        if any(claim._store is not self for claim in claims):
            raise InvalidValueError("a claim is another store's")
        if len(set(claims)) < len(claims):
            raise InvalidValueError("a claim is given twice")
        with self.transaction() as tx:
            for claim, result in zip(claims, results, strict=True):
                claim._complete_in(tx, exit_code, result)

    @uninterrupted
    def wait(self, jobs: JobId | str | Iterable[JobId | str], timeout: float | None = None) -> list[Job]:
        """The jobs as they completed or were removed, in the order given. After ``timeout``, a ``TimeoutError``."""
        deadline, found = _deadline(timeout), []
        for key in keys.of_jobs(jobs):

            def has_finished(committed: CommittedState, key: Key = key) -> bool:
                return key not in committed.state or committed.state.job(key).status in codes.FINISHED

            while not (job := answers.finished(PendingChanges(self._log.current()), self._outcomes, key)):
                if not self._wait_until(has_finished, deadline):
                    raise TimeoutError(f"job {key.decode()} has not finished")
            found.append(Job(job))
        return found

    @uninterrupted
    def claims(self, worker: str | None = None) -> list[Claim]:
        """The claims whose leases still hold. A worker that has been restarted finds its own here."""
        indexes, now = (committed := self._log.current()).indexes(), time.time()
        with committed.lock:
            jobs = [committed.state.job(key) for key in sorted(indexes.claimed(), key=keys.numbers)]
        found = (Claim(self, job, self._max_retries) for job in jobs)
        return [claim for claim in found if claim.expires > now and worker in (None, claim.worker)]

    @uninterrupted
    def finished(self, job: JobId | str) -> Job | None:
        """The job as it completed or was removed. None while it has done neither."""
        ad = answers.finished(PendingChanges(self._log.current()), self._outcomes, keys.of_job(job))
        return Job(ad) if ad else None

    @uninterrupted
    def submitted(self, key: str) -> list[JobId] | None:
        """The jobs that were submitted with this key, as long as it is remembered."""
        return Transaction(PendingChanges(self._log.current()), outcomes=self._outcomes).submitted(key)

    @uninterrupted
    def totals(self) -> Totals:
        return answers.totals(PendingChanges(self._log.current()))

    @uninterrupted
    def compact(self) -> None:
        """Write the state as the next generation, and keep the present log as ``job_queue.log.N``."""
        self._log.compact()

    @uninterrupted
    def close(self) -> None:
        if self._log.is_ours:
            self._log.close()
            self._outcomes.close()
        failure, self._sweep_failure = self._sweep_failure, None
        if failure:
            raise failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _transaction_if(self, check: Callable[[Transaction], None]) -> AbstractContextManager[Transaction]:
        return _Block(self, durable=True, check=check)

    @uninterrupted
    def _answer(self, query: Query) -> JobTable:
        return answers.answer(PendingChanges(self._log.current()), query)

    @uninterrupted
    def _whole_state(self) -> State:
        with (committed := self._log.current()).lock:
            return State(committed.state)

    @uninterrupted
    def _find(self, job: Key) -> Ad | None:
        with (committed := self._log.current()).lock:
            return committed.state.job(job) if job in committed.state else None

    def _try_to_claim(self, worker: str, query: Query, count: int, lease: float, deadline: float | None) -> list[Claim]:
        log = self._log
        while True:
            pending = log.begin(deadline)
            try:
                committed, now = pending.committed, time.time()
                indexes = committed.indexes()
                with committed.lock:
                    lapsed = indexes.lapsed(now)
                    best = [] if lapsed else indexes.best(query, count)
                for ad in map(committed.state.job, lapsed):
                    changes = lifecycle.lapse(ad, now, int(lease_end(ad)), self._max_retries)
                    pending.amend(ad.key, records.changes(ad.key, changes))
                starts = [self._start(pending, key, now, worker, lease) for key in best]
            except BaseException:
                log.end_turn()
                raise
            log.commit(pending, durable=bool(pending.records), sweeps=not pending.records)
            if not lapsed:
                claimed = zip(pending.claimed, starts, strict=True)
                return [Claim(self, job, self._max_retries, lease, start) for job, start in claimed]

    def _start(self, pending: PendingChanges, key: Key, now: float, worker: str, lease: float) -> Start | None:
        job, secret = pending.committed.state.job(key), f"{self._salt}{next(self._claims):x}"
        pending.claiming[key] = now + lease
        if run := run_of(job, now, worker, lease):
            pending.amend(key, run.start(key, now, secret.encode()))
            return Start(run, now + lease)
        pending.amend(key, records.changes(key, lifecycle.claim(job, now, worker, lease, secret)))
        return None

    def _wait_for_a_job(self, query: Query, deadline: float) -> bool:
        """Wait until a claim is worth trying: a job fits, or a lease or a delay has ended."""

        def is_worth_trying(committed: CommittedState) -> bool:
            indexes = committed.indexes()
            return indexes.next_timer() <= time.time() or bool(indexes.best(query))

        reads_the_clock = any(map(evaluation.reads_the_clock, query.clauses))
        return self._wait_until(is_worth_trying, deadline, every=1 if reads_the_clock else inf)

    def _wait_until(self, is_so: Callable[[CommittedState], bool], deadline: float, *, every: float = inf) -> bool:
        """It is asked after each commit, when a timer ends, and at least every so many seconds."""
        log, seen, due = self._log, -1, inf
        while (left := deadline - time.monotonic()) > 0:
            interrupts.deliver()
            log.require_no_fence()
            indexes = (committed := log.current()).indexes()
            with log.lock:
                log.require_usable()
                if committed is not log.committed:
                    continue
                if due <= (now := time.time()) or seen != log.changes:
                    if is_so(committed):
                        return True
                    seen, due = log.changes, min(timer if (timer := indexes.next_timer()) > now else inf, now + every)
                log.wait_for_change(min(left, due - now, _GLANCE_SECONDS if self._is_shared else _LONGEST_WAIT_SECONDS))
        return False

    def _commit(self, pending: PendingChanges, durable: bool) -> None:
        log, committed = self._log, pending.committed
        log.commit(pending, durable=durable)
        if pending.departing and (
            time.monotonic() > log.last_sweep + _SWEEP_SECONDS or not committed.indexes().has_ready()
        ):
            try:
                log.commit(log.begin(time.monotonic()), durable=False, sweeps=True)
            except WriteError as error:  # the completion is durable, so this is for a later call to raise
                self._sweep_failure = error
            except (JobQueueError, NoTurnError):  # closed, refused or held up: a later call finds that out too
                pass
        if log.has_just_rotated():
            self._tidy_history()

    def _tidy_history(self) -> None:
        with suppress(JobQueueError, OSError):  # a lookup that needs the index tries again, and tells
            self._outcomes.tidy()

    @uninterrupted
    def _catch_up_with_parents(self) -> None:
        if answers.ended_unseen(self._log.current()):
            with raw_transaction(self) as pending:
                for cluster, parent in answers.ended_unseen(pending.committed):
                    failure = answers.failure_of(pending, self._outcomes, parent)
                    Transaction(pending)._note_end_of_parent(cluster, parent, failure)


class _Block:
    """A class and no generator, since a signal could come between ``contextlib`` and that."""

    __slots__ = ("_check", "_durable", "_pending", "_store", "_transaction")

    def __init__(self, store: Store, durable: bool, check: Callable[[Transaction], None] | None = None) -> None:
        self._store, self._durable, self._check = store, durable, check

    @interrupts.protected
    def __enter__(self) -> Transaction:
        log = self._store._log
        interrupts.begin()
        try:
            self._pending = log.begin()
            try:
                self._transaction = Transaction(self._pending, outcomes=self._store._outcomes)
                if self._check:
                    self._check(self._transaction)
                interrupts.deliver_unless_nested()
            except BaseException:
                log.end_turn()
                raise
        except BaseException:
            interrupts.end()
            raise
        return self._transaction

    @interrupts.protected
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self._transaction._end()
            if kind is None:
                self._store._commit(self._pending, self._durable)
            else:
                self._store._log.end_turn()
        finally:
            interrupts.end()


def _deadline(timeout: float | None) -> float:
    return inf if timeout is None else time.monotonic() + checked_seconds("timeout", timeout, may_be_zero=True)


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
