"""snapshot, restore and migrate, and the far end of a transfer over ssh."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue_tools.cli import options, output, transfer_output
from jobqueue_tools.transfer.options import Arrival, Inquiry, Moment, OtherHost

_NoFiles = Annotated[bool, Option("--no-files", help="The queue alone, without sandboxes and other files.")]


def snapshot(
    spool: Annotated[str, Argument(metavar="SPOOL", help="A spool directory, its log, or a backup repository.")],
    file: Annotated[str, Argument(metavar="FILE", help="The snapshot to write; - is standard output.")],
    at: options.At = None,
    no_files: _NoFiles = False,
    include: options.Include = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Save the queue and its files as one .tar.zst.

    Safe beside a live schedd. A snapshot holds secrets. Exits 1 if it had to leave files out.

    \b
    Example:
      jobqueue snapshot /var/lib/condor/spool ap1.tar.zst
    """
    from jobqueue_tools.backups.snapshot import snapshot

    if file == "-" and not dry_run and (as_json or sys.stdout.isatty()):
        raise InvalidValueError("with - the snapshot goes to standard output: redirect that, and leave --json out")
    target, zone = sys.stdout.buffer if file == "-" else file, options.zone(log_timezone)
    report = snapshot(
        spool, target, at=at, files=not no_files, include=include or (), log=log, log_timezone=zone, dry_run=dry_run
    )
    output.warn(report.warnings)
    output.missing_files(report.missing)
    load = transfer_output.format_contents(report.jobs, report.files, report.file_bytes)
    saved = f"{load}, at {transfer_output.format_position(report.position, report.reached)}"
    summary = f"{'Would save' if dry_run else 'Saved'} {saved}{output.but_for(report.missing)}."
    if as_json:
        output.document(report.model_dump())
    elif file == "-":
        output.tell(summary)
    else:
        output.say(summary)
    raise typer.Exit(output.NO if report.missing else 0)


def restore(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A snapshot, backup repository, spool or log; - is standard input.")
    ],
    destination: Annotated[Path, Argument(metavar="DEST", help="New, empty, or a spool without jobs.", readable=False)],
    *,
    moment: Moment,
    arrival: Arrival,
    inquiry: Inquiry,
    retire_source: Annotated[
        bool | None,
        Option(
            "--retire-source/--keep-source",
            help="Take the queue over, or make a fenced copy. By default it takes over, unless the queue is known to "
            "live elsewhere.",
            show_default=False,
        ),
    ] = None,
    id_gap: options.IdGap = None,
    no_files: _NoFiles = False,
    skip_bad_files: Annotated[
        bool, Option("--skip-bad-files", help="Leave out the files whose backup is damaged, and hold their jobs.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Build a spool that a schedd starts from.

    Paths into the old spool are rewritten, and new ids start after a gap. Exits 1 if jobs were held for review
    or lost, if files are missing, or if the spool comes out fenced because the queue lives elsewhere.

    \b
    Example:
      jobqueue restore /backup/ap1 /var/lib/condor/spool --at 2026-12-25T17:30:00Z
    """
    from jobqueue_tools.transfer.restore import restore

    report = restore(
        options.file_or_stdin(source),
        destination,
        moment=moment,
        arrival=arrival,
        inquiry=inquiry,
        retire_source=retire_source,
        id_gap=id_gap,
        files=not no_files,
        skip_bad_files=skip_bad_files,
        log=log,
        dry_run=dry_run,
    )
    transfer_output.finish(report, "restore", "Restored", as_json)


def migrate(
    spool: options.Spool,
    destination: Annotated[str, Argument(metavar="[HOST:]DEST", help="New, empty, or a spool without jobs.")],
    *,
    arrival: Arrival,
    retire_source: Annotated[
        bool,
        Option(
            "--retire-source/--keep-source",
            help="Fence the source and set its log aside, which is the default, or fence the copy.",
            show_default=False,
        ),
    ] = True,
    inquiry: Inquiry,
    include: options.Include = None,
    other_host: OtherHost,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Move a stopped spool to another path, host or domain.

    If it is interrupted, run it again.

    \b
    Example:
      jobqueue migrate /var/lib/condor/spool root@ap2:/var/lib/condor/spool --dry-run
    """
    from jobqueue_tools.transfer.migrate import migrate

    report = migrate(
        spool,
        destination,
        arrival=arrival,
        inquiry=inquiry,
        other_host=other_host,
        retire_source=retire_source,
        include=include or (),
        log=log,
        dry_run=dry_run,
    )
    transfer_output.finish(report, "move", "Moved", as_json)


def receive(as_json: Annotated[bool, Option("--json", hidden=True)] = True) -> None:
    """Take a queue from standard input. migrate, merge and split run this on the other host."""
    from jobqueue_tools.transfer.receive import receive

    output.document(receive(sys.stdin.buffer).model_dump())
