"""A transaction: changes that see each other, and reach the log together or not at all."""

import time
from collections.abc import Callable, Iterable, Mapping

from jobqueue.classad import values
from jobqueue.classad.payload import PAYLOAD, RESULT, packed
from jobqueue.classad.types import Name, Value
from jobqueue.errors import InvalidTransitionError, InvalidValueError, JobQueueError, NoSuchJobError
from jobqueue.log import keys, records
from jobqueue.log.keys import JobId, Key
from jobqueue.log.records import Records
from jobqueue.model import cluster_counter, codes, dependencies, kinds, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.factories import factory_of
from jobqueue.model.lifecycle import Step
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.model.totals import Totals
from jobqueue.query import Query
from jobqueue.queue import Readable
from jobqueue.spool import provenance
from jobqueue.store import answers, submission
from jobqueue.store.dependents import Dependents
from jobqueue.store.indexes import NOT_LAST, SUBMIT_KEY
from jobqueue.store.interrupts import uninterrupted
from jobqueue.store.outcomes import Outcomes
from jobqueue.store.pending import PendingChanges, spent_ads
from jobqueue.store.runs import Run

_OF_A_RUN = (NOT_LAST, RESULT, lifecycle.CLAIM, lifecycle.LEASE_END, lifecycle.LEAVING)
_NOT_COPIED = {name.lower() for name in (SUBMIT_KEY, dependencies.AFTER, dependencies.FAILED, *_OF_A_RUN)}
_TRUE = values.encode(True)


