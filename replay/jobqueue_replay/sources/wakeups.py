"""Hints that a log may have changed. Whoever follows it reads the file to find out."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from threading import Event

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
