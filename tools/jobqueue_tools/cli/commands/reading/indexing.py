"""index and sql."""

import json
import sys
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue.text import counted, to_text
from jobqueue_replay.servers import is_server
from jobqueue_tools.cli import messages, options, output
from jobqueue_tools.cli.options import at_most_one

if TYPE_CHECKING:
    from jobqueue_replay.index.catching_up import Update

_DATABASE = Argument(metavar="DB", help="The index: an SQLite file, or a postgresql:// URL.", show_default=False)


def index(
    source: options.LocalSource = None,
    database: Annotated[str | None, _DATABASE] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The access point's name in PostgreSQL.")] = None,
    follow: Annotated[bool, Option("--follow", help="Keep it up to date, until stopped.")] = False,
    keep_for: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help="From now on, PostgreSQL keeps all access points' events and finished jobs this long, or `forever`.",
        ),
    ] = None,
    rebuild: Annotated[bool, Option("--rebuild", help="Forget what the index holds, and start afresh.")] = False,
    supersede: Annotated[
        bool, Option("--supersede", help="Go on with another queue or an earlier copy, and keep the past.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Build an index of jobs and events in SQLite or PostgreSQL, or catch it up.

    \b
    Example:
      jobqueue index /var/lib/condor/spool queue.db
      jobqueue index /var/lib/condor/spool postgresql://db.example.org/jobs --name ap1 --follow
    """
    from jobqueue_tools.indexer import following
    from jobqueue_tools.indexer.writer import Order, Writer, index_once

    def tell(update: "Update", writer: Writer) -> None:
        if as_json:
            counts = {"jobs": writer.jobs, "new_events": update.events, "dry_run": dry_run}
            print(json.dumps({"position": update.position.to_json(), **counts}, indent=None if follow else 2))
        else:
            jobs, events = counted(writer.jobs, "job"), counted(update.events, "new event")
            holds = "would hold" if dry_run else "holds"
            output.say(f"{writer.name} {holds} {jobs} at position {update.position}, and {events}.")
        sys.stdout.flush()

    at_most_one(follow=follow, dry_run=dry_run)
    at_most_one(rebuild=rebuild, supersede=supersede)
    if database is None and is_server(source):
        source, database = None, source
    where, file = options.source_and_file(source, None if database is None else Path(database), "the index")
    seconds = inf if keep_for == "forever" else options.duration(keep_for)
    where, log = options.given_or_local(where, log)
    target = database if database and is_server(database) else str(file)
    order = Order(where, log, target, options.zone(log_timezone), name, seconds, rebuild, supersede, dry_run)
    if follow:
        with messages.shown():
            following.follow(order, tell)
    else:
        update, writer = index_once(order)
        output.warn(update.warnings)
        tell(update, writer)


def sql(
    database: Annotated[str, _DATABASE],
    query: Annotated[str, Argument(metavar="QUERY", help="Over jobs, job_attributes, finished_jobs, events and more.")],
    as_json: options.Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Run a read-only SQL query on an index.

    \b
    Example:
      jobqueue sql queue.db 'select Owner, count(*) from jobs group by 1'
    """
    at_most_one(json=as_json, csv=csv)
    if is_server(database):
        from jobqueue_replay.index.postgres import query as postgres

        answer = postgres.answer(database, query, output.warn)
    else:
        from jobqueue_replay.index.sqlite import query as sqlite

        answer = sqlite.answer(Path(database), query)
    with answer as (columns, found):
        rows = [[_cell(cell, as_json=as_json) for cell in row] for row in found]
    if as_json:
        if len(set(columns)) < len(columns):
            raise InvalidValueError(
                "--json needs a name of its own for each column; give them with AS", code="bad-query"
            )
        finite = ([str(cell) if cell in (inf, -inf) else cell for cell in row] for row in rows)
        output.document([dict(zip(columns, row, strict=True)) for row in finite])
    elif csv:
        output.csv_rows([columns, *rows])
    else:
        texts = ([None if cell is None else str(cell) for cell in row] for row in rows)
        output.table(columns, texts, align="<" * len(columns), fitted=sys.stdout.isatty())


def _cell(cell: object, *, as_json: bool) -> object:
    if isinstance(cell, dict | list) and not as_json:
        return json.dumps(cell, ensure_ascii=False, default=to_text)
    return to_text(cell) if isinstance(cell, bytes) else cell
