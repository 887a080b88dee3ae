"""stats, fleet and report."""

from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

from jobqueue.model.replay import ReplayResult
from jobqueue.text import some_of
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import format_duration, parse_duration
from jobqueue_tools.cli import options, output
from jobqueue_tools.inspecting.queue import View, read_queue


class Grouping(StrEnum):
    OWNER = "owner"
    HOST = "host"
    HOLD_REASON = "hold-reason"


def stats(
    source: options.Source,
    by: Annotated[Grouping, Option(help="What to group by.")] = Grouping.OWNER,
    recent: Annotated[str, Option(metavar="DURATION", help="For hosts: the window before the last event.")] = "1h",
    salvage: options.Salvage = False,
    as_json: options.Json = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Sum up by owner, hold reason or execute host.

    By host, it flags black holes: hosts that end many jobs far faster than the rest.

    \b
    Example:
      jobqueue stats /var/lib/condor/spool --by host --recent 30m
    """
    window = parse_duration(recent)
    with open_source(source, log) as opened:
        if by == Grouping.HOST:
            found = _by_host(opened, window, log_timezone)
        else:
            queue = read_queue(opened, View(salvage=salvage))[0]
            output.warn(queue.warnings)
            found = _by_owner(opened, queue) if by == Grouping.OWNER else _by_hold_reason(queue)
    if as_json:
        output.document({"by": by.value, "rows": list(map(asdict, found.records))})
    else:
        output.table(found.headings, found.rows, align=found.align)


def fleet(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Spools, snapshots or backup repositories.")],
    downtime: options.Downtime = None,
    as_json: options.Json = False,
) -> None:
    """Show several access points in one table.

    A backup is the past, so its verdict is unknown. Exits 3 if a source cannot be read.

    \b
    Example:
      jobqueue fleet /mnt/ap1/spool /mnt/ap2/spool s3://backups/ap3
    """
    from jobqueue_tools.reports.fleet import fleet

    report = fleet(sources, options.duration(downtime))
    for member in report.sources:
        output.warn(f"{member.source}: {warning}" for warning in member.warnings)
        if member.error:
            output.tell(f"error: {member.error.message}")
    if as_json:
        output.document(report.model_dump())
    else:
        five = ("running", "idle", "held", "local", "flocked")
        rows = [
            [
                one.source,
                *(getattr(one.totals, name) for name in five),
                None if one.age_s is None else format_duration(one.age_s),
                one.verdict,
            ]
            for one in report.sources
        ]
        rows.append(
            ["(those read)" if report.unreadable else "(all)", *(getattr(report.totals, name) for name in five), "", ""]
        )
        output.table(["SOURCE", *map(str.upper, five), "AGE", "SHUTDOWN"], rows, align="<>>>>>><")
    raise typer.Exit(output.CANNOT if report.unreadable else 0)


def report(
    source: options.Source,
    page: Annotated[Path, Argument(metavar="OUT.html", help="The file to write.", readable=False)],
    downtime: options.Downtime = None,
    dry_run: options.DryRun = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Write one HTML page about the queue.

    \b
    Example:
      jobqueue report /var/lib/condor/spool report.html
    """
    from jobqueue_tools.reports.report import write_report

    write_report(source, page, log, options.zone(log_timezone), options.duration(downtime), dry_run=dry_run)
    output.say(f"{'Would write' if dry_run else 'Wrote'} {page}.")


class _Table(NamedTuple):
    records: Sequence[Any]
    headings: list[str]
    align: str
    rows: list[list[object]]


def _by_owner(source: Source, queue: ReplayResult) -> _Table:
    from jobqueue_tools.reports.stats import owner_stats

    found = owner_stats(queue, source.list_files(queue))
    rows: list[list[object]] = []
    for one in found:
        jobs = (one.jobs.total, one.jobs.running, one.jobs.idle, one.jobs.held)
        rows.append([one.owner, *jobs, format_duration(one.run_time_s), output.size(one.sandbox_bytes)])
    return _Table(found, ["OWNER", "JOBS", "RUNNING", "IDLE", "HELD", "RUN TIME", "SANDBOXES"], "<>>>>>>", rows)


def _by_hold_reason(queue: ReplayResult) -> _Table:
    from jobqueue_tools.reports.stats import hold_stats

    found = hold_stats(queue.state)
    rows: list[list[object]] = [[one.jobs, one.code, some_of(one.owners, 2), one.reason] for one in found]
    return _Table(found, ["JOBS", "CODE", "OWNERS", "REASON"], ">><<", rows)


def _by_host(source: Source, window: float, zone: str | None) -> _Table:
    from jobqueue_replay.events.reader import events_of
    from jobqueue_tools.reports.hosts import Durations, host_stats

    def cells(runs: Durations) -> list[object]:
        return [
            runs.count,
            *(None if one is None else format_duration(one) for one in (runs.mean_s, runs.min_s, runs.max_s)),
        ]

    warnings: list[str] = []
    found = host_stats(events_of(source, options.zone(zone), None, warnings), window)
    output.warn(warnings)
    rows = [
        [one.host, *cells(one.overall), *cells(one.recent), "BLACK HOLE" if one.black_hole else ""] for one in found
    ]
    headings = ["HOST", "RUNS", "MEAN", "MIN", "MAX", "RECENT", "MEAN", "MIN", "MAX", ""]
    return _Table(found, headings, "<>>>>>>>><", rows)
