"""A worker's hold on a running job."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import isfinite
from typing import NamedTuple, Protocol

from jobqueue.errors import InvalidValueError, LeaseLostError
from jobqueue.job import Job
from jobqueue.model import lifecycle
from jobqueue.model.ad import Ad
from jobqueue.query import number_in
from jobqueue.store.interrupts import uninterrupted
from jobqueue.store.runs import Run
from jobqueue.store.transaction import Transaction

_LONGEST_SECONDS = 2**31 - 1


class _Store(Protocol):
    def transaction(self) -> AbstractContextManager[Transaction]: ...

    def _transaction_if(self, check: Callable[[Transaction], None]) -> AbstractContextManager[Transaction]: ...


class Start(NamedTuple):
    run: Run
    lease_end: float


class Claim:
    """Made by ``Store.claim``. Each method raises ``LeaseLostError`` once the job is no longer this claim's."""

    def __init__(
        self, store: _Store, job: Ad, max_retries: int, lease: float | None = None, start: Start | None = None
    ) -> None:
        self._store, self._max_retries, self._ad, self._lease, self._start = store, max_retries, job, lease, start
        self.job = Job(job)  # as it was when it was claimed, or last renewed

    @property
    def worker(self) -> str:
        return self._ad.string("RemoteHost") or ""

    @property
    def expires(self) -> float:
        """The time is in Unix seconds."""
        return lease_end(self._ad)

    @uninterrupted
    def renew(self, lease: float | None = None) -> None:
        """Renew the lease for as long again as before, unless ``lease`` says otherwise."""
        seconds = checked_seconds(
            "lease", self._lease or self._ad.integer("JobLeaseDuration") if lease is None else lease
        )
        with self.transaction() as tx:
            tx._change(self._ad.key, lifecycle.renew(time.time(), seconds))
            renewed = tx._job_ad(self.job.id)
        self._ad, self._lease, self._start, self.job = renewed, seconds, None, Job(renewed)

    @uninterrupted
    def complete(self, exit_code: int = 0, *, result: object = None) -> None:
        with self._store.transaction() as tx:
            self._complete_in(tx, exit_code, result)

    @uninterrupted
    def release(self) -> None:
        """Make the job idle at once, as when the worker shuts down. That does not count as a try."""
        with self.transaction() as tx:
            tx._change(self._ad.key, lifecycle.give_back(tx._job_ad(self.job.id), int(time.time())))

    @uninterrupted
    def retry(self, after: float = 0, reason: object = "its worker has put it back") -> None:
        """Make the job idle, not to be claimed for ``after`` seconds. After its last try it is held."""
        after = checked_seconds("after", after, may_be_zero=True)
        with self.transaction() as tx:
            now, job = time.time(), tx._job_ad(self.job.id)
            tx._change(job.key, lifecycle.retry(job, now, int(now), after, str(reason), self._max_retries))

    @uninterrupted
    def hold(self, reason: str = "via jobqueue", code: int = 1, subcode: int = 0) -> None:
        with self.transaction() as tx:
            tx.hold(self.job.id, reason, code, subcode)

    def transaction(self) -> AbstractContextManager[Transaction]:
        """One that begins only while the job is this claim's, as to complete it and submit the next."""
        return self._store._transaction_if(lambda tx: self._require_held(tx._find(self._ad.key)))

    def _complete_in(self, tx: Transaction, exit_code: int, result: object) -> None:
        start, job = self._start, tx._find(self._ad.key)
        if start and job and job.has_same_records_as(self._ad) and time.time() < start.lease_end:
            tx._complete_run(self._ad, start.run, exit_code, result)
        else:
            self._require_held(job)
            tx.complete(self.job.id, exit_code, result=result)

    def _require_held(self, job: Ad | None) -> None:
        if job is None or lifecycle.claim_on(job) != self._ad.raw(lifecycle.CLAIM):
            raise LeaseLostError(f"job {self.job.id} is no longer this claim's")
        if lease_end(job) <= time.time():
            raise LeaseLostError(f"the lease on job {self.job.id} has ended")

    def __repr__(self) -> str:
        return f"<Claim on {self.job.id} by {self.worker}>"


def lease_end(job: Ad) -> float:
    return number_in(job.value(lifecycle.LEASE_END)) or 0


def checked_seconds(name: str, seconds: object, *, may_be_zero: bool = False) -> float:
    if not (
        isinstance(seconds, int | float)
        and isfinite(seconds)
        and 0 <= seconds <= _LONGEST_SECONDS
        and (seconds or may_be_zero)
    ):
        raise InvalidValueError(
            f"{name} must be a number of seconds{'' if may_be_zero else ' above 0'}, not {seconds!r}"
        )
    return float(seconds)
