"""Looking at many users' files, each as its owner. A file server that does not answer costs a bounded time."""

import os
import stat
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from jobqueue import threads
from jobqueue.as_owner import Owner, acting_as, rights_for

Result = TypeVar("Result")
# It gets a path, and a function to call after each read of a long file, which raises TimeoutError when time is up.
Look = Callable[[str, Callable[[], None]], Result]

STALL_SECONDS = 10  # without an answer, after which a file, and all beside it, are given up
_MOST_STALLS = 3  # one after the other
SECONDS_FOR_AN_OWNER = 300  # so that one user's huge files do not hold everyone up
_stuck: dict[str, Future[None]] = {}  # by the folder that has not answered, the thread that still waits for it


@dataclass
class _Reader:
    path: str | None = None
    since: float = 0
    work: Future[None] = field(init=False)


def look_at(owners: Mapping[str, str | None], look: Look[Result]) -> dict[str, Result]:
    """``owners`` has each path's account. A path that cannot be looked at in time, or at all, has no result."""
    return _Looking(owners, look).run()


def absent_among(owners: Mapping[str, str | None], *, directories: bool = False) -> set[str]:
    """The paths that are certainly not there. "Permission denied", or no answer, does not say that."""

    def is_absent(path: str, _: object) -> bool:
        try:
            mode = os.stat(path).st_mode
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return True
        return directories and not stat.S_ISDIR(mode)

    return {path for path, absent in _Looking(owners, is_absent, or_as_ourselves=True).run().items() if absent}


class _Looking(Generic[Result]):
    def __init__(self, owners: Mapping[str, str | None], look: Look[Result], *, or_as_ourselves: bool = False) -> None:
        """``or_as_ourselves`` where an owner has no account on this host, for a look that reads nothing."""
        self._look, self._found = look, dict[str, Result]()
        self._rights: dict[str | None, Owner] = {}
        for name in set(owners.values()):
            with suppress(PermissionError):
                if or_as_ourselves:
                    self._rights[name] = rights_for("root")
                self._rights[name] = rights_for(name)
        self._waiting = deque(item for item in owners.items() if item[1] in self._rights)
        self._spent = defaultdict[str | None, float](float)

    def run(self) -> dict[str, Result]:
        for folder in [folder for folder, work in _stuck.items() if work.done()]:
            del _stuck[folder]
        for _ in range(_MOST_STALLS):
            readers = [self._reader() for _ in range(min(len(self._waiting), threads.WIDTH))]
            while readers:
                wait([reader.work for reader in readers], STALL_SECONDS / 20)
                readers = [reader for reader in readers if self._goes_on(reader)]
        self._waiting.clear()
        return dict(self._found)

    def _reader(self) -> _Reader:
        reader = _Reader()
        reader.work = threads.started(partial(self._read, reader))
        return reader

    def _goes_on(self, reader: _Reader) -> bool:
        if reader.work.done():
            reader.work.result()
            return False
        if (path := reader.path) and time.monotonic() - reader.since > STALL_SECONDS:
            _stuck[_served_with(path)] = reader.work
            return False
        return True

    def _read(self, reader: _Reader) -> None:
        account = None

        def go_on() -> None:
            now = time.monotonic()
            self._spent[account] += (now - reader.since) / threads.WIDTH
            reader.since = now
            if self._spent[account] > SECONDS_FOR_AN_OWNER:
                raise TimeoutError

        while True:
            try:
                path, account = self._waiting.popleft()
            except IndexError:
                return
            if not path.startswith(tuple(_stuck)):
                reader.since, reader.path = time.monotonic(), path
                with suppress(OSError, ValueError), acting_as(self._rights[account]):
                    go_on()
                    self._found[path] = self._look(path, go_on)
                    go_on()
                reader.path = None


def _served_with(path: str) -> str:
    """The mount that a path lies in, told without touching it; or its folder, if a link has led off the root's."""
    mounts = (line.split()[1] for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines())
    above = [mount for mount in mounts if path.startswith(mount + "/")]
    return max(above, key=len, default=os.path.dirname(path)) + "/"
