"""Runs by execute host, and the hosts that end them suspiciously fast."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from jobqueue import second_core
from jobqueue.log.keys import Key
from jobqueue.model import codes
from jobqueue.model.table import JobTable
from jobqueue_replay.events.event import Event, sides
from jobqueue_replay.events.reader import EventStream
from jobqueue_replay.nodes import node_of

ENDINGS = frozenset(("completed", "evicted", "held"))  # a removal is the owner's doing, and says nothing of the host
_FAR_FASTER = 10
_FEWEST_RUNS = 5
_SHORT_SHARE = 0.8
_FALSE_ALARM = 0.01


class Run(NamedTuple):
    host: str
    ended: float
    seconds: float
    name: tuple[Key, int]  # the job, and when this run began


@dataclass
class Durations:
    count: int
    mean_s: float | None
    min_s: float | None
    max_s: float | None

    @classmethod
    def of(cls, seconds: list[float]) -> "Durations":
        return (
            cls(len(seconds), round(fmean(seconds), 1), min(seconds), max(seconds))
            if seconds
            else cls(0, None, None, None)
        )


@dataclass
class HostStats:
    host: str
    overall: Durations
    recent: Durations
    black_hole: bool


@second_core.keeping_helpers()
def host_stats(events: EventStream, records: Iterable[JobTable], recent: float) -> list[HostStats]:
    """The recent window ends at the last event or record, so it means the same in an old copy."""
    runs = []
    for event in events:
        if event.event in ENDINGS and (run := _run(event)):
            runs.append(run)
    latest = max(events.latest.seconds if events.latest else 0, *(run.ended for run in runs), 0)
    known = {run.name for run in runs}
    for run in (run for table in records for run in _recorded_runs(table) if run.name not in known):
        runs.append(run)
        known.add(run.name)
        latest = max(latest, run.ended)
    overall, lately = _by_host(runs), _by_host(run for run in runs if run.ended >= latest - recent)
    flagged = _black_holes(overall) | _black_holes(lately)
    found = [
        HostStats(host, Durations.of(overall[host]), Durations.of(lately[host]), host in flagged) for host in overall
    ]
    return sorted(found, key=lambda stats: (not stats.black_hole, -stats.overall.count, stats.host))


def _run(event: Event) -> Run | None:
    before, after = sides(event)
    if not before or not after or before.status not in codes.WITH_PROCESS:
        return None
    slot = before.string("RemoteHost") or after.string("LastRemoteHost")
    starts = (before.integer(name) for name in ("JobCurrentStartDate", "ShadowBday", "EnteredCurrentStatus"))
    started = next(filter(None, starts), None)
    # The job's own clock where it tells, since that needs no time zone.
    own = [name for name in ("EnteredCurrentStatus", "CompletionDate") if after.raw(name) != before.raw(name)]
    if own:
        ended: float | None = after.integer(own[0])
    elif event.estimated or (event.time or 0) < (started or 0) + 1:
        ended = started
    else:
        ended = event.time
    if not slot or not started or not ended:
        return None
    return Run(node_of(slot), event.time or ended, max(ended - started, 0), (before.key, started))


def _recorded_runs(table: JobTable) -> Iterator[Run]:
    """A record of the epoch file is one run. One of ``history`` tells of the last, if the job completed."""
    numbers = table.integers("JobStatus", "JobCurrentStartDate", "EpochWriteDate", "CompletionDate")
    for key, slot, last, status, started, written, completed in zip(
        table.keys, *table.strings("RemoteHost", "LastRemoteHost"), *numbers, strict=True
    ):
        ended, place = written or (completed if status == codes.COMPLETED else None), slot or last
        if place and started and ended and status != codes.REMOVED:
            yield Run(node_of(place), ended, max(ended - started, 0), (key, started))


def _by_host(runs: Iterable[Run]) -> defaultdict[str, list[float]]:
    found = defaultdict(list)
    for run in runs:
        found[run.host].append(run.seconds)
    return found


def _black_holes(durations: dict[str, list[float]]) -> set[str]:
    """Each host has one vote on what is usual, since a black hole ends more jobs than all the others."""
    if len(durations) < 2:
        return set()
    medians = sorted(map(median, durations.values()))
    limit = medians[len(medians) // 2] / _FAR_FASTER
    short = {host: sum(seconds < limit for seconds in runs) for host, runs in durations.items()}
    shares = {host: short[host] / len(runs) for host, runs in durations.items()}
    all_shares = sum(shares.values())
    return {
        host
        for host, runs in durations.items()
        if short[host] >= _FEWEST_RUNS
        and shares[host] >= _SHORT_SHARE
        and _chance(shares[host], len(runs), (all_shares - shares[host]) / (len(shares) - 1)) * len(shares)
        < _FALSE_ALARM
    }


def _chance(share: float, runs: int, usual: float) -> float:
    """A bound (Chernoff's) on the chance that an ordinary host draws so many short jobs."""
    if usual >= share:
        return 1
    if usual <= 0:
        return 0
    rest = (1 - share) * math.log((1 - share) / (1 - usual)) if share < 1 else 0
    return math.exp(-runs * (share * math.log(share / usual) + rest))
