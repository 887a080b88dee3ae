"""Printing jobs by a print format."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError
from jobqueue.log import records
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.text import printable, to_bytes, to_text
from jobqueue_tools.query.listing import cells, formats
from jobqueue_tools.query.listing.cells import Cells
from jobqueue_tools.query.listing.print_format import Field, PrintFormat
from jobqueue_tools.query.listing.printf import Printf
from jobqueue_tools.query.listing.tables import Occasion

# PRINTAS functions. These read the attributes that they need, whatever the column's expression is.
_OF_A_JOB: dict[str, Callable[[JobTable, Occasion], Cells]] = {
    "BATCH_NAME": lambda table, _: cells.batch_names(table),
    "BUFFER_IO_MISC": lambda table, _: cells.transfers(table),
    "CPU_TIME": lambda table, at: map_distinct(cells.duration, cells.run_seconds(table, at.now)),
    "DAG_OWNER": lambda table, _: cells.strings(table, "Owner"),
    "GRID_JOB_ID": lambda table, _: cells.grid_ids(table),
    "GRID_RESOURCE": lambda table, _: cells.grid_sites(table),
    "GRID_STATUS": lambda table, _: cells.grid_statuses(table),
    "JOB_COMMAND": lambda table, _: cells.commands(table),
    "JOB_DESCRIPTION": lambda table, _: cells.descriptions(table),
    "JOB_ID": lambda table, _: [key.decode() for key in table.keys],
    "JOB_STATUS": lambda table, at: cells.status_letters(table, at.now),
    "MEMORY_USAGE": lambda table, _: cells.megabytes(table),
    "OWNER": lambda table, _: cells.strings(table, "Owner"),
    "REMOTE_HOST": lambda table, at: cells.hosts(table, at.access_point),
}
_OF_A_NUMBER: dict[str, Callable[[Any], str | None]] = {
    "DATE": lambda number: cells.date(int(number)),
    "QDATE": lambda number: cells.date(int(number)),
    "JOB_FACTORY_MODE": lambda number: cells.factory_mode(int(number)),
    "JOB_STATUS_RAW": lambda number: cells.status_word(int(number)),
    "JOB_UNIVERSE": lambda number: cells.universe_name(int(number)),
    "LOAD_AVG": lambda number: f"{number:.3f}",
    "READABLE_BYTES": cells.readable,
    "READABLE_KB": lambda number: cells.readable(number * 2**10),
    "READABLE_MB": lambda number: cells.readable(number * 2**20),
    "RUNTIME": lambda number: cells.duration(int(number)),
    "TIME": lambda number: cells.duration(int(number)),
}
_OF_A_LIST: dict[str, Callable[[Any], str | None]] = {
    "MEMBER_COUNT": lambda value: None if (items := _members(value)) is None else str(len(items)),
    "STRINGS_FROM_LIST": lambda value: (
        ", ".join(one for one in value if type(one) is str) if type(value) is list else None
    ),
    "UNIQUE": lambda value: None if (items := _members(value)) is None else ", ".join(sorted(set(items))),
}
_GIVE_NUMBERS = ("CPU_TIME", "MEMBER_COUNT", "MEMORY_USAGE")
_MOST_IDS = 2  # of a group, that are shown
_PLAIN = Printf.parse("%v")


def require_known_functions(form: PrintFormat) -> None:
    known = sorted({*_OF_A_JOB, *_OF_A_NUMBER, *_OF_A_LIST})
    if unknown := [one.function for one in (*form.fields, *form.summary) if one.function and one.function not in known]:
        raise InvalidValueError(f"jobqueue has no PRINTAS {unknown[0]}; it has {', '.join(known)}")


class CustomTable:
    """It keeps its columns' widths from one part of the jobs to the next.

    Jobs that are streamed cannot be measured first. Then a cell widens its column from there on, as in HTCondor.
    """

    def __init__(self, form: PrintFormat, *, is_measured: bool) -> None:
        self._form, self._is_measured = form, is_measured
        self._widths = [one.width for one in form.fields]
        self._owes_headings = form.has_headings and form.label_separator is None

    def rows(self, table: JobTable, at: Occasion) -> Iterator[str]:
        """Each ends in the format's own suffix."""
        if not (form := self._form).fields:
            return
        table = _groups(table, form) if form.is_unique else table
        for expression in reversed(form.order):
            place = dict(zip(table.keys, map_distinct(values.as_text, table.evaluate(expression)[0]), strict=True))
            table = table.only(sorted(table.keys, key=place.__getitem__))
        start, before, after, end = form.separators.values()
        columns = []
        for number, one in enumerate(form.fields):
            prefix = before if one.has_prefix and number else ""
            suffix = after if one.has_suffix and number + 1 < len(form.fields) else ""
            columns.append([prefix + cell + suffix for cell in self._column(table, number, at)])
        self._owes_headings = False
        yield from (start + "".join(row) + end for row in zip(*columns, strict=True))

    def _column(self, table: JobTable, number: int, at: Occasion) -> Iterator[str]:
        field, width = self._form.fields[number], self._widths[number]
        texts, sizes = _texts(table, field, at)
        if field.widens and self._is_measured:
            width = max([width, *sizes])
        if self._owes_headings:
            yield field.heading.ljust(width)
        is_numeric = field.function in _GIVE_NUMBERS or bool(field.form and field.form.is_numeric)
        for text, size in zip(texts, sizes, strict=True):
            width = max(width, size) if field.widens else width
            cell = _instead(field.missing, width) if text is None else text.rjust(width) if is_numeric else text
            width = max(width, len(cell)) if field.widens else width
            cell = cell[:width] if field.truncates and width else cell
            yield cell.ljust(width) if field.is_left else cell.rjust(width)
        self._widths[number] = width


