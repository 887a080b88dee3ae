"""Records of a history file as a table, which answers as a queue's does. A job can be there more than once."""

import re
from collections.abc import Iterable, Iterator
from itertools import compress, repeat

from jobqueue.classad import secrets
from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import UNDEFINED
from jobqueue.history_format.records import Record
from jobqueue.log import records
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.text import in_any_case, to_bytes

_ATTRIBUTE = re.compile(rb"\n(\S+) = ")
_SECRET = re.compile(secrets.ATTRIBUTE_PATTERN, re.IGNORECASE)
_FEW = 4  # names, for which a search each is quicker than one pattern


class HistoryTable(JobTable):
    """Only the attributes that a question reads are ever picked out of the text."""

    def __init__(self, found: list[Record], *, with_secrets: bool) -> None:
        super().__init__(State(), [record.key for record in found], with_secrets=with_secrets)
        self.records = found

    def __iter__(self) -> Iterator[Ad]:
        for key, text, _ in self.records:
            state, setting = State(), b"\n%s %s \\1 " % (records.SET_ATTRIBUTE, key)
            state.apply(
                records.joined([records.create(key), records.Records(_ATTRIBUTE.sub(setting, text)[1:] + b"\n")])
            )
            yield state.job(key)

    def attribute_lines(self) -> Iterator[list[bytes]]:
        """Each record's attributes as ``NAME VALUE``, without its secrets."""
        for _, text, _ in self.records:
            yield list(filter(None, map(_as_stored, text.split(b"\n")[1:])))

    def kept(self, wanted: Iterable[object]) -> "HistoryTable":
        part = HistoryTable(list(compress(self.records, wanted)), with_secrets=self._with_secrets)
        part._too_large = self._too_large
        return part

    def first(self, count: int) -> "HistoryTable":
        return self.kept([True] * min(count, len(self)))

    def _pick(self, names: list[Name]) -> Iterator[list[Value]]:
        if len(names) <= _FEW:
            lowered = [text.lower() for _, text, _ in self.records]
            for start in (b"\n%s = " % to_bytes(name) for name in names):
                places = zip(self.records, map(bytes.rfind, lowered, repeat(start)), strict=True)
                yield [_rest_of_line(record.text, at + len(start)) if at >= 0 else UNDEFINED for record, at in places]
            return
        lines = _finder(tuple(names))
        rows = [{name.lower(): value for name, value in lines.findall(text)} for _, text, _ in self.records]
        for name in map(to_bytes, names):
            yield [row.get(name, UNDEFINED) for row in rows]


def _rest_of_line(text: bytes, start: int) -> Value:
    return Value(text[start : end if (end := text.find(b"\n", start)) >= 0 else None])


def _finder(names: tuple[Name, ...]) -> re.Pattern[bytes]:
    return re.compile(rb"\n(%s) = (.*+)" % b"|".join(in_any_case(to_bytes(name)) for name in names))


def _as_stored(line: bytes) -> bytes | None:
    return None if _SECRET.match(stored := line.replace(b" = ", b" ", 1)) else stored
