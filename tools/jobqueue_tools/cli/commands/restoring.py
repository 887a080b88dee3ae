"""snapshot, restore and migrate."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue.text import counted, some_of
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.times import parse_target
from jobqueue_tools.cli import options, output

if TYPE_CHECKING:
    from jobqueue_tools.restoring.options import RestoreReport
    from jobqueue_tools.restoring.relocation import Relocation

_NoFiles = Annotated[bool, Option("--no-files", help="The queue alone, without sandboxes and other files.")]
_OldSpool = Annotated[str | None, Option(metavar="PATH", help="The spool's path in the log; by default worked out.")]
_NewSpool = Annotated[str | None, Option(metavar="PATH", help="The path that the schedd will use; by default DEST.")]
_NewLog = Annotated[
    str | None, Option(metavar="FILE", help="Put the log here, if JOB_QUEUE_LOG keeps it outside DEST.")
]
_OldDomain = Annotated[str | None, Option(metavar="DOMAIN", help="The UID domain to change, if the log has several.")]
_UidDomain = Annotated[str | None, Option(metavar="DOMAIN", help="The new UID_DOMAIN.")]
_FilesystemDomain = Annotated[str | None, Option(metavar="DOMAIN", help="The new FILESYSTEM_DOMAIN.")]
_MapPath = Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Change paths that start with OLD. Repeatable.")]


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
    saved = f"{_load(report.jobs, report.files, report.file_bytes)}, at {_point(report.position, report.reached)}"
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
    old_spool: _OldSpool = None,
    new_spool: _NewSpool = None,
    new_log: _NewLog = None,
    old_uid_domain: _OldDomain = None,
    uid_domain: _UidDomain = None,
    filesystem_domain: _FilesystemDomain = None,
    map_path: _MapPath = None,
    keep_claims: Annotated[
        bool | None,
        Option(
            "--keep-claims/--drop-claims",
            help="Let running jobs reconnect, or make them idle. By default they may reconnect on the host that the "
            "copy was made on, if no path or domain option is given.",
            show_default=False,
        ),
    ] = None,
    rerun_finished: Annotated[
        bool, Option("--rerun-finished", help="Do not hold the jobs that finished or left after the moment restored.")
    ] = False,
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

    Paths into the old spool are rewritten, and job ids are never given out twice. Exits 1 if jobs were held for review,
    or files are missing.

    \b
    Example:
      jobqueue restore /backup/ap1 /var/lib/condor/spool --at 2026-12-25T17:30:00Z
    """
    from jobqueue_tools.restoring.options import RestoreOptions
    from jobqueue_tools.restoring.restore import restore_with

    relocation = _relocation(old_spool, new_spool, old_uid_domain, uid_domain, filesystem_domain, map_path)
    chosen = RestoreOptions(
        relocation, keep_claims, rerun_finished, assume_stopped, dry_run, for_migrate, allow_missing_accounts, new_log
    )
    if source == "-" and sys.stdin.isatty():
        raise InvalidValueError("with - the snapshot comes from standard input: redirect that")
    origin = sys.stdin.buffer if source == "-" else source
    zone = options.zone(log_timezone)
    request = ImageRequest(None if at is None else parse_target(at), zone, not no_files, skip_bad_files)
    report = restore_with(origin, destination, chosen, request, log)
    _finish(report, "restore", "Restored", as_json)


