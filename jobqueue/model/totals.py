"""Counting a queue: once a job, and as the schedd's own counters do."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.model import codes, kinds
from jobqueue.model.factories import Factory, factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable

COUNT_KEY_ATTRIBUTES = ("Owner", "JobStatus", "JobUniverse", "CurrentHosts", "MaxHosts", "RemotePool")
_COUNTED_AS: dict[int | None, str] = {
    codes.IDLE: "idle",
    codes.RUNNING: "running",
    codes.TRANSFERRING: "running",
    codes.HELD: "held",
    codes.SUSPENDED: "suspended",
    codes.COMPLETED: "completed",
    codes.REMOVED: "removed",
}
_SCHEDD_COUNTERS = (
    "TotalJobAds",
    "TotalRunningJobs",
    "TotalIdleJobs",
    "TotalHeldJobs",
    "TotalRemovedJobs",
    "TotalLocalJobsRunning",
    "TotalLocalJobsIdle",
    "TotalSchedulerJobsRunning",
    "TotalSchedulerJobsIdle",
    "TotalFlockedJobs",
    "JobsRunning",
    "JobsUnmaterialized",
)


@dataclass(frozen=True, slots=True)
class Counts:
    """Each job once, by status. A job that is transferring its output is running."""

    total: int = 0
    idle: int = 0
    running: int = 0
    held: int = 0
    suspended: int = 0
    completed: int = 0
    removed: int = 0
    other: int = 0


@dataclass(frozen=True, slots=True)
class Activity:
    running: int
    idle: int


@dataclass(frozen=True, slots=True)
class Totals:
    """``local``, ``scheduler`` and ``flocked`` are parts of ``jobs``; ``unmaterialized`` comes on top."""

    jobs: Counts
    local: Activity
    scheduler: Activity
    flocked: int
    unmaterialized: int
    owners: dict[str, Counts]
    schedd_ad: dict[str, int]


class CountKey(NamedTuple):
    """All that the totals need to know of a job. Jobs with the same key are counted together."""

    owner: str | None
    status: int | None
    universe: int | None
    current_hosts: int | None
    max_hosts: int | None
    pool: str | None

    @classmethod
    def of(cls, row: tuple[Value, ...]) -> "CountKey":
        owner, *numbers, pool = row
        status, universe, current_hosts, max_hosts = map(values.as_int, numbers)
        return cls(values.as_str(owner), status, universe, current_hosts, max_hosts, values.as_str(pool))


def count_by_key(table: JobTable) -> Counter[CountKey]:
    counted: Counter[CountKey] = Counter()
    for row, number in Counter(zip(*table.values(*COUNT_KEY_ATTRIBUTES), strict=True)).items():
        counted[CountKey.of(row)] += number
    return counted


def totals_of(state: State) -> Totals:
    return totals_from_counts(count_by_key(JobTable(state)), factories(state))


def totals_from_counts(counted: Mapping[CountKey, int], all_factories: list[Factory]) -> Totals:
    by_owner: defaultdict[str, list[tuple[CountKey, int]]] = defaultdict(list)
    for key, number in counted.items():
        by_owner[key.owner or "(unknown)"].append((key, number))

    def activity(universe: int) -> Activity:
        found = counts(item for item in counted.items() if item[0].universe == universe)
        return Activity(found.running, found.idle)

    counters = schedd_counters(counted.items())
    counters["JobsUnmaterialized"] = sum(factory.remaining or 0 for factory in all_factories if not factory.paused)
    return Totals(
        jobs=counts(counted.items()),
        local=activity(codes.LOCAL),
        scheduler=activity(codes.SCHEDULER),
        flocked=counters["TotalFlockedJobs"],
        unmaterialized=sum(factory.remaining or 0 for factory in all_factories),
        owners={owner: counts(by_owner[owner]) for owner in sorted(by_owner)},
        schedd_ad=counters,
    )


def counts(counted: Iterable[tuple[CountKey, int]]) -> Counts:
    found: Counter[str] = Counter()
    for key, number in counted:
        found[_COUNTED_AS.get(key.status, "other")] += number
    return Counts(total=found.total(), **found)


def schedd_counters(counted: Iterable[tuple[CountKey, int]]) -> dict[str, int]:
    """The schedd counts hosts where we count jobs, so a parallel job can be several."""
    counters = dict.fromkeys(_SCHEDD_COUNTERS, 0)
    for key, number in counted:
        running, idle = _COUNTED_AS.get(key.status) == "running", key.status == codes.IDLE
        current = int(running) if key.current_hosts is None else key.current_hosts
        wanted = int(idle) if key.max_hosts is None else key.max_hosts
        shares = {
            "TotalJobAds": 1,
            "TotalHeldJobs": int(key.status == codes.HELD),
            "TotalRemovedJobs": int(key.status == codes.REMOVED),
            "TotalFlockedJobs": int(key.pool is not None),
            "JobsRunning": int(running),
        }
        if running or idle:
            shares["TotalRunningJobs"] = current or int(running)
            shares["TotalIdleJobs"] = 1 if idle and not wanted else max(wanted - current, 0)
        if key.universe in kinds.LOCAL_UNIVERSES:
            stem = "TotalLocalJobs" if key.universe == codes.LOCAL else "TotalSchedulerJobs"
            shares |= {f"{stem}Running": current, f"{stem}Idle": max(wanted - current, 0)}
        for name, share in shares.items():
            counters[name] += share * number
    return counters
