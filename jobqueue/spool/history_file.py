"""The ``history`` file, where jobs go when they leave the queue."""

import io
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from itertools import chain
from math import inf
from pathlib import Path
from typing import NamedTuple

from jobqueue import disk, forks
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.spool.layout import Spool, with_rotated

_BANNER = re.compile(rb"\n\*\*\*.*+(?=\n)")
_ID = re.compile(rb"ClusterId = (\d{1,10}) ProcId = (\d{1,10})")
_OF_A_DEPARTURE = (b"JobStatus = ", b"EnteredCurrentStatus = ", b"GlobalJobId = ", b"ClusterId = ", b"ProcId = ")
_END_BYTES, _MOST_BYTES = 4 << 20, 20 << 20
_ROTATED_AT = "%Y%m%dT%H%M%S"


class HistoryFile:
    def __init__(self, spool: Spool) -> None:
        self._path = spool.history  # None if the schedd keeps no history
        self._most_bytes = spool.settings.number("MAX_HISTORY_LOG", _MOST_BYTES) or inf
        self.has_rotated = False  # until someone has seen to the older files
        self._descriptor: int | None = None
        self._size = self._last_banner = self._ours_from = 0
        self._unsynced = False

    def append(self, jobs: list[Ad]) -> None:
        """Jobs whose records a killed writer has just left there are not written again."""
        if self._path is None:
            return
        entries = [_entry(job) for job in jobs]
        length = sum(len(lines) + 200 for lines, _ in entries)
        descriptor, is_there = self._catch_up(self._path, length)
        if self._size and self._size + length > self._most_bytes:
            self._unsynced = True  # another writer's records may not be on disk
            self.sync()
            disk.rename(self._path, next_rotated(self._path))
            disk.sync_directory(self._path.parent)  # before a new file takes the name
            descriptor, self.has_rotated = self._catch_up(self._path, 0)[0], True
        parts, now = [], time.time()
        for lines, naming in (entry for entry in entries if entry[0] not in is_there):
            banner = b"*** Offset = %d %s CurrentTime = %d\n" % (self._last_banner, naming, now)
            parts += [lines, banner]
            self._last_banner = self._size + len(lines)
            self._size += len(lines) + len(banner)
        disk.write(descriptor, b"".join(parts))
        self._unsynced = True

    def sync(self) -> None:
        if self._unsynced and self._descriptor is not None:
            try:
                disk.sync(self._descriptor)
            except OSError:
                # The next writer must not take records that will never reach the disk for written.
                with suppress(OSError):
                    if os.fstat(self._descriptor).st_size == self._size:
                        disk.truncate(self._descriptor, self._ours_from)
                raise
            self._unsynced, self._ours_from = False, self._size

    def close(self) -> None:
        if self._descriptor is not None:
            forks.close(self._descriptor)
            self._descriptor = None

    def _catch_up(self, path: Path, length: int) -> tuple[int, set[bytes]]:
        """Returns the open file, and the lines of the last records that others have written, to that length."""
        if self._descriptor is not None and not _is_at(self._descriptor, path):  # it has been rotated
            self.sync()
            self.close()
        if self._descriptor is None:
            self._descriptor, self._size = forks.keep_from_children(self._open(path)), -1
        if os.fstat(self._descriptor).st_size == self._size:
            return self._descriptor, set()
        is_there = self._read_end(self._descriptor, length)
        self._ours_from = self._size
        for older in with_rotated(path)[-2:-1] if self._size < length else ():
            with suppress(FileNotFoundError), older.open("rb") as file:
                is_there |= _End.of(file.fileno(), length).records()
        return self._descriptor, is_there

    def _open(self, path: Path) -> int:
        if not path.exists():
            disk.publish(path, [], disk.Access.inside(path.parent, 0o644))
        else:  # its maker may have died before it synced the name
            disk.sync_directory(path.parent)
        return disk.open_to_append(path.resolve())

    def _read_end(self, descriptor: int, length: int) -> set[bytes]:
        """Returns the lines of the last records."""
        size, (start, _, banners) = os.fstat(descriptor).st_size, (end := _End.of(descriptor, length))
        self._last_banner = start + banners[-1].start() + 1 if banners else 0
        self._size = start + banners[-1].end() + 1 if banners else size if start else 0
        if self._size < size:
            # An entry that a crash tore would run into the next. Its job is still in the queue.
            disk.truncate(descriptor, self._size)
        return end.records()


