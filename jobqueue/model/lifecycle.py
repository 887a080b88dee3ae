"""The steps of a job's life: which are legal when, and what each changes in the ad, as a schedd does it.

Whatever changes a job's status does it through a function here. Each gives the changes, in which None deletes, or
raises ``InvalidTransitionError``.
"""

import math
from collections.abc import Iterable, Mapping
from enum import StrEnum

from jobqueue.classad import values
from jobqueue.classad.payload import RESULT
from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import encode
from jobqueue.errors import InvalidTransitionError
from jobqueue.model import codes, dependencies, kinds, review
from jobqueue.model.ad import Ad
from jobqueue.model.review import Why

Changes = dict[Name, Value | None]

# Of a claim through the store: which it is, and the exact end of its lease. HTCondor has no attributes for these.
CLAIM, LEASE_END = "JobQueueClaim", "JobQueueLeaseEnd"
LEAVING = "JobQueueLeaving"  # it has completed, and is in the log only until ``history`` has it
# What ties a job to the slot that it runs on.
CLAIM_ATTRIBUTES = (
    "ClaimId",
    "ClaimIds",
    "PublicClaimId",
    "PublicClaimIds",
    "RemoteHost",
    "RemoteHosts",
    "RemotePool",
    "RemoteSlotID",
    "StartdIpAddr",
    "StartdPrincipal",
    "StarterIpAddr",
    "ShadowBday",
    "TransferKey",
    "TransferringInput",
    "TransferringOutput",
    "TransferQueued",
    CLAIM,
    LEASE_END,
)
NOT_BEFORE = review.NOT_BEFORE
# A power cut closes no connection, so a starter learns of it only when its next update has timed out.
_NOTICING_SECONDS = 900
_KILLING_SECONDS = 60  # from the end of a lease until the execute node has got rid of the process
_HIGHEST_COUNT = 2**63 - 1
_HOLD_ATTRIBUTES = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
OF_AN_END = ("JobStatus", "LastJobStatus", "ExitCode", "ExitSignal", "ExitBySignal", RESULT)
_MARKS_OF_REMOVAL = (
    "RemoveReason",
    "JobFinishedHookDone",
    "JobAbortEventLogged",
    "JobStatusOnRelease",
    "TerminationPending",
    "LastJobLeaseRenewal",
    "AutoClusterId",
    "AutoClusterAttrs",
)


class Step(StrEnum):
    START = "start"
    EVICT = "evict"
    HOLD = "hold"
    RELEASE = "release"
    COMPLETE = "complete"
    REMOVE = "remove"
    # Recovery has to deal with a job as it finds it.
    HOLD_FOR_REVIEW = "hold for review"
    REQUEUE = "requeue"
    BRING_BACK = "bring back"


def why_not(step: Step, job: Ad) -> str | None:
    """Returns None if the step is legal for the job."""
    status = job.status
    match step:
        case Step.START:
            is_legal = status == codes.IDLE
        case Step.EVICT | Step.COMPLETE:
            is_legal = status in codes.WITH_PROCESS
        case Step.HOLD:
            is_legal = status in (None, 0, *codes.STATUSES) and status not in (codes.HELD, *codes.FINISHED)
            is_legal |= dependencies.hold_of(job) == dependencies.WAITING_SUBCODE  # which would end by itself
        case Step.RELEASE:
            if is_waiting_for_input(job):
                return "its input files have not arrived"
            if dependencies.hold_of(job) == dependencies.WAITING_SUBCODE and job.string(dependencies.AFTER):
                return f'it waits for other jobs. To let it run before them, first set its {dependencies.AFTER} to ""'
            is_legal = status == codes.HELD
        case Step.REMOVE:
            if status == codes.REMOVED and kinds.has_remote_job(job):
                return "it is removed, and waits for a schedd to cancel its remote job"
            if status == codes.REMOVED and job.is_true("LeaveJobInQueue"):
                return "it is removed, and LeaveJobInQueue keeps it here"
            is_legal = True
        case Step.REQUEUE:
            if kinds.is_run_elsewhere(job):
                return "it runs elsewhere, and would run twice"
            is_legal = kinds.has_process(status, job.integer("CurrentHosts"))
        case Step.HOLD_FOR_REVIEW | Step.BRING_BACK:
            is_legal = True
    return None if is_legal else f"it is {codes.status_name(status)}"


def is_waiting_for_input(job: Ad) -> bool:
    return job.status == codes.HELD and job.integer("HoldReasonCode") == codes.HOLD_SPOOLING


