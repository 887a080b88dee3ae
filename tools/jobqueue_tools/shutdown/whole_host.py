"""``shutdown-check`` for several schedds at once. The worst answer is the host's."""

from collections.abc import Iterable

from jobqueue.errors import JobQueueError
from jobqueue.spool import host
from jobqueue_tools.shutdown.report import Outage, Risk, ShutdownReport, ShutdownTotals, unknown
from jobqueue_tools.shutdown.verdict import check_one


class ScheddVerdict(ShutdownReport):
    name: str


class HostVerdict(ShutdownReport):
    schedds: list[ScheddVerdict]


def check_host(outage: Outage) -> ShutdownReport:
    """With several schedds it is a ``HostVerdict``."""
    try:
        sources = host.local_sources()
    except JobQueueError as error:
        return unknown(error)
    return combined({name: check_one(source, None, outage, with_neighbours=False) for name, source in sources.items()})


def combined(reports: dict[str, ShutdownReport]) -> ShutdownReport:
    if len(reports) == 1:
        return next(iter(reports.values()))
    named, each = reports.items(), reports.values()
    worst_name, worst = max(named, key=lambda item: ("safe", "unsafe", "unknown").index(item[1].verdict))
    totals = {name: _sum(getattr(report.totals, name) for report in each) for name in ShutdownTotals.model_fields}
    return HostVerdict(
        verdict=worst.verdict,
        reason=f"all {len(reports)} schedds are safe" if worst.verdict == "safe" else f"{worst_name}: {worst.reason}",
        totals=ShutdownTotals(**totals),
        at_risk=[Risk(job=risk.job, reason=f"{name}: {risk.reason}") for name, one in named for risk in one.at_risk],
        survive=[job for report in each for job in report.survive],
        max_downtime_s=None if worst.error else _least(report.max_downtime_s for report in each),
        lost_run_time_s=_sum(report.lost_run_time_s for report in each),
        log_age_s=_least(report.log_age_s for report in each),
        dags=[job for report in each for job in report.dags],
        jobs_of_other_schedds=max(report.jobs_of_other_schedds for report in each),
        advice=list(dict.fromkeys(step for report in each for step in report.advice)),
        warnings=[f"{name}: {warning}" for name, report in named for warning in report.warnings],
        error=worst.error,
        schedds=[ScheddVerdict(name=name, **dict(report)) for name, report in named],
    )


def _sum(numbers: Iterable[int | None]) -> int | None:
    """Unknown if any part is."""
    parts = list(numbers)
    return None if None in parts else sum(filter(None, parts))


def _least(numbers: Iterable[int | None]) -> int | None:
    return min((number for number in numbers if number is not None), default=None)
