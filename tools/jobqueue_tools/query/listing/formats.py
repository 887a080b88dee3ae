"""``-af``, ``-long``, ``-json``, ``-jsonl``, ``-xml`` and ``--csv``."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from html import escape
from itertools import accumulate, chain, islice

from jobqueue.classad import syntax, values
from jobqueue.classad.jsonform import json_string, json_text
from jobqueue.classad.types import Name, Value
from jobqueue.classad.xmlform import xml_text
from jobqueue.memo import map_distinct
from jobqueue.model.ad import renderer
from jobqueue.model.table import JobTable
from jobqueue.text import printable, to_text

MODIFIERS = "jhlrtVgn,"
CSV_COLUMNS = ["Owner", "JobStatus", "JobUniverse", "QDate", "RemoteHost", "Cmd", "HoldReason"]
_NAME = re.compile(rb"[A-Za-z_]\w*")
_WIDTH_OF_A_REAL = 21  # condor_q measures one in a longer spelling than it prints
_json_name = lru_cache(maxsize=4096)(json_string)


def autoformat(tables: Iterable[JobTable], typed: list[str], modifiers: str, *, is_measured: bool) -> Iterator[str]:
    """Rows that are streamed cannot be measured first, and start as wide as their headings."""
    expressions, labels = [syntax.expression(text) for text in typed], list(map(printable, typed))
    raw, has_headings = "r" in modifiers, "h" in modifiers
    show = _quoted if raw or "V" in modifiers else _plain
    labels[:0] = [" ID" if has_headings else "ID"] if "j" in modifiers else []
    between = _last_of(modifiers, {"n": "\n", ",": ","}, "") + _last_of(modifiers, {"g": "", "t": "\t"}, " ")
    widths = [0] * len(labels)
    for number, table in enumerate(tables):
        found = [as_written(table, one) for one in expressions] if raw else table.evaluate(*expressions)
        ids = [list(map(bytes.decode, table.keys))] if "j" in modifiers else []
        if ids and has_headings and "l" in modifiers:  # the one label that HTCondor keeps beside headings
            ids = [[f"ID = {job}" for job in ids[0]]]
        columns = [*ids, *(map_distinct(show, column) for column in found)]
        if has_headings:
            expected = [list(map(len, column)) for column in ids]
            expected += [map_distinct(len if raw else width_of, column) for column in found]
            widths = [max(sizes, default=0) for sizes in expected] if is_measured else widths
            if not number:
                columns = [[label, *column] for label, column in zip(labels, columns, strict=True)]
                expected = [[0, *sizes] for sizes in expected]
            columns = list(map(_padded, columns, expected, widths))
            widths = [size_of(column[-1]) if column else width for column, width in zip(columns, widths, strict=True)]
        elif "l" in modifiers:
            columns = [[f"{label} = {cell}" for cell in column] for label, column in zip(labels, columns, strict=True)]
        rows = map(between.join, zip(*columns, strict=True))
        yield from ("\n" + row for row in rows) if "g" in modifiers else rows


def _last_of(modifiers: str, meanings: dict[str, str], default: str) -> str:
    return next((meanings[one] for one in reversed(modifiers) if one in meanings), default)


def whole_form(as_json: bool, jsonl: bool, xml: bool) -> Callable[[Iterable[JobTable], list[str], bool], Iterator[str]]:
    return json_form if as_json else json_lines if jsonl else xml_form if xml else long_form


def long_form(tables: Iterable[JobTable], only: list[str], with_secrets: bool) -> Iterator[str]:
    return map("".join, _members(tables, _long_line, only, with_secrets))


def json_form(tables: Iterable[JobTable], only: list[str], with_secrets: bool) -> Iterator[str]:
    is_first = True
    for members in map(",\n".join, _members(tables, _json_member, only, with_secrets)):
        yield f"{'[' if is_first else ','}\n{{\n{members}\n}}"
        is_first = False
    yield "[]" if is_first else "]"


def json_lines(tables: Iterable[JobTable], only: list[str], with_secrets: bool) -> Iterator[str]:
    for members in _members(tables, _json_member_in_line, only, with_secrets):
        yield "{" + ",".join(members) + "}"


def xml_form(tables: Iterable[JobTable], only: list[str], with_secrets: bool) -> Iterator[str]:
    yield '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>'
    for members in _members(tables, _xml_member, only, with_secrets):
        yield "<c>\n" + "".join(members) + "</c>"
    yield "</classads>"


def csv_rows(table: JobTable, typed: list[str]) -> Iterator[Sequence[object]]:
    """Strings as ``str``; numbers as they are, since a spreadsheet may keep their sign."""
    yield ["ID", *typed]
    columns = table.evaluate(*(syntax.expression(text) for text in typed))
    yield from zip(map(bytes.decode, table.keys), *(map_distinct(_cell, column) for column in columns), strict=True)


def _members(
    tables: Iterable[JobTable], render: Callable[[Name, Value], str], only: list[str], with_secrets: bool
) -> Iterator[Iterable[str]]:
    def if_wanted(name: Name, value: Value) -> str:
        return render(wanted[name.lower()], value) if name.lower() in wanted else ""

    wanted = {name.lower(): name for name in only}
    return map(renderer(if_wanted if only else render, with_secrets=with_secrets), chain.from_iterable(tables))


def _long_line(name: Name, value: Value) -> str:
    return printable(f"{name} = {to_text(values.tidy(value))}") + "\n"


def _json_member(name: Name, value: Value) -> str:
    return f"  {_json_name(name)}: {json_text(value)}"


def _json_member_in_line(name: Name, value: Value) -> str:
    return re.sub(r"\n *", "", f"{_json_name(name)}:{json_text(value)}")


def _xml_member(name: Name, value: Value) -> str:
    return f'    <a n="{printable(escape(name))}">{xml_text(value)}</a>\n'


def is_a_name(expression: Value) -> bool:
    return bool(_NAME.fullmatch(expression) and syntax.references(expression))


def as_written(table: JobTable, expression: Value) -> Sequence[Value]:
    if is_a_name(expression):
        return table.raw(expression.decode())[0]
    return [syntax.unparsed(syntax.tree(expression))] * len(table)


def _plain(value: Value) -> str:
    return printable(values.as_text(value))


def _quoted(value: Value) -> str:
    return printable(to_text(values.tidy(value)))


def _padded(cells: list[str], expected: list[int], width: int) -> list[str]:
    """As in condor_q, a cell that overflows widens its column from there on."""
    sizes = map_distinct(size_of, cells)
    rooms = islice(accumulate(map(max, sizes, expected), max, initial=width), 1, None)
    return [cell + " " * (room - size) for cell, size, room in zip(cells, sizes, rooms, strict=True)]


def size_of(cell: str) -> int:
    """condor_q counts bytes."""
    return len(cell.encode())


def width_of(value: Value) -> int:
    decoded = values.decode(value)
    if isinstance(decoded, float):
        sign = 1 if decoded < 0 else 0
        return _WIDTH_OF_A_REAL + sign if decoded else len("0.0")
    return size_of(_plain(value)) if isinstance(decoded, str | int) else 0


def _cell(value: Value) -> object:
    decoded = values.decode(value)
    return decoded if decoded is None or type(decoded) in (int, float) else values.as_text(value)
