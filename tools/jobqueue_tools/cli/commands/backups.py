"""backup, and the commands that look after a repository."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from jobqueue.errors import InvalidValueError
from jobqueue.spool.host import locate
from jobqueue.text import counted, size_in_words, some_of
from jobqueue_replay.times import format_duration, iso
from jobqueue_tools.cli import key_option, messages, options, output, protected_defaults, transfer_output
from jobqueue_tools.cli.options import at_most_one

backups = typer.Typer(no_args_is_help=True, help="Watch, list, verify or prune a backup repository.")


def backup(
    spool: options.Spool,
    repository: options.Repo,
    follow: Annotated[bool, Option("--follow", help="Go on, and send each commit within a second.")] = False,
    include: options.Include = None,
    supersede: Annotated[
        bool, Option("--supersede", help="Make this copy of the queue the one that counts, and shut the other out.")
    ] = False,
    stop_schedd: Annotated[
        bool | None,
        Option(
            "--stop-schedd/--leave-schedd",
            help="With --follow: kill this spool's schedd if another copy takes over, which is the default, or not.",
            show_default=False,
        ),
    ] = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Send what is new in a spool to a backup repository.

    Safe beside a live schedd. It saves the old generations too. A repository holds one queue, and its secrets.
    Exits 1 if it had to leave files out.

    \b
    Example:
      jobqueue backup /var/lib/condor/spool /backup/ap1 --follow
    """
    from jobqueue_tools.backups import following, shipping

    at_most_one(follow=follow, dry_run=dry_run)
    if stop_schedd is not None and not follow:
        raise InvalidValueError("--stop-schedd and --leave-schedd need --follow")
    if follow:
        with messages.shown():
            following.follow(
                locate(spool, log),
                repository,
                include=include or (),
                supersede=supersede,
                stop_schedd=stop_schedd is not False,
            )
        return
    report = shipping.backup(spool, repository, include=include or (), supersede=supersede, log=log, dry_run=dry_run)
    output.warn(report.warnings)
    output.missing_files(report.missing)
    if as_json:
        output.document(report.model_dump())
    elif report.by_follower:
        position = transfer_output.format_position(report.position)
        output.say(f"The running follower has saved everything up to {position}{output.but_for(report.missing)}.")
    else:
        files = f"{counted(report.files, 'file')} ({size_in_words(report.file_bytes)})"
        position = transfer_output.format_position(report.position)
        sent = f"{size_in_words(report.log_bytes)} of log and {files}, up to {position}"
        output.say(f"{'Would send' if dry_run else 'Sent'} {sent}{output.but_for(report.missing)}.")
    raise typer.Exit(output.NO if report.missing else 0)


@backups.command()
@output.guarded
@protected_defaults.added_to
@key_option.added_to
def status(
    repository: options.Repo,
    max_age: Annotated[str | None, Option(metavar="DURATION", help="An older backup is not good enough.")] = None,
    as_json: options.Json = False,
    prometheus: options.Prometheus = False,
) -> None:
    """Say whether the backup is fresh, and lacks no file.

    It is quick, and does not replace verify. Exits 1 if the answer is no.

    \b
    Example:
      jobqueue backups status /backup/ap1 --max-age 2m
    """
    from jobqueue_tools.backups.watching.status import prometheus_text, status_of

    at_most_one(json=as_json, prometheus=prometheus)
    found = status_of(repository, options.duration(max_age))
    if as_json:
        output.document(found.model_dump())
    elif prometheus:
        print(prometheus_text(repository, found), end="")
    else:
        saved = f"{transfer_output.format_position(found.position)} of timeline {found.timeline}, from {found.writer}"
        running = "A backup is running" if found.running else "No backup is running"
        output.say(f"{'OK' if found.ok else 'NOT OK'}: {format_duration(found.age_s)} old, at {saved}. {running}.")
        for problem in [*found.problems, *found.missing[: output.MOST_SHOWN]]:
            output.say(str(problem), first="  ")
    raise typer.Exit(0 if found.ok else output.NO)


