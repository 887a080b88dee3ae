"""log, diff and watch."""

import json
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jobqueue.errors import InvalidValueError, NoSuchJobError
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.spool.layout import Spool
from jobqueue.text import printable
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.times import parse_time
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.progress_bar import keep_off_the_results
from jobqueue_tools.cli.sources import caught_up, reading_of

if TYPE_CHECKING:
    from jobqueue_replay.events.event import Event

_Lines = Annotated[bool, Option("--json", help="Print a line of JSON for each event, routine updates included.")]
_All = Annotated[bool, Option("--all", help="Show routine updates too, such as a running job's usage.")]


def log(
    source: options.Source,
    job: Annotated[str | None, Argument(metavar="[JOB]", help="Only this job (12.0) or cluster (12).")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Only events from this time on.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only events up to this time.")] = None,
    everything: _All = False,
    as_json: _Lines = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Tell what happened to jobs, across all generations.

    Times are shown in the local zone; a ~ marks an estimate.

    \b
    Example:
      jobqueue log /var/lib/condor/spool 12.0
    """
    from jobqueue_replay.events.reader import events_of

    first, last = parse_time(since) if since else None, parse_time(until) if until else None
    keep_off_the_results()
    warnings, found = list[str](), False
    with open_source(source, log) as opened:
        for event in events_of(opened, options.zone(log_timezone), job, warnings):
            found = found or event.job is not None
            when = event.time or 0
            is_within = event.job is None or ((first is None or when >= first) and (last is None or when <= last))
            if is_within and (as_json or everything or event.event != "updated"):
                sys.stdout.write((json.dumps(event.to_json()) if as_json else event_line(event)) + "\n")
    output.warn(warnings)
    if job and not found:
        raise NoSuchJobError(f"{job} is nowhere in the history of {source}")


def diff(
    source: options.Source,
    other: Annotated[str | None, Argument(metavar="[OTHER]", help="The later side; by default SOURCE too.")] = None,
    start: Annotated[str | None, Option("--from", metavar="AT", help="The moment of SOURCE.")] = None,
    end: Annotated[str | None, Option("--to", metavar="AT", help="The moment of the later side.")] = None,
    salvage: options.Salvage = False,
    as_json: options.Json = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Show jobs added, gone and changed between two states.

    Exits 1 if they differ.

    \b
    Example:
      jobqueue diff /var/lib/condor/spool --from 2026-12-25T17:30:00Z
    """
    from jobqueue_replay.events.diff import difference
    from jobqueue_replay.events.event import changes_as_json, describe

    if other is None and start is None:
        raise InvalidValueError("name a second source, or an earlier moment with --from")
    states = []
    for where, at in ((source, start), (other or source, end)):
        with open_source(where, log if where == source else None) as opened:
            states.append(reading_of(opened, at, log_timezone, salvage=salvage and at is None)[0].state)
    found = difference(*states)
    if as_json:
        changed = {key.decode(): changes_as_json(pairs) for key, pairs in found.changed.items()}
        added, gone = ([job.key.decode() for job in jobs] for jobs in (found.added, found.gone))
        output.document({"added": added, "gone": gone, "changed": changed})
    else:
        output.lines(f"+ {_summary(job)}" for job in found.added)
        output.lines(f"- {_summary(job)}" for job in found.gone)
        output.lines(f"~ {key.decode()}  {printable(describe(pairs))}" for key, pairs in found.changed.items())
        print(f"{len(found.added):,} added, {len(found.gone):,} gone, {len(found.changed):,} changed")
    raise typer.Exit(output.NO if found else 0)


def watch(
    spool: options.Spool,
    cursor: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the position here, and resume from it.", readable=False)
    ] = None,
    index: Annotated[Path | None, Option(metavar="DB", help="Keep this index up to date too.", readable=False)] = None,
    everything: _All = False,
    as_json: _Lines = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Show events as they are committed, until Ctrl-C.

    It starts with a `present` event for each job in the queue, unless a cursor says where it left off. After a kill,
    the last events may come again; none is missed.

    \b
    Example:
      jobqueue watch /var/lib/condor/spool --json --cursor watch.cursor
    """
    from jobqueue_replay.events.cursor import follow
    from jobqueue_tools.cli.live_view import LiveView

    place = Spool.at(spool, log)
    indexed: object = None
    latest = None
    keep_off_the_results()
    view = LiveView(str(spool)) if sys.stdout.isatty() and not as_json and not cursor else None
    with closing(follow(place, cursor, options.zone(log_timezone))) as events:
        try:
            for event in events:
                if isinstance(event, State):
                    if index and (written := place.log.stat().st_ctime_ns, latest) != indexed:
                        with open_source(spool, log) as opened, caught_up(opened, index, log_timezone):
                            indexed = written, latest
                    if view:
                        view.draw()
                    continue
                latest, is_shown = event.position, as_json or everything or event.event != "updated"
                if view:
                    view.take(event, event_line(event) if is_shown and event.event != "present" else None)
                elif is_shown:
                    print(json.dumps(event.to_json()) if as_json else event_line(event), flush=True)
        finally:
            if view:
                view.close()


def event_line(event: "Event") -> str:
    when = "" if event.time is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
    mark = "~" if when and event.estimated else " "
    line = f"{when:19}{mark} {event.position!s:10} {event.job or ''!s:>7}  {event.event:9}  {printable(event.detail)}"
    return line.rstrip()


def _summary(job: Ad) -> str:
    return printable(f"{job.key.decode()}  {job.string('Owner')}, {codes.status_name(job.status)}: {job.string('Cmd')}")
