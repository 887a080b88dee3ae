"""undelete."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from jobqueue.text import counted, some_of
from jobqueue_tools.cli import options, output

if TYPE_CHECKING:
    from jobqueue_tools.undeleting.undelete import UndeleteReport


def undelete(
    spool: options.Spool,
    jobs: Annotated[list[str], Argument(metavar="JOB...", help="Jobs (12.0) or clusters (12).")],
    backup: options.Backup = None,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Bring removed jobs back, on hold.

    Stopping the schedd can rotate away the only copy of them. So first save its generations with `jobqueue backup`,
    then stop it, and give that repository with --from. --dry-run works beside a live schedd.

    \b
    Example:
      jobqueue undelete /var/lib/condor/spool 12 --from /backup/ap1
    """
    from jobqueue_tools.undeleting.undelete import undelete

    report = undelete(spool, jobs, backup=backup, log=log, assume_stopped=assume_stopped, dry_run=dry_run)
    output.warn(report.warnings)
    if report.files_missing:
        output.warn(
            [f"no backup has these sandboxes and files, so their jobs will fail: {some_of(report.files_missing)}"]
        )
    if as_json:
        output.document(report.model_dump())
    else:
        _render_undelete(report)


def _render_undelete(report: "UndeleteReport") -> None:
    did = "Would bring" if report.dry_run else "Brought"
    output.say(f"{did} back {counted(len(report.jobs), 'job')}, on hold: {some_of(report.jobs, 20)}")
    for cluster in report.factories:
        print(f"{did} back the factory of cluster {cluster}, paused")
    if report.files_restored:
        output.say(f"{did} back the files {some_of(report.files_restored, 4)}")
    if report.completed:
        output.say(f"Passed over, since they completed: {some_of(report.completed)}")
    if not report.dry_run:
        print("Start the schedd, look at them, and release them with condor_release.")