class Transaction(Readable):
    """Made by ``Store.transaction``. A call that raises has changed nothing, and the transaction can go on."""

    def __init__(self, pending: PendingChanges, *, offline: bool = False, outcomes: Outcomes | None = None) -> None:
        """``offline`` says that whoever ran the jobs is down, and that nobody has seen them since."""
        self._open: PendingChanges | None = pending
        self._offline, self._outcomes = offline, outcomes
        self._submitted: dict[Value, list[JobId]] = {}

    def submit(
        self,
        ad: Mapping[str, object],
        count: int = 1,
        *,
        procs: Iterable[Mapping[str, object]] | None = None,
        key: str | None = None,
        payload: object = None,
        after: JobId | str | Iterable[JobId | str] = (),
    ) -> list[JobId]:
        """Add a cluster of ``count`` jobs, or of one job for each of ``procs``, which hold what differs.

        With a ``key`` that is still remembered it adds nothing, and gives the ids that it gave then. The jobs are
        held until all those of ``after`` have succeeded.
        """
        pending, now = self._pending, _now()
        shared = _without_our_marks(ad)
        if payload is not None:
            shared[PAYLOAD] = submission.checked(PAYLOAD, packed(payload))
        own = [{}] * count if procs is None else list(map(_without_our_marks, procs))
        if not own or (procs is not None and count != 1):
            raise InvalidValueError("a cluster needs at least one job: give either a count or procs")
        if key is not None:
            if earlier := self.submitted(key):
                return earlier
            shared[SUBMIT_KEY] = submission.checked(SUBMIT_KEY, key)
        parents = self._of_parents(keys.of_jobs(after)) if after != () else {}
        shared |= {name: values.encode(text) for name, text in parents.items()}
        numbering, cluster = pending.committed.numbering, pending.free_cluster()
        cluster_key = keys.of_cluster(cluster)
        new = {cluster_key: submission.cluster_ad(shared, cluster, len(own), now, pending.committed.uid_domain)}
        for proc, attributes in enumerate(own):
            new[keys.make(cluster, proc)] = submission.job_ad(shared, attributes, cluster, proc, now)
        pending.next_cluster = numbering.after(cluster)
        pending.add(keys.HEADER, cluster_counter.raising_to(pending.next_cluster, pending))
        for ad_key, attributes in new.items():
            pending.add(ad_key, records.joined([records.create(ad_key), records.changes(ad_key, attributes)]))
        pending.grow(cluster_key, len(own))
        if parents:
            pending.new_dependents = pending.new_dependents or Dependents()
            pending.new_dependents.note(cluster_key, parents.get(dependencies.AFTER, ""))
            for job in (self._job_ad(JobId(cluster, proc)) for proc in range(len(own))):
                self._change(job.key, lifecycle.wait_for_parents(job))
        ids = [JobId(cluster, proc) for proc in range(len(own))]
        if key is not None:
            self._submitted[shared[SUBMIT_KEY]] = ids
        return list(ids)

    @uninterrupted
    def submitted(self, key: str) -> list[JobId] | None:
        """The jobs that were submitted with this key, as long as it is remembered."""
        if not (isinstance(key, str) and key):
            raise InvalidValueError("a key is a string that is not empty")
        if not (self._outcomes and self._outcomes.is_kept):
            raise InvalidValueError("keys are remembered in the history file, and this spool has none")
        committed, written = self._pending.committed, submission.checked(SUBMIT_KEY, key)
        indexes = committed.indexes()
        with committed.lock:
            cluster = committed.state.ad(indexes.submissions[written]) if written in indexes.submissions else None
            cluster = cluster or committed.departed_with(written)
        if not cluster and written in self._submitted:
            return list(self._submitted[written])
        if not (ad := cluster or self._outcomes.last_of_key(written)):
            provenance.require_key_not_moved(committed.state, written, self._outcomes.key_seconds)
            return None
        return [JobId(keys.cluster_number(ad.key), proc) for proc in range(ad.integer("TotalSubmitProcs") or 1)]

    def totals(self) -> Totals:
        return answers.totals(self._pending)

    def set(self, job: JobId | str, name: str, value: object) -> None:
        pending, key = self._pending, keys.of_job(job)
        if not (key in pending and keys.is_job(key)):
            raise NoSuchJobError(f"there is no job {key.decode()}")
        pending.amend(key, records.setting(key, name, submission.checked(name, value)))
        if name.lower() == "deferraltime" and not self._job_ad(job).raw("DeferralWindow"):
            self._change(key, dict(submission.HOWEVER_LATE))

    def delete(self, job: JobId | str, name: str) -> None:
        """Delete a job's own attribute. Its cluster's value, if any, then shows through."""
        key = self._job_ad(job).key
        if values.checked_name(name).lower() in submission.IDS | submission.REQUIRED:
            raise InvalidValueError(f"a job cannot do without {name}")
        self._change(key, {name: None})

    def start(self, job: JobId | str, host: str | None = None) -> None:
        ad = self._job_ad(job)
        self._change(ad.key, lifecycle.start(ad, _now(), host))

    def evict(self, job: JobId | str) -> None:
        self._take(Step.EVICT, job, lambda ad: lifecycle.evict(ad, _now(), self._run_end(ad)))

    def hold(self, job: JobId | str, reason: str = "via jobqueue", code: int = 1, subcode: int = 0) -> None:
        self._take(Step.HOLD, job, lambda ad: lifecycle.hold(ad, _now(), self._run_end(ad), reason, code, subcode))

    def release(self, job: JobId | str, reason: str = "via jobqueue") -> None:
        self._take(Step.RELEASE, job, lambda ad: lifecycle.release(ad, _now(), reason))

    def complete(self, job: JobId | str, exit_code: int = 0, *, result: object = None) -> None:
        """A negative exit code is a signal, as ``subprocess`` gives it."""
        if not isinstance(exit_code, int):
            raise InvalidValueError(f"an exit code is a whole number, not {exit_code!r}")
        ad = self._job_ad(job)
        self._change(ad.key, lifecycle.complete(ad, _now(), exit_code) | _as_result(result))
        if self._offline or not lifecycle.claim_on(ad):
            self._leave_if_finished(ad.key)
        elif lifecycle.may_leave(self._job_ad(job)):
            self._depart(ad)
        else:
            self._tell_dependents(ad.key)

    def remove(self, job: JobId | str, reason: str = "via jobqueue") -> None:
        self._take(Step.REMOVE, job, lambda ad: lifecycle.remove(ad, _now(), self._run_end(ad), reason))

    def take_as_finished(self, job: JobId | str, exit_code: int | None = 0) -> None:
        """End a job that has ended elsewhere, whatever its status is here. Without an exit code, it was removed."""
        ad = self._job_ad(job)
        self._change(ad.key, lifecycle.take_as_finished(ad, _now(), exit_code))
        self._leave_if_finished(ad.key)

    def remove_by_force(self, job: JobId | str) -> None:
        """Take a removed job out of the queue, although something keeps it there."""
        if (ad := self._job_ad(job)).status != codes.REMOVED:
            raise InvalidTransitionError(
                f"cannot force job {job} out: it is {codes.status_name(ad.status)}, not removed"
            )
        self._leave(ad)

    def pause_factory(self, cluster: int, reason: str = "via jobqueue") -> None:
        self._change(self._factory(cluster), lifecycle.pause_factory(reason))

    def resume_factory(self, cluster: int) -> None:
        self._change(self._factory(cluster), lifecycle.resume_factory())

    def remove_factory(self, cluster: int) -> None:
        """Give up the jobs that a factory has yet to make. Those in the queue stay."""
        key = self._factory(cluster)
        self._change(key, lifecycle.remove_factory())
        self._drop_if_spent(key, self._pending.grow(key, 0))

    @property
    def _pending(self) -> PendingChanges:
        if self._open is None:
            raise JobQueueError("this transaction has ended", code="closed")
        return self._open

    def _end(self) -> None:
        self._open = None

    def _answer(self, query: Query) -> JobTable:
        return answers.answer(self._pending, query)

    def _whole_state(self) -> State:
        return self._pending.as_state()

    def _find(self, job: Key) -> Ad | None:
        return self._pending.job(job)

    def _factory(self, cluster: int) -> Key:
        key = keys.of_cluster(cluster)
        factory = factory_of(self._pending.ad(key))
        if not (factory and factory.unfinished):
            raise NoSuchJobError(f"cluster {cluster} is no factory with jobs still to make")
        return key

    def _change(self, key: Key, changes: lifecycle.Changes) -> None:
        self._pending.amend(key, records.changes(key, changes))

    def _complete_run(self, job: Ad, run: Run, exit_code: int, result: object) -> None:
        """``complete``, for a job that is as the start of that run left it."""
        if type(exit_code) is int and (lines := run.completion(job.key, _now(), exit_code)):
            self._pending.amend(
                job.key, lines if result is None else Records(lines + records.changes(job.key, _as_result(result)))
            )
            self._depart(job)
        else:
            self.complete(job.key.decode(), exit_code, result=result)

    def _depart(self, job: Ad) -> None:
        """It was claimed. Its record follows the commit, so that no kill leaves one of a job that then runs again."""
        self._tell_dependents(job.key)
        self._note_key_of(job)
        self._pending.amend(job.key, records.setting(job.key, lifecycle.LEAVING, _TRUE))
        self._pending.depart(job.key)

    def _take(self, step: Step, job: JobId | str, changes_for: Callable[[Ad], lifecycle.Changes]) -> None:
        """A step for a job, and for the other nodes if it is parallel."""
        named = self._job_ad(job)
        others = [node for node in self._other_nodes(named) if not lifecycle.why_not(step, node)]
        for key, changes in [(ad.key, changes_for(ad)) for ad in (named, *others)]:
            self._change(key, changes)
            if step in (Step.RELEASE, Step.REMOVE):
                self._leave_if_finished(key)

    def _other_nodes(self, job: Ad) -> list[Ad]:
        if not kinds.is_parallel(job):
            return []
        state, cluster = self._whole_state(), keys.cluster_of(job.key)
        return [state.job(key) for key in state.job_keys() if key != job.key and keys.cluster_of(key) == cluster]

    def _run_end(self, job: Ad) -> int:
        """The outage is no run time. A job with a lease renewal was a schedd's, and that is down while we write."""
        now, was_a_schedds = _now(), job.raw("LastJobLeaseRenewal") and not lifecycle.claim_on(job)
        return min(lifecycle.last_heard(job), now) if self._offline or was_a_schedds else now

    def _leave_if_finished(self, key: Key) -> None:
        finished = self._job_ad(key.decode())
        if finished.status in codes.FINISHED:
            self._tell_dependents(key)
        if lifecycle.may_leave(finished):
            self._leave(finished)

    def _leave(self, finished: Ad) -> None:
        self._note_key_of(finished)
        self._pending.leaving.append(self._job_ad(finished.key.decode()))
        self._pending.add(finished.key, records.destroy(finished.key))
        cluster = keys.cluster_of(finished.key)
        self._drop_if_spent(cluster, self._pending.grow(cluster, -1))

    def _note_key_of(self, leaving: Ad) -> None:
        if not leaving.inherited(SUBMIT_KEY):
            return
        others = self._pending.staying_in(keys.cluster_of(leaving.key)) - 1
        if bool(others) != bool(leaving.raw(NOT_LAST)):
            self._change(leaving.key, {NOT_LAST: _TRUE if others else None})

    def _of_parents(self, parents: list[Key]) -> dict[Name, str]:
        """What a new cluster's ad says of them."""
        ends = {parent: answers.finished(self._pending, self._outcomes, parent) for parent in parents}
        failures = filter(None, map(dependencies.failure_of, filter(None, ends.values())))
        after = dependencies.spelled(parent for parent, end in ends.items() if not end)
        found = {dependencies.AFTER: after, dependencies.FAILED: next(failures, "")}
        return {name: text for name, text in found.items() if text}

    def _tell_dependents(self, finished: Key) -> None:
        for cluster in self._pending.dependents_of(finished):
            self._note_end_of_parent(cluster, finished, dependencies.failure_of(self._job_ad(finished.decode())))

    def _note_end_of_parent(self, cluster: Key, parent: Key, failure: str | None) -> None:
        pending, now = self._pending, _now()
        if not (ad := pending.ad(cluster)):
            return
        if (rest := dependencies.without(after := ad.string(dependencies.AFTER) or "", parent)) == after:
            return
        self._change(cluster, {dependencies.AFTER: values.encode(rest) if rest else None})
        if failure:
            self._change(cluster, {dependencies.FAILED: values.encode(failure)})
        for job in pending.members(ad) if failure or not rest else ():
            # A person has overruled only the failures so far.
            anew: lifecycle.Changes = {dependencies.FAILED: None} if failure and job.own(dependencies.FAILED) else {}
            self._change(job.key, anew | lifecycle.follow_parents(job.changed(anew), now))

    def _drop_if_spent(self, cluster: Key, jobs_left: int) -> None:
        for key in () if jobs_left else spent_ads(cluster, self._pending):
            self._pending.add(key, records.destroy(key))


def _without_our_marks(ad: Mapping[str, object]) -> dict[Name, Value]:
    """A copy of a job's attributes must not take along its key, its claim, its result, or that it was leaving."""
    return {name: value for name, value in submission.encoded_ad(ad).items() if name.lower() not in _NOT_COPIED}


def _as_result(result: object) -> lifecycle.Changes:
    return {} if result is None else {RESULT: submission.checked(RESULT, packed(result))}


def _now() -> int:
    return int(time.time())
