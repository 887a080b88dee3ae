"""What each step in a job's life changes in its ad, as a schedd does it. A value of None deletes."""

from collections.abc import Iterable

from jobqueue.classad import values
from jobqueue.model import ads, codes
from jobqueue.model.job import JobAd

Changes = dict[bytes, bytes | None]

# What ties a job to the slot that it runs on.
CLAIM_ATTRIBUTES = (
    b"ClaimId",
    b"ClaimIds",
    b"PublicClaimId",
    b"PublicClaimIds",
    b"RemoteHost",
    b"RemoteHosts",
    b"RemotePool",
    b"RemoteSlotID",
    b"StartdIpAddr",
    b"StartdPrincipal",
    b"StarterIpAddr",
    b"ShadowBday",
    b"TransferKey",
    b"TransferringInput",
    b"TransferringOutput",
    b"TransferQueued",
)
_HOLD_ATTRIBUTES = (b"HoldReason", b"HoldReasonCode", b"HoldReasonSubCode")


def has_process(status: int | None, current_hosts: int | None) -> bool:
    """A job that is being started has its host before it has its status."""
    return status in codes.WITH_PROCESS or (bool(current_hosts) and status not in (codes.HELD, *codes.FINISHED))


def start(job: JobAd, now: int, host: str | None) -> Changes:
    stamp = b"%d" % now
    changes = _status(job, codes.RUNNING, now) | {
        b"CurrentHosts": b"1",
        b"ShadowBday": stamp,
        b"JobCurrentStartDate": stamp,
        b"JobRunCount": _one_more(job, b"jobruncount"),
        b"NumShadowStarts": _one_more(job, b"numshadowstarts"),
        b"NumJobStarts": _one_more(job, b"numjobstarts"),
    }
    if previous := job.raw(b"jobcurrentstartdate"):
        changes[b"JobLastStartDate"] = previous
    if not job.raw(b"jobstartdate"):
        changes[b"JobStartDate"] = stamp
    if host is not None:
        changes[b"RemoteHost"] = values.encode(host)
    return changes


def evict(job: JobAd, now: int) -> Changes:
    return drop_claim(job) | _status(job, codes.IDLE, now) | {b"LastVacateTime": b"%d" % now}


def hold(job: JobAd, now: int, reason: str, code: int = codes.HOLD_BY_USER, subcode: int = 0) -> Changes:
    why = dict(zip(_HOLD_ATTRIBUTES, map(values.encode, (reason, code, subcode)), strict=True))
    return drop_claim(job) | _status(job, codes.HELD, now) | why | {b"NumHolds": _one_more(job, b"numholds")}


def release(job: JobAd, now: int, reason: str) -> Changes:
    return _end_hold(job) | _status(job, codes.IDLE, now) | {b"ReleaseReason": values.encode(reason)}


def remove(job: JobAd, now: int, reason: str) -> Changes:
    return (
        drop_claim(job) | _end_hold(job) | _status(job, codes.REMOVED, now) | {b"RemoveReason": values.encode(reason)}
    )


def complete(job: JobAd, now: int, exit_code: int) -> Changes:
    how = {b"ExitSignal" if exit_code < 0 else b"ExitCode": values.encode(abs(exit_code))}
    return {
        **drop_claim(job),
        **_status(job, codes.COMPLETED, now),
        **how,
        b"ExitBySignal": values.encode(exit_code < 0),
        b"CompletionDate": b"%d" % now,
        b"NumJobCompletions": _one_more(job, b"numjobcompletions"),
    }


def pause_factory(reason: str) -> Changes:
    """For a cluster ad."""
    return {b"JobMaterializePaused": b"%d" % codes.FACTORY_PAUSED, b"JobMaterializePauseReason": values.encode(reason)}


def end_run(job: JobAd, now: int) -> Changes:
    """Add the run that ends now, if there is one, to the job's run time."""
    began = job.integer(b"shadowbday") if job.status in codes.WITH_PROCESS else None
    if began is None:
        return {}
    run = float(max(now - began, 0))
    total = run + (job.integer(b"remotewallclocktime") or 0)
    return {b"LastRemoteWallClockTime": values.real(run), b"RemoteWallClockTime": values.real(total)}


def drop_claim(job: JobAd) -> Changes:
    changes = cleared(job, CLAIM_ATTRIBUTES)
    if host := job.raw(b"remotehost"):
        changes[b"LastRemoteHost"] = host
    if job.integer(b"currenthosts"):
        changes[b"CurrentHosts"] = b"0"
    if wanted := job.raw(b"origmaxhosts"):
        changes[b"MaxHosts"] = wanted
    return changes


def cleared(job: JobAd, names: Iterable[bytes]) -> Changes:
    """Deleting would let the cluster's value show through, so that one is covered instead."""
    present = ads.overlaid(job.own, job.cluster)
    return {
        name: values.UNDEFINED if ads.lookup(job.cluster, name.lower()) else None
        for name in names
        if name.lower() in present
    }


def _status(job: JobAd, status: int, now: int) -> Changes:
    return {
        b"LastJobStatus": b"%d" % (job.status or 0),
        b"JobStatus": b"%d" % status,
        b"EnteredCurrentStatus": b"%d" % now,
    }


def _end_hold(job: JobAd) -> Changes:
    if job.status != codes.HELD:
        return {}
    last: Changes = {b"Last" + name: value for name in _HOLD_ATTRIBUTES if (value := job.raw(name.lower()))}
    return last | cleared(job, (*_HOLD_ATTRIBUTES, b"JobStatusOnRelease"))


def _one_more(job: JobAd, name: bytes) -> bytes:
    return b"%d" % ((job.integer(name) or 0) + 1)
