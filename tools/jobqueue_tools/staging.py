"""What the commands that replace or retire a log share."""

import os
import time
from pathlib import Path

from jobqueue.errors import RefusedError
from jobqueue.log.file import LogFile


def require_unchanged(path: Path, log: LogFile) -> None:
    now = path.stat() if path.exists() else None
    if not now or not os.path.samestat(now, log.status) or (now.st_size, now.st_mtime) != (log.size, log.modified):
        raise RefusedError(f"another process changed {path} meanwhile", code="log-changed")


def dated(word: str) -> str:
    return f"{word}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
