"""The ads of a new cluster, and what no change may do to a job."""

import os
from collections.abc import Mapping
from functools import lru_cache

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import encode
from jobqueue.errors import InvalidValueError
from jobqueue.log.file import MAX_LINE_BYTES
from jobqueue.model import codes

NewAd = dict[Name, Value]

IDS = frozenset(("clusterid", "procid", "globaljobid"))
# Without one of these, a schedd deletes the job when it starts, or cannot tell what to do with it.
REQUIRED = frozenset(("owner", "jobuniverse", "jobstatus"))

HOWEVER_LATE: NewAd = {"DeferralWindow": encode(10**9)}  # by default, a schedd gives up a job whose time has passed

_ZERO_AT_FIRST = """CommittedSlotTime CommittedSuspensionTime CommittedTime CumulativeSlotTime CumulativeSuspensionTime
CurrentHosts ExitStatus JobNotification JobPrio LastSuspensionTime NumCkpts NumJobCompletions NumJobStarts NumRestarts
NumSystemHolds TotalSuspensions"""
_DEFAULTS = {
    "JobUniverse": codes.VANILLA,
    "In": "/dev/null",
    "Out": "/dev/null",
    "Err": "/dev/null",
    "MinHosts": 1,
    "MaxHosts": 1,
    "RequestCpus": 1,
    "RequestMemory": 128,
    "RequestDisk": 1024,
    "ImageSize": 1,
    "DiskUsage": 1,
    "Rank": 0.0,
    "RemoteWallClockTime": 0.0,
    "RemoteUserCpu": 0.0,
    "RemoteSysCpu": 0.0,
    "ExitBySignal": False,
    "LeaveJobInQueue": False,
    "ShouldTransferFiles": "YES",
    "WhenToTransferOutput": "ON_EXIT",
    "Requirements": True,
    **dict.fromkeys(_ZERO_AT_FIRST.split(), 0),
}
_ENCODED_DEFAULTS: NewAd = {name: encode(value) for name, value in _DEFAULTS.items()}
_ON_A_SLOT: NewAd = {
    "JobLeaseDuration": encode(2400),
    "Requirements": Value(
        b"TARGET.Cpus >= RequestCpus && TARGET.Memory >= RequestMemory && TARGET.Disk >= RequestDisk"
    ),
}


def checked(name: str, value: object) -> Value:
    """A caller's value for an attribute, as the log holds it."""
    lower = _settable(name)
    try:
        encoded = encode(value)
        if isinstance(value, bytes | list | tuple | Mapping) and not _is_same(value, values.decode(encoded)):
            raise InvalidValueError("this value would not come back as it is. A payload can be bytes, or any JSON")
    except InvalidValueError as error:
        raise InvalidValueError(f"{name}: {error}") from None
    if lower in REQUIRED:
        _require_loadable(lower, encoded)
    if len(encoded) + len(name) + 32 > MAX_LINE_BYTES:
        raise InvalidValueError(f"{name[:80]} would make a line longer than the limit of 64 MiB", code="limit")
    return encoded


def _is_same(given: object, back: object) -> bool:
    """An expression is respelled, or may be a plain value."""
    if isinstance(given, list | tuple):
        return isinstance(back, list) and len(given) == len(back) and all(map(_is_same, given, back))
    if isinstance(given, Mapping):
        return (
            isinstance(back, dict)
            and given.keys() == back.keys()
            and all(_is_same(given[name], back[name]) for name in given)
        )
    return isinstance(given, values.Expr) or given == back or (given != given and back != back)


@lru_cache(maxsize=1024)
def _settable(name: str) -> Name:
    """The name in lower case."""
    if (lower := values.checked_name(name).lower()) in IDS:
        raise InvalidValueError(f"{name} identifies the job, and only the store sets it")
    return lower


def _require_loadable(name: Name, value: Value) -> None:
    if name == "owner":
        if not (syntax.is_literal(value) and values.as_str(value)):
            raise InvalidValueError("Owner must be an account's name, as a string")
    elif name == "jobuniverse":
        if not (value.isdigit() and int(value) in codes.UNIVERSES):
            raise InvalidValueError("JobUniverse must be a number from 1 to 13; 5 is vanilla")
    elif not (value.isdigit() and int(value) in codes.STATUSES):
        raise InvalidValueError("JobStatus must be a number from 1 to 10")


def encoded_ad(ad: Mapping[str, object]) -> NewAd:
    values.require_distinct_names(ad)
    return {name: checked(name, value) for name, value in ad.items()}


def cluster_ad(given: NewAd, cluster: int, size: int, now: int, uid_domain: str | None) -> NewAd:
    lower = {name.lower(): value for name, value in given.items()}
    if "owner" not in lower:
        raise InvalidValueError("a job needs an Owner")
    defaults = _ENCODED_DEFAULTS | {"Iwd": lower.get("iwd") or encode(os.getcwd()), "QDate": encode(now)}
    if int(lower.get("jobuniverse", codes.VANILLA)) not in (codes.LOCAL, codes.SCHEDULER, codes.GRID):
        defaults |= _ON_A_SLOT
    # HTCondor 23 passes over a job without a User until its second start. To one without a domain, it adds its own.
    owner = values.as_str(lower["owner"])
    defaults["User"] = encode(f"{owner}@{uid_domain}" if uid_domain else owner)
    ad = {"ClusterId": encode(cluster), "TotalSubmitProcs": encode(size)}
    ad |= {name: value for name, value in defaults.items() if name.lower() not in lower}
    return ad | {name: value for name, value in given.items() if name.lower() != "jobstatus"}


def job_ad(shared: NewAd, own: NewAd, cluster: int, proc: int, now: int) -> NewAd:
    lower = {name.lower(): value for name, value in (shared | own).items()}
    status = int(lower.get("jobstatus", codes.IDLE))
    if status not in (codes.IDLE, codes.HELD):
        raise InvalidValueError("a new job is idle or held, so its JobStatus is 1 or 5")
    if "cmd" not in lower:
        raise InvalidValueError("a job needs a Cmd")
    ad = {
        "ProcId": encode(proc),
        "GlobalJobId": encode(f"{os.uname().nodename}#{cluster}.{proc}#{now}"),
        "JobStatus": encode(status),
        "EnteredCurrentStatus": encode(now),
    }
    if status == codes.HELD and "holdreason" not in lower:
        ad |= {"HoldReason": encode("submitted on hold"), "HoldReasonCode": encode(codes.HOLD_AT_SUBMIT)}
    if "deferraltime" in lower and "deferralwindow" not in lower:
        ad |= HOWEVER_LATE
    return ad | own
