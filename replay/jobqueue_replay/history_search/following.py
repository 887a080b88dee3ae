"""Reading only what is new in history files, which are renamed as they rotate."""

from collections.abc import Iterator, MutableMapping
from typing import NamedTuple

from jobqueue.history_format.records import Warn, batches
from jobqueue.history_format.table import HistoryTable
from jobqueue.log.file import LogFile

_LOOKED_AT = 1 << 12


class Place(NamedTuple):
    offset: int
    checksum: int  # of the bytes just before it


def news_in(files: list[LogFile], places: MutableMapping[int, Place], warn: Warn) -> Iterator[HistoryTable]:
    """A file is known by the checksum of its first record. One that has changed is read again from its start.

    ``places`` is brought up to date when all has been taken.
    """
    reached = {}
    for file in files:
        first = next((found[0] for found in batches(file, lambda _: None) if found), None)
        name = file.checksum(0, first.end) if first else None
        place = Place(0, 0) if name is None else places.get(name, Place(0, 0))
        offset = place.offset if place == _place(file, min(place.offset, file.size)) else 0
        for found in filter(None, batches(file, warn, start=offset)):
            yield HistoryTable(found, with_secrets=False)
            offset = found[-1].end
        if name is not None:
            reached[name] = _place(file, offset)
    places.clear()
    places.update(reached)


def _place(file: LogFile, offset: int) -> Place:
    return Place(offset, file.checksum(max(offset - _LOOKED_AT, 0), offset))
