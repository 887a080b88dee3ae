"""The ``history`` file, where jobs go when they leave the queue."""

import io
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from math import inf
from pathlib import Path
from typing import NamedTuple

from jobqueue import disk, forks
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.spool.layout import Spool

_BANNER = re.compile(rb"\n\*\*\* .*+(?=\n)")
_ID = re.compile(rb"ClusterId = (\d{1,10}) ProcId = (\d{1,10})")
_END_BYTES = 4 << 20


class HistoryFile:
    def __init__(self, path: Path | None) -> None:
        """The path is None if the schedd keeps no history."""
        self._path = path
        self._descriptor: int | None = None
        self._size = self._last_banner = self._ours_from = 0
        self._unsynced = False

    def append(self, jobs: list[Ad]) -> None:
        """Jobs whose records a killed writer has just left there are not written again."""
        if self._path is None:
            return
        entries, is_there = [_entry(job) for job in jobs], set[bytes]()
        if self._descriptor is not None and not _is_at(self._descriptor, self._path):  # it has been rotated
            self.sync()
            self.close()
        if self._descriptor is None:
            self._size = self._last_banner = self._ours_from = 0
            self._descriptor = forks.keep_from_children(self._open(self._path))
        if os.fstat(self._descriptor).st_size != self._size:
            is_there = self._read_end(self._descriptor, sum(len(lines) + 200 for lines, _ in entries))
            self._ours_from = self._size
        parts, now = [], time.time()
        for lines, naming in (entry for entry in entries if entry[0] not in is_there):
            banner = b"*** Offset = %d %s CurrentTime = %d\n" % (self._last_banner, naming, now)
            parts += [lines, banner]
            self._last_banner = self._size + len(lines)
            self._size += len(lines) + len(banner)
        disk.write(self._descriptor, b"".join(parts))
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

    def _open(self, path: Path) -> int:
        if not path.exists():
            disk.publish(path, [], disk.Access.inside(path.parent, 0o644))
        else:  # its maker may have died before it synced the name
            disk.sync_directory(path.parent)
        return disk.open_to_append(path.resolve())

    def _read_end(self, descriptor: int, length: int) -> set[bytes]:
        """Returns the lines of the last records."""
        size = os.fstat(descriptor).st_size
        for wanted in (length + _END_BYTES // 64, length + _END_BYTES):
            start = max(size - wanted, 0)
            banners = list(_BANNER.finditer(end := os.pread(descriptor, wanted, start)))
            if banners or not start:
                break
        self._last_banner = start + banners[-1].start() + 1 if banners else 0
        self._size = start + banners[-1].end() + 1 if banners else size if start else 0
        if self._size < size:
            # An entry that a crash tore would run into the next. Its job is still in the queue.
            disk.truncate(descriptor, self._size)
        return {
            end[before + 1 : banner.start() + 1]
            for before, banner in zip([-1, *(one.end() for one in banners)], banners, strict=False)
        }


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
        if line.startswith((b"JobStatus = ", b"EnteredCurrentStatus = ", b"GlobalJobId = ")):
            name, _, value = line.strip().partition(b" = ")
            ad[name] = value
        elif line.startswith(b"*** "):
            if job := _ID.search(line):
                status, entered = (_number(ad.get(name, b"")) for name in (b"JobStatus", b"EnteredCurrentStatus"))
                yield Departure(keys.make(int(job[1]), int(job[2])), status, entered or 0, ad.get(b"GlobalJobId"))
            ad = {}


def ads_in(spool: Spool, is_wanted: Callable[[Key], bool]) -> Iterator[tuple[Key, list[bytes]]]:
    """The lines of some jobs' records, oldest first."""
    for all_lines in _lines_of_each_file(spool):
        lines: list[bytes] = []
        for line in all_lines:
            if not line.startswith(b"*** "):
                lines.append(line)
                continue
            if (job := _ID.search(line)) and is_wanted(key := keys.make(int(job[1]), int(job[2]))):
                yield key, lines
            lines = []


def _lines_of_each_file(spool: Spool) -> Iterator[Iterator[bytes]]:
    with ExitStack() as held:
        for file in list(map(held.enter_context, spool.open_history("HISTORY"))):
            file.line_limit = inf  # one job's long value must not hide what became of the others
            yield chain.from_iterable(map(io.BytesIO, file.blocks(0, file.size)))


def _number(value: bytes) -> int | None:
    return int(value[:18]) if value.isdigit() else None
