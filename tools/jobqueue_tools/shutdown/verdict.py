"""``shutdown-check`` for one schedd. Whatever cannot be read is "unknown", never "safe"."""

import time

from jobqueue.arguments import argument
from jobqueue.errors import JobQueueError
from jobqueue.log.file import cannot_read
from jobqueue.log.scanner import require_log
from jobqueue.model.factories import factories
from jobqueue.model.replay import warnings_about
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.model.totals import count_by_key
from jobqueue.spool import host
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import may_be_running
from jobqueue.text import counted, some_of
from jobqueue_replay.protected import Protection
from jobqueue_replay.sources.opening import open_source_or_dump
from jobqueue_replay.sources.source import Source
from jobqueue_tools.checking import dropped
from jobqueue_tools.checking.check import check_start
from jobqueue_tools.checking.findings import Finding
from jobqueue_tools.checking.host_checks import STRANDED
from jobqueue_tools.checking.log_checks import Examined
from jobqueue_tools.shutdown import advice, risks, this_host
from jobqueue_tools.shutdown.assessment import assess
from jobqueue_tools.shutdown.coming_back import guards_refusal
from jobqueue_tools.shutdown.report import Outage, Risk, ShutdownReport, unknown

_WHOLE_HOST = "Without a source, `jobqueue shutdown-check` covers them all"


def shutdown_check(
    source: StrPath,
    *,
    downtime: float | None = None,
    require_empty: bool = False,
    now: float | None = None,
    log: StrPath | None = None,
    lease_margin: float | None = None,
    schedd_only: bool = False,
) -> ShutdownReport:
    """Durations are in seconds, and ``now`` in Unix seconds. It raises nothing for a spool that it cannot read."""
    return check_one(source, log, Outage(downtime, require_empty, now, lease_margin, schedd_only))


def check_one(source: StrPath, log: StrPath | None, outage: Outage, *, with_neighbours: bool = True) -> ShutdownReport:
    try:
        with open_source_or_dump(source, log) as opened:
            require_log(opened.current)
            report = verdict_on(opened, check_start(opened), outage)
            if with_neighbours and opened.live_spool and not report.error:
                report = _beside_neighbours(report, opened.live_spool, outage)
            report.log = opened.current.name
            return report
    except JobQueueError as error:
        return unknown(error)
    except OSError as error:
        return unknown(cannot_read(error.filename or source, error))


def verdict_on(source: Source, examined: Examined, outage: Outage) -> ShutdownReport:
    salvage, log, spool = examined.salvage, source.current, source.live_spool
    errors = [finding for finding in examined.report.findings if finding.severity == "error"]
    if damage := [finding for finding in errors if finding.code in {damage.code for damage in salvage.damage}]:
        first = damage[0]
        message = f"{log.name} is damaged at line {first.line}, offset {first.offset}: {first.message}"
        code = "cut-short" if first.code == "cut-short" else "damaged-log"
        return unknown(JobQueueError(f"{message}\n`jobqueue check` says what a schedd would do with it", code=code))
    if spool and spool.is_standby and Protection.of(spool) and not outage.require_empty and outage.now is None:
        return _of_a_standby(outage)
    now = time.time() if outage.now is None else outage.now
    report = assess(examined.jobs, outage, now, risks.lease_margin(outage, source.settings), spool)
    if outage.now is None and spool and spool.real_log:
        return unknown(JobQueueError(str(spool.location_warning), code="not-current"), report.totals)
    if outage.now is None and (reason := _why_not_current(source)):
        error = JobQueueError(f"{reason}. {argument('now')} judges it as of a time", code="not-current")
        return unknown(error, report.totals)
    report.log_age_s = max(int(now - log.modified), 0)
    report.warnings += warnings_about(log.name, set(salvage.editor_marks), cut_short=False)
    if spool:
        report.warnings += source.warnings(lambda: len(examined.jobs))
    if errors:
        _not_loaded_whole(report, examined, errors)
    elif spool and report.verdict == "safe":
        if spool.configuration_problem:
            return unknown(spool.configuration_problem, report.totals)
        # Throwing a spool away cannot be undone, so there a doubt that the log's own departures do not explain counts.
        unexplained = spool.missing_jobs_warning(len(examined.jobs) + len(salvage.destroyed))
        if outage.require_empty and unexplained:
            return unknown(JobQueueError(unexplained, code="cut-short"), report.totals)
        if stranded := next((one for one in examined.report.findings if one.code == STRANDED), None):
            return unknown(
                JobQueueError(f"{stranded.message}. To mend that: {stranded.fix}", code=STRANDED), report.totals
            )
        if outage.now is None and spool.is_configured_here:
            _judge_the_host(report, spool, outage)
        _add_caveat(report, spool, examined.jobs)
    return report


def _judge_the_host(report: ShutdownReport, spool: Spool, outage: Outage) -> None:
    """No job of this schedd is at risk, so any that runs in a slot here is another schedd's."""
    if not outage.require_empty and (refusal := guards_refusal(spool)):
        report.verdict, report.reason = "unsafe", f"the guard would not let the schedd start again: {refusal}"
        report.at_risk = [Risk(job=job, reason="its schedd would not come back") for job in report.survive]
        report.survive, report.max_downtime_s = [], 0
    else:
        _judge_the_slots(report, outage)


def _of_a_standby(outage: Outage) -> ShutdownReport:
    report = assess(JobTable(State()), outage, time.time(), 0, None)
    report.reason = "this host is a standby, and its jobs are the primary's"
    report.warnings.append("while it is down, it cannot take over")
    _judge_the_slots(report, outage)
    return report


def _judge_the_slots(report: ShutdownReport, outage: Outage) -> None:
    if not outage.schedd_only and (jobs := this_host.starters()):
        report.verdict, report.reason = "unsafe", f"this host's startd runs {counted(jobs, 'job')} of other schedds"
        report.jobs_of_other_schedds, report.max_downtime_s = jobs, 0
        report.advice.append("Let them end, and no more start: condor_off -peaceful -startd")


def _why_not_current(source: Source) -> str | None:
    spool = source.live_spool
    if spool is None:
        return f"{source.name} is a record of the past, and jobs may have started since"
    if newer := spool.newer_than(source.current):
        return f"{newer[-1]} is newer than the log, which may be an old copy"
    return None


def _not_loaded_whole(report: ShutdownReport, examined: Examined, errors: list[Finding]) -> None:
    forecast, first = examined.report.schedd, errors[0]
    report.verdict, report.max_downtime_s = "unsafe", 0
    lost = set(forecast.loses)
    report.survive = [job for job in report.survive if forecast.starts and job not in lost]
    report.at_risk = [
        *(Risk(job=job, reason="a schedd would drop it at its next start") for job in forecast.loses),
        *(
            Risk(job=job, reason="a schedd dropped it when it started, and a stop can delete the only copy")
            for finding in errors
            if finding.code == dropped.CODE
            for job in finding.jobs
        ),
        *(risk for risk in report.at_risk if risk.job not in lost),
    ]
    if first.code == dropped.CODE:
        report.reason = first.message
        report.advice.insert(0, f"Save the evidence before anything else: {first.fix}")
    else:
        outcome = "would not load this log whole" if forecast.starts else "would not start again on this log"
        report.reason = f"a schedd {outcome}: {first.message}"
        report.advice.insert(0, "Run `jobqueue check`, and do what it says before the schedd starts again.")


def _beside_neighbours(report: ShutdownReport, spool: Spool, outage: Outage) -> ShutdownReport:
    """A verdict on one of a host's schedds is easily taken for one on the host."""
    if not spool.is_configured_here:
        return report
    neighbours = host.neighbours_of(spool)
    others = [one.spool for one in neighbours.schedds]
    if outage.require_empty and report.verdict == "safe":
        if neighbours.problems:  # each may hide a schedd that keeps its files here
            return unknown(neighbours.problems[0], report.totals)
        for other in others:
            if any(path.resolve().is_relative_to(spool.directory.resolve()) for path in (other.directory, other.log)):
                message = f"{spool.directory} also holds files of the schedd {other.name}. {_WHOLE_HOST}"
                return unknown(JobQueueError(message, code="ambiguous-schedd"), report.totals)
    if names := some_of([other.name for other in others]):
        report.warnings.append(f"this says nothing of the other schedds on this host: {names}. {_WHOLE_HOST}")
    return report


def _add_caveat(report: ShutdownReport, spool: Spool, table: JobTable) -> None:
    all_factories = factories(table.state)
    may_start = report.totals.idle or any(factory.is_making_jobs for factory in all_factories)
    if may_start and may_be_running(spool):
        report.warnings.append(advice.until_a_start(report.totals.idle, report.log_age_s or 0))
        report.advice += advice.stopping_starts(count_by_key(table), all_factories)
