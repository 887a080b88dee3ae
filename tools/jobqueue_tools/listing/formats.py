"""``-af``, ``-long``, ``-json`` and ``--csv``."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

from jobqueue.classad import syntax, values
from jobqueue.classad.jsonform import json_string, json_text
from jobqueue.classad.types import Name, Value
from jobqueue.memo import map_distinct
from jobqueue.model.table import JobTable
from jobqueue.text import printable, to_text

MODIFIERS = "jhlrtVgn,"
CSV_COLUMNS = ["Owner", "JobStatus", "JobUniverse", "QDate", "RemoteHost", "Cmd", "HoldReason"]
_NAME = re.compile(rb"[A-Za-z_]\w*")
_WIDTH_OF_A_REAL = 21  # condor_q measures one in a longer spelling than it prints


def autoformat(table: JobTable, typed: list[str], modifiers: str) -> Iterable[str]:
    expressions = [syntax.expression(text) for text in typed]
    raw = "r" in modifiers
    found = [_as_written(table, one) for one in expressions] if raw else table.evaluate(*expressions)
    show = _quoted if raw or "V" in modifiers else _plain
    labels, columns = list(map(printable, typed)), [map_distinct(show, column) for column in found]
    widths = [max(map(len if raw else _width, set(column)), default=0) for column in found if "h" in modifiers]
    if "j" in modifiers:
        labels.insert(0, " ID" if "h" in modifiers else "ID")
        columns.insert(0, list(map(bytes.decode, table.keys)))
        widths.insert(0, max(map(len, columns[0]), default=0))
    if "h" in modifiers:
        columns = [
            _padded([label, *column], width) for label, column, width in zip(labels, columns, widths, strict=True)
        ]
    elif "l" in modifiers:
        columns = [[f"{label} = {cell}" for cell in column] for label, column in zip(labels, columns, strict=True)]
    after = "\n" if "n" in modifiers else "," if "," in modifiers else ""
    before = "" if "g" in modifiers else "\t" if "t" in modifiers else " "
    rows = map((after + before).join, zip(*columns, strict=True))
    return ("\n" + row for row in rows) if "g" in modifiers else rows


def long_form(table: JobTable, only: list[str], with_secrets: bool) -> Iterator[str]:
    for attributes in _attributes(table, only, with_secrets):
        yield "".join(map(_long_line, attributes))


def json_form(table: JobTable, only: list[str], with_secrets: bool) -> Iterator[str]:
    for number, attributes in enumerate(_attributes(table, only, with_secrets)):
        yield ("," if number else "[") + "\n{\n" + ",\n".join(map(_json_member, attributes)) + "\n}"
    yield "]" if len(table) else "[]"


def csv_rows(table: JobTable, typed: list[str]) -> Iterator[Sequence[object]]:
    """Strings as ``str``; numbers as they are, since a spreadsheet may keep their sign."""
    yield ["ID", *typed]
    columns = table.evaluate(*(syntax.expression(text) for text in typed))
    yield from zip(map(bytes.decode, table.keys), *(map_distinct(_cell, column) for column in columns), strict=True)


def _attributes(table: JobTable, only: list[str], with_secrets: bool) -> Iterator[list[tuple[Name, Value]]]:
    wanted = {name.lower(): name for name in only}
    for job in table:
        found = job.attributes(with_secrets=with_secrets)
        yield [
            (wanted.get(name) or found[name][0], found[name][1]) for name in sorted(found) if not only or name in wanted
        ]


@lru_cache(maxsize=8192)
def _long_line(attribute: tuple[Name, Value]) -> str:
    return printable(f"{attribute[0]} = {to_text(values.tidy(attribute[1]))}") + "\n"


@lru_cache(maxsize=8192)
def _json_member(attribute: tuple[Name, Value]) -> str:
    return f"  {json_string(attribute[0])}: {json_text(attribute[1])}"


def _as_written(table: JobTable, expression: Value) -> Sequence[Value]:
    if _NAME.fullmatch(expression) and syntax.references(expression):
        return table.raw(expression.decode())[0]
    return [syntax.unparsed(syntax.tree(expression))] * len(table)


def _plain(value: Value) -> str:
    return printable(values.as_text(value))


def _quoted(value: Value) -> str:
    return printable(to_text(values.tidy(value)))


def _padded(cells: list[str], width: int) -> list[str]:
    """As in condor_q, a cell that overflows widens its column from there on."""
    return list(map(str.ljust, cells, accumulate(map(len, cells), max, initial=width)))


def _width(value: Value) -> int:
    decoded = values.decode(value)
    if isinstance(decoded, float):
        sign = 1 if decoded < 0 else 0
        return _WIDTH_OF_A_REAL + sign if decoded else len("0.0")
    return len(_plain(value)) if isinstance(decoded, str | int) else 0


def _cell(value: Value) -> object:
    decoded = values.decode(value)
    return decoded if decoded is None or type(decoded) in (int, float) else values.as_text(value)
