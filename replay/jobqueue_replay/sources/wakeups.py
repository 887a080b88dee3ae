"""Hints that a log may have changed. Whoever follows it reads the file to find out."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from threading import Event

from jobqueue.log.file import LogFile
from jobqueue.spool.layout import Spool
from jobqueue_replay.sources.source import generations_between

POLL_SECONDS = 0.25


def wakeups(log: Path, stop: Event | None = None) -> Iterator[None]:
    """Yields at once, on each change, and at least four times a second, which is the polling that NFS needs."""
    import watchfiles

    yield
    try:
        for _ in watchfiles.watch(
            log.parent,
            watch_filter=lambda _, path: os.path.basename(path).startswith(log.name),
            recursive=False,
            step=20,
            debounce=100,
            rust_timeout=int(POLL_SECONDS * 1000),
            yield_on_timeout=True,
            stop_event=stop,
        ):
            yield
    except (OSError, RuntimeError):  # no inotify watches left, say
        while not (stop and stop.is_set()):
            time.sleep(POLL_SECONDS)
            yield


def successors(spool: Spool, log: LogFile) -> list[LogFile]:
    """The logs that have replaced an open one, oldest first. Ask before reading it to its end, not after."""
    current = LogFile.open(spool.log)
    if os.path.samestat(current.status, log.status):
        current.close()
        return []
    return [*generations_between(spool, log.generation, current), current]
