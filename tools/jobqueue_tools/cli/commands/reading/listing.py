"""q."""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from jobqueue.classad import syntax
from jobqueue.errors import InvalidValueError
from jobqueue.model import codes
from jobqueue.model.table import JobTable
from jobqueue.model.totals import CountKey, count_by_key
from jobqueue.spool.host import local_sources
from jobqueue.spool.layout import StrPath
from jobqueue.text import printable
from jobqueue_replay.server_time import add_server_time
from jobqueue_replay.sources.opening import open_source_or_dump
from jobqueue_replay.sources.source import Source
from jobqueue_tools.cli import condor_flags, options, output, schedd_options
from jobqueue_tools.cli.ad_output import AdOutput
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.option_groups import Group
from jobqueue_tools.query.listing import formats, labels, tables
from jobqueue_tools.query.listing.batches import batch_table, batches
from jobqueue_tools.query.listing.custom_table import CustomTable, summary_row
from jobqueue_tools.query.listing.print_format import PrintFormat
from jobqueue_tools.query.listing.tables import Share
from jobqueue_tools.query.queue import View, read_queue
from jobqueue_tools.selection import Selection

_CONDOR_Q = condor_flags.Dialect(
    "condor_q",
    flags="l|ong c|onstraint js|on jsonl x|ml at|tributes tot|als nob|atch ba|tch pro|gress da|g fact|ory gr|id "
    "f|ormat pr|int-format ho|ld hel|d r|un idl|e lim|it al|lusers all-users h|elp w|ide n|ame g|lobal",
    lacking="an|alyze an|alyse be|tter-analyze be|tter-analyse rev|erse-analyze unmat|chable p|ool d|irect "
    "a|ddress s|ubmitter sched|d-constraint j|obads jobs|et u|serlog slotc|onstraint sl|otads ma|chine "
    "au|tocluster group-by aaf cp|utime cur|rentrun cum|ulative-time io e|xpert hold-c|odes holdc|odes verb|ose "
    "userp|rios nouserp|rios st|ream-results deb|ug dry|-run v|ersion",
    other_names={"held": "--hold", "progress": "--batch", "all-users": "--allusers"},
    with_value=(
        "--constraint",
        "--attributes",
        "--limit",
        "--print-format",
        "--schedd",
        "--knob",
        "--name",
        "--parquet",
    ),
)
_IN_THE_GRID = syntax.expression(f"JobUniverse == {codes.GRID}")


Table = Callable[[JobTable, tables.Occasion], Iterator[str]]


class _Answer(NamedTuple):
    title: str
    now: float
    shares: Iterable[Share]
    everyone: Callable[[], Counter[CountKey]]
    name_width: int = 0


@dataclass
class _TableChoice(Group):
    totals: Annotated[bool, Option("--totals", help="Print only the totals.")] = False
    hold: Annotated[bool, Option("--hold", help="Held jobs, with their reasons.")] = False
    run: Annotated[bool, Option("--run", help="Running jobs, with their hosts.")] = False
    idle: Annotated[bool, Option("--idle", help="Idle jobs, with their requests.")] = False
    batch: Annotated[bool, Option("--batch", help="A row for each DAG, batch or cluster, with its progress.")] = False
    dag: Annotated[bool, Option("--dag", help="Each DAG's nodes under their manager, by their names.")] = False
    factory: Annotated[bool, Option("--factory", help="Late-materialization factories, in place of jobs.")] = False
    grid: Annotated[bool, Option("--grid", help="Grid jobs, with their sites.")] = False
    nobatch: Annotated[bool, Option("--nobatch", help="One row a job, which is the default.")] = False
    allusers: Annotated[bool, Option("--allusers", help="All users, which is the default.")] = False

    def __post_init__(self) -> None:
        at_most_one(hold=self.hold, run=self.run, idle=self.idle)
        at_most_one(batch=self.batch, nobatch=self.nobatch)
        at_most_one(batch=self.batch, factory=self.factory, grid=self.grid)
        at_most_one(factory=self.factory, totals=self.totals)

    def require_fit(self, form: AdOutput) -> None:
        at_most_one(csv=form.csv, parquet=form.parquet, totals=self.totals)
        at_most_one(af=form.af_modifiers, format=form.forms, print_format=form.print_format, batch=self.batch)
        if self.batch and not form.is_table:
            output.warn(["-batch counts only for a table"])

    @property
    def statuses(self) -> Collection[int]:
        return (codes.HELD,) if self.hold else codes.WITH_PROCESS if self.run else (codes.IDLE,) if self.idle else ()

    def is_summed(self, custom: PrintFormat | None) -> bool:
        if custom:
            return bool(custom.summary or custom.has_totals)
        has_totals = not (self.factory or self.grid) and (self.batch or self.dag or not (self.run or self.idle))
        return self.totals or has_totals

    def table(self, *, has_whole_clusters: bool) -> Table:
        in_order_of_rank: list[tuple[bool, Table]] = [
            (self.batch and not self.hold, partial(_batch_table, has_whole_clusters=has_whole_clusters)),
            (self.factory, tables.factory_table),
            (self.grid, tables.grid_table),
            (self.hold, tables.held_table),
            (self.dag, tables.dag_table),
            (self.run, tables.running_table),
            (self.idle, tables.idle_table),
        ]
        return next((table for is_chosen, table in in_order_of_rank if is_chosen), tables.queue_table)


