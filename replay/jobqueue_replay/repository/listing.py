"""Listings, which say what files a spool had and where their content is stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from jobqueue.spool import layout
from jobqueue_replay.archive.manifest import Entry, Missing, Origin


class Chunk(NamedTuple):
    """Up to 4 MiB of a file."""

    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    size: int
    holder: Annotated[str, Field(pattern=r"^(timelines|objects)(/[0-9a-z-]+)+(\.zst)?(\.age)?$")]  # or a data stream
    offset: int


class Stored(Entry):
    changed: int = 0  # the inode's change time, in nanoseconds
    kept: int = 0  # how many chunks of the file's last listing come before these
    chunks: list[Chunk] = Field(default_factory=list)


# Files are listed by group: a whole sandbox, or else one path. An empty group has been deleted.
Groups = dict[str, list[Stored]]
_MOST_TO_LIST_AGAIN = 8  # entries of a group, if one of them changes


class Listing(BaseModel):
    format: Literal["jobqueue-listing"] = "jobqueue-listing"
    version: Literal[1, 2, 3] = 3  # 3 only if it has a sparse file, or an amended group
    offset: int  # of the log, just before the files were looked at
    time: float
    complete: bool  # or else only the groups that changed since the last listing
    partial: bool = False  # only the folders of some clusters were looked at
    origin: Origin | None = None  # if it is new
    groups: list[tuple[str, list[Stored]]]
    amended: dict[str, list[str]] = {}  # groups that list only their changed entries, each with its deleted paths
    missing: list[Missing] = []
    next_pack: int = 0
    replaces: list[str] = []  # holders that were lost, whose chunks it has anew as far as the spool still had them

    def chunks(self) -> Iterator[tuple[str, Chunk]]:
        """Each with the path of its file."""
        return ((entry.path, chunk) for _, entries in self.groups for entry in entries for chunk in entry.chunks)


@dataclass
class SavedFiles:
    """What some listings add up to."""

    groups: Groups = field(default_factory=dict)
    origin: Origin | None = None
    last: Listing | None = None
    generation: int = 0  # of the last listing
    just_deleted: Groups = field(default_factory=dict)  # jobs' files that the last listing was the first to lack

    @property
    def position(self) -> tuple[int, int]:
        return self.generation, self.last.offset if self.last else 0

    def entries(self) -> Iterator[Stored]:
        return (entry for entries in self.groups.values() for entry in entries)

    def apply(self, generation: int, listing: Listing) -> None:
        changes = dict(listing.groups)
        if listing.complete:
            changes = {name: [] for name in self.groups} | changes
        self.just_deleted = {}
        for name, entries in changes.items():
            before = self.groups.pop(name, [])
            if name in listing.amended:
                self.groups[name] = _amended(before, _with_kept_chunks(entries, before), listing.amended[name])
            elif entries:
                self.groups[name] = _with_kept_chunks(entries, before)
            elif before and layout.owner_of(name):
                self.just_deleted[name] = before
        self.origin, self.last, self.generation = listing.origin or self.origin, listing, generation


def changes_between(before: Groups, now: Groups) -> tuple[Groups, dict[str, list[str]]]:
    """The ``groups`` and ``amended`` of a listing that is not complete."""
    groups: Groups = {name: [] for name in before if name not in now}
    amended = {}
    for name, entries in ((name, entries) for name, entries in now.items() if entries != before.get(name)):
        old = {entry.path: entry for entry in before.get(name, ())}
        if old and len(entries) > _MOST_TO_LIST_AGAIN:
            amended[name] = sorted(old.keys() - {entry.path for entry in entries})
            entries = [entry for entry in entries if entry != old.get(entry.path)]
        groups[name] = _without_kept_chunks(entries, before.get(name, []))
    return groups, amended


def _amended(before: list[Stored], changed: list[Stored], deleted: list[str]) -> list[Stored]:
    entries = {entry.path: entry for entry in (*before, *changed)}
    return [entries[path] for path in sorted(entries.keys() - deleted, key=lambda path: path.split("/"))]


def _without_kept_chunks(entries: list[Stored], before: list[Stored]) -> list[Stored]:
    """A file that has only grown lists what it gained."""
    old, listed = {entry.path: entry.chunks for entry in before}, []
    for entry in entries:
        kept = len(start := old.get(entry.path, []))
        if kept > 1 and entry.chunks[:kept] == start:
            entry = entry.model_copy(update={"kept": kept, "chunks": entry.chunks[kept:]})
        listed.append(entry)
    return listed


def _with_kept_chunks(entries: list[Stored], before: list[Stored]) -> list[Stored]:
    old = {entry.path: entry.chunks for entry in before}
    return [
        entry.model_copy(update={"kept": 0, "chunks": old.get(entry.path, [])[: entry.kept] + entry.chunks})
        if entry.kept
        else entry
        for entry in entries
    ]