def had_completed(job: Ad) -> bool:
    """Was it removed while it only waited for its output to be fetched?"""
    return job.status == codes.REMOVED and job.integer("LastJobStatus") == codes.COMPLETED


def may_leave(job: Ad) -> bool:
    """Can a job go to the history file now? Otherwise a schedd still has to see it."""
    has_work_left = kinds.has_remote_job(job) or job.string("CheckpointDestination") is not None
    return job.status in codes.FINISHED and not has_work_left and not job.is_true("LeaveJobInQueue")


def last_heard(job: Ad) -> int:
    """The last time at which the ad shows the job's present run going on."""
    began = job.integer("ShadowBday") or 0
    signs = (job.integer(name) or 0 for name in ("LastJobLeaseRenewal", "JobCurrentStartExecutingDate"))
    return max(began + (job.integer("WallClockCheckpoint") or 0), *signs)


def start(job: Ad, now: int, host: str | None) -> Changes:
    _require(Step.START, job)
    changes = _status(job, codes.RUNNING, now) | {
        "CurrentHosts": encode(1),
        "ShadowBday": encode(now),
        "JobCurrentStartDate": encode(now),
        "JobRunCount": _one_more(job, "JobRunCount"),
        "NumShadowStarts": _one_more(job, "NumShadowStarts"),
        "NumJobStarts": _one_more(job, "NumJobStarts"),
    }
    if previous := job.raw("JobCurrentStartDate"):
        changes["JobLastStartDate"] = previous
    if not job.raw("JobStartDate"):
        changes["JobStartDate"] = encode(now)
    if host is not None:
        changes["RemoteHost"] = encode(host)
    return changes


def claim(job: Ad, now: float, worker: str, lease: float, secret: str) -> Changes:
    changes = start(job, int(now), worker)
    token = f"{values.as_int(changes['JobRunCount'])}#{secret}"
    return changes | {CLAIM: encode(token)} | renew(now, lease)


def renew(now: float, lease: float) -> Changes:
    return {
        "JobLeaseDuration": encode(math.ceil(lease)),
        "LastJobLeaseRenewal": encode(int(now)),
        LEASE_END: encode(now + lease),
    }


def claim_on(job: Ad) -> Value | None:
    """The claim that holds a job, whether or not its lease has ended. Once a schedd has run the job, it is void."""
    token = job.raw(CLAIM)
    return token if token and job.status == codes.RUNNING and is_of_run(token, job.value("JobRunCount")) else None


def is_of_run(token: Value, run_count: Value) -> bool:
    return token.startswith(b'"%s#' % run_count)


def retry(job: Ad, now: float, run_end: int, after: float, reason: str, max_retries: int) -> Changes:
    """``max_retries`` is for a job that has no JobMaxRetries."""
    tries, own = job.integer("NumJobStarts") or 0, job.integer("JobMaxRetries")
    if tries > (max_retries if own is None else own):
        _require(Step.EVICT, job)
        return hold(job, int(now), run_end, f"given up after {tries} tries: {reason}", codes.HOLD_BY_POLICY, 0)
    changes = evict(job, int(now), run_end) | {"VacateReason": _reason(reason)}
    return changes | ({NOT_BEFORE: encode(now + after)} if after > 0 else {})


def lapse(job: Ad, now: float, lease_end: int, max_retries: int) -> Changes:
    """Deal with a job whose worker has let its lease end."""
    if review.waits(job):  # it was claimed when its spool was lost, and may have finished
        return hold_for_review(job, int(now), review.cause(job), job.string("PeriodicHoldReason") or "")
    return retry(job, now, lease_end, 0, f"the lease of {job.string('RemoteHost')} has ended", max_retries)


def give_back(job: Ad, now: int) -> Changes:
    """Make a claimed job idle, without counting that as a try."""
    changes = evict(job, now, now) | {"VacateReason": encode("its worker has given it back")}
    return changes | {"NumJobStarts": encode(max((job.integer("NumJobStarts") or 0) - 1, 0))}


def evict(job: Ad, now: int, run_end: int) -> Changes:
    """Here and below, ``run_end`` is the time up to which a present run counts as run time."""
    _require(Step.EVICT, job)
    return _end_run(job, run_end) | _idle_again(job, now)


