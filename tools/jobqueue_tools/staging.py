"""What repair, restore and migrate share: proving a staged log, noticing that a log changed, and undoing moves."""

import os
import time
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import RefusedError, WriteError
from jobqueue.log.file import LogFile
from jobqueue.model.replay import replay
from jobqueue.model.state import State


def prove_log(staged: Path, expected: State) -> None:
    """Replay what was written, and compare it ad by ad with what was meant."""
    with LogFile.open(staged) as log:
        differs = replay(log).state.first_difference(expected)
    if differs:
        raise WriteError(f"{staged} does not read back as written, at ad {differs.decode()}", code="proof-failed")


def require_unchanged(path: Path, log: LogFile) -> None:
    now = path.stat() if path.exists() else None
    if not now or not os.path.samestat(now, log.status) or (now.st_size, now.st_mtime) != (log.size, log.modified):
        raise RefusedError(f"another process changed {path} meanwhile", code="log-changed")


def dated(word: str) -> str:
    return f"{word}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"


class Moves:
    """Renames that are taken back if the work stops half way, so that a failure has changed nothing."""

    def __init__(self) -> None:
        self._made: list[tuple[Path, Path]] = []

    def rename(self, old: Path, new: Path) -> None:
        self._made.append((old, new))  # first, since a signal can come between the two
        disk.rename(old, new)

    def undo(self) -> None:
        while self._made:
            old, new = self._made.pop()
            if os.path.lexists(new) and not os.path.lexists(old):
                disk.rename(new, old)
