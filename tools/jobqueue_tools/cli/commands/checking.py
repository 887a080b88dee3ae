"""check and repair."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jobqueue.text import counted, printable, some_of
from jobqueue_tools.cli import options, output

if TYPE_CHECKING:
    from jobqueue_tools.checking.findings import CheckReport
    from jobqueue_tools.repairing.repair import RepairReport


def check(
    source: options.LocalSource = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning too.")] = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Find damage, and forecast what a schedd would do.

    Changes nothing. Without a source, it covers every schedd of this host. Exits 1 if a schedd would refuse to start,
    or jobs would be lost or fail.

    \b
    Example:
      jobqueue check /var/lib/condor/spool
    """
    from jobqueue_tools.checking.check import check
    from jobqueue_tools.checking.whole_host import HostCheck, check_host

    if source is None and log is None:
        report = check_host()
    else:
        where, log = options.given_or_local(source, log)
        report = check(where, log=log)
    several = report.schedds if isinstance(report, HostCheck) else []
    if as_json:
        output.document(output.without_empty_errors(report.model_dump()))
    elif not several:
        _render_findings(report)
    for one in several:
        if one.error:
            output.tell(f"error: {one.name}: {one.error.message}")
        elif not as_json:
            output.heading(one.name, is_first=one is several[0])
            _render_findings(one)
    if any(one.error for one in several):
        raise typer.Exit(output.CANNOT)
    raise typer.Exit(output.NO if report.has("error") or (strict and report.has("warning")) else 0)


def _render_findings(report: "CheckReport") -> None:
    for finding in report.findings[: output.MOST_SHOWN]:
        where = "" if finding.line is None else f", line {finding.line}, offset {finding.offset}"
        print(f"{finding.severity}: {finding.code}{where}")
        output.say(finding.message, first="  ")
        if finding.jobs:
            output.say(some_of(finding.jobs), first="  jobs: ")
        if finding.fix:
            print(f"  fix: {printable(finding.fix)}")
        print()
    if len(report.findings) > output.MOST_SHOWN:
        print(f"And {len(report.findings) - output.MOST_SHOWN:,} more; --json lists them.\n")
    forecast = report.schedd
    output.say(f"Read {report.log}.")
    if not forecast.starts:
        print("A schedd would refuse to start.")
    elif forecast.loses:
        loses = f"{counted(len(forecast.loses), 'job')}: {some_of(forecast.loses)}"
        output.say(f"A schedd would start with {counted(forecast.jobs, 'job')}, and LOSE {loses}.")
    else:
        unsure = "; the errors above may hide more" if report.has("error") else ", and lose none"
        print(f"A schedd would start with {counted(forecast.jobs, 'job')}{unsure}.")


def repair(
    spool: options.Spool,
    to: Annotated[
        Path | None,
        Option(
            "--output", metavar="DIR", help="Write the repaired log here, and leave the spool alone.", readable=False
        ),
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
    from jobqueue_tools.repairing.repair import repair

    report = repair(spool, output=to, backup=backup, log=log, assume_stopped=assume_stopped, dry_run=dry_run)
    output.warn(report.warnings)
    if as_json:
        output.document(report.model_dump())
    else:
        _render_repair(report, is_copy=to is not None)
    raise typer.Exit(output.NO if report.held or report.lost else 0)


def _render_repair(report: "RepairReport", *, is_copy: bool) -> None:
    for damage in report.damage[: output.MOST_SHOWN]:
        gap = "; the gap may hide changes" if damage.gap else ""
        output.say(f"line {damage.line}: {damage.message}{gap}", rest="  ")
    if report.changed:
        print()
        rows = ([owner, *counts.values()] for owner, counts in report.owners.items())
        output.table(["OWNER", "KEPT", "OF THEM HELD", "LOST"], rows, align="<>>>")
    output.by_reason("Put on hold:", ((outcome.job, outcome.reason) for outcome in report.held_jobs))
    known = (
        (
            outcome.job,
            f"{outcome.reason}. Known of it: {some_of([f'{k} = {v}' for k, v in outcome.attributes.items()], 12)}",
        )
        for outcome in report.lost_jobs
    )
    output.by_reason("LOST:", known)
    output.by_reason(
        "Named in the log, but never in the queue:", ((outcome.job, outcome.reason) for outcome in report.never_queued)
    )
    output.by_reason(
        "Recovered:", ((one.ad, f"{some_of(one.attributes, 4)} from {one.source}") for one in report.recovered)
    )
    output.by_reason(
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
        output.say("Only the log is there, behind a fence. To use it, put it in the place of the spool's log.")
    if report.held or report.paused_factories:
        output.say(output.see_review(Path(report.log).parent))
