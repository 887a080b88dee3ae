"""stats, usage, fleet and report."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

from jobqueue.errors import UnreadableError
from jobqueue.log.file_kinds import FileKind, described
from jobqueue.model.replay import ReplayResult
from jobqueue.model.table import JobTable
from jobqueue.spool.host import local_sources, locate
from jobqueue.text import printable, size_in_words, some_of
from jobqueue_replay.history_search.files import finished_in
from jobqueue_replay.history_search.query import Query
from jobqueue_replay.servers import is_server
from jobqueue_replay.sources.opening import open_source_or_dump
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import format_duration, parse_duration
from jobqueue_tools.cli import options, output
from jobqueue_tools.query.queue import View, read_queue

if TYPE_CHECKING:
    from jobqueue_tools.reports.usage import Spare, UsageReport

_BESIDE_THE_SOURCE = 62  # columns, with a million jobs


class Grouping(StrEnum):
    OWNER = "owner"
    HOST = "host"
    HOLD_REASON = "hold-reason"


class DiskGrouping(StrEnum):
    KIND = "kind"
    OWNER = "owner"
    JOB = "job"


def stats(
    source: options.LocalSourceOrDump = None,
    by: Annotated[Grouping, Option(help="What to group by.")] = Grouping.OWNER,
    recent: Annotated[str, Option(metavar="DURATION", help="For hosts: the window before the last event.")] = "1h",
    salvage: Annotated[
        bool, Option("--salvage", help="Read a damaged log as a repair would leave it; not by host.")
    ] = False,
    as_json: options.Json = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Sum up by owner, hold reason or execute host.

    Finished jobs count, as far as the history files go. By host, it flags black holes: hosts that end many jobs far
    faster than the rest.

    \b
    Example:
      jobqueue stats /var/lib/condor/spool --by host --recent 30m
    """
    window = parse_duration(recent)
    with open_source_or_dump(*options.given_or_local(source, log), or_finished=by != Grouping.HOLD_REASON) as opened:
        if by == Grouping.HOST:
            found = _by_host(opened, window, log_timezone)
        elif opened.has_only_runs:
            raise UnreadableError(f"{opened.name} {described(FileKind.EPOCHS, 'queue')}", code="not-a-log")
        else:
            queue = read_queue(opened, View(salvage=salvage))[0]
            output.warn(queue.warnings)
            found = _by_owner(opened, queue) if by == Grouping.OWNER else _by_hold_reason(queue)
    if as_json:
        output.document({"by": by.value, "rows": list(map(asdict, found.records))})
    else:
        output.table(found.headings, found.rows, align=found.align)


