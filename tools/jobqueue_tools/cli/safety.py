"""shutdown-check, check and repair."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jobqueue.errors import InvalidValueError, JobQueueError
from jobqueue.text import counted, printable, some_of
from jobqueue_replay.moments import parse_time, spoken
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.sources import at_most_one
from jobqueue_tools.cli.status import headline

if TYPE_CHECKING:
    from jobqueue_tools.checking.findings import CheckReport
    from jobqueue_tools.checking.repair import RepairReport
    from jobqueue_tools.shutdown.verdict import ShutdownReport

_MOST_SHOWN = 40


def shutdown_check(
    source: options.LocalSource = None,
    downtime: options.Downtime = None,
    require_empty: Annotated[bool, Option("--require-empty", help="The spool will be thrown away.")] = False,
    now: Annotated[str | None, Option(metavar="TIME", help="Judge leases as of this time.")] = None,
    wait: Annotated[bool, Option("--wait", help="Follow the log until it has been safe for 10 s.")] = False,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Give up waiting after this long.")] = None,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Say whether the schedd is safe to shut down.

    By default it is safe only if no job has a process. With --downtime, DAGMan and jobs whose lease outlasts the outage
    survive. Exits 0 for safe, 1 for unsafe and 3 for unknown.

    \b
    Example:
      jobqueue shutdown-check /var/lib/condor/spool --downtime 20m
    """
    from jobqueue_tools.shutdown import verdict

    at_most_one(wait=wait, now=now)
    if timeout and not wait:
        raise InvalidValueError("--timeout needs --wait")
    outage, patience, moment = options.duration(downtime), options.duration(timeout), parse_time(now) if now else None
    try:
        where, log = options.given_or_local(source, log)
    except JobQueueError as error:
        report = verdict.unknown(error)
    else:
        if wait:
            from jobqueue_tools.shutdown.waiting import wait_until_safe

            report = wait_until_safe(
                where, log=log, downtime=outage, require_empty=require_empty, timeout=patience, tell=output.tell
            )
        else:
            report = verdict.shutdown_check(where, downtime=outage, require_empty=require_empty, now=moment, log=log)
    output.warn(report.warnings)
    if report.error:
        output.tell(f"error: {report.error.message}")
    if as_json:
        output.document(report.model_dump(exclude=set() if report.error else {"error"}))
    else:
        _render_verdict(report, require_empty)
    raise typer.Exit({"safe": 0, "unsafe": output.NO, "unknown": output.CANNOT}[report.verdict])


