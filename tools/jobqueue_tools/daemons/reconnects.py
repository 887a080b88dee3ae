"""Which jobs have reconnected. A shadow tells the queue of that minutes later, and its log at once."""

import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_OUTCOME = re.compile(rb"(?m)^[^(\n]*\((\d+\.\d+)\) \([^)\n]*\): Reconnect (SUCCESS|FAILED)")
_PATIENCE_SECONDS = 30  # after the last outcome
_LINE = re.compile(rb"(?m)^[^(\n]*\((\d+\.\d+)\) \((\d+)\): (Reconnect SUCCESS)?")


def reconnected_in(shadow_log: Path) -> set[bytes]:
    """The jobs whose latest shadow has reconnected."""
    latest, succeeded = dict[bytes, bytes](), set[tuple[bytes, bytes]]()
    with suppress(OSError):
        for job, shadow, success in _LINE.findall(shadow_log.read_bytes()):
            latest[job] = shadow
            succeeded.update([(job, shadow)] if success else [])
    return {job for job, shadow in succeeded if latest[job] == shadow}


class Reconnects:
    """Make it before the schedd starts."""

    def __init__(self, shadow_log: Path) -> None:
        self._paths = (shadow_log.with_name(f"{shadow_log.name}.old"), shadow_log)
        self._read = {status.st_ino: status.st_size for status in map(os.stat, filter(Path.exists, self._paths))}
        self._outcomes: dict[str, bool] = {}

    def wait_for(self, jobs: Collection[str]) -> list[str]:
        """Returns those that have reconnected."""
        known, deadline = -1, 0.0
        while not self._outcomes.keys() >= set(jobs):
            if len(self._outcomes) != known:
                known, deadline = len(self._outcomes), time.monotonic() + _PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                break
            time.sleep(0.2)
            self._look()
        return [job for job in jobs if self._outcomes.get(job)]

    def undecided(self, jobs: Collection[str]) -> list[str]:
        return [job for job in jobs if job not in self._outcomes]

    def _look(self) -> None:
        read = {}
        for path in self._paths:
            with suppress(OSError), path.open("rb") as file:
                start = file.seek(self._read.get(inode := os.fstat(file.fileno()).st_ino, 0))
                lines = file.read().rpartition(b"\n")[0]
                read[inode] = start + len(lines)
                self._outcomes |= {job.decode(): word == b"SUCCESS" for job, word in _OUTCOME.findall(lines)}
        self._read = read
