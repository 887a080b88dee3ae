"""The ads of a new cluster, and what no change may do to a job."""

import os
from collections.abc import Mapping
from functools import lru_cache

from jobqueue.classad import syntax, values
from jobqueue.errors import InvalidValueError
from jobqueue.log.file import MAX_LINE_BYTES
from jobqueue.model import codes

Ad = dict[bytes, bytes]

IDS = frozenset((b"clusterid", b"procid", b"globaljobid"))
# Without one of these, a schedd deletes the job when it starts, or cannot tell what to do with it.
REQUIRED = frozenset((b"owner", b"jobuniverse", b"jobstatus"))

_ZERO_AT_FIRST = """CommittedSlotTime CommittedSuspensionTime CommittedTime CumulativeSlotTime CumulativeSuspensionTime
CurrentHosts ExitStatus JobNotification JobPrio LastSuspensionTime NumCkpts NumJobCompletions NumJobStarts NumRestarts
NumSystemHolds TotalSuspensions"""
_DEFAULTS: Ad = {
    b"JobUniverse": b"%d" % codes.VANILLA,
    b"In": b'"/dev/null"',
    b"Out": b'"/dev/null"',
    b"Err": b'"/dev/null"',
    b"MinHosts": b"1",
    b"MaxHosts": b"1",
    b"RequestCpus": b"1",
    b"RequestMemory": b"128",
    b"RequestDisk": b"1024",
    b"ImageSize": b"1",
    b"DiskUsage": b"1",
    b"Rank": b"0.0",
    b"RemoteWallClockTime": b"0.0",
    b"RemoteUserCpu": b"0.0",
    b"RemoteSysCpu": b"0.0",
    b"ExitBySignal": b"false",
    b"LeaveJobInQueue": b"false",
    b"ShouldTransferFiles": b'"YES"',
    b"WhenToTransferOutput": b'"ON_EXIT"',
    b"Requirements": b"true",
    **dict.fromkeys(_ZERO_AT_FIRST.encode().split(), b"0"),
}
_ON_A_SLOT: Ad = {
    b"JobLeaseDuration": b"2400",
    b"Requirements": b"TARGET.Cpus >= RequestCpus && TARGET.Memory >= RequestMemory && TARGET.Disk >= RequestDisk",
}


def checked(name: str, value: object) -> tuple[bytes, bytes]:
    """A caller's attribute as the log holds it."""
    encoded_name, lower = _settable(name)
    try:
        encoded = values.encode(value)
    except InvalidValueError as error:
        raise InvalidValueError(f"{name}: {error}") from None
    if lower in REQUIRED:
        _require_loadable(lower, encoded)
    if len(encoded) + len(name) + 32 > MAX_LINE_BYTES:
        raise InvalidValueError(f"{name[:80]} would make a line longer than the limit of 64 MiB", code="limit")
    return encoded_name, encoded


@lru_cache(maxsize=1024)
def _settable(name: str) -> tuple[bytes, bytes]:
    encoded = values.encode_name(name)
    if encoded.lower() in IDS:
        raise InvalidValueError(f"{name} identifies the job, and only the store sets it")
    return encoded, encoded.lower()


def _require_loadable(name: bytes, value: bytes) -> None:
    if name == b"owner":
        if not (syntax.is_literal(value) and values.as_str(value)):
            raise InvalidValueError("Owner must be an account's name, as a string")
    elif name == b"jobuniverse":
        if not (value.isdigit() and int(value) in codes.UNIVERSES):
            raise InvalidValueError("JobUniverse must be a number from 1 to 13; 5 is vanilla")
    elif not (value.isdigit() and int(value) in codes.STATUSES):
        raise InvalidValueError("JobStatus must be a number from 1 to 10")


def encoded_ad(ad: Mapping[str, object]) -> Ad:
    return dict(checked(name, value) for name, value in ad.items())


def cluster_ad(given: Ad, cluster: int, size: int, now: int, uid_domain: str | None) -> Ad:
    lower = {name.lower(): value for name, value in given.items()}
    if b"owner" not in lower:
        raise InvalidValueError("a job needs an Owner")
    defaults = _DEFAULTS | {b"Iwd": values.encode(os.getcwd()), b"QDate": b"%d" % now}
    if int(lower.get(b"jobuniverse", codes.VANILLA)) not in (codes.LOCAL, codes.SCHEDULER, codes.GRID):
        defaults |= _ON_A_SLOT
    if uid_domain:  # without a User, the schedd that loads the job supplies one in its own domain
        defaults[b"User"] = values.encode(f"{values.as_str(lower[b'owner'])}@{uid_domain}")
    ad = {b"ClusterId": b"%d" % cluster, b"TotalSubmitProcs": b"%d" % size}
    ad |= {name: value for name, value in defaults.items() if name.lower() not in lower}
    return ad | {name: value for name, value in given.items() if name.lower() != b"jobstatus"}


def job_ad(shared: Ad, own: Ad, cluster: int, proc: int, now: int) -> Ad:
    lower = {name.lower(): value for name, value in (shared | own).items()}
    status = int(lower.get(b"jobstatus", codes.IDLE))
    if status not in (codes.IDLE, codes.HELD):
        raise InvalidValueError("a new job is idle or held, so its JobStatus is 1 or 5")
    if b"cmd" not in lower:
        raise InvalidValueError("a job needs a Cmd")
    ad = {
        b"ProcId": b"%d" % proc,
        b"GlobalJobId": values.encode(f"{os.uname().nodename}#{cluster}.{proc}#{now}"),
        b"JobStatus": b"%d" % status,
        b"EnteredCurrentStatus": b"%d" % now,
    }
    if status == codes.HELD and b"holdreason" not in lower:
        ad |= {b"HoldReason": b'"submitted on hold"', b"HoldReasonCode": b"%d" % codes.HOLD_AT_SUBMIT}
    return ad | own