def hold(job: Ad, now: int, run_end: int, reason: str, code: int, subcode: int) -> Changes:
    _require(Step.HOLD, job)
    # The schedd was last in touch with the slot within one lease of the last sign that the log has.
    cut_off = min(now, run_end + _lease(job))
    return _end_run(job, run_end) | _held(job, now, reason, code, subcode) | _outwaiting_claim(job, cut_off, now)


def release(job: Ad, now: int, reason: str) -> Changes:
    """A job that still has parents to wait for goes on to do that. Releasing it overrules only one's failure."""
    _require(Step.RELEASE, job)
    changes: Changes = {"ReleaseReason": _reason(reason)}
    if job.raw(review.ENDED_WITH):  # it is to run again
        changes |= _cleared(job, (review.ENDED_WITH, RESULT))
    if dependencies.hold_of(job) == dependencies.FAILED_SUBCODE:
        changes[dependencies.FAILED] = values.UNDEFINED
    return changes | (dependencies.hold_due(job.changed(changes)) or _released(job, now))


def wait_for_parents(new: Ad) -> Changes:
    """A job that is submitted on hold comes to that when it is released."""
    return {} if new.status == codes.HELD else {"JobStatus": encode(codes.HELD), **dependencies.hold_due(new)}


def follow_parents(job: Ad, now: int) -> Changes:
    """Bring a job that is held for its parents' sake in line with what has become of them."""
    if not dependencies.hold_of(job):
        return {}
    return {**dependencies.hold_due(job)} or _released(job, now) | {"ReleaseReason": encode("its parents succeeded")}


def remove(job: Ad, now: int, run_end: int, reason: str) -> Changes:
    _require(Step.REMOVE, job)
    return {
        **_end_run(job, run_end),
        **_drop_claim(job),
        **_outwaiting_claim(job, min(now, run_end + _lease(job)), now),  # in case it is brought back
        **_end_hold(job),
        **_status(job, codes.REMOVED, now),
        "RemoveReason": _reason(reason),
    }


def complete(job: Ad, now: int, exit_code: int) -> Changes:
    _require(Step.COMPLETE, job)
    return {
        **_end_run(job, now),
        **_drop_claim(job),
        **_status(job, codes.COMPLETED, now),
        **ending(now, exit_code),
        "NumJobCompletions": _one_more(job, "NumJobCompletions"),
    }


def hold_for_review(job: Ad, now: int, why: Why, reason: str) -> Changes:
    """Hold a job whose ad, or whose status, cannot be trusted."""
    _require(Step.HOLD_FOR_REVIEW, job)
    if job.status != codes.HELD or why in (Why.STARTED, Why.FINISHED):  # so it was released since
        earlier, told = {}, None
    elif not review.waits(job):
        earlier, told = {name: job.raw(name) or encode(0) for name in _HOLD_ATTRIBUTES}, job.string("HoldReason")
    else:
        earlier, first = review.earlier_hold(job), review.cause(job)
        told = values.as_str(earlier.get("HoldReason")) if first is why else job.string("HoldReason")
        why = first if first in (Why.STARTED, Why.FINISHED, Why.MOVED) and why is not Why.MOVED else why
    if told:
        reason += f". It was on hold already: {told}"
    kept = _cleared(job, review.EARLIER_HOLD.values()) | {review.EARLIER_HOLD[name]: earlier[name] for name in earlier}
    kept |= {} if review.waits(job) else _cleared(job, [review.ENDED_WITH])  # of a run before the last review
    return _held_for_review(job, now, why, reason) | kept | _outwaiting_claim(job, now, now)


def requeue(job: Ad, now: int, *, allow_overlap: bool = False) -> Changes:
    """Make a job in a copy of the queue idle, so that it does not reconnect to the original's process."""
    _require(Step.REQUEUE, job)
    return _idle_again(job, now) | ({} if allow_overlap else _outwaiting_claim(job, now, now))


def take_as_running(job: Ad) -> Changes:
    """Finish the start of a job whose claim has been committed, so that a schedd tries to reconnect to it."""
    return _status(job, codes.RUNNING, job.integer("LastJobLeaseRenewal") or 0) | {"CurrentHosts": encode(1)}


def try_to_reconnect(now: int) -> Changes:
    """Renew the lease of a job in an old copy. A schedd would take it for ended, without asking the slot."""
    return {"LastJobLeaseRenewal": encode(now)}


def outwait_process(job: Ad, cut_off: int) -> Changes:
    """Keep a job from starting while a process of it that lost its schedd at that time may still be running."""
    if not (lease := _lease(job)):
        return {}
    return {NOT_BEFORE: encode(max(cut_off + lease + _KILLING_SECONDS, not_before(job)))}


