"""``shutdown-check``. Whatever cannot be read is "unknown", never "safe"."""

import time
from typing import Literal

from pydantic import BaseModel

from jobqueue.arguments import argument
from jobqueue.classad import values
from jobqueue.errors import JobQueueError
from jobqueue.log.file import cannot_read
from jobqueue.log.keys import JobId, Key
from jobqueue.log.scanner import require_log
from jobqueue.model import codes
from jobqueue.model.factories import factories
from jobqueue.model.replay import warnings_about
from jobqueue.model.table import JobTable
from jobqueue.model.totals import count_by_key, totals_from_counts
from jobqueue.spool import layout
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import log_holder
from jobqueue.text import counted
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import format_duration
from jobqueue_tools.checking.check import check_log
from jobqueue_tools.checking.log_checks import Examined
from jobqueue_tools.shutdown import advice
from jobqueue_tools.shutdown.risks import active_jobs, why_at_risk, why_it_stays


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


class Problem(BaseModel):
    code: str
    message: str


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
    advice: list[str] = []
    warnings: list[str] = []
    error: Problem | None = None


def shutdown_check(
    source: StrPath,
    *,
    downtime: float | None = None,
    require_empty: bool = False,
    now: float | None = None,
    log: StrPath | None = None,
) -> ShutdownReport:
    """``downtime`` is in seconds and ``now`` in Unix seconds. It raises nothing for a spool that it cannot read."""
    try:
        with open_source(source, log) as opened:
            require_log(opened.current)
            return verdict_on(opened, check_log(opened), downtime, require_empty, now)
    except JobQueueError as error:
        return unknown(error)
    except OSError as error:
        return unknown(cannot_read(error.filename or source, error))


def unknown(error: JobQueueError, totals: ShutdownTotals | None = None) -> ShutdownReport:
    problem = Problem(code=error.code, message=str(error))
    return ShutdownReport(verdict="unknown", reason=str(error), totals=totals or ShutdownTotals(), error=problem)


def verdict_on(
    source: Source, examined: Examined, downtime: float | None, require_empty: bool, now: float | None
) -> ShutdownReport:
    salvage, log, spool = examined.salvage, source.current, source.live_spool
    errors = [finding for finding in examined.report.findings if finding.severity == "error"]
    if damage := [finding for finding in errors if finding.code in {damage.code for damage in salvage.damage}]:
        first = damage[0]
        message = f"{log.name} is damaged at line {first.line}, offset {first.offset}: {first.message}"
        code = "cut-short" if first.code == "cut-short" else "damaged-log"
        return unknown(JobQueueError(f"{message}\n`jobqueue check` says what a schedd would do with it", code=code))
    report = assess(examined.jobs, downtime, require_empty, time.time() if now is None else now)
    if not spool and now is None:
        message = (
            f"{source.name} is a record of the past, and jobs may have started since. "
            f"{argument('now')} judges it as of a time"
        )
        return unknown(JobQueueError(message, code="not-current"), report.totals)
    if now is None and spool and (newer := spool.newer_than(log)):
        message = (
            f"{newer[-1]} is newer than the log, which may be an old copy. {argument('now')} judges it as of a time"
        )
        return unknown(JobQueueError(message, code="not-current"), report.totals)
    report.log_age_s = max(int((time.time() if now is None else now) - log.modified), 0)
    report.warnings += warnings_about(log.name, set(salvage.editor_marks), cut_short=False)
    if spool:
        report.warnings += filter(None, [spool.missing_jobs_warning(len(examined.jobs))])
        # Throwing a spool away cannot be undone, so there a doubt that the log's own departures do not explain counts.
        unexplained = spool.missing_jobs_warning(len(examined.jobs) + len(salvage.destroyed))
        if require_empty and unexplained and report.verdict == "safe":
            return unknown(JobQueueError(unexplained, code="cut-short"), report.totals)
        if report.verdict == "safe":
            _add_caveat(report, spool, examined.jobs)
    if errors:
        forecast = examined.report.schedd
        outcome = "would not load this log whole" if forecast.starts else "would not start again on this log"
        report.verdict, report.reason = "unsafe", f"a schedd {outcome}: {errors[0].message}"
        lost = set(forecast.loses)
        report.at_risk = [risk for risk in report.at_risk if risk.job not in lost]
        report.at_risk[:0] = [
            Risk(job=job, reason="a schedd would drop it at its next start") for job in forecast.loses
        ]
        report.survive, report.max_downtime_s = (
            [job for job in report.survive if forecast.starts and job not in lost],
            0,
        )
        report.advice.insert(0, "Run `jobqueue check`, and `jobqueue repair` before the schedd starts again.")
    return report


