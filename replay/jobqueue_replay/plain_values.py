"""Evaluated values as Python's own types, for analysts."""

from collections.abc import Sequence

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.memo import map_distinct
from jobqueue.model.table import JobTable


def columns_of(table: JobTable, expressions: Sequence[str]) -> list[list[object]]:
    """Both undefined and error are None."""
    return [map_distinct(_decoded, column) for column in table.evaluate(*map(syntax.expression, expressions))]


def _decoded(value: Value) -> object:
    return _plain(values.decode(value))


def _plain(value: object) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, values.Expr):
        return None if str(value) == "error" else str(value)
    return value
