"""Several access points in one table."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from jobqueue.errors import InvalidValueError, JobQueueError
from jobqueue.log.file import cannot_read
from jobqueue.log.scanner import require_log
from jobqueue.second_core import shared_map
from jobqueue.spool.layout import StrPath
from jobqueue_replay.schedd.exposure import Stake
from jobqueue_replay.servers import is_server, without_passwords
from jobqueue_replay.sources.opening import open_source
from jobqueue_tools.checking.findings import Problem
from jobqueue_tools.shutdown.advice import until_a_start
from jobqueue_tools.shutdown.assessment import why_safe, why_unsafe
from jobqueue_tools.shutdown.report import Outage, ShutdownReport, ShutdownTotals, unknown

if TYPE_CHECKING:
    from jobqueue_replay.index.postgres.reading import Indexed

_MOST_AT_ONCE = 8  # each takes the memory of a whole queue


class Member(BaseModel):
    source: str
    verdict: str
    reason: str
    totals: ShutdownTotals
    age_s: int | None
    warnings: list[str]
    error: Problem | None  # if it could not be read
    # Of an access point in a PostgreSQL index:
    schedd: str | None = None
    stale: bool = False
    heartbeat_age_s: int | None = None


class FleetReport(BaseModel):
    sources: list[Member]
    totals: ShutdownTotals  # of those that could be read
    unreadable: int


def fleet(sources: Sequence[StrPath], downtime: float | None, name: str | None = None) -> FleetReport:
    """``name`` picks one access point of each index."""
    paths = [source for source in sources if not is_server(source)]
    ask, at_once = partial(_member, downtime=downtime), min(len(paths), _MOST_AT_ONCE)
    on_disk = iter(list(shared_map(ask, paths, at_once=at_once) if at_once > 1 else map(ask, paths)))
    members = [
        member
        for source in sources
        for member in (_members_of_index(str(source), name, downtime) if is_server(source) else [next(on_disk)])
    ]
    read = [member.totals for member in members if not member.error]
    totals = {name: sum(getattr(one, name) for one in read) for name in ShutdownTotals.model_fields if read}
    return FleetReport(sources=members, totals=ShutdownTotals(**totals), unreadable=len(members) - len(read))


def sources_in(path: Path) -> list[str]:
    """One a line. Blank lines and those that start with # are left out."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidValueError(f"{path} is not UTF-8 text") from None
    if not (found := [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]):
        raise InvalidValueError(f"{path} names no source")
    return found


def _member(name: StrPath, downtime: float | None) -> Member:
    from jobqueue_tools.checking.check import check_start
    from jobqueue_tools.shutdown.verdict import verdict_on

    age = None
    try:
        with open_source(name) as source:
            require_log(source.current)
            age = max(int(time.time() - source.current.modified), 0)
            report = verdict_on(source, check_start(source), Outage(downtime))
    except JobQueueError as error:
        report = unknown(error)
    except OSError as error:
        report = unknown(cannot_read(error.filename or name, error))
    return _as_member(os.fspath(name), report, age)


def _as_member(source: str, report: ShutdownReport, age: int | None) -> Member:
    return Member(
        source=source,
        verdict=report.verdict,
        reason=report.reason,
        totals=report.totals,
        age_s=age,
        warnings=report.warnings,
        error=report.error if report.totals.total is None else None,
    )


def _members_of_index(url: str, name: str | None, downtime: float | None) -> list[Member]:
    try:
        from jobqueue_replay.index.postgres.reading import open_fleet

        with open_fleet(url, name) as index:
            exposures = index.exposures(downtime)
            return [
                _indexed_member(one, ShutdownTotals.of(index.totals(one.schedd)), exposures[one.schedd], downtime)
                for one in index.access_points
            ]
    except InvalidValueError:
        raise
    except JobQueueError as error:
        return [_as_member(without_passwords(url).partition("?")[0], unknown(error), None)]


def _indexed_member(
    point: "Indexed", totals: ShutdownTotals, jobs: tuple[Counter[Stake], Counter[Stake]], downtime: float | None
) -> Member:
    (verdict, reason), warnings = _verdict(point, *jobs, downtime), point.warnings
    if verdict == "safe" and point.in_use and (totals.idle or totals.unmaterialized):
        warnings.append(until_a_start(totals.idle, point.log_age_s))
    return Member(
        source=point.schedd,
        schedd=point.schedd,
        verdict=verdict,
        reason=reason,
        totals=totals,
        age_s=int(point.log_age_s),
        stale=point.stale,
        heartbeat_age_s=point.heartbeat_age_s,
        warnings=warnings,
        error=None,
    )


def _verdict(
    point: "Indexed", at_risk: Counter[Stake], surviving: Counter[Stake], downtime: float | None
) -> tuple[str, str]:
    """The view ``access_points`` decides in the same order."""
    if point.stale:
        return "unknown", point.staleness
    if point.fault and point.fault_verdict:
        return point.fault_verdict, point.fault
    if at_risk:
        return "unsafe", why_unsafe(at_risk, downtime)
    return ("unknown", point.doubt) if point.doubt else ("safe", why_safe(surviving))
