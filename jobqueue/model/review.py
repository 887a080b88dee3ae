"""The marks of a job that waits for a person's review, which the job's own policy can neither release nor remove.

Each policy is put behind one attribute, an expression that turns false by itself when a person releases the job.
"""

from enum import StrEnum

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import encode
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.state import State

WHY, WAITS = "JobQueueReview", "JobQueueWaitsForReview"
UNSEEN_STARTS = "JobQueueUnseenStarts"  # those in its event log that its NumJobStarts does not count
ENDED_WITH = "JobQueueEndedWith"  # if the queue's later history tells: its exit code, a negative signal, or "removed"
NOT_BEFORE = "JobCoolDownExpiration"  # a schedd does not start a job before this time
# Where each attribute of the hold that ours has replaced is kept.
EARLIER_HOLD = {name: f"JobQueueEarlier{name}" for name in ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")}
HOLD_SUBCODE = 4711
NEVER = 2**31 - 1
_ON_OUR_HOLD = b"JobStatus =?= %d && HoldReasonSubCode =?= %d" % (codes.HELD, HOLD_SUBCODE)
_BY_A_PERSON = b'(%s =!= undefined && !regexp("^The (job attribute|system macro)", %s))'
_RELEASES = ("ReleaseReason", "LastReleaseReason")
_UNLESS_WAITING = b"ifThenElse(%s =?= true, " % WAITS.encode()


class Why(StrEnum):
    FINISHED = "finished"
    STARTED = "started"
    UNVERIFIED = "unverified"
    HELD = "held"  # since the copy
    MOVED = "moved"
    SAME_KEY = "same-key"
    DAG = "dag"
    PARALLEL = "parallel"
    MISSING_FILES = "missing-files"
    DAMAGED = "damaged"
    UNDELETED = "undeleted"


def waits(job: Ad) -> bool:
    return job.status not in codes.FINISHED and job.raw(WAITS) is not None and job.is_true(WAITS)


def marked_jobs(state: State) -> list[Ad]:
    """A job that was submitted again has its marks in its cluster's ad."""
    if not (found := set(state.keys_mentioning(WAITS.encode()))):
        return []
    return [state.job(key) for key in state.job_keys() if key in found or keys.cluster_of(key) in found]


def known_ends(jobs: list[Ad]) -> dict[Key, int | None]:
    """A job that was removed has None."""
    return {job.key: job.integer(ENDED_WITH) for job in jobs if job.raw(ENDED_WITH) not in (None, values.UNDEFINED)}


def cause(job: Ad) -> Why:
    return next((why for why in Why if why == job.string(WHY)), Why.UNVERIFIED)


def earlier_hold(job: Ad) -> dict[Name, Value]:
    """The hold that a job which waits was on before ours, if any. A review does not lift that one."""
    if job.integer("HoldReasonSubCode") != HOLD_SUBCODE or job.integer(EARLIER_HOLD["HoldReasonCode"]) is None:
        return {}
    return {name: job.raw(kept) or values.UNDEFINED for name, kept in EARLIER_HOLD.items()}


def cause_before_removal(job: Ad) -> Why | None:
    """Why a job waited for review at the moment when it was removed, if it did."""
    was_held = codes.HELD in (job.status, job.integer("LastJobStatus"))
    subcode = job.integer("HoldReasonSubCode") if job.raw("HoldReasonSubCode") else job.integer("LastHoldReasonSubCode")
    return cause(job) if job.raw(WHY) and (job.is_true(WAITS) or (was_held and subcode == HOLD_SUBCODE)) else None


def was_taken_by_the_site(job: Ad) -> bool:
    """A site's SYSTEM_PERIODIC_REMOVE cannot be kept from a job that waits."""
    is_by_policy = job.status == codes.REMOVED and (job.string("RemoveReason") or "").startswith("The system macro")
    return is_by_policy and cause_before_removal(job) is not None


def while_held(job: Ad, why: Why, on_our_hold: bytes = _ON_OUR_HOLD) -> dict[Name, Value]:
    """The marks for a job that is held as by a user, since no policy releases such a one."""
    marks = {WHY: encode(str(why)), WAITS: Value(on_our_hold)}
    for name, meanwhile in (("PeriodicRemove", b"false"), ("TimerRemove", b"-1")):
        if (own := job.raw(name)) and own not in (b"false", values.UNDEFINED):
            marks[name] = _suspended(own, meanwhile)
    return marks


def until_reconnected(job: Ad, reason: str) -> dict[Name, Value]:
    """The marks for a running job that may have finished: it reconnects, or else is held. It never starts by itself."""
    # JobRunCount would not do, since an attempt to reconnect raises it too.
    counts = (
        b"(%s ?: 0) == %d" % (name.encode(), job.integer(name) or 0) for name in ("NumJobReconnects", "NumJobStarts")
    )
    unreleased = (b"!" + _BY_A_PERSON % (name.encode(), name.encode()) for name in _RELEASES)
    marks = while_held(job, Why.UNVERIFIED, b" && ".join([*counts, *unreleased]))
    # Once only, or a site's SYSTEM_PERIODIC_RELEASE would run up its count of holds.
    is_due = b"JobStatus == %d && (NumHolds ?: 0) == %d" % (codes.IDLE, job.integer("NumHolds") or 0)
    for name, meanwhile, default in (
        (NOT_BEFORE, b"%d" % NEVER, b"0"),
        ("PeriodicHold", is_due, b"false"),
        ("PeriodicHoldReason", encode(reason), values.UNDEFINED),
        ("PeriodicRelease", b"false", b"false"),
    ):
        marks[name] = _suspended(job.raw(name) or Value(default), meanwhile)
    return marks | {name: values.UNDEFINED for name in _RELEASES if job.raw(name)}


def _suspended(own: Value, meanwhile: bytes) -> Value:
    if own.startswith(_UNLESS_WAITING):
        return own
    wrapped = b"%s%s, %s)" % (_UNLESS_WAITING, meanwhile, own)
    if not syntax.is_valid(wrapped):  # its end, such as a comment, would swallow the bracket
        wrapped = b"%s%s, %s)" % (_UNLESS_WAITING, meanwhile, syntax.unparsed(syntax.tree(own)))
    return Value(wrapped)
