"""Whatever a queue can be read from, as a row of generations: a spool, a log, a snapshot or a backup repository."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.log.file import ZSTD_MAGIC, LogFile
from jobqueue.spool.layout import Spool, StrPath

if TYPE_CHECKING:
    from jobqueue_replay.archive.manifest import Manifest
    from jobqueue_replay.backup.repository import Repository

REPOSITORY_MARKER = "repository.json"


@dataclass
class Generation:
    log: LogFile
    # From a backup: offsets with the time at which a follower saw them committed.
    observed_times: list[tuple[int, int, float]] = field(default_factory=list)
    # From a backup that did not see the generation end: the last time it looked.
    open_since: float | None = None
    # From a backup: when it first saw the generation.
    began_by: float | None = None
    # From a backup: why the log stops before its end.
    fault: JobQueueError | None = None

    def whole(self) -> LogFile:
        if self.fault:
            raise self.fault
        return self.log


class Source:
    def __init__(self, name: str) -> None:
        self.name = name
        self.spool: Spool | None = None
        self.manifest: Manifest | None = None
        self.repository: Repository | None = None
        self.newest = 0
        self._openers: Callable[[], dict[int, Callable[[], Generation]]] = dict
        self._opened: dict[int, Generation] = {}
        self._files = ExitStack()

    @classmethod
    def open(cls, where: StrPath, log: StrPath | None = None) -> Self:
        source = cls(os.fspath(where))
        if is_repository(where):
            from jobqueue_replay.backup.repository import Repository

            source._from_repository(Repository.open(source.name))
        elif is_snapshot(Path(where)):
            from jobqueue_replay.archive.snapshot import verified_log

            source.manifest, unpacked = verified_log(Path(where))
            source._start_with(unpacked)
        else:
            source._from_spool(Spool.at(where, log))
        return source

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def current(self) -> LogFile:
        return self.generation(self.newest).whole()

    @property
    def is_past(self) -> bool:
        """Is this a record of an earlier moment, as against a log that a schedd would start from?"""
        return self.spool is None or self.spool.is_rotated or self.current.unpacked

    def numbers(self) -> list[int]:
        """The generations that there are, oldest first."""
        return sorted({*self._openers(), *self._opened})

    def generation(self, number: int) -> Generation:
        if number not in self._opened:
            opener = self._openers().get(number)
            if opener is None:
                raise UnreadableError(f"{self.name} no longer has generation {number}", code="history-gap")
            self._opened[number] = opener()
            self._files.enter_context(self._opened[number].log)
        return self._opened[number]

    def _start_with(self, log: LogFile) -> None:
        self.newest = log.generation
        self._opened[self.newest] = Generation(self._files.enter_context(log))

    def _from_spool(self, spool: Spool) -> None:
        self.spool = spool
        current = LogFile.open(spool.log)
        if not current.has_header and not spool.is_rotated:
            # With its first line lost, a log is best taken to follow the newest one beside it.
            for path in list(spool.generations().values())[-1:]:
                with suppress(UnreadableError), LogFile.open(path) as previous:
                    current.birth, current.generation = previous.birth, previous.generation + 1
        self._start_with(current)

        def openers() -> dict[int, Callable[[], Generation]]:
            # All at once, before a rotation takes one away.
            for older in generations_between(spool, -1, current):
                self._opened[older.generation] = Generation(self._files.enter_context(older))
            self._openers = dict
            return {}

        self._openers = openers

    def _from_repository(self, repository: "Repository") -> None:
        chains = repository.chains()
        if not chains:
            raise UnreadableError(f"{self.name} holds no backup yet", code="empty-repository")
        self.repository, self.newest = repository, chains[-1].generation
        self._openers = lambda: {chain.generation: chain.open for chain in chains}


def is_repository(where: StrPath) -> bool:
    return "://" in os.fspath(where) or os.path.exists(Path(where, REPOSITORY_MARKER))


def is_snapshot(path: Path) -> bool:
    """Is it zstd, with something other than a log inside? A snapshot too damaged to tell is known by its name."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        if file.read(4) != ZSTD_MAGIC:
            return False
    from jobqueue.zstd import zstd

    try:
        with zstd.open(path) as content:
            return content.read(512)[257:262] == b"ustar"
    except (EOFError, zstd.ZstdError):
        return ".log" not in path.name


def generations_between(spool: Spool, after: int, current: LogFile) -> Iterator[LogFile]:
    """Open the old logs that lie beside one. Another queue's leftovers are no history of it."""
    for number, path in spool.generations().items():
        if after < number < current.generation:
            try:
                older = LogFile.open(path)
            except UnreadableError:
                continue
            if (older.birth, older.generation) == (current.birth, number):
                yield older
            else:
                older.close()
