"""index and sql."""

import sys
from math import inf
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue.text import counted, to_text
from jobqueue_replay.sources.opening import open_source
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.inspecting.indexing import build_index

_DATABASE = Argument(metavar="DB", help="The index, an SQLite file.", readable=False, show_default=False)


def index(
    source: options.LocalSource = None,
    database: Annotated[Path | None, _DATABASE] = None,
    rebuild: Annotated[bool, Option("--rebuild", help="Forget what the index holds, and start afresh.")] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Build an SQLite index of jobs and events, or catch it up.

    \b
    Example:
      jobqueue index /var/lib/condor/spool queue.db
    """
    where, database = options.source_and_file(source, database, "the index")
    with open_source(*options.given_or_local(where, log)) as opened:
        update, jobs = build_index(opened, database, options.zone(log_timezone), rebuild=rebuild, dry_run=dry_run)
    output.warn(update.warnings)
    if as_json:
        output.document(
            {"position": update.position.to_json(), "jobs": jobs, "new_events": update.events, "dry_run": dry_run}
        )
    else:
        news = f"{counted(jobs, 'job')} at position {update.position}, and {counted(update.events, 'new event')}"
        output.say(f"{database} {'would hold' if dry_run else 'holds'} {news}.")


def sql(
    database: Annotated[Path, _DATABASE],
    query: Annotated[str, Argument(metavar="QUERY", help="Over jobs, job_attributes, finished_jobs, events and more.")],
    as_json: options.Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Run a read-only SQL query on an index.

    \b
    Example:
      jobqueue sql queue.db 'select Owner, count(*) from jobs group by 1'
    """
    from jobqueue_replay.index.query import answer

    at_most_one(json=as_json, csv=csv)
    with answer(database, query) as (columns, found):
        rows = [[to_text(cell) if isinstance(cell, bytes) else cell for cell in row] for row in found]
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
