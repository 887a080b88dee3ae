"""log, diff and watch."""

import json
import sys
import time
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jobqueue import second_core
from jobqueue.classad import syntax
from jobqueue.errors import InvalidValueError
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.spool.host import locate
from jobqueue.text import printable
from jobqueue_replay.events.event import KINDS, NOTABLE, Event, changes_as_json, describe, job_id, told_time
from jobqueue_replay.sources.opening import open_source, open_source_or_dump
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.progress_bar import keep_off_the_results
from jobqueue_tools.query import events as workflow
from jobqueue_tools.query.queue import View, read_queue

_Lines = Annotated[bool, Option("--json", help="Print a line of JSON for each event, routine updates included.")]
_All = Annotated[bool, Option("--all", help="Show routine updates too, such as a running job's usage.")]


def log(
    source: options.LocalSource = None,
    job: Annotated[str | None, Argument(metavar="[JOB]", help="Only this job (12.0) or cluster (12).")] = None,
    since: options.Since = None,
    until: options.Until = None,
    owner: Annotated[str | None, Option(metavar="NAME", help="Only this owner's jobs.")] = None,
    host: Annotated[str | None, Option(metavar="NAME", help="Only what happened on this execute node.")] = None,
    constraint: options.Constraints = None,
    event: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"Only this kind of event: {', '.join(KINDS)}. Repeatable.")
    ] = None,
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
    kinds = event or ([] if as_json or everything else NOTABLE)
    condition = None if (text := options.all_of(constraint)) is None else syntax.expression(text)
    wanted = workflow.EventFilter(options.moment(since), options.moment(until), kinds, owner, host, condition)
    wanted.require_valid()
    where, names = options.source_and_names(source, [job] if job else [])
    if names[1:]:
        where, names = source, names[1:]
    job = names[0] if names else None
    keep_off_the_results()
    with second_core.keeping_helpers(), open_source(*options.given_or_local(where, log)) as opened:
        found = workflow.events_of_interest(opened, job, wanted, options.zone(log_timezone), output.warn)
        output.lines((json.dumps(one.to_json()) for one in found) if as_json else map(event_line, found))


def diff(
    source: options.LocalSourceOrDump = None,
    other: Annotated[str | None, Argument(metavar="[OTHER]", help="The later side; by default SOURCE too.")] = None,
    start: Annotated[str | None, Option("--from", metavar="AT", help="The moment of SOURCE.")] = None,
    end: Annotated[str | None, Option("--to", metavar="AT", help="The moment of the later side.")] = None,
    salvage: Annotated[
        bool, Option("--salvage", help="Read a side without a moment as a repair would leave it.")
    ] = False,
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

    if other is None and start is None:
        raise InvalidValueError("name a second source, or an earlier moment with --from")
    states = []
    first = options.given_or_local(source, log)
    for place, at in ((first, start), ((other, None) if other and other != source else first, end)):
        view = View(options.target(at), options.zone(log_timezone), salvage=salvage and at is None)
        with open_source_or_dump(*place) as opened:
            queue, reached = read_queue(opened, view)
        output.about_reading(queue.warnings, reached)
        states.append(queue.state)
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
    spool: options.LocalSpool = None,
    cursor: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the position here, and resume from it.", readable=False)
    ] = None,
    from_now: Annotated[bool, Option("--from-now", help="Do not start with the jobs that are there.")] = False,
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

    keep_off_the_results()
    watched = locate(*options.given_or_local(spool, log))
    view = LiveView(str(watched.directory)) if sys.stdout.isatty() and not (as_json or cursor or from_now) else None
    with closing(follow(watched, cursor, options.zone(log_timezone), from_now=from_now)) as events:
        try:
            for event in events:
                if not isinstance(event, Event):  # it has caught up
                    if view:
                        view.draw()
                    continue
                is_shown = as_json or everything or event.event != "updated"
                if view:
                    view.take(event, event_line(event) if is_shown and event.event != "present" else None)
                elif is_shown:
                    # With its newline in one write, or a kill between the two would join it to the next run's first.
                    sys.stdout.write((json.dumps(event.to_json()) if as_json else event_line(event)) + "\n")
                    sys.stdout.flush()
        finally:
            if view:
                view.close()


def event_line(event: Event) -> str:
    """``ljust`` takes half the time of a format's width, which counts for millions of lines."""
    moment, place, job = told_time(event), event.position, (job_id(event) or "").rjust(7)
    when = _local_time(int(moment.seconds), moment.exact) if moment else " " * 20
    position = f"{place.generation}:{place.offset}".ljust(10)
    return f"{when} {position} {job}  {event.event.ljust(9)}  {printable(event.detail)}".rstrip()


@lru_cache(maxsize=2)
def _local_time(second: int, exact: bool) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second)).ljust(19) + (" " if exact else "~")


def _summary(job: Ad) -> str:
    what = ", ".join(filter(None, [job.string("Owner"), codes.status_name(job.status)]))
    return printable(f"{job.key.decode()}  {': '.join(filter(None, [what, job.string('Cmd')]))}")
