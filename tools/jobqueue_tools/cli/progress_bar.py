"""A progress bar on stderr, which appears only once the work has proved long."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from jobqueue.progress import Advance

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_active: list[str] = []


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Advance]:
    """Of tasks within tasks, only the outermost shows."""
    bar: Progress | None = None
    done, due = 0, float("inf") if _active else time.monotonic() + _PATIENCE_SECONDS

    def advance(amount: int) -> None:
        nonlocal bar, done, due
        done += amount
        if time.monotonic() >= due:
            bar = bar or _started(description, total)
            bar.update(bar.task_ids[0], completed=done, refresh=True)
            due = time.monotonic() + _REDRAW_SECONDS

    _active.append(description)
    try:
        yield advance
    finally:
        _active.pop()
        if bar:
            bar.stop()


def keep_off_the_results() -> None:
    """A command that prints to the terminal while it reads shows no bar."""
    if sys.stdout.isatty():
        _active.append("results")


def _started(description: str, total: int) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    # Without a thread of its own, which would keep the reader from using a second process.
    bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
    bar.add_task(description, total=total)
    bar.start()
    return bar
