"""What repair, restore and migrate share: proving a staged log, and noticing that a log changed meanwhile."""

import os
import time
from pathlib import Path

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
    now = path.stat()
    if not os.path.samestat(now, log.status) or (now.st_size, now.st_mtime) != (log.size, log.modified):
        raise RefusedError(f"another process changed {path} meanwhile", code="log-changed")


def dated(word: str) -> str:
    return f"{word}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
