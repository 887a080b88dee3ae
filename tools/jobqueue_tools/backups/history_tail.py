"""What ``history`` gains while a follower runs. It travels with the commits that take those jobs out of the queue."""

import io
import os
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from jobqueue.spool.layout import with_rotated
from jobqueue_replay.repository.saved_files import RECORD


class HistoryTail:
    def __init__(self, path: Path | None) -> None:
        self._path, self._unsent = path, b""
        self._file: BinaryIO | None = None
        self._rotated = set[Path]()
        with suppress(OSError):
            self._file = path.open("rb", buffering=0) if path else None
        with suppress(OSError):
            self._rotated.update(with_rotated(path))
        if self._file:  # the first look at all files takes what is there
            self._file.seek(0, os.SEEK_END)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def gained(self) -> bytes:
        """Whole records. They come again until they are ``sent``."""
        with suppress(OSError):  # the look at all files reports that
            self._read()
            if self._path:
                self._follow_rotations(self._path)
                self._read()
        return b"".join(RECORD.findall(self._unsent))

    def sent(self, records: bytes) -> None:
        self._unsent = self._unsent[len(records) :]

    def _follow_rotations(self, current: Path) -> None:
        """There may have been several since the last round, and another may come now."""
        while not self._is_reading(current):
            with current.open("rb") as newest:
                new = [path for path in with_rotated(current) if path != current and path not in self._rotated]
                later = list(takewhile(lambda path: not self._is_reading(path), reversed(new)))
                self._rotated.update(new)
                if not later:
                    self._go_on_in(os.dup(newest.fileno()))
            for path in reversed(later):
                self._go_on_in(path)

    def _go_on_in(self, file: Path | int) -> None:
        following = io.FileIO(file)
        self._read()
        self.close()
        self._file = following

    def _is_reading(self, path: Path) -> bool:
        return self._file is not None and os.path.samestat(path.stat(), os.fstat(self._file.fileno()))

    def _read(self) -> None:
        self._unsent += self._file.read() if self._file else b""
