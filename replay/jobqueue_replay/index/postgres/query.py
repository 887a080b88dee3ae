"""Read-only SQL on a fleet's index."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.types.string import TextLoader

from jobqueue.errors import InvalidValueError, RefusedError, UnreadableError
from jobqueue_replay.index.postgres.reading import Fleet, snapshot
from jobqueue_replay.index.postgres.server import Server

# A read-only transaction is not enough: COPY writes files in one.
_FIRST_WORD = re.compile(r"(?:[\s(]|--.*|/\*(?:(?!/\*|\*/)[\s\S])*\*/)*+(\w*)")
_QUERIES = ("select", "with", "values", "table", "explain", "show")
_AS_THEY_ARE = ("bool", "int2", "int4", "int8", "float4", "float8", "numeric", "json", "jsonb", "bytea")
_REFUSAL = "`sql` only reads; this query would change something"


@contextmanager
def answer(url: str, sql: str, warn: Callable[[list[str]], None]) -> Iterator[tuple[list[str], Iterator[Any]]]:
    """The names of the columns, and the rows."""
    with snapshot(server := Server(url)) as connection:
        if (word := _FIRST_WORD.match(sql)) and word[1].lower() not in _QUERIES:
            raise RefusedError(f"`sql` only reads, so a query starts with {', '.join(_QUERIES)}", code="read-only")
        with suppress(UnreadableError):
            points = Fleet(connection, server.name, None).access_points
            warn([f"{one.schedd} is {one.staleness}" for one in points if one.stale])
        cursor = connection.cursor()
        for kind in (kind for kind in psycopg.postgres.types if kind.name not in _AS_THEY_ARE):
            cursor.adapters.register_loader(kind.oid, TextLoader)
        try:
            # As a prepared statement, which cannot hold a second one that ends the transaction.
            cursor.execute(sql, prepare=True)
        except psycopg.errors.ReadOnlySqlTransaction:
            raise RefusedError(_REFUSAL, code="read-only") from None
        except (psycopg.OperationalError, psycopg.errors.InsufficientPrivilege):
            raise
        except (psycopg.Error, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            raise InvalidValueError(f"{cause}, in: {sql}", code="bad-query") from None
        yield [column.name for column in cursor.description or ()], (list(map(_plain, row)) for row in cursor)


def _plain(cell: object) -> object:
    """Returns the value in a form that JSON can hold."""
    if isinstance(cell, list):
        return list(map(_plain, cell))
    if isinstance(cell, Decimal):
        cell = int(cell) if cell.is_finite() and cell.as_tuple().exponent == 0 else float(cell)
    return str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell
