"""A queue and its files on their way somewhere: what a snapshot is written from, and a spool is restored from."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import PurePosixPath
from typing import NamedTuple

from jobqueue.log.keys import Key
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue_replay.archive.manifest import Entry, Manifest, Missing, Origin, with_parents
from jobqueue_replay.times import ReachedPosition

# Each listed file that is still there, with its bytes. Take all of one before asking for the next.
# One that turns out bad stops short and joins ``missing``, which is therefore whole only at the end.
Contents = Iterator[tuple[Entry, Iterator[bytes]]]


class FileSet(NamedTuple):
    origin: Origin
    entries: list[Entry]
    contents: Contents
    missing: list[Missing]

    def of(self, owners: set[Key]) -> "FileSet":
        """The sandboxes and files of some jobs and clusters, with the folders that they lie in."""
        wanted = {entry.path for entry in self.entries if layout.owner_of(entry.path) in owners}
        wanted |= {str(parent) for path in wanted for parent in PurePosixPath(path).parents}
        entries = [entry for entry in self.entries if entry.path in wanted]
        return FileSet(self.origin, entries, (item for item in self.contents if item[0].path in wanted), self.missing)


@dataclass
class SpoolImage:
    manifest: Manifest
    state: State
    contents: Contents
    missing: list[Missing]
    reached: ReachedPosition | None = None
    warnings: list[str] = field(default_factory=list)
    end: tuple[int, int] | None = None  # the generation and offset up to which the source knew the queue
    later_records: set[Key] = field(default_factory=set)  # of jobs that came after it, and that its history has gained

    def add_history(self, records: bytes) -> None:
        """The records become a rotated file of their own."""
        origin, listed = self.manifest.origin, {entry.path: entry for entry in self.manifest.entries}
        names = (time.strftime("%Y%m%dT%H%M%S", time.localtime(moment)) for moment in count(time.time()))
        path = next(path for name in names if (path := f"{origin.history_entry()}.{name}") not in listed)
        owner, group = origin.log.owner, origin.log.group
        entry = Entry(
            path=path, kind="file", size=len(records), modified=time.time(), mode=0o644, owner=owner, group=group
        )
        self.manifest.entries = list(with_parents(listed | {path: entry}, Entry).values())
        self.contents = chain(self.contents, [(entry, iter([records]))])

    @property
    def files(self) -> FileSet:
        return FileSet(self.manifest.origin, self.manifest.entries, self.contents, self.missing)