@backups.command("list")
@output.guarded
@protected_defaults.added_to
@key_option.added_to
def list_spans(repository: options.Repo, as_json: options.Json = False, log_timezone: options.Zone = None) -> None:
    """Show the spans that can be restored.

    \b
    Example:
      jobqueue backups list /backup/ap1
    """
    from jobqueue_replay.repository.repository import Repository
    from jobqueue_tools.backups.watching.spans import spans_of

    spans = spans_of(Repository.open(repository), options.zone(log_timezone))
    output.warn(span.fault for span in spans if span.fault)
    if as_json:
        times = ({"first_time": iso(span.first_time), "last_time": iso(span.last_time)} for span in spans)
        output.document({"spans": [asdict(span) | when for span, when in zip(spans, times, strict=True)]})
        return
    last_of_timeline = {span.timeline: span for span in spans}
    rows = []
    for span in spans:
        note = "" if span.complete else "then a gap"
        if span is last_of_timeline[span.timeline]:
            note = "latest" if span is spans[-1] else "superseded"
        rows.append(
            [
                span.timeline,
                f"{span.generation}:{span.first_offset}",
                f"{span.generation}:{span.last_offset}",
                iso(int(span.first_time)),
                iso(int(span.last_time)),
                f"{span.generation}:{span.points[-1]}" if span.points else None,
                "DAMAGED" if span.fault else note,
            ]
        )
    output.table(["TIMELINE", "FROM", "TO", "FIRST COMMIT", "LAST COMMIT", "ALL FILES AT", ""], rows, align="><<<<<<")


@backups.command()
@output.guarded
@protected_defaults.added_to
@key_option.added_to
def verify(repository: options.Repo, as_json: options.Json = False) -> None:
    """Check every digest, and do a trial restore.

    The trial needs room for the spool in the temporary directory. Exits 1 if anything is wrong.

    \b
    Example:
      jobqueue backups verify /backup/ap1
    """
    from jobqueue_tools.backups.verify import verify

    report = verify(repository)
    output.warn(report.warnings)
    if as_json:
        output.document(report.model_dump())
    else:
        for fault in report.faults:
            output.say(fault, first="fault: ")
        trial = "failed" if report.jobs is None else f"gave {counted(report.jobs, 'job')}"
        print(f"{counted(report.chains, 'chain')}, {counted(len(report.faults), 'fault')}. The trial restore {trial}.")
    raise typer.Exit(0 if report.ok else output.NO)


@backups.command()
@output.guarded
@protected_defaults.added_to
@key_option.added_to
def prune(
    repository: options.Repo,
    keep: Annotated[int | None, Option(min=0, metavar="N", help="Keep the newest N chains.")] = None,
    older_than: Annotated[str | None, Option(metavar="DURATION", help="Drop only chains older than this.")] = None,
    accept_job_loss: Annotated[
        bool, Option("--accept-job-loss", help="Also drop a chain whose jobs vanished without a record.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Drop old chains, but never the last good one, and merge small pieces.

    Safe beside a running backup.

    \b
    Example:
      jobqueue backups prune /backup/ap1 --older-than 14d --keep 3
    """
    from jobqueue_tools.backups import pruning

    if keep is None and older_than is None:
        raise InvalidValueError("say what to keep, with --keep, --older-than or both")
    age = options.duration(older_than)
    done = pruning.prune(repository, keep, age, accept_job_loss=accept_job_loss, dry_run=dry_run)
    output.warn(f"kept: {reason}" for reason in done.spared)
    if as_json:
        output.document({"dry_run": dry_run, **asdict(done)})
    else:
        dropped = f"generation {some_of(list(map(str, done.dropped)))}" if done.dropped else "no generation"
        unused = f"{counted(done.objects, 'unused piece')} of files"
        left = counted(len(done.kept), "generation")
        output.say(f"{'Would drop' if dry_run else 'Dropped'} {dropped}, and {unused}, which leaves {left}.")
