"""What a store remembers of jobs that have left: their records, and for a time their keys. Both are in ``history``."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from jobqueue.classad.types import Value
from jobqueue.errors import UnreadableError
from jobqueue.history_format.records import Block, records_in
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.spool.layout import Spool
from jobqueue.store.history_index import RotatedFiles, mark_of_job, mark_of_key, places_in
from jobqueue.store.indexes import NOT_LAST, SUBMIT_KEY


class Outcomes:
    def __init__(
        self, spool: Spool, unwritten: Callable[[], list[Ad]], key_seconds: float, history_seconds: float | None
    ) -> None:
        """``unwritten`` gives the jobs that have left, and may not be in the file yet."""
        self.is_kept, self._path, self._unwritten = spool.history is not None, spool.history, unwritten
        self.key_seconds, self._history_seconds = key_seconds, history_seconds
        self._lock, self._rotated = threading.Lock(), RotatedFiles(spool)
        self._current: LogFile | None = None
        self._places: dict[int, list[tuple[int, int]]] = {}  # in that
        self._read_to = 0

    def close(self) -> None:
        with self._lock:
            self._rotated.close()
            self._forget_current()

    def last_of_key(self, key: Value) -> Ad | None:
        """The job with which the key has left the queue, as long as the key is remembered."""
        oldest = time.time() - self.key_seconds - 1

        def has_it(job: Ad) -> bool:
            is_fresh = (job.integer("EnteredCurrentStatus") or 0) > oldest
            return is_fresh and job.raw(SUBMIT_KEY) == key and not job.raw(NOT_LAST)

        return self._newest(mark_of_key(key), has_it)

    def last_record(self, job: Key) -> Ad | None:
        return self._newest(mark_of_job(*keys.numbers(job)), lambda found: found.key == job)

    def tidy(self) -> None:
        """Index what has been rotated, so that no lookup has to, and delete what need not be kept."""
        with self._lock:
            self._rotated.catch_up()
            if self._history_seconds is not None:
                self._rotated.delete_those_before(time.time() - max(self._history_seconds, self.key_seconds))

    def _newest(self, mark: int, is_it: Callable[[Ad], bool]) -> Ad | None:
        if leaving := next(filter(is_it, reversed(self._unwritten())), None):
            return leaving
        with self._lock:
            self._catch_up()
            return next(filter(is_it, self._records_with(mark)), None)

    def _records_with(self, mark: int) -> Iterator[Ad]:
        """Newest first."""
        for start, stop in reversed(self._places.get(mark, ())):
            assert self._current
            yield from _record_at(self._current, start, stop)
        for path, start, stop in reversed(self._rotated.places(mark)):
            if file := _opened(path):
                with file:
                    found = _record_at(file, start, stop)
                yield from found

    def _catch_up(self) -> None:
        if not self._path:
            return
        file, status = self._current, None
        with suppress(FileNotFoundError):  # it is not made yet, or has just been rotated
            status = os.stat(self._path)
        if not (file and status and os.path.samestat(status, file.status) and status.st_size >= self._read_to):
            self._forget_current()
            file = _opened(self._path)
            self._rotated.catch_up()  # second, so that a rotation meanwhile hides nothing
            self._current = file
        elif status.st_size == self._read_to:
            return
        if file:
            file.refresh()
            for mark, start, stop in places_in(file, self._read_to):
                self._places.setdefault(mark, []).append((start, stop))
                self._read_to = stop

    def _forget_current(self) -> None:
        if self._current:
            self._current.close()
        self._current, self._places, self._read_to = None, {}, 0


def _opened(path: Path) -> LogFile | None:
    try:
        return LogFile.open(path)
    except UnreadableError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return None
        raise


def _record_at(file: LogFile, start: int, stop: int) -> list[Ad]:
    found = records_in(Block(file, start, file.read(start, stop - start)), lambda _: None)
    return list(HistoryTable(found, with_secrets=True))
