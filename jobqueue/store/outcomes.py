"""What a store remembers of jobs that have left: their keys for a time, and where ``history`` has them."""

import os
import threading
import time
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.history_format.records import Block, Record, blocks, records_in
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.log.keys import JobId, Key
from jobqueue.model.ad import Ad
from jobqueue.spool.layout import Spool
from jobqueue.store.indexes import NOT_LAST, SUBMIT_KEY

_MOST_PLACES = 200_000


class _Submission(NamedTuple):
    cluster: int
    size: int
    left: float


class Outcomes:
    def __init__(self, spool: Spool, key_seconds: float) -> None:
        self.is_kept, self._spool, self._key_seconds = spool.history is not None, spool, key_seconds
        self._lock = threading.Lock()
        self._files: list[LogFile] | None = None  # oldest first
        self._read_to = 0  # in the newest
        self._rotated: list[Path] | None = None  # those that were read while there was no current file
        self._submissions: OrderedDict[Value, _Submission] = OrderedDict()
        self._places: OrderedDict[Key, tuple[LogFile, int, int]] = OrderedDict()

    def note(self, job: Ad) -> None:
        """A job is leaving, and may not be in the file yet."""
        if (key := job.inherited(SUBMIT_KEY)) and not job.raw(NOT_LAST):
            with self._lock:
                self._remember(key, job.key, job.integer("TotalSubmitProcs"), job.integer("EnteredCurrentStatus"))

    def submitted_as(self, key: Value) -> list[JobId] | None:
        with self._lock:
            self._catch_up()
            found = self._submissions.get(key)
        is_fresh = found and found.left + self._key_seconds > time.time()
        return [JobId(found.cluster, proc) for proc in range(found.size)] if found and is_fresh else None

    def last_record(self, job: Key) -> Ad | None:
        with self._lock:
            self._catch_up()
            files, place = self._files or [], self._places.get(job)
        if place:
            file, start, end = place
            parts = iter([Block(file, start, file.read(start, end - start))])
        else:
            banner = b"ClusterId = %d ProcId = %d" % keys.numbers(job)
            parts = (
                block for file in reversed(files) for block in blocks(file, forwards=False) if banner in block.data
            )
        found = (record for block in parts for record in reversed(_records(block)) if record.key == job)
        return next((ad for record in found for ad in HistoryTable([record], with_secrets=True)), None)

    def _catch_up(self) -> None:
        path = self._spool.history
        status = os.stat(path) if path and os.path.exists(path) else None
        rotated = None if status else self._spool.history_files()
        if status is None:  # not made yet, or just rotated
            if rotated != self._rotated:
                self._load()
        elif not self._files or not os.path.samestat(status, self._files[-1].status) or status.st_size < self._read_to:
            self._load()
        elif status.st_size > self._read_to:
            self._files[-1].refresh()
            self._read(self._files[-1], self._read_to)
        self._rotated = rotated

    def _load(self) -> None:
        """Read from as far back as keys are remembered."""
        self._files, oldest = self._spool.open_history("HISTORY"), time.time() - self._key_seconds
        self._places.clear()
        for file in self._files:
            start = 0
            for block in blocks(file, forwards=False):
                times = HistoryTable(found := _records(block), with_secrets=False).integers("EnteredCurrentStatus")[0]
                if found and max(when or 0 for when in times) < oldest:
                    start = found[-1].end
                    break
            self._read(file, start)

    def _read(self, file: LogFile, start: int) -> None:
        for block in blocks(file, forwards=True, start=start):
            for record in (found := _records(block)):
                self._places[record.key], start = (file, start, record.end), record.end
                self._places.move_to_end(record.key)
            while len(self._places) > _MOST_PLACES:
                self._places.popitem(last=False)
            if SUBMIT_KEY.encode() in block.data:
                # A copy's history can be ahead of its log, and one job's record does not prove that the others ran.
                table = HistoryTable(found, with_secrets=False)
                table = table.kept(mark == values.UNDEFINED for mark in table.raw(NOT_LAST)[0])
                sizes, times = table.integers("TotalSubmitProcs", "EnteredCurrentStatus")
                for job, key, size, left in zip(table.keys, table.raw(SUBMIT_KEY)[0], sizes, times, strict=True):
                    self._remember(key, job, size, left)
        self._read_to = start

    def _remember(self, key: Value, job: Key, size: int | None, left: int | None) -> None:
        if key == values.UNDEFINED:
            return
        submissions, new = self._submissions, _Submission(keys.cluster_number(job), size or 1, (left or 0) + 1)
        if key not in submissions or submissions[key].left <= new.left:
            submissions[key] = new
            submissions.move_to_end(key)
        while submissions and next(iter(submissions.values())).left + self._key_seconds <= time.time():
            submissions.popitem(last=False)


def _records(block: Block) -> list[Record]:
    """Another process may be writing the last one."""
    return records_in(block._replace(data=block.data[: block.data.rfind(b"\n") + 1]), lambda _: None)
