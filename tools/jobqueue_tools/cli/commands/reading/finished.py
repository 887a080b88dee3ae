"""history."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from typing import Annotated

from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue.history_format.table import HistoryTable
from jobqueue.model.table import JobTable
from jobqueue.text import to_text
from jobqueue_replay.history_search.files import history_files
from jobqueue_replay.history_search.query import Query, answer
from jobqueue_replay.nodes import OF_A_FINISHED_JOB
from jobqueue_replay.times import parse_moment
from jobqueue_tools.cli import condor_flags, options, output, schedd_options
from jobqueue_tools.cli.ad_output import AdOutput
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.query.listing import labels, tables
from jobqueue_tools.query.listing.custom_table import CustomTable
from jobqueue_tools.query.listing.print_format import PrintFormat
from jobqueue_tools.selection import are_on

_CONDOR_HISTORY = condor_flags.Dialect(
    "condor_history",
    flags="l|ong c|onstraint js|on jsonl xml at|tributes h|elp lim|it m|atch scan|limit forw|ards b|ackwards "
    "com|pletedsince since e|pochs f|ile form|at pr|int-format w|ide n|ame u|serlog",
    lacking="p|ool local startd search dir|ectory type extract stream|-results transfer-history aaf deb|ug v|ersion",
    other_names={"match": "--limit", "since": "--stop-at", "userlog": "--file"},
    with_value="--constraint --attributes --limit --scanlimit --completedsince --stop-at --file --print-format "
    "--schedd --knob --name --parquet".split(),
)
_CSV_COLUMNS = ["Owner", "JobStatus", "QDate", "CompletionDate", "ExitCode", "LastRemoteHost", "Cmd"]


class Command(schedd_options.Command):
    def respelled(self, args: list[str]) -> list[str]:
        return list(_CONDOR_HISTORY.with_two_dashes(args))


def history(
    source: Annotated[
        str | None,
        Argument(
            metavar="[SOURCE]",
            help="A spool, a file of finished jobs or a folder of such, a job event log, a snapshot, a backup "
            "repository or a postgresql:// index. By default, the local HTCondor's.",
            show_default=False,
        ),
    ] = None,
    names: options.Selection = None,
    constraint: options.Constraints = None,
    host: Annotated[str | None, Option(metavar="NAME", help="Only jobs that last ran on this execute node.")] = None,
    since: options.Since = None,
    until: options.Until = None,
    completedsince: Annotated[
        str | None, Option(metavar="TIME", help="Stop at the first job that completed by then.")
    ] = None,
    stop_at: Annotated[
        str | None, Option(metavar="JOB | EXPR", help="Stop at the first such job; condor_history's -since.")
    ] = None,
    limit: Annotated[
        int | None, Option(min=0, metavar="N", help="At most this many jobs, or all for 0; also -match.")
    ] = None,
    scanlimit: Annotated[int | None, Option(min=0, metavar="N", help="Read at most this many records.")] = None,
    forwards: Annotated[bool, Option("--forwards/--backwards", help="Oldest first, or newest.")] = False,
    epochs: Annotated[bool, Option("--epochs", help="A record for each run, from JOB_EPOCH_HISTORY.")] = False,
    *,
    form: AdOutput,
    file: Annotated[str | None, Option(hidden=True)] = None,
    name: options.AccessPoint = None,
    log: options.Log = None,
) -> None:
    """List the jobs that have left the queue, as condor_history does.

    condor_history's flags can be written with one dash or two. But its -since takes a job, and --since a time.

    \b
    Example:
      jobqueue history /var/lib/condor/spool --host node17 --since 1d -af:j Owner ExitCode
    """
    custom = form.custom
    at_most_one(completedsince=completedsince, stop_at=stop_at)
    if file and not isinstance(source, str | None):
        raise InvalidValueError("--file cannot go with --schedd or --knob; name the source without it")
    where, names = (
        (file, [*filter(None, [source]), *(names or ())]) if file else options.source_and_names(source, names)
    )
    where, name = options.named_schedd(where, name)
    query = Query(
        names,
        [*(constraint or ()), *map(to_text, custom.constraints if custom else ())],
        since=options.moment(since),
        until=options.moment(until),
        stop_at=stop_at if completedsince is None else f"CompletionDate <= {int(parse_moment(completedsince))}",
        limit=limit or None,
        scan_limit=scanlimit,
        forwards=forwards,
        keeps=None if host is None else lambda table: are_on(table, host, *OF_A_FINISHED_JOB),
    )
    query.require_valid()
    with ExitStack() as held:
        width = 0
        if url := options.fleet_url(where, name, epochs=epochs, log=log):
            from jobqueue_replay.index.postgres.reading import open_fleet
            from jobqueue_tools.query import fleet_index

            output.warn(fleet_index.warnings_of(fleet := held.enter_context(open_fleet(url, name))))
            found = fleet_index.finished(fleet, query, host, output.warn, is_labelled=name is None)
            width = 0 if name else max(len(one.schedd) for one in fleet.access_points)
        else:
            files = held.enter_context(
                history_files(*options.given_or_local(where, log), output.warn_of, epochs=epochs, of_events=True)
            )
            found = answer(files, query, output.warn_of)
        found = chain([HistoryTable([], with_secrets=False)], found)  # the headings come even without a job
        if form.has_columns:
            form.write_columns(_by_schedd(found) if width else ((None, table) for table in found), _CSV_COLUMNS)
        elif not form.is_table:
            form.print_ads(found, with_secrets=False, is_streamed=True)
        elif custom:
            output.texts(_by_print_format(found, custom))
        elif width:
            column = labels.ScheddColumn(width)
            output.lines([column.row("SCHEDD", tables.HISTORY_HEADING)])
            for table in found:
                schedds = map(str, table.strings(labels.SCHEDD)[0])
                output.cut_to(map(column.row, schedds, tables.history_rows(table)), form.line_width(less=0))
        else:
            rows = chain([tables.HISTORY_HEADING], chain.from_iterable(map(tables.history_rows, found)))
            output.cut_to(rows, form.line_width(less=0))


def _by_schedd(found: Iterable[HistoryTable]) -> Iterator[tuple[str | None, HistoryTable]]:
    for table in found:
        for schedd, run in groupby(zip(*table.strings(labels.SCHEDD), table.records, strict=True), itemgetter(0)):
            yield schedd, HistoryTable([record for _, record in run], with_secrets=False)


def _by_print_format(found: Iterable[JobTable], form: PrintFormat) -> Iterator[str]:
    """Records are streamed, so they cannot be sorted."""
    printer = CustomTable(replace(form, order=[], has_headings=True), is_measured=False)  # as condor_history has it
    for table in found:
        yield from printer.rows(table, tables.Occasion(time.time()))