def check(
    source: options.LocalSource = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning too.")] = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Find damage, and forecast what a schedd would do.

    Changes nothing. Exits 1 if the schedd would refuse to start, or jobs would be lost or fail.

    \b
    Example:
      jobqueue check /var/lib/condor/spool
    """
    from jobqueue_tools.checking.check import check

    where, log = options.given_or_local(source, log)
    report = check(where, log=log)
    if as_json:
        output.document(report.model_dump())
    else:
        _render_findings(report)
    raise typer.Exit(output.NO if report.has("error") or (strict and report.has("warning")) else 0)


def repair(
    spool: options.Spool,
    to: Annotated[
        Path | None, Option("--output", metavar="DIR", help="Write the repaired log here, and leave the spool alone.")
    ] = None,
    backup: options.Backup = None,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Mend a damaged log, and save every job that can be saved.

    Jobs that the damage may have touched are put on hold. The damaged log is kept beside the new one. Exits 1 if jobs
    were held or lost.

    \b
    Example:
      jobqueue repair /var/lib/condor/spool --dry-run
    """
    from jobqueue_tools.checking.repair import repair

    report = repair(spool, output=to, backup=backup, log=log, assume_stopped=assume_stopped, dry_run=dry_run)
    output.warn(report.warnings)
    if as_json:
        output.document(report.model_dump())
    else:
        _render_repair(report, is_copy=to is not None)
    raise typer.Exit(output.NO if report.held or report.lost else 0)


def _by_reason(heading: str, fates: Iterable[tuple[str, str]]) -> None:
    groups = defaultdict(list)
    for job, reason in fates:
        groups[reason].append(job)
    if groups:
        print(f"\n{heading}")
    for reason, jobs in list(groups.items())[:_MOST_SHOWN]:
        output.say(f"{some_of(jobs)}: {reason}", first="  ", rest="      ")
    if len(groups) > _MOST_SHOWN:
        print("  --json lists the rest.")


def _render_verdict(report: "ShutdownReport", require_empty: bool) -> None:
    totals = report.totals
    if totals.total is None:
        print("? running (of them ? local, ? flocked), ? idle, ? held")
    else:
        extra = [f", {n:,} {name}" for name in ("suspended", "unmaterialized") if (n := getattr(totals, name))]
        five = (getattr(totals, name) for name in ("running", "idle", "held", "local", "flocked"))
        output.say(headline(*five) + "".join(extra))
    print()
    output.say(f"{report.verdict.upper()}: {'see the error' if report.error else report.reason}.")
    _by_reason("At risk:", ((risk.job, risk.reason) for risk in report.at_risk))
    if report.survive:
        print()
        output.say(some_of(report.survive), first="Survive: ")
    if not report.error and not require_empty and (report.at_risk or report.survive):
        longest = report.max_downtime_s
        limit = "any" if longest is None else spoken(longest) if longest else "none"
        print(f"\nLongest outage that loses nothing: {limit}")
        print(f"Run time of the jobs at risk: {spoken(report.lost_run_time_s or 0)}")
    if report.advice:
        print("\nWhat to do:")
    for step in report.advice:
        # A command stays on one line, so that it can be copied.
        prose, *command = re.split(r"(?<=:) (?=condor_hold )", step)
        output.say(prose, first="  - ")
        output.lines(f"      {line}" for line in command)


def _render_findings(report: "CheckReport") -> None:
    for finding in report.findings[:_MOST_SHOWN]:
        where = "" if finding.line is None else f", line {finding.line}, offset {finding.offset}"
        print(f"{finding.severity}: {finding.code}{where}")
        output.say(finding.message, first="  ")
        if finding.jobs:
            output.say(some_of(finding.jobs), first="  jobs: ")
        if finding.fix:
            print(f"  fix: {printable(finding.fix)}")
        print()
    if len(report.findings) > _MOST_SHOWN:
        print(f"And {len(report.findings) - _MOST_SHOWN:,} more; --json lists them.\n")
    forecast = report.schedd
    if not forecast.starts:
        print("A schedd would refuse to start.")
    elif forecast.loses:
        loses = f"{counted(len(forecast.loses), 'job')}: {some_of(forecast.loses)}"
        output.say(f"A schedd would start with {counted(forecast.jobs, 'job')}, and LOSE {loses}.")
    else:
        unsure = "; the errors above may hide more" if report.has("error") else ", and lose none"
        print(f"A schedd would start with {counted(forecast.jobs, 'job')}{unsure}.")


def _render_repair(report: "RepairReport", *, is_copy: bool) -> None:
    for damage in report.damage[:_MOST_SHOWN]:
        gap = "; the gap may hide changes" if damage.gap else ""
        output.say(f"line {damage.line}: {damage.message}{gap}", rest="  ")
    if report.changed:
        print()
        rows = ([owner, *counts.values()] for owner, counts in report.owners.items())
        output.table(["OWNER", "KEPT", "OF THEM HELD", "LOST"], rows, align="<>>>")
    _by_reason("Put on hold:", ((fate.job, fate.reason) for fate in report.held_jobs))
    known = (
        (fate.job, f"{fate.reason}. Known of it: {some_of([f'{k} = {v}' for k, v in fate.attributes.items()], 12)}")
        for fate in report.lost_jobs
    )
    _by_reason("LOST:", known)
    _by_reason("Named in the log, but never in the queue:", ((fate.job, fate.reason) for fate in report.never_queued))
    _by_reason("Recovered:", ((one.ad, f"{some_of(one.attributes, 4)} from {one.source}") for one in report.recovered))
    _by_reason(
        "Paused:", ((str(cluster), "a factory whose cluster ad was touched") for cluster in report.paused_factories)
    )
    print()
    if report.next_cluster:
        print(f"NextClusterNum is set to {report.next_cluster}.")
    if not report.changed:
        output.say(f"Nothing to repair: {counted(report.kept, 'job')}, and every byte is kept.")
    else:
        outcome = f"{counted(report.kept, 'job')} kept, {len(report.held):,} of them on hold; {len(report.lost):,} lost"
        output.say(f"{'Dry run, nothing written' if report.dry_run else f'Wrote {report.log}'}: {outcome}.")
    if report.original:
        output.say(f"The damaged log is kept as {report.original}.")
    elif is_copy and not report.dry_run:
        output.say("Only the log is there. To use it, put it in the place of the spool's log.")
