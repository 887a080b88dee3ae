"""The ``history`` file, where jobs go when they leave the queue."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jobqueue import disk
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.spool.layout import Spool
from jobqueue.text import to_bytes

_BANNER = re.compile(rb"(?m)^\*\*\* .*\n")
_ID = re.compile(rb"ClusterId = (\d{1,10}) ProcId = (\d{1,10})")
_END_BYTES = 4 << 20


class HistoryFile:
    def __init__(self, path: Path | None) -> None:
        """None if the schedd keeps no history."""
        self._path = path
        self._descriptor: int | None = None
        self._size = self._last_banner = 0
        self._unsynced = False

    def append(self, jobs: list[Ad]) -> None:
        if self._path is None:
            return
        if self._descriptor is None:
            self._descriptor = self._open(self._path)
        entries = []
        for job in jobs:
            lines = b"".join(b"%s = %s\n" % (to_bytes(name), value) for name, value in job.attributes().values())
            banner = b"*** Offset = %d ClusterId = %d ProcId = %d Owner = %s CompletionDate = %d CurrentTime = %d\n" % (
                self._last_banner,
                *keys.numbers(job.key),
                job.value("Owner"),
                job.integer("CompletionDate") or -1,
                time.time(),
            )
            entries += [lines, banner]
            self._last_banner = self._size + len(lines)
            self._size += len(lines) + len(banner)
        disk.write(self._descriptor, b"".join(entries))
        self._unsynced = True

    def sync(self) -> None:
        if self._unsynced and self._descriptor is not None:
            disk.sync(self._descriptor)
            self._unsynced = False

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _open(self, path: Path) -> int:
        if not path.exists():
            disk.publish(path, [], disk.Access.inside(path.parent, 0o644))
        descriptor = disk.open_to_append(path.resolve())
        size = os.fstat(descriptor).st_size
        start = max(size - _END_BYTES, 0)
        banners = list(_BANNER.finditer(os.pread(descriptor, _END_BYTES, start)))
        self._last_banner = start + banners[-1].start() if banners else 0
        self._size = start + banners[-1].end() if banners else size if start else 0
        if self._size < size:
            # An entry that a crash tore would run into the next. Its job is still in the queue.
            disk.truncate(descriptor, self._size)
        return descriptor


class Departure(NamedTuple):
    key: Key
    status: int | None
    time: int
    global_id: bytes | None


def departures(spool: Spool) -> Iterator[Departure]:
    """The jobs in a spool's history files, oldest first."""
    for path in spool.history_files():
        with path.open("rb") as lines:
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
    for path in spool.history_files():
        with path.open("rb") as file:
            lines: list[bytes] = []
            for line in file:
                if not line.startswith(b"*** "):
                    lines.append(line)
                    continue
                if (job := _ID.search(line)) and is_wanted(key := keys.make(int(job[1]), int(job[2]))):
                    yield key, lines
                lines = []


def _number(value: bytes) -> int | None:
    return int(value[:18]) if value.isdigit() else None
