"""backup, and the commands that look after a repository."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from jobqueue.errors import InvalidValueError
from jobqueue.spool.host import locate
from jobqueue.text import counted, some_of
from jobqueue_replay.times import iso
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.options import at_most_one

backups = typer.Typer(no_args_is_help=True, help="List, verify or prune a backup repository.")


def backup(
    spool: options.Spool,
    repository: options.Repo,
    follow: Annotated[bool, Option("--follow", help="Go on, and send each commit within a second.")] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Send what is new in a spool to a backup repository.

    Safe beside a live schedd. It saves the old generations too. A repository holds one queue, and its secrets.

    \b
    Example:
      jobqueue backup /var/lib/condor/spool /backup/ap1 --follow
    """
    from jobqueue_tools.backups.shipping import Shipper

    at_most_one(follow=follow, dry_run=dry_run)
    if follow:
        Shipper.follow(locate(spool, log), repository, output.tell)
        return
    with Shipper(locate(spool, log), repository, dry_run=dry_run) as shipper:
        shipper.ship()
    total = shipper.total
    output.warn(total.warnings)
    if as_json:
        output.document({"dry_run": dry_run, **asdict(total), "position": total.position and total.position.to_json()})
    else:
        files = f"{counted(total.files, 'file')} ({output.size(total.file_bytes)})"
        sent = f"{output.size(total.log_bytes)} of log and {files}"
        output.say(f"{'Would send' if dry_run else 'Sent'} {sent}, up to position {total.position}.")


@backups.command("list")
@output.guarded
def list_spans(repository: options.Repo, as_json: options.Json = False, log_timezone: options.Zone = None) -> None:
    """Show the spans that can be restored.

    \b
    Example:
      jobqueue backups list /backup/ap1
    """
    from jobqueue_replay.backup.repository import Repository
    from jobqueue_tools.backups.maintenance import span_of

    spans = [span_of(chain, options.zone(log_timezone)) for chain in Repository.open(repository).chains()]
    output.warn(span.fault for span in spans if span.fault)
    if as_json:
        times = ({"first_time": iso(span.first_time), "last_time": iso(span.last_time)} for span in spans)
        output.document({"spans": [asdict(span) | when for span, when in zip(spans, times, strict=True)]})
        return
    rows = (
        [
            f"{span.generation}:{span.first_offset}",
            f"{span.generation}:{span.last_offset}",
            iso(int(span.first_time)),
            iso(int(span.last_time)),
            "DAMAGED" if span.fault else "" if span.complete else "latest" if span is spans[-1] else "then a gap",
        ]
        for span in spans
    )
    output.table(["FROM", "TO", "FIRST COMMIT", "LAST COMMIT", ""], rows, align="<<<<<")


@backups.command()
@output.guarded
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
    """Drop old chains, but never the last good one.

    \b
    Example:
      jobqueue backups prune /backup/ap1 --older-than 14d --keep 3
    """
    from jobqueue_replay.backup.repository import Repository
    from jobqueue_tools.backups import maintenance

    if keep is None and older_than is None:
        raise InvalidValueError("say what to keep, with --keep, --older-than or both")
    age = options.duration(older_than)
    done = maintenance.prune(Repository.open(repository), keep, age, accept_job_loss=accept_job_loss, dry_run=dry_run)
    output.warn(f"kept: {reason}" for reason in done.spared)
    if as_json:
        output.document({"dry_run": dry_run, **asdict(done)})
    else:
        dropped = f"generation {some_of(list(map(str, done.dropped)))}" if done.dropped else "no chain"
        unused = f"{counted(done.objects, 'unused piece')} of files"
        output.say(f"{'Would drop' if dry_run else 'Dropped'} {dropped}, and {unused}; {len(done.kept):,} left.")
