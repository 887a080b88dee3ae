"""Several access points in one table."""

import os
import time
from collections.abc import Sequence

from pydantic import BaseModel

from jobqueue.errors import JobQueueError
from jobqueue.log.file import cannot_read
from jobqueue.log.scanner import require_log
from jobqueue.spool.layout import StrPath
from jobqueue_replay.sources.opening import open_source
from jobqueue_tools.checking.check import check_start
from jobqueue_tools.checking.findings import Problem
from jobqueue_tools.shutdown.report import Outage, ShutdownTotals, unknown
from jobqueue_tools.shutdown.verdict import verdict_on


class Member(BaseModel):
    source: str
    verdict: str
    reason: str
    totals: ShutdownTotals
    age_s: int | None
    warnings: list[str]
    error: Problem | None  # if it could not be read


class FleetReport(BaseModel):
    sources: list[Member]
    totals: ShutdownTotals  # of those that could be read
    unreadable: int


def fleet(sources: Sequence[StrPath], downtime: float | None) -> FleetReport:
    members = [_member(source, downtime) for source in sources]
    read = [member.totals for member in members if not member.error]
    totals = {name: sum(getattr(one, name) for one in read) for name in ShutdownTotals.model_fields if read}
    return FleetReport(sources=members, totals=ShutdownTotals(**totals), unreadable=len(members) - len(read))


def _member(name: StrPath, downtime: float | None) -> Member:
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
    problem = report.error if report.totals.total is None else None
    return Member(
        source=os.fspath(name),
        verdict=report.verdict,
        reason=report.reason,
        totals=report.totals,
        age_s=age,
        warnings=report.warnings,
        error=problem,
    )
