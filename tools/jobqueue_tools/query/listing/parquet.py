"""``--parquet``. A column's type is known only when all its values are, so the columns are collected first."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobqueue.disk import write_errors
from jobqueue.errors import UnreadableError
from jobqueue.memo import map_distinct
from jobqueue.model.table import JobTable
from jobqueue.text import to_bytes
from jobqueue_replay.plain_values import columns_of
from jobqueue_tools.query.listing.labels import SCHEDD


def write_parquet(path: Path, parts: Iterable[tuple[str | None, JobTable]], typed: list[str], *, has_ids: bool) -> int:
    """Returns the number of rows."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        message = "Parquet needs a package that is missing. Install jobqueue with its extra `parquet`"
        raise UnreadableError(message, code="missing-extra") from error
    typed = list(dict.fromkeys(typed))
    labels, columns = dict[str, list[object]]({"ID": []} if has_ids else {}), {name: list[object]() for name in typed}
    for schedd, jobs in parts:
        if schedd is not None:
            labels.setdefault(SCHEDD, []).extend([schedd] * len(jobs))
        labels.get("ID", []).extend(map(bytes.decode, jobs.keys))
        for column, found in zip(columns.values(), columns_of(jobs, typed), strict=True):
            column += found
    table = pyarrow.table({name: _array(pyarrow, column) for name, column in (labels | columns).items()})
    with write_errors(path):
        pyarrow.parquet.write_table(table, path)
    return int(table.num_rows)


def _array(pyarrow: Any, column: list[object]) -> Any:
    """A column of several kinds of value becomes text, as does one that has no value at all."""
    kinds = set(map(type, column)) - {type(None)}
    if (kinds and kinds <= {int, float}) or kinds in ({bool}, {list}):
        with suppress(pyarrow.ArrowException, OverflowError, UnicodeError):
            return pyarrow.array(column)
    if kinds <= {str}:
        return pyarrow.array(map_distinct(_as_text, column), pyarrow.string())
    return pyarrow.array(list(map(_as_text, column)), pyarrow.string())


def _as_text(value: object) -> str | None:
    if isinstance(value, str):
        return to_bytes(value).decode(errors="backslashreplace")
    return None if value is None else json.dumps(value)
