"""The verdict from the jobs alone."""

from collections import Counter
from math import inf

from jobqueue.classad import values
from jobqueue.errors import JobQueueError
from jobqueue.log import keys
from jobqueue.log.keys import JobId, Key
from jobqueue.model import codes
from jobqueue.model.factories import factories
from jobqueue.model.table import JobTable
from jobqueue.model.totals import count_by_key, totals_from_counts
from jobqueue.spool import layout
from jobqueue.spool.layout import Spool
from jobqueue.text import counted, some_of
from jobqueue_replay.schedd.exposure import Stake, exposed_jobs, missed_cron_runs
from jobqueue_replay.times import format_duration
from jobqueue_tools.checking.findings import Problem
from jobqueue_tools.shutdown import advice
from jobqueue_tools.shutdown.report import Outage, Risk, ShutdownReport, ShutdownTotals
from jobqueue_tools.shutdown.risks import why_at_risk, why_it_stays
from jobqueue_tools.shutdown.this_host import as_seen_here


def assess(table: JobTable, outage: Outage, now: float, margin: float, spool: Spool | None) -> ShutdownReport:
    counts, all_factories = count_by_key(table), factories(table.state)
    totals, exposed = totals_from_counts(counts, all_factories), exposed_jobs(table, now, margin)
    exposed = as_seen_here(exposed, table, spool, outage) if spool else exposed
    if outage.require_empty:  # the others are lost with the spool, whatever else they would survive
        exposed = [job for job in exposed if job.stake not in (Stake.ELSEWHERE, Stake.DEFERRED)]
    downtime = None if outage.require_empty else outage.downtime
    reasons = {job.key: reason for job in exposed if (reason := why_at_risk(job, downtime))}
    shortest = min((job.tolerates for job in exposed), default=inf)
    survivors = [job for job in exposed if job.key not in reasons and job.stake is not Stake.DEFERRED]
    report = ShutdownReport(
        verdict="safe",
        reason=why_safe(Counter(job.stake for job in survivors)),
        totals=ShutdownTotals.of(totals),
        at_risk=[Risk(job=key.decode(), reason=reason) for key, reason in reasons.items()],
        survive=[job.key.decode() for job in survivors],
        max_downtime_s=None if shortest == inf else int(shortest),
        lost_run_time_s=int(sum(job.run_time for job in exposed if job.key in reasons and job.stake is not Stake.DAG)),
        dags=[job.key.decode() for job in exposed if job.stake is Stake.DAG],
    )
    if outage.require_empty:
        _require_empty(report, table, set(reasons))
    elif reasons and downtime is not None and not any(job.is_certain for job in exposed if job.key in reasons):
        first = report.at_risk[0]
        error = JobQueueError(f"it cannot be told what becomes of job {first.job}, {first.reason}", code="unreadable")
        report.verdict, report.reason, report.error = "unknown", str(error), Problem.of(error)
    elif reasons:
        at_risk = Counter(job.stake for job in exposed if job.key in reasons)
        report.verdict, report.reason = "unsafe", why_unsafe(at_risk, downtime)
        report.advice = [
            *advice.stopping_starts(counts, all_factories),
            *advice.draining(exposed, report.max_downtime_s, downtime),
        ]
    if downtime and (missed := missed_cron_runs(table, now, downtime)):
        report.warnings.append(f"these cron jobs will miss a run that falls in the outage: {some_of(keys.ids(missed))}")
    waiting = table.kept(universe == codes.PARALLEL for universe in table.integers("JobUniverse")[0])
    if not outage.require_empty and (parallel := waiting.with_status(codes.IDLE, codes.HELD).keys):
        report.warnings.append(
            "after a restart, HTCondor 25.14 keeps these parallel jobs but never starts them. Their owners would have "
            f"to submit them again: {some_of(keys.ids(parallel))}"
        )
    if downtime is not None and any(job.stake is Stake.LEASED for job in survivors):
        report.advice.append(advice.about_the_margin(margin))
    return report


def why_safe(survivors: Counter[Stake]) -> str:
    if here := survivors.total() - survivors[Stake.ELSEWHERE]:
        reason = f"all {here:,} jobs with a process outlast the outage"
    else:
        reason = "no job has a process here" if survivors else "no job has a process"
    return f"{reason}. Idle and held jobs are kept by the spool"


def why_unsafe(at_risk: Counter[Stake], downtime: float | None) -> str:
    jobs = counted(at_risk.total(), "job")
    if downtime is not None:
        return f"{jobs} would not outlast an outage of {format_duration(downtime)}"
    what = "running, or bound to a time" if at_risk[Stake.ELSEWHERE] or at_risk[Stake.DEFERRED] else "running"
    return f"{jobs} {'is' if at_risk.total() == 1 else 'are'} {what}, and the outage may be of any length"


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