def outwait_lost_jobs(cluster: Ad, first: int, cut_off: int) -> Changes:
    """The same for the jobs that a factory makes again, from this process number on."""
    until = outwait_process(cluster, cut_off).get(NOT_BEFORE)
    return {NOT_BEFORE: Value(b"ifThenElse(ProcId >= %d, %s, 0)" % (first, until))} if until else {}


def not_before(job: Ad) -> int:
    """The end of a job's cool-down, whether or not it also waits for review."""
    return 0 if (time := job.integer(NOT_BEFORE) or 0) == review.NEVER else time


def old_process_ends(job: Ad) -> int:
    """The cool-down of a removed job. If no process can outlive it, a cool-down is the schedd's."""
    return not_before(job) if _lease(job) else 0


def bring_back(job: Ad, now: int, reason: str) -> Changes:
    """Bring the last known form of a removed job back: on hold, unless it had completed."""
    _require(Step.BRING_BACK, job)
    if had_completed(job):
        return _cleared(job, ["RemoveReason", "JobAbortEventLogged"]) | _status(job, codes.COMPLETED, now)
    before = job.raw("LastJobStatus" if job.status == codes.REMOVED else "JobStatus") or encode(codes.IDLE)
    why = review.cause_before_removal(job) or Why.UNDELETED
    if why is not Why.UNDELETED and (earlier := job.string("HoldReason") or job.string("LastHoldReason")):
        reason += f". It was on hold already: {earlier}"
    stale = (*_MARKS_OF_REMOVAL, *(review.EARLIER_HOLD.values() if why is Why.UNDELETED else ()))
    if not old_process_ends(job):
        stale += (NOT_BEFORE,)
    return _cleared(job, stale) | _held_for_review(job, now, why, reason) | {"LastJobStatus": before}


def note_end(job: Ad, later: Mapping[Name, Value]) -> Changes:
    """For a job that waits for review. ``later`` has those of ``OF_AN_END`` that were set after the copy."""
    ended = job.changed(later)
    signal = ended.integer("ExitSignal") if ended.is_true("ExitBySignal") else None
    code = -signal if signal else ended.integer("ExitCode")
    if ended.status == codes.COMPLETED or had_completed(ended):
        return {review.ENDED_WITH: None if code is None else encode(code), RESULT: later.get(RESULT)}
    return {review.ENDED_WITH: encode("removed") if ended.status == codes.REMOVED else None}


def take_as_finished(job: Ad, now: int, exit_code: int | None) -> Changes:
    """End a job that is known to have ended elsewhere."""
    return _drop_claim(job) | _end_hold(job) | _status(job, codes.COMPLETED, now) | ending(now, exit_code)


def ending(now: int, exit_code: int | None) -> dict[Name, Value]:
    """A negative exit code is a signal. A job without one was removed."""
    if exit_code is None:
        return {"JobStatus": encode(codes.REMOVED), "JobAbortEventLogged": encode(True)}
    return {
        "JobStatus": encode(codes.COMPLETED),
        "ExitSignal" if exit_code < 0 else "ExitCode": encode(abs(exit_code)),
        "ExitBySignal": encode(exit_code < 0),
        "CompletionDate": encode(now),
    }


def pause_factory(reason: str) -> Changes:
    """This and the next two are for a cluster ad."""
    return {"JobMaterializePaused": encode(codes.FACTORY_PAUSED), "JobMaterializePauseReason": _reason(reason)}


def resume_factory() -> Changes:
    return {"JobMaterializePaused": encode(0), "JobMaterializePauseReason": None}


def remove_factory() -> Changes:
    return {"JobMaterializePaused": encode(codes.FACTORY_REMOVED)}


def _reason(text: str) -> Value:
    """A value is one line."""
    return encode(text.replace("\n", r"\n").replace("\0", r"\0") if isinstance(text, str) else text)


def _lease(job: Ad) -> int:
    """How long a process of it on a slot can outlive its schedd."""
    is_on_a_slot = job.integer("JobUniverse") not in kinds.LOCAL_UNIVERSES and not kinds.is_run_elsewhere(job)
    lease = job.integer("JobLeaseDuration") or 0
    return max(lease, _NOTICING_SECONDS) if is_on_a_slot and (lease > 0 or job.raw("StartdIpAddr")) else 0


