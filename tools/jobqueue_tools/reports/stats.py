"""The queue by owner and by hold reason."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.memo import map_distinct
from jobqueue.model import codes
from jobqueue.model.replay import ReplayResult
from jobqueue.model.table import JobTable
from jobqueue.model.totals import Counts, counts, totals_of
from jobqueue.spool import layout
from jobqueue_replay.archive.manifest import Entry


@dataclass
class Finished:
    succeeded: int = 0
    failed: int = 0  # completed by a signal, or with an exit code other than 0
    removed: int = 0
    run_time_s: int = 0

    @property
    def total(self) -> int:
        return self.succeeded + self.failed + self.removed


@dataclass
class OwnerStats:
    owner: str
    jobs: Counts
    run_time_s: int
    sandbox_bytes: int
    finished: Finished


@dataclass
class HoldStats:
    reason: str
    code: int | None
    jobs: int
    owners: list[str]


def finished_by_owner(history: Iterable[JobTable]) -> dict[str, Finished]:
    found = defaultdict[str, Finished](Finished)
    for table in history:
        numbers = table.integers("JobStatus", "ExitCode", "ExitBySignal", "RemoteWallClockTime")
        for owner, status, code, by_signal, seconds in zip(*table.strings("Owner"), *numbers, strict=True):
            own = found[owner or "(unknown)"]
            own.run_time_s += seconds or 0
            if status == codes.REMOVED:
                own.removed += 1
            elif code or by_signal:
                own.failed += 1
            else:
                own.succeeded += 1
    return dict(found)


def owner_stats(queue: ReplayResult, entries: Iterable[Entry], finished: dict[str, Finished]) -> list[OwnerStats]:
    """Run time is that of the jobs in the queue, with present runs counted up to the last time that a job tells."""
    table = JobTable(queue.state)
    owners = map_distinct(lambda owner: values.as_str(owner) or "(unknown)", table.values("Owner")[0])
    run_time, size = Counter[str](), Counter[str]()
    columns = table.integers("JobStatus", "RemoteWallClockTime", "ShadowBday")
    told = table.integers("EnteredCurrentStatus", "LastJobLeaseRenewal")
    latest = max((moment for column in told for moment in column if moment), default=0)
    for owner, status, earlier, began in zip(owners, *columns, strict=True):
        present = max(latest - began, 0) if began and status in codes.WITH_PROCESS else 0
        run_time[owner] += (earlier or 0) + present
    owner_of = dict(zip(table.keys, owners, strict=True))
    for entry in entries:
        if (job := layout.owner_of(entry.path)) and job in owner_of:
            size[owner_of[job]] += entry.size
    by_owner = dict.fromkeys(finished, counts(())) | totals_of(queue.state).owners
    found = [
        OwnerStats(owner, jobs, run_time[owner], size[owner], finished.get(owner, Finished()))
        for owner, jobs in by_owner.items()
    ]
    return sorted(found, key=lambda stats: (-stats.jobs.total, stats.owner))


def hold_stats(table: JobTable) -> list[HoldStats]:
    held = table.with_status(codes.HELD)
    groups = defaultdict[tuple[Value, Value], Counter[Value]](Counter)
    for reason, code, owner in zip(*held.values("HoldReason", "HoldReasonCode", "Owner"), strict=True):
        groups[reason, code][owner] += 1
    found = [
        HoldStats(values.as_text(reason), values.as_int(code), owners.total(), sorted(map(values.as_text, owners)))
        for (reason, code), owners in groups.items()
    ]
    return sorted(found, key=lambda stats: (-stats.jobs, stats.reason))
