"""merge and split."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jobqueue.text import counted, some_of
from jobqueue_tools.cli import options, output, transfer_output
from jobqueue_tools.transfer.options import Arrival, Inquiry, Moment, OtherHost

if TYPE_CHECKING:
    from jobqueue_tools.transfer.report import MergeReport

_RewriteEventLogs = Annotated[
    bool,
    Option("--rewrite-event-logs", help="Put the new ids into users' event logs, as their owners. Originals are kept."),
]
_SourceLog = Annotated[
    Path | None,
    Option("--log", metavar="FILE", help="The source's log, if it lives outside its spool.", readable=False),
]


def merge(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A stopped spool, a log, a snapshot or a backup repository.")
    ],
    destination: Annotated[str, Argument(metavar="SPOOL", help="A stopped spool, which may have jobs of its own.")],
    jobs: options.Selection = None,
    constraint: options.Constraints = None,
    *,
    moment: Moment,
    retire_source: Annotated[
        bool | None,
        Option(
            "--retire-source/--keep-source",
            help="Take the jobs out of the source, which is the default for a spool, or leave its log as it is.",
            show_default=False,
        ),
    ] = None,
    assume_source_down: options.AssumeSourceDown = False,
    id_gap: options.IdGap = None,
    rewrite_event_logs: _RewriteEventLogs = False,
    arrival: Arrival,
    inquiry: Inquiry,
    other_host: OtherHost,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: _SourceLog = None,
) -> None:
    """Take all or some jobs of another queue into a stopped spool.

    A cluster gets a new number if the spool has given its own out. If it is interrupted, run it again. Exits 1 if jobs
    were held for review or lost, or files are missing. --schedd and --knob are for SPOOL.

    \b
    Example:
      jobqueue merge /mnt/ap1/spool /var/lib/condor/spool --rewrite-event-logs
    """
    from jobqueue_tools.transfer.merge import merge

    report = merge(
        options.file_or_stdin(source),
        destination,
        jobs or (),
        constraint=options.all_of(constraint),
        moment=moment,
        arrival=arrival,
        inquiry=inquiry,
        other_host=other_host,
        retire_source=retire_source,
        assume_source_down=assume_source_down,
        id_gap=id_gap,
        rewrite_event_logs=rewrite_event_logs,
        log=log,
        dry_run=dry_run,
    )
    _finish(report, "merge", "Merged", as_json)


def split(
    spool: options.Spool,
    destination: Annotated[str, Argument(metavar="[HOST:]DEST", help="A stopped spool, or a new one.")],
    jobs: options.Selection = None,
    constraint: options.Constraints = None,
    rewrite_event_logs: _RewriteEventLogs = False,
    *,
    arrival: Arrival,
    inquiry: Inquiry,
    other_host: OtherHost,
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
        arrival=arrival,
        inquiry=inquiry,
        other_host=other_host,
        rewrite_event_logs=rewrite_event_logs,
        log=log,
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
    if report.finished_clusters:
        output.say(f"The keys and results of {counted(len(report.finished_clusters), 'finished cluster')} come along.")
    if report.records_added:
        output.say(f"User and project records that come along: {some_of(report.records_added)}", rest="  ")
    if report.event_logs:
        output.say(f"Event logs that get the new ids: {some_of(report.event_logs, 4)}", rest="  ")
    if report.source_fenced:
        output.say("The source has no jobs left, and is fenced.")