def _outwaiting_claim(job: Ad, cut_off: int, now: int) -> Changes:
    has_claim = kinds.has_process(job.status, job.integer("CurrentHosts")) and job.raw("StartdIpAddr")
    return outwait_process(job, cut_off) if has_claim and cut_off + _lease(job) + _KILLING_SECONDS > now else {}


def _require(step: Step, job: Ad) -> None:
    if reason := why_not(step, job):
        raise InvalidTransitionError(f"cannot {step} job {job.key.decode()}: {reason}")


def _status(job: Ad, status: int, now: int) -> Changes:
    return {"LastJobStatus": encode(job.status or 0), "JobStatus": encode(status), "EnteredCurrentStatus": encode(now)}


def _released(job: Ad, now: int) -> Changes:
    return _end_hold(job) | _status(job, job.integer("JobStatusOnRelease") or codes.IDLE, now)


def _idle_again(job: Ad, now: int) -> Changes:
    return _drop_claim(job) | _status(job, codes.IDLE, now) | {"LastVacateTime": encode(now)}


def _held(job: Ad, now: int, reason: str, code: int = codes.HOLD_BY_USER, subcode: int = 0) -> Changes:
    why = dict(zip(_HOLD_ATTRIBUTES, (_reason(reason), encode(code), encode(subcode)), strict=True))
    changes = _drop_claim(job) | _status(job, codes.HELD, now) | why | {"LastSuspensionTime": encode(0)}
    if released := job.raw("ReleaseReason"):
        changes |= {"LastReleaseReason": released} | _cleared(job, ["ReleaseReason"])
    if code != codes.HOLD_SPOOLING:
        changes |= {"NumHolds": _one_more(job, "NumHolds"), "NumHoldsByReason": _one_more_hold(job, code)}
    return changes


def _held_for_review(job: Ad, now: int, why: Why, reason: str) -> Changes:
    return {**_held(job, now, reason, subcode=review.HOLD_SUBCODE), **review.while_held(job, why)}


def _one_more_hold(job: Ad, code: int) -> Value:
    written, name = values.decode(job.raw("NumHoldsByReason") or values.UNDEFINED), codes.hold_name(code)
    counts = (
        {reason: count for reason, count in written.items() if type(count) is int} if isinstance(written, dict) else {}
    )
    return encode(counts | {name: counts.get(name, 0) + 1})


def _end_hold(job: Ad) -> Changes:
    last: Changes = {
        "Last" + name: value for name in _HOLD_ATTRIBUTES if (value := job.raw(name)) not in (None, values.UNDEFINED)
    }
    return last | _cleared(job, (*_HOLD_ATTRIBUTES, "JobStatusOnRelease"))


def _end_run(job: Ad, run_end: int) -> Changes:
    """Add the present run, if there is one, to the job's run time."""
    began = job.integer("ShadowBday") if job.status in codes.WITH_PROCESS else None
    if began is None or kinds.is_run_elsewhere(job):
        return {}
    run = float(max(run_end - began, 0))
    total = run + (job.integer("RemoteWallClockTime") or 0)
    # A schedd that starts would add a checkpoint of this run once more.
    ended = _cleared(job, ["WallClockCheckpoint"])
    return ended | {"LastRemoteWallClockTime": encode(run), "RemoteWallClockTime": encode(total)}


def _drop_claim(job: Ad) -> Changes:
    if kinds.is_run_elsewhere(job):
        return {}  # what it says of its slot is copied from the remote job, and whoever manages that keeps it
    changes = _cleared(job, CLAIM_ATTRIBUTES)
    if CLAIM in changes and claim_on(job):  # a schedd should not take a worker's lease for the job's own
        changes |= {"JobLeaseDuration": None, "LastJobLeaseRenewal": None}
    if host := job.raw("RemoteHost"):
        changes["LastRemoteHost"] = host
    if job.integer("CurrentHosts"):
        changes["CurrentHosts"] = encode(0)
    if wanted := job.raw("OrigMaxHosts"):
        changes["MaxHosts"] = wanted
    return changes


def _cleared(job: Ad, names: Iterable[Name]) -> Changes:
    """Deleting would let the cluster's value show through, so that one is covered instead."""
    own, shared = job.names_among(wanted := tuple(names))
    changes: Changes = {}
    for name in wanted if own or shared else ():
        if (lower := name.lower()) in shared or lower in own:
            changes[name] = values.UNDEFINED if lower in shared else None
    return changes


def _one_more(job: Ad, name: Name) -> Value:
    return encode(min((job.integer(name) or 0) + 1, _HIGHEST_COUNT))  # or one odd job could never start, and stop all
