"""Appending to a log. Commits that wait at the same time share one write and one fsync."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobqueue import disk, forks
from jobqueue.errors import WriteError
from jobqueue.model.ad import Ad
from jobqueue.spool.history_file import HistoryFile


class _Sleeper(NamedTuple):
    offset: int
    durable: bool
    alarm: "threading.Lock"  # held until it is to wake


class LogWriter:
    def __init__(self, path: Path, history: HistoryFile, expected: os.stat_result, size: int) -> None:
        self._path, self._history = str(path), history
        self._descriptor = forks.keep_from_children(disk.open_to_append(path))
        self._synced_descriptor = forks.keep_from_children(disk.open_to_append(path, synced=True))
        self._inode = expected.st_ino
        # Offsets in the log: what has been handed over, what the kernel has, and what the disk has.
        self.size = self._written = size
        self.synced = 0  # an earlier writer may have died before its sync
        self._ours_from = size
        self._needs_history = False
        self._waiting: list[bytes] = []
        self._leaving: list[Ad] = []  # until the history file has them
        self._mutex = threading.Lock()
        self._busy = False
        self._sleepers: list[_Sleeper] = []
        self.failure: WriteError | None = None

    def pass_over(self, end: int) -> None:
        """What another process has appended."""
        self.size = self._written = self._ours_from = end

    def enqueue(self, transaction: bytes, leaving: list[Ad], *, needs_history: bool) -> int:
        """Give a transaction its place in the log. Returns the offset to flush up to.

        With ``needs_history``, the history file is synced before it, even if the log is not.
        """
        with self._mutex:
            self._needs_history |= needs_history
            self._waiting.append(transaction)
            self._leaving += leaving
            self.size += len(transaction)
            return self.size

    def unwritten(self) -> list[Ad]:
        with self._mutex:
            return list(self._leaving)

    def flush(self, offset: int, *, durable: bool) -> None:
        with self._mutex:
            try:
                while (self.synced if durable else self._written) < offset:
                    self.require_healthy()
                    if not self._busy:
                        break
                    self._sleep(offset, durable)
                else:
                    return
            except BaseException:
                self._wake_all()  # this thread may have been woken to write for them
                raise
            self._busy = True
        try:
            self._write(durable=durable)
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            with self._mutex:
                self._busy = False
                if self._sleepers and not self._wake_one(is_served=False):
                    self._wake_one(is_served=True)

    def require_healthy(self) -> None:
        if self.failure:
            raise WriteError(str(self.failure), code=self.failure.code)

    def require_unchanged(self, size: int | None = None) -> None:
        try:
            now = os.stat(self._path)
        except FileNotFoundError:
            now = None
        if not now or now.st_ino != self._inode or now.st_size != (self._written if size is None else size):
            message = f"another process replaced or wrote to {self._path}. The store has stopped; open it again"
            raise WriteError(message, code="log-changed")

    def fail(self, error: BaseException) -> None:
        """Take no more writes. An error of the system's is raised again as one of ours."""
        if isinstance(error, WriteError):
            self.failure = error
            return
        cause = error.strerror if isinstance(error, OSError) else "the write was interrupted"
        self.failure = WriteError(f"cannot write {self._path}: {cause}. The store has stopped; open it again")
        if isinstance(error, OSError):
            raise self.failure from error

    def close(self) -> None:
        forks.close(self._descriptor)
        forks.close(self._synced_descriptor)

    def _sleep(self, offset: int, durable: bool) -> None:
        """Each thread wakes the next. All at once, they would spend a fifth of their time fighting for the GIL."""
        (alarm := threading.Lock()).acquire()
        self._sleepers.append(_Sleeper(offset, durable, alarm))
        self._mutex.release()
        try:
            alarm.acquire()
        finally:
            self._mutex.acquire()
        self._wake_one(is_served=True)

    def _wake_one(self, *, is_served: bool) -> bool:
        for place, (offset, durable, alarm) in enumerate(self._sleepers):
            if is_served == (offset <= (self.synced if durable else self._written)):
                del self._sleepers[place]
                alarm.release()
                return True
        return False

    def _wake_all(self) -> None:
        while self._sleepers:
            self._sleepers.pop().alarm.release()

    def _write(self, *, durable: bool) -> None:
        self.require_unchanged()
        with self._mutex:
            data, leaving, self._waiting = b"".join(self._waiting), list(self._leaving), []
            needs_history, self._needs_history = self._needs_history or durable, False
        # History first, as a schedd does: after a crash a job may be in both places, but never in neither.
        if leaving:
            self._history.append(leaving)
            with self._mutex:
                del self._leaving[: len(leaving)]
        if needs_history:
            self._history.sync()
        end = self._written + len(data)
        try:
            if durable and self.synced == self._written:  # between two calls, this thread could lose the GIL
                disk.write_synced(self._synced_descriptor, data)
            else:
                disk.write(self._descriptor, data)
                if durable:
                    disk.sync(self._descriptor)
        except OSError:
            # After a failed sync the kernel shows bytes that it will never write. No later writer may build on them.
            with suppress(OSError):
                if os.fstat(self._descriptor).st_size >= end:
                    disk.truncate(self._descriptor, max(self.synced, self._ours_from))
            raise
        self.require_unchanged(end)
        self._written = end
        if durable:
            self.synced = end
