"""repair."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jobqueue.text import counted, some_of
from jobqueue_tools.cli import options, output

if TYPE_CHECKING:
    from jobqueue_tools.repairing.repair import RepairReport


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
        output.say("Only the log is there. To use it, put it in the place of the spool's log.")
