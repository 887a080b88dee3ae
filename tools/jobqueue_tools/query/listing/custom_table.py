"""Printing jobs by a print format."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError
from jobqueue.memo import map_distinct
from jobqueue.model.table import JobTable
from jobqueue.text import printable, to_bytes
from jobqueue_tools.query.listing import cells, formats
from jobqueue_tools.query.listing.cells import Cells
from jobqueue_tools.query.listing.print_format import Field, PrintFormat
from jobqueue_tools.query.listing.printf import Printf
from jobqueue_tools.query.listing.tables import Occasion

# PRINTAS functions. These read the attributes that they need, whatever the column's expression is.
_OF_A_JOB: dict[str, Callable[[JobTable, Occasion], Cells]] = {
    "BATCH_NAME": lambda table, _: cells.batch_names(table),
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
_GIVE_NUMBERS = ("CPU_TIME", "MEMORY_USAGE")
_PLAIN = Printf.parse("%v")


def require_known_functions(form: PrintFormat) -> None:
    known = sorted({*_OF_A_JOB, *_OF_A_NUMBER})
    if unknown := [one.function for one in form.fields if one.function and one.function not in known]:
        raise InvalidValueError(f"jobqueue has no PRINTAS {unknown[0]}; it has {', '.join(known)}")


def custom_table(table: JobTable, form: PrintFormat, at: Occasion) -> Iterator[str]:
    """Each row ends in the format's own suffix."""
    for expression in reversed(form.order):
        place = dict(zip(table.keys, map_distinct(values.as_text, table.evaluate(expression)[0]), strict=True))
        table = table.only(sorted(table.keys, key=place.__getitem__))
    start, before, after, end = form.separators.values()
    columns = []
    for number, one in enumerate(form.fields, 1):
        prefix = before if one.has_prefix and number > 1 else ""
        suffix = after if one.has_suffix and number < len(form.fields) else ""
        column = _column(table, one, at) if form.label_separator is None else _labelled(table, one, form, at)
        columns.append([prefix + cell + suffix for cell in column])
    rows = zip(*columns, strict=True)
    if form.label_separator is None and not form.has_headings:
        next(rows)
    return (start + "".join(row) + end for row in rows)


def _labelled(table: JobTable, field: Field, form: PrintFormat, at: Occasion) -> Iterator[str]:
    for text in _texts(table, field, at)[0]:
        yield field.missing[:1] if text is None else f"{field.heading}{form.label_separator}{text}"


def _column(table: JobTable, field: Field, at: Occasion) -> Iterator[str]:
    """Its heading, and its cells. As in condor_q, a cell that was not measured widens the column from there on."""
    texts, measured = _texts(table, field, at)
    own_width = int(field.form.width or 0) if field.form else 0
    width = max(len(field.heading), measured) if field.width is None else field.width or own_width
    is_left = field.is_left or field.width is None or bool(not field.width and field.form and "-" in field.form.flags)
    is_numeric = field.function in _GIVE_NUMBERS or bool(not field.function and field.form and field.form.is_numeric)
    yield field.heading.ljust(width)
    for text in texts:
        cell = _instead(field.missing, width) if text is None else text.rjust(width) if is_numeric else text
        width = max(width, len(cell)) if field.width is None else width
        cell = cell[:width] if field.truncates and width else cell
        yield cell.ljust(width) if is_left else cell.rjust(width)


def _texts(table: JobTable, field: Field, at: Occasion) -> tuple[Cells, int]:
    """Also returns the width that condor_q finds for them beforehand."""
    form, name = field.form or _PLAIN, field.function
    if name is None:
        found = form.read(table, field.expression)
        texts, is_raw = map_distinct(form.applied, found), form.letter in ("r", "R")
        widths = (
            (len(text or "") for text in set(texts)) if form.is_numeric or is_raw else map(formats.width_of, set(found))
        )
        return texts, max(widths, default=0)
    if name in _OF_A_NUMBER:
        texts = _of_numbers(_OF_A_NUMBER[name], table.evaluate(field.expression)[0])
        return texts, 11 if name == "QDATE" and any(texts) else 0
    rendered = _OF_A_JOB[name](table, at)
    if field.form and not field.form.is_numeric:
        rendered = [text and form.applied(syntax.quote(to_bytes(text))) for text in rendered]
    elif field.form and name == "MEMORY_USAGE":
        rendered = [text and form.applied(Value(text.encode())) for text in rendered]
    return rendered, max((len(text or "") for text in set(rendered)), default=0)


def _of_numbers(function: Callable[[Any], str | None], column: Sequence[Value]) -> list[str | None]:
    return map_distinct(lambda value: None if values.as_int(value) is None else function(values.decode(value)), column)


def _instead(missing: str, width: int) -> str:
    mark = printable(missing[:1].strip())
    if missing != 2 * mark or width < 3:
        return "" if len(missing) == 2 and not width else mark
    return f"[{mark * (width - 2)}]" if mark == "?" else mark * width
