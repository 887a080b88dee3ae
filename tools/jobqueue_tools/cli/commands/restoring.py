"""snapshot, restore and migrate."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.times import parse_target
from jobqueue_tools.cli import options, output, transfer_output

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
    at: options.At = None,
    old_spool: transfer_output.OldSpool = None,
    new_spool: transfer_output.NewSpool = None,
    new_log: transfer_output.NewLog = None,
    old_uid_domain: transfer_output.OldDomain = None,
    uid_domain: transfer_output.UidDomain = None,
    filesystem_domain: transfer_output.FilesystemDomain = None,
    map_path: transfer_output.MapPath = None,
    keep_claims: Annotated[
        bool | None,
        Option(
            "--keep-claims/--drop-claims",
            help="Let running jobs reconnect, or make them idle. By default they may reconnect on the host that the "
            "copy was made on, if no path or domain option is given.",
            show_default=False,
        ),
    ] = None,
    rerun_finished: transfer_output.RerunFinished = False,
    allow_overlap: transfer_output.AllowOverlap = False,
    pool: transfer_output.Pool = None,
    id_gap: transfer_output.IdGap = None,
    hold_unverified: transfer_output.HoldUnverified = False,
    no_files: _NoFiles = False,
    skip_bad_files: Annotated[
        bool, Option("--skip-bad-files", help="Leave out the files whose backup is damaged, and hold their jobs.")
    ] = False,
    for_migrate: Annotated[bool, Option("--for-migrate", hidden=True)] = False,
    allow_missing_accounts: Annotated[bool, Option("--allow-missing-accounts", hidden=True)] = False,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Build a spool that a schedd starts from.

    Paths into the old spool are rewritten, and new ids start after a gap. Exits 1 if jobs were held for review
    or lost, or files are missing.

    \b
    Example:
      jobqueue restore /backup/ap1 /var/lib/condor/spool --at 2026-12-25T17:30:00Z
    """
    from jobqueue_tools.transfer.options import RestoreOptions
    from jobqueue_tools.transfer.restore import restore_with

    relocation = transfer_output.relocation(
        old_spool, new_spool, old_uid_domain, uid_domain, filesystem_domain, map_path
    )
    chosen = RestoreOptions(
        relocation,
        keep_claims=keep_claims,
        rerun_finished=rerun_finished,
        assume_stopped=assume_stopped,
        dry_run=dry_run,
        is_move=for_migrate,
        allow_missing_accounts=allow_missing_accounts,
        new_log=new_log,
        allow_overlap=allow_overlap,
        pool=pool,
        id_gap=id_gap,
        hold_unverified=hold_unverified,
    )
    origin = options.file_or_stdin(source)
    zone = options.zone(log_timezone)
    request = ImageRequest(None if at is None else parse_target(at), zone, not no_files, skip_bad_files)
    report = restore_with(origin, destination, chosen, request, log)
    transfer_output.finish(report, "restore", "Restored", as_json)


def migrate(
    spool: options.Spool,
    destination: Annotated[str, Argument(metavar="[HOST:]DEST", help="New, empty, or a spool without jobs.")],
    old_spool: transfer_output.OldSpool = None,
    new_spool: transfer_output.NewSpool = None,
    new_log: transfer_output.NewLog = None,
    old_uid_domain: transfer_output.OldDomain = None,
    uid_domain: transfer_output.UidDomain = None,
    filesystem_domain: transfer_output.FilesystemDomain = None,
    map_path: transfer_output.MapPath = None,
    keep_claims: Annotated[
        bool | None,
        Option(
            "--keep-claims/--drop-claims",
            help="Let running jobs reconnect, or make them idle. By default they reconnect with --retire-source.",
            show_default=False,
        ),
    ] = None,
    retire_source: Annotated[
        bool, Option("--retire-source", help="Fence the source and set its log aside, so that no job runs twice.")
    ] = False,
    allow_overlap: transfer_output.AllowOverlap = False,
    include: options.Include = None,
    rsh: transfer_output.Rsh = "ssh",
    remote_jobqueue: transfer_output.RemoteJobqueue = "jobqueue",
    allow_missing_accounts: transfer_output.AllowMissingAccounts = False,
    assume_stopped: options.AssumeStopped = False,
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
        relocation=transfer_output.relocation(
            old_spool, new_spool, old_uid_domain, uid_domain, filesystem_domain, map_path
        ),
        keep_claims=keep_claims,
        retire_source=retire_source,
        allow_overlap=allow_overlap,
        include=include or (),
        new_log=new_log,
        rsh=rsh,
        remote_jobqueue=remote_jobqueue,
        log=log,
        assume_stopped=assume_stopped,
        allow_missing_accounts=allow_missing_accounts,
        dry_run=dry_run,
    )
    transfer_output.finish(report, "move", "Moved", as_json)
