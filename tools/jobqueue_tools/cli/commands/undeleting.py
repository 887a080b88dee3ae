"""undelete."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jobqueue.spool.layout import Spool, StrPath
from jobqueue.text import counted, some_of
from jobqueue_tools.cli import options, output

if TYPE_CHECKING:
    from jobqueue_tools.undeleting.report import UndeleteReport


def undelete(
    spool: options.Spool,
    jobs: options.Selection = None,
    constraint: options.Constraints = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only jobs removed from this time on, or in the last 20m, say.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="Only jobs removed up to this time, or so long ago.")
    ] = None,
    release: Annotated[bool, Option("--release", help="Release those that were not on hold before.")] = False,
    live: Annotated[bool, Option("--live", help="Submit them to the running schedd, under new ids.")] = False,
    backup: options.Backup = None,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Bring removed jobs back, on hold.

    Stopping the schedd can rotate away the only copy of them. So first save its generations with `jobqueue backup`,
    then stop it, and give that repository with --from. --dry-run works beside a live schedd. Exits 1 if some cannot
    come back, or are not safe to release.

    \b
    Example:
      jobqueue undelete /var/lib/condor/spool physics1 --since 1h --from /backup/ap1
    """
    from jobqueue_tools.undeleting.undelete import undelete

    report = undelete(
        spool,
        jobs or (),
        constraint=options.all_of(constraint),
        since=since,
        until=until,
        release=release,
        live=live,
        backup=backup,
        log=log,
        assume_stopped=assume_stopped,
        dry_run=dry_run,
    )
    output.warn(warning for warning in report.warnings if warning != Spool.at(spool).fence_notice)  # told already
    if report.files_missing:
        output.warn([f"no backup has these sandboxes and files: {some_of(report.files_missing)}"])
    if as_json:
        output.document(report.model_dump())
    else:
        _render(report, spool, release=release)
    raise typer.Exit(output.NO if report.needs_review else 0)


def _render(report: "UndeleteReport", spool: StrPath, *, release: bool) -> None:
    did = "Would bring" if report.dry_run else "Brought"
    how = f"{len(report.released):,} of them released" if release else "on hold"
    output.say(f"{did} back {counted(len(report.jobs), 'job')}, {how}: {some_of(report.jobs, 20)}")
    if report.new_ids:
        output.say(f"New ids: {some_of([f'{old} -> {new}' for old, new in report.new_ids.items()], 20)}", rest="  ")
    if report.factories:
        clusters = some_of(list(map(str, report.factories)))
        output.say(f"{did} back the factory of cluster {clusters}{'' if release else ', paused'}")
    if report.files_restored:
        output.say(f"{did} back the files {some_of(report.files_restored, 4)}")
    if report.completed:
        output.say(f"Passed over, since they completed: {some_of(report.completed)}")
    for heading, outcomes in (
        ("Passed over:", report.passed_over),
        ("NOT BROUGHT BACK:", report.not_back),
        ("On hold, and not safe to release:", report.kept_on_hold),
    ):
        output.by_reason(heading, ((one.job, one.reason) for one in outcomes))
    if len(report.jobs) > len(report.released) and not report.dry_run:
        output.say(output.see_review(spool))
