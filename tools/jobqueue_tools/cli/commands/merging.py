"""merge and split."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jobqueue.text import counted, some_of
from jobqueue_tools.cli import options, output, transfer_output

if TYPE_CHECKING:
    from jobqueue_tools.transfer.merging.journal import MergeReport

_RewriteEventLogs = Annotated[
    bool,
    Option("--rewrite-event-logs", help="Put the new ids into users' event logs, as their owners. Originals are kept."),
]
_KeepClaims = Annotated[
    bool | None,
    Option(
        "--keep-claims/--drop-claims",
        help="Let running jobs reconnect, or make them idle. By default they reconnect if the source gives them up, "
        "or is fenced.",
        show_default=False,
    ),
]


def merge(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A stopped spool, a log, a snapshot or a backup repository.")
    ],
    destination: Annotated[str, Argument(metavar="SPOOL", help="A stopped spool, which may have jobs of its own.")],
    jobs: options.Selection = None,
    constraint: options.Constraints = None,
    at: options.At = None,
    retire_source: Annotated[
        bool, Option("--retire-source", help="Take the jobs out of the source, and fence it if all are taken.")
    ] = False,
    rewrite_event_logs: _RewriteEventLogs = False,
    old_spool: transfer_output.OldSpool = None,
    new_spool: transfer_output.NewSpool = None,
    new_log: transfer_output.NewLog = None,
    old_uid_domain: transfer_output.OldDomain = None,
    uid_domain: transfer_output.UidDomain = None,
    filesystem_domain: transfer_output.FilesystemDomain = None,
    map_path: transfer_output.MapPath = None,
    keep_claims: _KeepClaims = None,
    allow_overlap: transfer_output.AllowOverlap = False,
    pool: transfer_output.Pool = None,
    hold_unverified: transfer_output.HoldUnverified = False,
    rerun_finished: transfer_output.RerunFinished = False,
    allow_missing_accounts: transfer_output.AllowMissingAccounts = False,
    receive: Annotated[str | None, Option(hidden=True)] = None,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: transfer_output.SourceLog = None,
    log_timezone: options.Zone = None,
) -> None:
    """Take all or some jobs of another queue into a stopped spool.

    A cluster gets a new number if the spool has given its own out. If it is interrupted, run it again. Exits 1 if jobs
    were held for review or lost, or files are missing. --schedd and --knob are for SPOOL.

    \b
    Example:
      jobqueue merge /mnt/ap1/spool /var/lib/condor/spool --retire-source --rewrite-event-logs
    """
    from jobqueue_tools.transfer import merge as workflow
    from jobqueue_tools.transfer.merging.planning import MergeOptions

    relocation = transfer_output.relocation(
        old_spool, new_spool, old_uid_domain, uid_domain, filesystem_domain, map_path
    )
    origin = options.file_or_stdin(source)
    if receive:
        chosen = MergeOptions(
            relocation,
            keep_claims,
            assume_stopped=assume_stopped,
            dry_run=dry_run,
            allow_missing_accounts=allow_missing_accounts,
            new_log=new_log,
            allow_overlap=allow_overlap,
            rewrite_event_logs=rewrite_event_logs,
            takes_all=receive == "all",
            is_retiring=retire_source,
        )
        _finish(workflow.receive(sys.stdin.buffer, destination, chosen), "merge", "Merged", as_json)
    report = workflow.merge(
        origin,
        destination,
        jobs or (),
        constraint=options.all_of(constraint),
        at=at,
        relocation=relocation,
        retire_source=retire_source,
        keep_claims=keep_claims,
        allow_overlap=allow_overlap,
        rewrite_event_logs=rewrite_event_logs,
        pool=pool,
        hold_unverified=hold_unverified,
        log_timezone=options.zone(log_timezone),
        rerun_finished=rerun_finished,
        allow_missing_accounts=allow_missing_accounts,
        log=log,
        new_log=new_log,
        assume_stopped=assume_stopped,
        dry_run=dry_run,
    )
    _finish(report, "merge", "Merged", as_json)


def split(
    spool: options.Spool,
    destination: Annotated[str, Argument(metavar="[HOST:]DEST", help="A stopped spool, or a new one.")],
    jobs: options.Selection = None,
    constraint: options.Constraints = None,
    rewrite_event_logs: _RewriteEventLogs = False,
    old_spool: transfer_output.OldSpool = None,
    new_spool: transfer_output.NewSpool = None,
    new_log: transfer_output.NewLog = None,
    old_uid_domain: transfer_output.OldDomain = None,
    uid_domain: transfer_output.UidDomain = None,
    filesystem_domain: transfer_output.FilesystemDomain = None,
    map_path: transfer_output.MapPath = None,
    keep_claims: _KeepClaims = None,
    allow_overlap: transfer_output.AllowOverlap = False,
    rsh: transfer_output.Rsh = "ssh",
    remote_jobqueue: transfer_output.RemoteJobqueue = "jobqueue",
    allow_missing_accounts: transfer_output.AllowMissingAccounts = False,
    assume_stopped: options.AssumeStopped = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Move some jobs from a stopped spool into another.

    Clusters and DAGs move whole, and running jobs keep their claims. If it is interrupted, run it again.

    \b
    Example:
      jobqueue split /var/lib/condor/spool root@ap2:/var/lib/condor/spool physics1 genomics
    """
    from jobqueue_tools.transfer.merge import split

    report = split(
        spool,
        destination,
        jobs or (),
        constraint=options.all_of(constraint),
        relocation=transfer_output.relocation(
            old_spool, new_spool, old_uid_domain, uid_domain, filesystem_domain, map_path
        ),
        keep_claims=keep_claims,
        allow_overlap=allow_overlap,
        rewrite_event_logs=rewrite_event_logs,
        allow_missing_accounts=allow_missing_accounts,
        log=log,
        new_log=new_log,
        rsh=rsh,
        remote_jobqueue=remote_jobqueue,
        assume_stopped=assume_stopped,
        dry_run=dry_run,
    )
    _finish(report, "move", "Moved", as_json)


def _finish(report: "MergeReport", verb: str, past: str, as_json: bool) -> None:
    output.warn(report.widened)
    if report.stale_event_logs:
        stale = some_of(report.stale_event_logs, 4)
        output.warn([f"these event logs keep old ids, so condor_wait on them waits for ever: {stale}"])
    if not as_json:
        _render_map(report)
    transfer_output.finish(report, verb, past, as_json)


def _render_map(report: "MergeReport") -> None:
    renumbered = [(old, new) for old, new in report.clusters.items() if old != new]
    output.lines(f"cluster {old} -> {new}" for old, new in renumbered[: output.MOST_SHOWN])
    where = f" The map is in {report.map_file}." if report.map_file else " --json has the map."
    output.say(f"Of {counted(len(report.clusters), 'cluster')}, {len(renumbered):,} get a new number.{where}")
    if report.records_added:
        output.say(f"User and project records that come along: {some_of(report.records_added)}", rest="  ")
    if report.event_logs:
        output.say(f"Event logs that get the new ids: {some_of(report.event_logs, 4)}", rest="  ")
    if report.source_fenced:
        output.say("The source has no jobs left, and is fenced.")
