"""What stopping the schedd would do to each job."""

from collections.abc import Iterator
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from jobqueue.classad import evaluation
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.table import JobTable
from jobqueue.spool.settings import Settings
from jobqueue_replay.times import LAST_SECOND

# A parallel job has a lease too, but after a restart its nodes often do not all reconnect.
_RECONNECTING = (codes.VANILLA, codes.JAVA, codes.VM)
ASKED_OF_ALL = ("JobStatus", "CurrentHosts", "JobUniverse", "Managed", "DeferralTime")  # for a caller to fetch ahead
_RUNNING_SCRIPTS = ("DAG_NodesPrerun", "DAG_NodesPostrun", "DAG_NodesHoldrun")
SCRIPTS = "a DAG with a PRE, POST or HOLD script, which is killed and runs again"
_WORKER = "a worker of the store has claimed it, and dies with the host"


class Stake(Enum):
    LEASED = auto()  # it runs on a slot, and reconnects if the schedd is back in time
    UNPROTECTED = auto()  # it dies with the schedd
    DAG = auto()  # DAGMan is killed, and picks its nodes up again
    ELSEWHERE = auto()  # a grid site or a job router has it
    DEFERRED = auto()  # it must start within a window of time


class Exposed(NamedTuple):
    """A job that an outage can touch."""

    key: Key
    stake: Stake
    status: int | None
    universe: int | None
    tolerates: float  # seconds of outage; 0 if it dies at once
    pool: str | None = None
    run_time: float = 0
    deadline: float = 0  # of a deferred job
    cause: str | None = None  # why it dies at once, where its kind of job usually does not
    is_certain: bool = True  # that it does

    def in_doubt(self, cause: str) -> "Exposed":
        return self._replace(tolerates=0, cause=cause, is_certain=False)

    def doomed(self, cause: str) -> "Exposed":
        return self._replace(tolerates=0, cause=cause)


def usual_margin(settings: Settings) -> float:
    """An execute node counts a lease from its own last contact, which can be this much before the log's.

    The node's STARTER_UPDATE_INTERVAL paces that. It is often set for a whole pool, so a longer one here is believed.
    """
    return max(settings.number("STARTER_UPDATE_INTERVAL", 0), 300)


def exposed_jobs(table: JobTable, now: float, margin: float) -> list[Exposed]:
    found = _least_tolerant([*deferred(table, now), *active(table, now, margin).values()])
    return sorted(found.values(), key=lambda job: keys.numbers(job.key))


def active(table: JobTable, now: float, margin: float) -> dict[Key, Exposed]:
    """The jobs that stay exposed until their ads change. A deferred job does not, once its time has passed."""
    return _least_tolerant([*_with_process(table, now, margin), *_elsewhere(table, now)])


def _least_tolerant(jobs: list[Exposed]) -> dict[Key, Exposed]:
    found: dict[Key, Exposed] = {}
    for job in jobs:
        if job.key not in found or job.tolerates < found[job.key].tolerates:
            found[job.key] = job
    return found


def _with_process(table: JobTable, now: float, margin: float) -> Iterator[Exposed]:
    busy = kinds.with_process_here(table)
    numbers = busy.integers(
        "JobStatus", "JobUniverse", "JobLeaseDuration", "LastJobLeaseRenewal", "JobCurrentStartDate", "ShadowBday"
    )
    managers = {job.key: job for job in kinds.dag_managers(busy)}
    claimed = {job.key for job in busy.having(lifecycle.CLAIM) if lifecycle.claim_on(job)}
    for key, pool, host, *row in zip(busy.keys, *busy.strings("RemotePool", "RemoteHost"), *numbers, strict=True):
        status, universe, lease, renewed, started, shadow_born = row
        cause = None
        if key in managers:
            cause = SCRIPTS if any(managers[key].integer(name) for name in _RUNNING_SCRIPTS) else None
            stake, tolerates = Stake.DAG, 0 if cause else inf
        elif key in claimed:
            stake, tolerates, cause = Stake.UNPROTECTED, 0, _WORKER
        elif universe in _RECONNECTING and lease and lease > 0 and not (renewed or host or shadow_born):
            continue  # it is marked as running just before it gets its claim and its lease, and has no process yet
        elif universe in _RECONNECTING and lease and lease > 0 and renewed:
            # A renewal cannot be later than now, whatever the clocks say.
            stake, tolerates = Stake.LEASED, max(min(renewed, now) + lease - margin - now, 0)
        else:
            stake, tolerates = Stake.UNPROTECTED, 0
        yield Exposed(
            key, stake, status, universe, tolerates, pool, max(now - (started or shadow_born or now), 0), cause=cause
        )


def _elsewhere(table: JobTable, now: float) -> Iterator[Exposed]:
    remote = kinds.running_elsewhere(table)
    columns = remote.integers(
        "JobStatus", "JobUniverse", "JobLeaseExpiration", "JobLeaseDuration", "JobCurrentStartDate"
    )
    for key, status, universe, expires, lease, started in zip(remote.keys, *columns, strict=True):
        tolerates = inf
        if universe == codes.GRID and expires:
            tolerates = max(expires - now, 0)
        elif universe == codes.GRID and lease and lease > 0:
            tolerates = 0  # it has asked for a lease, and the log does not say when that ends
        if status in codes.WITH_PROCESS or tolerates < inf:
            yield Exposed(key, Stake.ELSEWHERE, status, universe, tolerates, run_time=max(now - (started or now), 0))


def deferred(table: JobTable, now: float) -> Iterator[Exposed]:
    for job in table.having("DeferralTime").with_status(codes.IDLE):
        written = job.raw("DeferralTime")
        # A schedd gives a cron job its next time, and a time that is counted from the present never passes.
        if _is_cron(job) or written is None or evaluation.reads_the_clock(written):
            continue
        if (start := job.integer("DeferralTime")) is not None:
            deadline = start + (job.integer("DeferralWindow") or job.integer("CronWindow") or 0)
            if now < deadline < LAST_SECOND:
                yield Exposed(job.key, Stake.DEFERRED, job.status, None, deadline - now, deadline=deadline)


def missed_cron_runs(table: JobTable, now: float, downtime: float) -> list[Key]:
    """Such a job is not lost: it runs at its next time after the outage."""
    waiting = filter(_is_cron, table.having("DeferralTime").with_status(codes.IDLE))
    return [job.key for job in waiting if now < (job.integer("DeferralTime") or 0) < now + downtime]


def _is_cron(job: Ad) -> bool:
    return any(job.raw(f"Cron{part}") for part in ("Minute", "Hour", "DayOfMonth", "Month", "DayOfWeek"))