def summary_row(summary: JobTable, form: PrintFormat, at: Occasion) -> Iterator[str]:
    """Its columns have nothing between them."""
    own = PrintFormat(form.summary)
    own.separators["FIELDPREFIX"] = ""
    return CustomTable(own, is_measured=False).rows(summary, at)


def _groups(table: JobTable, form: PrintFormat) -> JobTable:
    """The first job of each kind, with JobCount and JobIds."""
    names = sorted({name for one in form.fields for name in syntax.references(one.expression) or ()})
    groups, state = defaultdict[object, list[Key]](list), State(table.state)
    for key, *kind in zip(table.keys, *table.raw(*names), strict=True):
        groups[tuple(kind)].append(key)
    for jobs in groups.values():
        ids = b" ".join(jobs if len(jobs) <= _MOST_IDS else (jobs[0], b"...", jobs[-1]))
        state.apply(records.changes(jobs[0], {"JobCount": values.encode(len(jobs)), "JobIds": syntax.quote(ids)}))
    return JobTable(state, [jobs[0] for jobs in groups.values()])


def _members(value: object) -> list[str] | None:
    if isinstance(value, list):
        return [one if isinstance(one, str) else to_text(values.encode(one)) for one in value]
    return value.replace(",", " ").split() if isinstance(value, str) else None


def _texts(table: JobTable, field: Field, at: Occasion) -> tuple[Cells, list[int]]:
    """Also returns the width that HTCondor expects of each, before it has been formatted."""
    form, name = field.form or _PLAIN, field.function
    if name is None:
        found = form.read(table, field.expression)
        texts = map_distinct(form.applied, found)
        is_exact = form.is_numeric or form.letter in ("r", "R")
        sizes = _sizes(texts) if is_exact else map_distinct(formats.width_of, found)
        return texts, [0 if text is None else size for text, size in zip(texts, sizes, strict=True)]
    if name in _OF_A_NUMBER:
        rendered = _of_numbers(_OF_A_NUMBER[name], table.evaluate(field.expression)[0])
    elif function := _OF_A_LIST.get(name):
        rendered = map_distinct(
            lambda value: (text := function(values.decode(value))) and printable(text),
            table.evaluate(field.expression)[0],
        )
    else:
        rendered = list(_OF_A_JOB[name](table, at))
    sizes = _sizes(rendered)
    if name in _OF_A_NUMBER:  # these take the place of a format
        return rendered, sizes if name == "QDATE" else [0] * len(rendered)
    if field.form and not form.is_numeric:
        rendered = [None if text is None else form.applied(syntax.quote(to_bytes(text))) for text in rendered]
    elif field.form and name == "MEMORY_USAGE":
        rendered = [text and form.applied(Value(text.encode())) for text in rendered]
    return rendered, sizes


def _sizes(texts: Cells) -> list[int]:
    return [len(text or "") for text in texts]


def _of_numbers(function: Callable[[Any], str | None], column: Sequence[Value]) -> list[str | None]:
    return map_distinct(lambda value: None if values.as_int(value) is None else function(values.decode(value)), column)


def _instead(missing: str, width: int) -> str:
    mark = printable(missing[:1].strip())
    if missing != 2 * mark or width < 3:
        return "" if len(missing) == 2 and not width else mark
    return f"[{mark * (width - 2)}]" if mark == "?" else mark * width