def usage(
    spool: options.LocalSpool = None,
    by: Annotated[DiskGrouping, Option(help="What to group by.")] = DiskGrouping.KIND,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Account for every byte in a spool, and say what can be deleted.

    It deletes nothing. Exits 1 if it could not look into some folder.

    \b
    Example:
      jobqueue usage /var/lib/condor/spool --by owner
    """
    from jobqueue_tools.reports.usage import Usage

    found = Usage(locate(*options.given_or_local(spool, log))).report(by.value)
    output.warn([*found.warnings, *(f"not counted: {one}" for one in found.unreadable[: output.MOST_SHOWN])])
    if as_json:
        output.document(asdict(found))
    else:
        _render_usage(found)
    raise typer.Exit(output.NO if found.unreadable else 0)


def fleet(
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="[SOURCE]...",
            help="Spools, snapshots, backup repositories or postgresql:// indexes. By default, this host's schedds.",
        ),
    ] = None,
    sources_from: Annotated[
        Path | None, Option(metavar="FILE", help="Also the sources in this file, one a line.", readable=False)
    ] = None,
    name: options.AccessPoint = None,
    downtime: options.Downtime = None,
    as_json: options.Json = False,
) -> None:
    """Show several access points in one table.

    A backup is the past, so its verdict is unknown, and so is that of an access point whose index is stale. Exits 3
    if a source cannot be read.

    \b
    Example:
      jobqueue fleet /mnt/ap1/spool /mnt/ap2/spool s3://backups/ap3
    """
    from jobqueue_tools.reports.fleet import fleet, sources_in

    named = list(sources or ())
    named += (one for one in dict.fromkeys(sources_in(sources_from) if sources_from else ()) if one not in named)
    local, name = (None, name) if named else options.named_schedd(None, name)
    options.fleet_url(next(filter(is_server, named), None), name)
    here = [local] if local else [] if named else list(local_sources().values())
    report = fleet(named or here, options.duration(downtime), name)
    for member in report.sources:
        output.warn(f"{member.source}: {warning}" for warning in member.warnings)
        if member.error:
            output.tell(f"error: {member.error.message}")
    if as_json:
        output.document(report.model_dump())
    else:
        five = ("running", "idle", "held", "local", "flocked")
        room = max(shutil.get_terminal_size().columns - _BESIDE_THE_SOURCE, 12)
        names = output.by_their_ends([one.source for one in report.sources], room)
        rows = [
            [
                name,
                *(getattr(one.totals, name) for name in five),
                None if (age := one.heartbeat_age_s if one.stale else one.age_s) is None else format_duration(age),
                "stale" if one.stale else one.verdict,
            ]
            for name, one in zip(names, report.sources, strict=True)
        ]
        rows.append(
            ["(those read)" if report.unreadable else "(all)", *(getattr(report.totals, name) for name in five), "", ""]
        )
        output.table(["SOURCE", *map(str.upper, five), "AGE", "SHUTDOWN"], rows, align="<>>>>>><")
    raise typer.Exit(output.CANNOT if report.unreadable else 0)


def report(
    source: options.LocalSource = None,
    page: Annotated[
        Path | None, Argument(metavar="OUT.html", help="The file to write.", readable=False, show_default=False)
    ] = None,
    downtime: options.Downtime = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Write one HTML page about the queue.

    \b
    Example:
      jobqueue report /var/lib/condor/spool report.html
    """
    from jobqueue_tools.reports.report import write_report

    where, page = options.source_and_file(source, page, "the file to write")
    where, log = options.given_or_local(where, log)
    write_report(where, page, log, options.zone(log_timezone), options.duration(downtime), dry_run=dry_run)
    if as_json:
        output.document({"dry_run": dry_run, "page": str(page)})
    else:
        output.say(f"{'Would write' if dry_run else 'Wrote'} {page}.")


def _render_usage(found: "UsageReport") -> None:
    sizes = map(size_in_words, (found.total_bytes, found.disk_bytes, found.free_bytes))
    output.say("{} holds {}, which take {} of disk. {} are free.".format(found.spool, *sizes))
    print()
    shown, rest = found.rows[: output.MOST_SHOWN], found.rows[output.MOST_SHOWN :]
    rows = [(row.name, row.bytes) for row in shown]
    rows += [(f"({len(rest):,} more)", sum(row.bytes for row in rest))] if rest else []
    cells = ([name, size_in_words(size), f"{size / (found.total_bytes or 1):.0%}"] for name, size in rows)
    output.table([found.by.upper(), "SIZE", "SHARE"], cells, align="<>>")
    for row in found.outside:
        output.say(f"Outside the spool: {size_in_words(row.bytes)} in {row.name}")
    groups = defaultdict[tuple[bool, str], list["Spare"]](list)
    for one in found.deletable:
        groups[one.safe, one.reason].append(one)
    if not any(safe for safe, _ in groups):
        print("\nNothing is plainly safe to delete.")
    for (safe, reason), spare in sorted(groups.items(), key=lambda group: not group[0][0]):
        print()
        size = size_in_words(sum(one.bytes for one in spare))
        output.say(f"{'Safe to delete' if safe else 'Think before you delete'}, {size}: {reason}.")
        output.lines(f"  {printable(os.path.relpath(one.path, found.spool))}" for one in spare[:5])
        output.lines([f"  and {len(spare) - 5:,} more, which --json lists"] if spare[5:] else [])


class _Table(NamedTuple):
    records: Sequence[Any]
    headings: list[str]
    align: str
    rows: list[list[object]]


def _by_owner(source: Source, queue: ReplayResult) -> _Table:
    from jobqueue_tools.reports.stats import finished_by_owner, owner_stats

    found = owner_stats(queue, source.list_files(queue), finished_by_owner(_finished(source)))
    rows: list[list[object]] = []
    for one in found:
        jobs = (one.jobs.total, one.jobs.running, one.jobs.idle, one.jobs.held, one.finished.total, one.finished.failed)
        run_time = format_duration(one.run_time_s + one.finished.run_time_s)
        rows.append([one.owner, *jobs, run_time, size_in_words(one.sandbox_bytes)])
    return _Table(
        found, ["OWNER", "JOBS", "RUN", "IDLE", "HELD", "LEFT", "FAILED", "TIME", "SANDBOXES"], "<>>>>>>>>", rows
    )


def _finished(source: Source, *, epochs: bool = False) -> Iterator[JobTable]:
    return finished_in(source, Query(forwards=True), output.warn_of, epochs=epochs)


def _by_hold_reason(queue: ReplayResult) -> _Table:
    from jobqueue_tools.reports.stats import hold_stats

    found = hold_stats(JobTable(queue.state))
    rows: list[list[object]] = [[one.jobs, one.code, some_of(one.owners, 2), one.reason] for one in found]
    return _Table(found, ["JOBS", "CODE", "OWNERS", "REASON"], ">><<", rows)


def _by_host(source: Source, window: float, zone: str | None) -> _Table:
    from jobqueue_replay.events.reader import EventStream
    from jobqueue_tools.reports.hosts import ENDINGS, Durations, host_stats

    def cells(runs: Durations) -> list[object]:
        return [
            runs.count,
            *(None if one is None else format_duration(one) for one in (runs.mean_s, runs.min_s, runs.max_s)),
        ]

    warnings: list[str] = []
    found = host_stats(
        EventStream(source, options.zone(zone), None, warnings, ENDINGS),
        chain(_finished(source, epochs=True), _finished(source)),
        window,
    )
    output.warn(warnings)
    rows = [
        [one.host, *cells(one.overall), *cells(one.recent)[:2], "BLACK HOLE" if one.black_hole else ""] for one in found
    ]
    headings = ["HOST", "RUNS", "MEAN", "MIN", "MAX", "RECENT", "RECENT MEAN", ""]
    return _Table(found, headings, "<>>>>>><", rows)