class _End(NamedTuple):
    """The last bytes of a file."""

    start: int
    data: bytes
    banners: list[re.Match[bytes]]

    @classmethod
    def of(cls, descriptor: int, length: int) -> "_End":
        size = os.fstat(descriptor).st_size
        for wanted in (length + _END_BYTES // 64, length + _END_BYTES):
            start = max(size - wanted, 0)
            banners = list(_BANNER.finditer(data := os.pread(descriptor, wanted, start)))
            if banners or not start:
                break
        return cls(start, data, banners)

    def records(self) -> set[bytes]:
        ends = [-1, *(one.end() for one in self.banners)]
        return {self.data[before + 1 : banner.start() + 1] for before, banner in zip(ends, self.banners, strict=False)}


def next_rotated(current: Path) -> Path:
    """A schedd's name for a file that is rotated now. It sorts after all others, whatever the clock has done."""
    moment = datetime.now().replace(microsecond=0)
    for older in with_rotated(current):
        with suppress(ValueError):
            moment = max(moment, datetime.strptime(older.suffix[1:], _ROTATED_AT) + timedelta(seconds=1))
    return current.with_name(f"{current.name}.{moment.strftime(_ROTATED_AT)}")


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _entry(job: Ad) -> tuple[bytes, bytes]:
    """Its lines, and what its banner says of it."""
    naming = b"ClusterId = %d ProcId = %d Owner = %s CompletionDate = %d"
    return job.long_form(), naming % (*keys.numbers(job.key), job.value("Owner"), job.integer("CompletionDate") or -1)


class Departure(NamedTuple):
    key: Key
    status: int | None
    time: int
    global_id: bytes | None


def departures(spool: Spool) -> Iterator[Departure]:
    """The jobs in a spool's history files, oldest first."""
    for lines in _lines_of_each_file(spool):
        yield from departures_in(lines)


def departures_in(lines: Iterable[bytes]) -> Iterator[Departure]:
    ad: dict[bytes, bytes] = {}
    for line in lines:
        if line.startswith(_OF_A_DEPARTURE):
            name, _, value = line.strip().partition(b" = ")
            ad[name] = value
        elif line.startswith(b"***"):
            if job := _ID.search(line) or _ID.match(_named_by(ad)):
                status, entered = (_number(ad.get(name, b"")) for name in (b"JobStatus", b"EnteredCurrentStatus"))
                yield Departure(keys.make(int(job[1]), int(job[2])), status, entered or 0, ad.get(b"GlobalJobId"))
            ad = {}


def _named_by(ad: dict[bytes, bytes]) -> bytes:
    """The ad's own ids stand in for a banner that names no job."""
    return b"ClusterId = %s ProcId = %s" % (ad.get(b"ClusterId", b""), ad.get(b"ProcId", b""))


def ads_in(spool: Spool, is_wanted: Callable[[Key], bool]) -> Iterator[tuple[Key, list[bytes]]]:
    """The lines of some jobs' records, oldest first."""
    for all_lines in _lines_of_each_file(spool):
        lines: list[bytes] = []
        for line in all_lines:
            if not line.startswith(b"***"):
                lines.append(line)
                continue
            job = _ID.search(line)
            found = [keys.make(int(job[1]), int(job[2]))] if job else [one.key for one in departures_in([*lines, line])]
            yield from ((key, lines) for key in found if is_wanted(key))
            lines = []


def _lines_of_each_file(spool: Spool) -> Iterator[Iterator[bytes]]:
    with ExitStack() as held:
        for file in list(map(held.enter_context, spool.open_history("HISTORY"))):
            file.line_limit = inf  # one job's long value must not hide what became of the others
            yield chain.from_iterable(map(io.BytesIO, file.blocks(0, file.size)))


def _number(value: bytes) -> int | None:
    return int(value[:18]) if value.isdigit() else None