def migrate(
    spool: options.Spool,
    destination: Annotated[str, Argument(metavar="[HOST:]DEST", help="New, empty, or a spool without jobs.")],
    old_spool: _OldSpool = None,
    new_spool: _NewSpool = None,
    new_log: _NewLog = None,
    old_uid_domain: _OldDomain = None,
    uid_domain: _UidDomain = None,
    filesystem_domain: _FilesystemDomain = None,
    map_path: _MapPath = None,
    keep_claims: Annotated[
        bool, Option("--keep-claims", help="Let running jobs reconnect, for a host that keeps its address.")
    ] = False,
    retire_source: Annotated[
        bool, Option("--retire-source", help="Then set the source's log aside, so that no job runs twice.")
    ] = False,
    include: options.Include = None,
    rsh: Annotated[str, Option(metavar="COMMAND", help="The remote shell.")] = "ssh",
    remote_jobqueue: Annotated[str, Option(metavar="PATH", help="jobqueue on the other host.")] = "jobqueue",
    allow_missing_accounts: Annotated[
        bool, Option("--allow-missing-accounts", help="Go on although some owners have no account there.")
    ] = False,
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
    from jobqueue_tools.restoring.migrate import migrate

    report = migrate(
        spool,
        destination,
        relocation=_relocation(old_spool, new_spool, old_uid_domain, uid_domain, filesystem_domain, map_path),
        keep_claims=keep_claims,
        retire_source=retire_source,
        include=include or (),
        new_log=new_log,
        rsh=rsh,
        remote_jobqueue=remote_jobqueue,
        log=log,
        assume_stopped=assume_stopped,
        allow_missing_accounts=allow_missing_accounts,
        dry_run=dry_run,
    )
    _finish(report, "move", "Moved", as_json)


def _relocation(
    old_spool: str | None,
    new_spool: str | None,
    old_uid_domain: str | None,
    uid_domain: str | None,
    filesystem_domain: str | None,
    map_path: list[str] | None,
) -> "Relocation":
    from jobqueue_tools.restoring.relocation import Relocation

    pairs = [text.partition("=/") for text in map_path or ()]
    if not all(old and equals for old, equals, _ in pairs):
        raise InvalidValueError("--map-path takes two absolute paths, as in /home=/users")
    paths = {old: "/" + new for old, _, new in pairs}
    return Relocation(old_spool, new_spool, old_uid_domain, uid_domain, filesystem_domain, paths)


def _finish(report: "RestoreReport", verb: str, past: str, as_json: bool) -> None:
    failed = [check for check in report.checks if not check.ok]
    if report.missing_accounts and not failed:
        output.warn(
            [f"these owners have no account there, so their jobs cannot run: {some_of(report.missing_accounts)}"]
        )
    output.warn(report.warnings)
    output.missing_files(report.missing)
    if as_json:
        refusal = {"error": {"code": failed[0].code, "message": failed[0].message}} if failed else {}
        output.document(report.model_dump() | refusal)
    else:
        _render_plan(report)
        load = f"{_load(report.jobs, report.files, report.file_bytes)} to {report.destination}"
        if failed:
            output.say(f"Would refuse to {verb} {load}.")
        elif report.already_there:
            output.say(f"{report.destination} holds this queue already.")
        else:
            did = f"Would {verb}" if report.dry_run else past
            output.say(f"{did} {load}, from {_point(report.position, report.reached)}{output.but_for(report.missing)}.")
        if report.set_aside:
            output.say(f"What was in the way is in {report.set_aside}.")
        if report.retired:
            output.say(f"The source's log is now {report.retired}.")
        if report.not_retired:
            output.say(f"THE SOURCE IS NOT RETIRED, and its jobs could run twice: {report.not_retired}")
    raise typer.Exit(output.CANNOT if failed else output.NO if report.needs_review else 0)


def _render_plan(report: "RestoreReport") -> None:
    for check in report.checks if report.dry_run else ():
        output.say(
            check.name if check.ok else f"{check.name}: {check.message}", first="ok      " if check.ok else "FAILED  "
        )
    for change in report.changes:
        output.say(f"{change.kind}: {counted(change.count, 'change')}, such as {change.example}", rest="  ")
    if report.restarted:
        output.say(f"Running jobs that will start again: {some_of(report.restarted)}", rest="  ")
    if report.rerun:
        outcome = "are on hold" if set(report.rerun) <= set(report.held) else "will run again"
        output.say(f"Jobs that have finished or left since, and {outcome}: {some_of(report.rerun, 20)}", rest="  ")
    rerun = set(report.rerun)
    if others := [job for job in report.held if job not in rerun]:
        output.say(f"Other jobs that are on hold, with the reason in their ads: {some_of(others, 20)}", rest="  ")
    if report.placed_outside:
        output.say(f"Files that go outside the spool: {some_of(report.placed_outside)}", rest="  ")
    if report.needed_paths:
        missing = set(report.missing_paths)
        print(
            f"Jobs need {counted(len(report.needed_paths), 'path')} outside the spool; {len(missing):,} missing there:"
        )
        for path in sorted(report.needed_paths, key=lambda path: path not in missing)[:10]:
            output.say(path, first="  missing  " if path in missing else "  present  ")
        if len(report.needed_paths) > 10:
            print("  --json lists the rest.")


def _load(jobs: int, files: int, size: int) -> str:
    return f"{counted(jobs, 'job')} and {counted(files, 'file')} ({output.size(size)})"


def _point(position: dict[str, int], reached: dict[str, object] | None) -> str:
    when = (
        f" (last commit {'about ' if reached['estimated'] else ''}{reached['time']})"
        if reached and reached["time"]
        else ""
    )
    return f"position {position['generation']}:{position['offset']}{when}"
