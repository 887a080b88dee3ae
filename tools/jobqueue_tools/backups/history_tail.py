"""What ``history`` gains while a follower runs. It travels with the commits that take those jobs out of the queue."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from jobqueue_replay.repository.saved_files import RECORD


class HistoryTail:
    def __init__(self, path: Path | None) -> None:
        self._path, self._unsent = path, b""
        self._file: BinaryIO | None = None
        self._open()
        if self._file:  # the first look at all files takes what is there
            self._file.seek(0, os.SEEK_END)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def gained(self) -> bytes:
        """Whole records. They come again until they are ``sent``."""
        with suppress(OSError):  # the look at all files reports that
            is_rotated = not (self._path and self._file) or not os.path.samestat(
                self._path.stat(), os.fstat(self._file.fileno())
            )
            self._unsent += self._file.read() if self._file else b""
            if is_rotated:
                self._open()
                self._unsent += self._file.read() if self._file else b""
        return b"".join(RECORD.findall(self._unsent))

    def sent(self, records: bytes) -> None:
        self._unsent = self._unsent[len(records) :]

    def _open(self) -> None:
        self.close()
        self._file = None
        with suppress(OSError):
            self._file = self._path.open("rb", buffering=0) if self._path else None
