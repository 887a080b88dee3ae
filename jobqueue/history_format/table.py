"""Records of a history file as a table, which answers as a queue's does. A job can be there more than once."""

import re
from collections.abc import Iterable, Iterator
from itertools import compress, repeat
from typing import cast

from jobqueue.classad import secrets
from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import UNDEFINED
from jobqueue.history_format.records import Record
from jobqueue.log import records
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.text import to_bytes

_ATTRIBUTE = re.compile(rb"\n(\S+) = ")
_SECRET = re.compile(secrets.ATTRIBUTE_PATTERN, re.IGNORECASE)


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
        texts = [record.text + b"\n" for record in self.records]
        lowered = list(map(bytes.lower, texts))
        for start in (b"\n%s = " % to_bytes(name) for name in names):
            places, skip = map(bytes.rfind, lowered, repeat(start)), len(start)
            column = [
                text[at + skip : text.find(b"\n", at + skip)] if at >= 0 else UNDEFINED
                for text, at in zip(texts, places, strict=True)
            ]
            yield cast(list[Value], column)


def _as_stored(line: bytes) -> bytes | None:
    return None if _SECRET.match(stored := line.replace(b" = ", b" ", 1)) else stored
