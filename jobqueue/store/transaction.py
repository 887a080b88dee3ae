"""A transaction: changes that see each other, and reach the log together or not at all."""

import time
from collections.abc import Container, Iterable, Mapping

from jobqueue.classad import values
from jobqueue.errors import InvalidTransitionError, InvalidValueError, JobQueueError, NoSuchJobError
from jobqueue.log import keys, records
from jobqueue.log.keys import JobId
from jobqueue.model import ads, codes, lifecycle, submission
from jobqueue.model.factories import factory_of
from jobqueue.model.job import JobAd
from jobqueue.model.state import State
from jobqueue.queue import Readable
from jobqueue.store.pending import PendingChanges

_UNFINISHED = frozenset({None, 0, *codes.STATUSES} - {*codes.FINISHED})


class Transaction(Readable):
    """Made by ``Store.transaction``. A call that raises has changed nothing, and the transaction can go on."""

    def __init__(self, pending: PendingChanges) -> None:
        self._open: PendingChanges | None = pending

    def submit(
        self, ad: Mapping[str, object], count: int = 1, *, procs: Iterable[Mapping[str, object]] | None = None
    ) -> list[JobId]:
        """Add a cluster of ``count`` jobs, or of one job for each of ``procs``, which hold what differs."""
        pending, now = self._pending, int(time.time())
        shared = submission.encoded_ad(ad)
        own = [{}] * count if procs is None else [submission.encoded_ad(proc) for proc in procs]
        if not own or (procs is not None and count != 1):
            raise InvalidValueError("a cluster needs at least one job: give either a count or procs")
        cluster = pending.next_cluster or pending.committed.next_cluster
        if cluster >= 2**31 - 1:
            raise InvalidValueError("the queue has used up its cluster numbers", code="limit")
        new = {
            keys.make(cluster, -1): submission.cluster_ad(shared, cluster, len(own), now, pending.committed.uid_domain)
        }
        for proc, attributes in enumerate(own):
            new[keys.make(cluster, proc)] = submission.job_ad(shared, attributes, cluster, proc, now)
        if pending.ad(keys.HEADER) is None:
            pending.add(keys.HEADER, records.create(keys.HEADER, ads.JOB_TYPES))
        self._change(keys.HEADER, {b"NextClusterNum": b"%d" % (cluster + 1)})
        for key, attributes in new.items():
            pending.add(key, records.create(key, ads.JOB_TYPES) + records.changes(key, attributes))
        pending.next_cluster = cluster + 1
        pending.grow(keys.make(cluster, -1), len(own))
        return [JobId(cluster, proc) for proc in range(len(own))]

    def set(self, job: JobId | str, name: str, value: object) -> None:
        pending, key = self._pending, keys.of_job(job)
        if not (pending.has(key) and keys.is_job(key)):
            raise NoSuchJobError(f"there is no job {key.decode()}")
        pending.amend(key, records.setting(key, *submission.checked(name, value)))

    def delete(self, job: JobId | str, name: str) -> None:
        """Delete a job's own attribute. Its cluster's value, if any, then shows through."""
        key, encoded = self._job_ad(job).key, values.encode_name(name)
        if encoded.lower() in submission.IDS | submission.REQUIRED:
            raise InvalidValueError(f"a job cannot do without {name}")
        self._change(key, {encoded: None})

    def start(self, job: JobId | str, host: str | None = None) -> None:
        ad, now = self._ready(job, "start", (codes.IDLE,))
        self._change(ad.key, lifecycle.start(ad, now, host))

    def evict(self, job: JobId | str) -> None:
        ad, now = self._ready(job, "evict", codes.WITH_PROCESS)
        self._change(ad.key, lifecycle.end_run(ad, now) | lifecycle.evict(ad, now))

    def hold(self, job: JobId | str, reason: str = "via jobqueue", *, code: int = 1, subcode: int = 0) -> None:
        ad, now = self._ready(job, "hold", _UNFINISHED - {codes.HELD})
        self._change(ad.key, lifecycle.end_run(ad, now) | lifecycle.hold(ad, now, reason, code, subcode))

    def release(self, job: JobId | str, reason: str = "via jobqueue") -> None:
        ad, now = self._ready(job, "release", (codes.HELD,))
        if ad.integer(b"holdreasoncode") == codes.HOLD_SPOOLING:
            raise InvalidTransitionError(f"cannot release job {job}: its input files have not arrived")
        self._change(ad.key, lifecycle.release(ad, now, reason))

    def complete(self, job: JobId | str, exit_code: int = 0) -> None:
        """A negative exit code is a signal, as ``subprocess`` gives it."""
        ad, now = self._ready(job, "complete", codes.WITH_PROCESS)
        self._finish(ad, lifecycle.end_run(ad, now) | lifecycle.complete(ad, now, exit_code))

    def remove(self, job: JobId | str, reason: str = "via jobqueue") -> None:
        ad, now = self._job_ad(job), int(time.time())
        if ad.status == codes.REMOVED and _stays(ad):
            raise InvalidTransitionError(f"cannot remove job {job}: it is removed, and LeaveJobInQueue keeps it here")
        self._finish(ad, lifecycle.end_run(ad, now) | lifecycle.remove(ad, now, reason))

    def pause_factory(self, cluster: int, reason: str = "via jobqueue") -> None:
        self._change(self._factory(cluster), lifecycle.pause_factory(reason))

    def resume_factory(self, cluster: int) -> None:
        self._change(self._factory(cluster), {b"JobMaterializePaused": b"0", b"JobMaterializePauseReason": None})

    def remove_factory(self, cluster: int) -> None:
        """Give up the jobs that a factory has yet to make. Those in the queue stay."""
        key = self._factory(cluster)
        self._change(key, {b"JobMaterializePaused": b"%d" % codes.FACTORY_REMOVED})
        self._drop_if_spent(key, self._pending.grow(key, 0))

    @property
    def _pending(self) -> PendingChanges:
        if self._open is None:
            raise JobQueueError("this transaction has ended", code="closed")
        return self._open

    def _end(self) -> None:
        self._open = None

    def _whole_state(self) -> State:
        return State(self._pending.lay_over(dict(self._pending.committed.state.ads)))

    def _ads(self, job: bytes) -> tuple[bytes | None, bytes]:
        return self._pending.ad(job), self._pending.ad(keys.cluster_of(job)) or b""

    def _ready(self, job: JobId | str, verb: str, allowed: Container[int | None]) -> tuple[JobAd, int]:
        ad = self._job_ad(job)
        if ad.status not in allowed:
            raise InvalidTransitionError(f"cannot {verb} job {job}: it is {codes.status_name(ad.status)}")
        return ad, int(time.time())

    def _factory(self, cluster: int) -> bytes:
        key = keys.make(cluster, -1)
        factory = factory_of(key, self._pending.ad(key) or b"")
        if not (factory and factory.unfinished):
            raise NoSuchJobError(f"cluster {cluster} is no factory with jobs still to make")
        return key

    def _change(self, key: bytes, changes: Mapping[bytes, bytes | None]) -> None:
        self._pending.amend(key, records.changes(key, changes))

    def _finish(self, job: JobAd, changes: lifecycle.Changes) -> None:
        self._change(job.key, changes)
        finished = self._job_ad(job.key.decode())
        if not _stays(finished):
            self._pending.leaving.append(finished)
            self._pending.add(job.key, records.destroy(job.key))
            cluster = keys.cluster_of(job.key)
            self._drop_if_spent(cluster, self._pending.grow(cluster, -1))

    def _drop_if_spent(self, cluster: bytes, jobs_left: int) -> None:
        factory = None if jobs_left else factory_of(cluster, self._pending.ad(cluster) or b"")
        if not jobs_left and not (factory and factory.unfinished):
            for key in (cluster, keys.make(keys.numbers(cluster)[0], -2)):
                if self._pending.ad(key) is not None:
                    self._pending.add(key, records.destroy(key))


def _stays(job: JobAd) -> bool:
    return values.is_true(job.value(b"leavejobinqueue"))
