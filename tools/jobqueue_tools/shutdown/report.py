"""What ``shutdown-check`` is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel

from jobqueue.errors import JobQueueError
from jobqueue.model.totals import Totals
from jobqueue_tools.checking.findings import Problem


@dataclass(frozen=True)
class Outage:
    """Durations are in seconds, and ``now`` in Unix seconds."""

    downtime: float | None = None  # None: nothing is known of its length
    require_empty: bool = False  # the spool will be thrown away
    now: float | None = None
    lease_margin: float | None = None
    schedd_only: bool = False  # the host stays up, and so does its startd


class Risk(BaseModel):
    job: str  # a cluster number alone stands for a factory's unmaterialized jobs
    reason: str


class ShutdownTotals(BaseModel):
    """``local``, ``scheduler`` and ``flocked`` are running jobs, and are inside ``running``. None is unknown."""

    running: int | None = None
    idle: int | None = None
    held: int | None = None
    local: int | None = None
    flocked: int | None = None
    scheduler: int | None = None
    suspended: int | None = None
    unmaterialized: int | None = None
    total: int | None = None

    @classmethod
    def of(cls, totals: Totals) -> Self:
        return cls(
            **{name: getattr(totals.jobs, name) for name in ("running", "idle", "held", "suspended", "total")},
            local=totals.local.running,
            scheduler=totals.scheduler.running,
            flocked=totals.flocked,
            unmaterialized=totals.unmaterialized,
        )


class ShutdownReport(BaseModel):
    verdict: Literal["safe", "unsafe", "unknown"]
    reason: str
    totals: ShutdownTotals = ShutdownTotals()
    at_risk: list[Risk] = []
    survive: list[str] = []
    max_downtime_s: int | None = None  # None: no limit, or not known
    lost_run_time_s: int | None = None
    log_age_s: int | None = None
    dags: list[str] = []
    jobs_of_other_schedds: int = 0  # in this host's slots, where those are the only ones at risk
    advice: list[str] = []
    warnings: list[str] = []
    log: str | None = None  # the one that was read
    error: Problem | None = None


def unknown(error: JobQueueError, totals: ShutdownTotals | None = None) -> ShutdownReport:
    return ShutdownReport(
        verdict="unknown", reason=str(error), totals=totals or ShutdownTotals(), error=Problem.of(error)
    )