class Command(schedd_options.Command):
    def respelled(self, args: list[str]) -> list[str]:
        return list(_CONDOR_Q.with_two_dashes(args))


def q(
    source: options.AnySource = None,
    names: options.Selection = None,
    constraint: options.Constraints = None,
    *,
    form: AdOutput,
    shown: _TableChoice,
    host: Annotated[str | None, Option(metavar="NAME", help="Only jobs on this execute node.")] = None,
    limit: Annotated[int | None, Option(min=0, metavar="N", help="At most this many jobs; 0 shows none.")] = None,
    target: Annotated[
        Path | None, Option(metavar="AD_FILE", help="The ad that TARGET. refers to.", readable=False)
    ] = None,
    show_secrets: Annotated[bool, Option("--show-secrets", help="Show claim ids and other secrets.")] = False,
    name: options.AccessPoint = None,
    everywhere: Annotated[bool, Option("--global", help="All schedds of this host, or of a PostgreSQL index.")] = False,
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
    shown.require_fit(form)
    custom = form.custom
    at_most_one(at=at, index=index, salvage=salvage)
    at_most_one(show_secrets=show_secrets, index=index)
    constraints = [*map(syntax.expression, constraint or ()), *(custom.constraints if custom else ())]
    machine = _target_ad(target) if target else None
    view = View(options.target(at), options.zone(log_timezone), index, salvage)
    where, names = options.source_and_names(source, names)
    constraints += [_IN_THE_GRID] if shown.grid else []
    asked = Selection(names, constraints, shown.statuses, host, shown.batch or shown.dag, shown.factory)
    where, name = options.named_schedd(where, name)
    url = options.fleet_url(where, name, at=at, index=index, salvage=salvage, log=log, show_secrets=show_secrets)
    for unfit in ({"name": name}, {"log": log}, {"index": index}):
        at_most_one(**{"global": everywhere}, **unfit)
    if everywhere and where is not None and not url:
        raise InvalidValueError("--global is for all schedds of this host, so name none")

    def read(where: StrPath, log: Path | None = None) -> _Answer:
        with open_source_or_dump(where, log) as opened:
            return _from_queue(opened, view, asked, machine, show_secrets, needs_host=bool(shown.run or custom))

    with ExitStack() as held:
        if url:
            answer = _from_fleet(held, url, name, asked, machine)
        elif everywhere:
            answer = _from_host({schedd: read(source) for schedd, source in local_sources().items()})
        else:
            answer = read(*options.given_or_local(where, log))
        shares = _limited(answer.shares, limit)
        if form.has_columns:
            form.write_columns(((share.schedd, share.jobs) for share in shares), formats.CSV_COLUMNS)
        elif shown.totals and not form.is_table:
            counted = sum((count_by_key(share.jobs) for share in shares), Counter[CountKey]())
            summary = tables.summary(counted, answer.everyone(), answer.now)
            form.print_summary(summary)
        elif not form.is_table:
            form.print_ads((share.jobs for share in shares), with_secrets=show_secrets, is_streamed=False)
        else:
            table = None if shown.totals else shown.table(has_whole_clusters=asked.has_whole_clusters and not limit)
            _print_table(
                answer._replace(shares=shares), table, custom, shown.is_summed(custom), form.line_width(less=1)
            )


def _from_queue(
    source: Source, view: View, asked: Selection, target: Any, show_secrets: bool, *, needs_host: bool
) -> _Answer:
    queue, reached = read_queue(source, view)
    output.about_reading(queue.warnings, reached)
    now = view.at if isinstance(view.at, float) else (reached and reached.time) or source.clock() or time.time()
    if not source.is_dump:
        add_server_time(queue.state, now)
    everyone = JobTable(queue.state, with_secrets=show_secrets, target=target)
    share = Share(asked.of(everyone, output.warn), tables.Occasion(now, source.host() if needs_host else None))
    return _Answer(f"Spool: {source.name}", now, [share], lambda: count_by_key(everyone))


def _from_host(answers: dict[str, _Answer]) -> _Answer:
    shares = [share._replace(schedd=name) for name, answer in answers.items() for share in answer.shares]

    def everyone() -> Counter[CountKey]:
        return sum((answer.everyone() for answer in answers.values()), Counter())

    return _Answer(f"Host: {os.uname().nodename}", time.time(), shares, everyone, max(map(len, answers)))


def _from_fleet(held: ExitStack, url: str, name: str | None, asked: Selection, target: Any) -> _Answer:
    from jobqueue_replay.index.postgres.reading import open_fleet
    from jobqueue_tools.query import fleet_index

    fleet = held.enter_context(open_fleet(url, name))
    output.warn(fleet_index.warnings_of(fleet))
    shares = fleet_index.shares(fleet, asked, target, output.warn, is_labelled=name is None)
    width = max(len(one.schedd) for one in fleet.access_points)
    return _Answer(f"Index: {f'{name} in ' if name else ''}{fleet.name}", time.time(), shares, fleet.counted, width)


def _limited(shares: Iterable[Share], limit: int | None) -> Iterator[Share]:
    """It also tells each share's warnings, once that has been shown."""
    for share in shares:
        jobs = share.jobs if limit is None else share.jobs.only(share.jobs.keys[:limit])
        yield share._replace(jobs=jobs)
        output.warn(jobs.warnings())
        if limit is not None and not (limit := limit - len(jobs)):
            return


def _batch_table(jobs: JobTable, _: tables.Occasion, *, has_whole_clusters: bool) -> Iterator[str]:
    return batch_table(batches(jobs, has_whole_clusters=has_whole_clusters))


def _print_table(
    answer: _Answer, table: Table | None, custom: PrintFormat | None, is_summed: bool, width: int | None
) -> None:
    """Without a ``table``, only the totals are printed."""
    if not custom or custom.has_title:
        print(f"\n\n-- {printable(answer.title)} @ {time.strftime('%m/%d/%y %H:%M:%S', time.localtime(answer.now))}")
    shown, column = Counter[CountKey](), labels.ScheddColumn(answer.name_width)
    by_format = custom and CustomTable(custom, is_measured=True)
    for jobs, occasion, schedd in answer.shares:
        if by_format:
            output.texts(by_format.rows(jobs if table else jobs.only([]), occasion))
        elif table and (jobs or not schedd):
            output.cut_to(column.added(schedd, table(jobs, occasion)), width)
        shown.update(count_by_key(jobs) if is_summed else ())
    if custom and custom.summary and not custom.is_unique:
        summary = tables.summary(shown, answer.everyone(), answer.now)
        output.texts(summary_row(summary, custom, tables.Occasion(answer.now)))
    elif is_summed and not (custom and custom.is_unique):
        print(("\n" if table else "") + f"Total for query: {tables.totals_line(shown)} ")
        print(f"Total for all users: {tables.totals_line(answer.everyone())}\n")


def _target_ad(path: Path) -> Any:
    from jobqueue.classad.adfile import ads_in, as_classad, read_text

    if len(ads := ads_in(read_text(path), path, json_expressions=False)) != 1:
        raise InvalidValueError(f"{path} holds {len(ads)} ads, and --target takes one")
    return as_classad(ads[0])
