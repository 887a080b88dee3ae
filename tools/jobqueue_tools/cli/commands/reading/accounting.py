"""accounting."""

import os
import re
from contextlib import ExitStack
from dataclasses import asdict, astuple
from typing import Annotated

from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue.text import some_of
from jobqueue_replay.history_search.files import history_files
from jobqueue_replay.history_search.query import Query
from jobqueue_replay.times import iso
from jobqueue_tools.cli import options, output, schedd_options
from jobqueue_tools.reports.accounting import Accounts, Question, from_files

_HOURS = ("wall_hours", "cpu_hours", "core_hours", "gpu_hours")


class Command(schedd_options.Command):
    def respelled(self, args: list[str]) -> list[str]:
        """``--by`` takes the names that follow it, which no parser of options can be told."""
        words = list[str]()
        for word in args:
            is_another = words[-2:-1] == ["--by"] and re.fullmatch(r"[A-Za-z_]\w*", word) and not os.path.exists(word)
            words += ["--by", word] if is_another else [word]
        return words


def accounting(
    source: Annotated[
        str | None,
        Argument(metavar="[SOURCE]", help="Any source of `history`, and perhaps more paths.", show_default=False),
    ] = None,
    names: options.Selection = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="WHAT...", help="owner, which is the default; group, project, month, day, or any attribute."),
    ] = None,
    constraint: options.Constraints = None,
    since: options.Since = None,
    until: options.Until = None,
    name: options.AccessPoint = None,
    as_json: options.Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    log: options.Log = None,
) -> None:
    """Sum up the hours that finished jobs have used.

    A job counts once, with all its runs, for the time at which it left the queue.

    \b
    Example:
      jobqueue accounting /var/lib/condor/spool --by project month --since 2026-01-01
    """
    options.at_most_one(json=as_json, csv=csv)
    more = [word for word in names or () if options.is_a_path(word) or os.path.isfile(word)]
    where, selection = options.source_and_names(source, [word for word in names or () if word not in more])
    by = [part for word in by or ["owner"] for part in (word.split(",") if re.fullmatch(r"[\w,]+", word) else [word])]
    query = Query(selection, constraint or (), since=options.moment(since), until=options.moment(until))
    question, (where, name) = Question(by, query), options.named_schedd(where, name)
    with ExitStack() as held:
        if url := options.fleet_url(where, name, log=log):
            from jobqueue_replay.index.postgres.reading import open_fleet
            from jobqueue_tools.query.fleet_index import warnings_of
            from jobqueue_tools.reports.fleet_accounting import from_fleet

            if more:
                raise InvalidValueError(f"an index goes with no other source, such as {more[0]}")
            output.warn(warnings_of(fleet := held.enter_context(open_fleet(url, name))))
            accounts = from_fleet(fleet, question)
        else:
            sources = [options.given_or_local(where, log), *((path, None) for path in more)]
            opened = (history_files(*one, output.warn_of, epochs=False) for one in sources)
            accounts = from_files(
                [file for files in opened for file in held.enter_context(files)], question, output.warn_of
            )
    if selection and not accounts.rows():
        output.warn_of(f"there is no finished job of {some_of(selection)}")
    _render(accounts, by, as_json=as_json, csv=csv)


def _render(accounts: Accounts, by: list[str], *, as_json: bool, csv: bool) -> None:
    rows, first, last = accounts.rows(), accounts.first, accounts.last
    span = f"The history covers {iso(first)} to {iso(last)}." if first and last else "The history has no dated job."
    if as_json:
        output.document({"by": by, "first": first, "last": last, "rows": list(map(asdict, rows))})
    elif csv:
        output.csv_rows([[*by, "jobs", *_HOURS], *([*row.key, *astuple(row)[1:]] for row in rows)])
        output.tell(span)
    else:
        headings = [word.upper().replace("_", " ") for word in (*by, "jobs", *_HOURS)]
        keys = ([None if part is None else str(part) for part in row.key] for row in rows)
        cells = (
            [*key, row.jobs, *(f"{hours:,.1f}" for hours in astuple(row)[2:])]
            for key, row in zip(keys, rows, strict=True)
        )
        output.table(headings, cells, align="<" * len(by) + ">" * 5)
        output.say(span)
