"""q."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jobqueue.classad import syntax
from jobqueue.errors import InvalidValueError
from jobqueue.model import codes
from jobqueue.model.table import JobTable
from jobqueue.text import printable
from jobqueue_replay.sources.opening import open_source
from jobqueue_tools.cli import options, output, schedd_options
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.inspecting.queue import View, read_queue
from jobqueue_tools.listing import formats, tables
from jobqueue_tools.listing.selection import former_ids, selected

# condor_q's flags, each with the shortest form that it takes.
_CONDOR_FLAGS = {"long": "l", "constraint": "c", "json": "json", "attributes": "attr", "totals": "tot"} | {
    "nobatch": "nob",
    "hold": "hold",
    "run": "run",
    "idle": "idle",
    "limit": "lim",
    "allusers": "all",
    "help": "h",
    "wide": "w",
}
_VIEWS = {
    "hold": ((codes.HELD,), tables.held_table),
    "run": (codes.WITH_PROCESS, tables.running_table),
    "idle": ((codes.IDLE,), tables.idle_table),
}
_WITH_VALUE = frozenset(("--constraint", "--attributes", "--limit", "--schedd", "--knob"))


class Command(schedd_options.Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(_with_two_dashes(args)))


def _with_two_dashes(arguments: list[str]) -> Iterator[str]:
    """``-af`` takes every word up to the next flag, which no parser of options can be told."""
    in_list = takes_value = False
    for word in arguments:
        if takes_value or not word.startswith("-"):
            yield f"--af={word}" if in_list else word
            takes_value = False
        elif found := re.fullmatch(r"--?(?:af|autoformat)(?::(.*))?", word):
            in_list = True
            yield f"--af-modifiers={found[1] or ''}"
        else:
            names = (
                name for name, least in _CONDOR_FLAGS.items() if name.startswith(word[1:]) and len(word) > len(least)
            )
            flag = "--hold" if word == "-held" else next((f"--{name}" for name in names), word)
            in_list, takes_value = False, flag in _WITH_VALUE
            yield flag


def q(
    source: options.Source,
    names: Annotated[list[str] | None, Argument(metavar="[CLUSTER | JOB | OWNER]...", help="Only these.")] = None,
    constraint: Annotated[list[str] | None, Option(metavar="EXPR", help="Only jobs for which this is true.")] = None,
    af: Annotated[
        list[str] | None,
        Option(
            "--af",
            metavar="EXPR...",
            help="Print these for each job. Modifiers follow a colon, as in -af:jh: j job id, h headings, l labels, "
            "r unevaluated, V quoted strings, t tabs, comma commas, n a line each, g grouped.",
        ),
    ] = None,
    af_modifiers: Annotated[list[str] | None, Option(hidden=True)] = None,
    long: Annotated[bool, Option("--long", help="Print whole ads.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print whole ads as JSON.")] = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV, with the columns of -af or -attributes.")] = False,
    attributes: Annotated[str | None, Option(metavar="A,B", help="Only these attributes.")] = None,
    totals: Annotated[bool, Option("--totals", help="Print only the totals.")] = False,
    hold: Annotated[bool, Option("--hold", help="Held jobs, with their reasons.")] = False,
    run: Annotated[bool, Option("--run", help="Running jobs, with their hosts.")] = False,
    idle: Annotated[bool, Option("--idle", help="Idle jobs, with their requests.")] = False,
    host: Annotated[str | None, Option(metavar="NAME", help="Only jobs on this execute node.")] = None,
    limit: Annotated[int | None, Option(min=0, metavar="N", help="At most this many jobs.")] = None,
    target: Annotated[
        Path | None, Option(metavar="AD_FILE", help="The ad that TARGET. refers to.", readable=False)
    ] = None,
    show_secrets: Annotated[bool, Option("--show-secrets", help="Show claim ids and other secrets.")] = False,
    nobatch: Annotated[bool, Option("--nobatch", help="One row a job, which is the default.")] = False,
    allusers: Annotated[bool, Option("--allusers", help="All users, which is the default.")] = False,
    wide: Annotated[bool, Option("--wide", help="Do not cut lines to the terminal, which is the default.")] = False,
    at: options.At = None,
    index: options.Index = None,
    salvage: options.Salvage = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """List jobs, as condor_q does.

    condor_q's flags can be written with one dash or two.

    \b
    Example:
      jobqueue q /var/lib/condor/spool -constraint 'JobStatus == 5' -af:j Owner HoldReason
    """
    chosen = {"hold": hold, "run": run, "idle": idle}
    at_most_one(**chosen)
    at_most_one(json=as_json, csv=csv, long=long and not as_json, totals=totals)
    at_most_one(at=at, index=index, salvage=salvage)
    at_most_one(show_secrets=show_secrets, index=index)
    modifiers, typed = "".join(af_modifiers or ()), af or []
    if af_modifiers is not None and not typed and "j" not in modifiers:
        raise InvalidValueError("-af needs attributes or expressions after it")
    if unknown := set(modifiers) - set(formats.MODIFIERS):
        raise InvalidValueError(f"-af has no modifier {min(unknown)!r}; it has {' '.join(formats.MODIFIERS)}")
    only = (attributes or "").replace(",", " ").split()
    constraints = [syntax.expression(text) for text in constraint or ()]
    for text in typed:  # a mistake should show before a long read
        syntax.expression(text)
    machine = _target_ad(target) if target else None
    view = View(options.target(at), options.zone(log_timezone), index, salvage)
    with open_source(source, log) as opened:
        queue, reached = read_queue(opened, view)
    output.about_reading(queue.warnings, reached)
    statuses, table = next((_VIEWS[name] for name, is_set in chosen.items() if is_set), ((), tables.queue_table))
    everyone = JobTable(queue.state, with_secrets=show_secrets, target=machine)
    renumbered, notes = former_ids(queue.state, names or [])
    output.warn(notes)
    jobs = selected(everyone, [*(names or ()), *renumbered], constraints, statuses, host)
    jobs = jobs if limit is None else jobs.only(jobs.keys[:limit])
    if csv:
        output.csv_rows(formats.csv_rows(jobs, typed or only or formats.CSV_COLUMNS))
    elif as_json or long:
        form = formats.json_form if as_json else formats.long_form
        output.lines(form(jobs, only or typed, show_secrets))
    elif af_modifiers is not None or typed:
        output.lines(formats.autoformat(jobs, typed, modifiers))
    else:
        now = view.at if isinstance(view.at, float) else time.time()
        print(f"\n\n-- Spool: {printable(str(source))} @ {time.strftime('%m/%d/%y %H:%M:%S', time.localtime(now))}")
        if not totals:
            output.lines(table(jobs, now))
        if totals or not (run or idle):
            print(("" if totals else "\n") + f"Total for query: {tables.totals_line(jobs)} ")
            print(f"Total for all users: {tables.totals_line(everyone)}\n")
    output.warn(jobs.warnings())


def _target_ad(path: Path) -> Any:
    from jobqueue.classad.adfile import as_classad, read_ads

    first, *others = read_ads(path)
    if others:
        raise InvalidValueError(f"{path} holds {len(others) + 1} ads, and --target takes one")
    return as_classad(first)
