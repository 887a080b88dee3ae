"""q."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jobqueue.classad import syntax
from jobqueue.errors import InvalidValueError
from jobqueue.model import codes
from jobqueue.model.table import JobTable
from jobqueue.text import printable
from jobqueue_replay.sources.opening import open_source_or_dump
from jobqueue_tools.cli import condor_flags, options, output, schedd_options
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.inspecting.queue import View, read_queue
from jobqueue_tools.listing import formats, printf, selection, tables
from jobqueue_tools.listing.batches import batch_table, batches
from jobqueue_tools.listing.custom_table import custom_table

_CONDOR_Q = condor_flags.Dialect(
    "condor_q",
    flags="l|ong c|onstraint js|on jsonl x|ml at|tributes tot|als nob|atch ba|tch pro|gress da|g fact|ory gr|id "
    "f|ormat pr|int-format ho|ld hel|d r|un idl|e lim|it al|lusers all-users h|elp w|ide",
    lacking="an|alyze an|alyse be|tter-analyze be|tter-analyse rev|erse-analyze unmat|chable p|ool n|ame d|irect "
    "g|lobal a|ddress s|ubmitter sched|d-constraint j|obads jobs|et u|serlog slotc|onstraint sl|otads ma|chine "
    "au|tocluster group-by aaf cp|utime cur|rentrun cum|ulative-time io e|xpert hold-c|odes holdc|odes verb|ose "
    "userp|rios nouserp|rios st|ream-results deb|ug dry|-run v|ersion",
    other_names={"held": "--hold", "progress": "--batch", "all-users": "--allusers"},
    with_value=("--constraint", "--attributes", "--limit", "--print-format", "--schedd", "--knob"),
)
_VIEWS = {
    "hold": ((codes.HELD,), tables.held_table),
    "run": (codes.WITH_PROCESS, tables.running_table),
    "idle": ((codes.IDLE,), tables.idle_table),
}
_IN_THE_GRID = syntax.expression(f"JobUniverse == {codes.GRID}")


class Command(schedd_options.Command):
    def respelled(self, args: list[str]) -> list[str]:
        return list(_CONDOR_Q.with_two_dashes(args))


def q(
    source: options.LocalSourceOrDump = None,
    names: options.Selection = None,
    constraint: condor_flags.Constraints = None,
    af: condor_flags.Autoformat = None,
    af_modifiers: condor_flags.Modifiers = None,
    forms: condor_flags.Format = None,
    formatted: condor_flags.Formatted = None,
    print_format: condor_flags.PrintFormatFile = None,
    long: condor_flags.Long = False,
    as_json: condor_flags.Json = False,
    jsonl: condor_flags.JsonLines = False,
    xml: condor_flags.Xml = False,
    csv: condor_flags.Csv = False,
    attributes: condor_flags.Attributes = None,
    totals: Annotated[bool, Option("--totals", help="Print only the totals.")] = False,
    hold: Annotated[bool, Option("--hold", help="Held jobs, with their reasons.")] = False,
    run: Annotated[bool, Option("--run", help="Running jobs, with their hosts.")] = False,
    idle: Annotated[bool, Option("--idle", help="Idle jobs, with their requests.")] = False,
    batch: Annotated[bool, Option("--batch", help="A row for each DAG, batch or cluster, with its progress.")] = False,
    dag: Annotated[bool, Option("--dag", help="Each DAG's nodes under their manager, by their names.")] = False,
    factory: Annotated[bool, Option("--factory", help="Late-materialization factories, in place of jobs.")] = False,
    grid: Annotated[bool, Option("--grid", help="Grid jobs, with their sites.")] = False,
    host: Annotated[str | None, Option(metavar="NAME", help="Only jobs on this execute node.")] = None,
    limit: Annotated[int | None, Option(min=0, metavar="N", help="At most this many jobs.")] = None,
    target: Annotated[
        Path | None, Option(metavar="AD_FILE", help="The ad that TARGET. refers to.", readable=False)
    ] = None,
    show_secrets: Annotated[bool, Option("--show-secrets", help="Show claim ids and other secrets.")] = False,
    nobatch: Annotated[bool, Option("--nobatch", help="One row a job, which is the default.")] = False,
    allusers: Annotated[bool, Option("--allusers", help="All users, which is the default.")] = False,
    wide: condor_flags.Wide = False,
    at: options.At = None,
    index: options.Index = None,
    salvage: options.Salvage = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """List jobs, as condor_q does.

    condor_q's flags can be written with one dash or two, and with one they can be shortened.

    \b
    Example:
      jobqueue q /var/lib/condor/spool -constraint 'JobStatus == 5' -af:j Owner HoldReason
    """
    chosen, whole = {"hold": hold, "run": run, "idle": idle}, as_json or jsonl or xml
    at_most_one(**chosen)
    at_most_one(json=as_json, jsonl=jsonl, xml=xml, csv=csv, long=long and not whole, totals=totals, format=forms)
    at_most_one(af=af_modifiers, format=forms, print_format=print_format, batch=batch)
    at_most_one(batch=batch, nobatch=nobatch)
    at_most_one(batch=batch, factory=factory, grid=grid)
    at_most_one(factory=factory, totals=totals)
    at_most_one(at=at, index=index, salvage=salvage)
    at_most_one(show_secrets=show_secrets, index=index)
    typed, modifiers = condor_flags.checked_autoformat(af, af_modifiers)
    pairs, custom = condor_flags.checked_formats(forms, formatted), condor_flags.checked_print_format(print_format)
    only = (attributes or "").replace(",", " ").split()
    constraints = [*map(syntax.expression, constraint or ()), *(custom.constraints if custom else ())]
    machine = _target_ad(target) if target else None
    view = View(options.target(at), options.zone(log_timezone), index, salvage)
    where, names = options.source_and_names(source, names)
    with open_source_or_dump(*options.given_or_local(where, log)) as opened:
        queue, reached = read_queue(opened, view)
        now = view.at if isinstance(view.at, float) else opened.clock() or time.time()
        occasion = tables.Occasion(now, opened.host() if run or custom else None)
    output.about_reading(queue.warnings, reached)
    statuses, table = next((_VIEWS[name] for name, is_set in chosen.items() if is_set), ((), tables.queue_table))
    everyone = JobTable(queue.state, with_secrets=show_secrets, target=machine)
    renumbered, notes = selection.former_ids(queue.state, names)
    output.warn(notes)
    names = [*names, *renumbered]
    names += selection.clusters_under(everyone, names) if batch or dag else []
    listed = selection.of_factories(everyone) if factory else everyone
    jobs = selection.selected(listed, names, [*constraints, *([_IN_THE_GRID] if grid else ())], statuses, host)
    jobs = jobs if limit is None else jobs.only(jobs.keys[:limit])
    if csv:
        output.csv_rows(formats.csv_rows(jobs, typed or only or formats.CSV_COLUMNS))
    elif whole or long:
        output.lines(formats.whole_form(as_json, jsonl, xml)([jobs], only or typed, show_secrets))
    elif pairs:
        output.texts(printf.formatted(jobs, pairs))
    elif af_modifiers is not None or typed:
        output.lines(formats.autoformat([jobs], typed, modifiers, is_measured=True))
    else:
        if not custom or custom.has_title:
            print(f"\n\n-- Spool: {printable(opened.name)} @ {time.strftime('%m/%d/%y %H:%M:%S', time.localtime(now))}")
        if custom and not totals:
            output.texts(custom_table(jobs, custom, occasion))
        elif batch and not (hold or totals):
            is_part = bool(constraints or statuses or host or limit) or any(
                "." in name for name in names if name[:1].isdigit()
            )
            output.cut_to_terminal(batch_table(batches(jobs, has_whole_clusters=not is_part)), wide=wide)
        elif not totals:
            special = {tables.factory_table: factory, tables.grid_table: grid, tables.dag_table: dag and not hold}
            output.cut_to_terminal(next(filter(special.get, special), table)(jobs, occasion), wide=wide)
        if totals or (custom.has_totals if custom else not (factory or grid) and (batch or dag or not (run or idle))):
            output.lines(_totals(jobs, everyone, is_alone=totals))
    output.warn(jobs.warnings())


def _totals(jobs: JobTable, everyone: JobTable, *, is_alone: bool) -> Iterator[str]:
    yield ("" if is_alone else "\n") + f"Total for query: {tables.totals_line(jobs)} "
    yield f"Total for all users: {tables.totals_line(everyone)}\n"


def _target_ad(path: Path) -> Any:
    from jobqueue.classad.adfile import as_classad, read_ads

    first, *others = read_ads(path)
    if others:
        raise InvalidValueError(f"{path} holds {len(others) + 1} ads, and --target takes one")
    return as_classad(first)