def assess(table: JobTable, downtime: float | None, require_empty: bool, now: float) -> ShutdownReport:
    """The verdict from the jobs alone."""
    kinds, all_factories = count_by_key(table), factories(table.state)
    totals, active = totals_from_counts(kinds, all_factories), list(active_jobs(table, now))
    reasons = {job.key: reason for job in active if (reason := why_at_risk(job, None if require_empty else downtime))}
    shortest = min((job.tolerates for job in active), default=float("inf"))
    report = ShutdownReport(
        verdict="safe",
        reason="no job has a process" if not active else f"all {len(active):,} jobs with a process outlast the outage",
        totals=ShutdownTotals(
            **{name: getattr(totals.jobs, name) for name in ("running", "idle", "held", "suspended", "total")},
            local=totals.local.running,
            scheduler=totals.scheduler.running,
            flocked=totals.flocked,
            unmaterialized=totals.unmaterialized,
        ),
        at_risk=[Risk(job=key.decode(), reason=reason) for key, reason in reasons.items()],
        survive=[job.key.decode() for job in active if job.key not in reasons],
        max_downtime_s=None if shortest == float("inf") else int(shortest),
        lost_run_time_s=int(sum(job.run_time for job in active if job.key in reasons and not job.is_dag)),
        dags=[job.key.decode() for job in active if job.is_dag],
    )
    if require_empty:
        _require_empty(report, table, set(reasons))
    elif reasons:
        report.verdict = "unsafe"
        outcome = (
            "have a process" if downtime is None else f"would not outlast an outage of {format_duration(downtime)}"
        )
        report.reason = (
            f"{counted(len(reasons), 'job')} {outcome.replace('have', 'has') if len(reasons) == 1 else outcome}"
        )
        report.advice = [
            *advice.stopping_starts(kinds, all_factories),
            *advice.draining(active, report.max_downtime_s, downtime),
        ]
    else:
        report.reason += ". Idle and held jobs are kept by the spool"
    return report


def _require_empty(report: ShutdownReport, table: JobTable, named: set[Key]) -> None:
    rest = table.kept(key not in named for key in table.keys).sorted()
    statuses, fetched = rest.integers("JobStatus", "StageOutFinish")
    waits = [
        status == codes.COMPLETED and not done and (values.as_str(directory) or "").endswith(layout.SANDBOX_SUFFIX)
        for status, done, directory in zip(statuses, fetched, rest.values("Iwd")[0], strict=True)
    ]
    for key, status, output_waits in zip(rest.keys, statuses, waits, strict=True):
        report.at_risk.append(Risk(job=key.decode(), reason=why_it_stays(status, output_waits)))
    report.at_risk.sort(key=lambda risk: JobId.parse(risk.job))
    unfinished = [factory for factory in factories(table.state) if factory.unfinished]
    for factory in unfinished:
        what = (
            f"a {'paused ' if factory.paused else ''}factory with {factory.remaining or 'uncounted'} jobs still to make"
        )
        report.at_risk.append(Risk(job=str(factory.cluster), reason=what))
    report.reason = "the queue is empty"
    if report.at_risk:
        to_come = f", and {report.totals.unmaterialized:,} still to be made" if unfinished else ""
        report.verdict, report.reason = "unsafe", f"the spool holds {counted(len(table), 'job')}{to_come}"
        report.advice = list(advice.emptying(len(table), sum(waits), bool(report.dags)))


def _add_caveat(report: ShutdownReport, spool: Spool, table: JobTable) -> None:
    all_factories = factories(table.state)
    may_start = report.totals.idle or any(factory.unfinished and not factory.paused for factory in all_factories)
    if may_start and (spool.address_file.exists() or log_holder(spool)):
        report.warnings.append(
            f"if the schedd is running, this lasts only until an idle job starts ({report.totals.idle:,} are idle). "
            f"The log was last written {format_duration(report.log_age_s or 0)} ago"
        )
        report.advice += advice.stopping_starts(count_by_key(table), all_factories)
