"""A backup repository: chains of log, and the spool's other files by content. docs/formats.md describes it."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from jobqueue.arguments import argument
from jobqueue.errors import RefusedError, UnreadableError
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.spool import layout
from jobqueue.zstd import zstd
from jobqueue_replay.archive.files import CHUNK_BYTES
from jobqueue_replay.archive.manifest import Entry, Origin
from jobqueue_replay.backup import REPOSITORY_MARKER
from jobqueue_replay.backup.chain import Chain, Part, chains_in, expanded
from jobqueue_replay.backup.storage import Storage, storage_at
from jobqueue_replay.documents import parse_versioned, serialized

_MAX_LISTING_BYTES = 1 << 30


class Marker(BaseModel):
    format: Literal["jobqueue-repository"] = "jobqueue-repository"
    version: Literal[1] = 1
    birth: int
    origin: Origin


class Stored(Entry):
    changed: int = 0  # the inode's change time, in nanoseconds
    chunks: list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = Field(default_factory=list)


# Files are listed by group: a whole sandbox, or else one path. An empty group has been deleted.
Groups = dict[str, list[Stored]]


class Listing(BaseModel):
    format: Literal["jobqueue-listing"] = "jobqueue-listing"
    version: Literal[1] = 1
    origin: Origin
    complete: bool  # or else only the groups that changed since the last listing
    groups: list[tuple[str, list[Stored]]]


def object_name(digest: str) -> str:
    return f"objects/{digest[:2]}/{digest}.zst"


class Repository:
    def __init__(self, storage: Storage, marker: Marker) -> None:
        self.storage, self.marker = storage, marker

    @classmethod
    def open(cls, location: str) -> Self:
        storage = storage_at(location)
        if (marker := storage.get(REPOSITORY_MARKER)) is None:
            raise UnreadableError(f"there is no backup repository at {location}", code="missing-repository")
        return cls(storage, parse_versioned(Marker, marker, f"{location}/{REPOSITORY_MARKER}"))

    @classmethod
    def open_or_create(cls, location: str, marker: Marker, *, dry_run: bool = False) -> Self:
        storage = storage_at(location)
        if storage.get(REPOSITORY_MARKER) is not None:
            return cls.open(location)
        if storage.names():
            raise RefusedError(f"{location} is neither empty nor a backup repository", code="destination-not-empty")
        if not dry_run:
            storage.create()
            storage.put(REPOSITORY_MARKER, serialized(marker))
        return cls(storage, marker)

    def chains(self) -> list[Chain]:
        chains = chains_in(self.storage)
        for index, chain in enumerate(chains):
            chain.fallback = partial(_latest_sound_point, chains[:index])
        return chains

    def listing(self, chain: Chain, part: Part) -> Listing:
        name = f"{self.storage.location}/{part.name}"
        if (data := chain.fetch(part)) is None:
            earlier = [other.end for other in chain.listings if other.end < part.end]
            point = f"{chain.generation}:{max(earlier)}" if earlier else chain.fallback()
            way_out = ""
            if point:
                way_out = f"The latest point that can be restored with its files is {argument('at', point)}; "
            raise _refusal(f"{name} is cut short or altered", way_out)
        return parse_versioned(Listing, b"".join(expanded(data, _MAX_LISTING_BYTES, name)), name)

    def latest_origin(self, chains: list[Chain]) -> Origin:
        for chain in reversed(chains):
            for part in reversed(chain.listings):
                with suppress(UnreadableError):
                    return self.listing(chain, part).origin
        return self.marker.origin

    def files_at(self, position: Position) -> tuple[Origin, dict[str, Stored]]:
        """The files as first seen at or after a position. Deleted sandboxes stay; the queue may need them."""
        listed = [(chain, part) for chain in self.chains() for part in chain.listings]
        later = (
            index
            for index, (chain, part) in enumerate(listed)
            if (chain.generation, part.end) > (position.generation, position.offset)
        )
        exact = any((chain.generation, part.end) == (position.generation, position.offset) for chain, part in listed)
        last = next(later, len(listed)) + (0 if exact else 1)
        origin, groups = self.marker.origin, Groups()
        is_whole = False
        for chain, part in reversed(listed[:last]):
            listing = self.listing(chain, part)
            origin = origin if groups else listing.origin
            for name, entries in listing.groups:
                if (entries or not layout.owner_of(name)) and (not is_whole or layout.owner_of(name)):
                    groups.setdefault(name, entries)
            is_whole |= listing.complete
            if listing.complete and chain.generation <= position.generation:
                break
        return origin, with_parents({entry.path: entry for entries in groups.values() for entry in entries})

    def last_files_of(self, owners: set[Key]) -> dict[str, Stored]:
        """The last that was seen of the sandboxes and files of these jobs and clusters."""
        groups = Groups()
        for chain in self.chains():
            for part in chain.listings:
                found = self.listing(chain, part).groups
                groups |= {name: entries for name, entries in found if entries and layout.owner_of(name) in owners}
        return {entry.path: entry for entries in groups.values() for entry in entries}

    def store(self, chunk: bytes, known: set[str], *, dry_run: bool = False) -> tuple[str, int]:
        """The chunk's digest, and how many of its bytes were new."""
        digest = hashlib.sha256(chunk).hexdigest()
        if digest in known:
            return digest, 0
        if not dry_run:
            self.storage.put(object_name(digest), zstd.compress(chunk))
        known.add(digest)
        return digest, len(chunk)

    def content(self, entry: Stored) -> Iterator[bytes]:
        left = entry.size
        for digest in entry.chunks:
            name, chunk = object_name(digest), b""
            with suppress(UnreadableError):
                chunk = b"".join(expanded(self.storage.get(name) or b"", min(left, CHUNK_BYTES), name))
            if hashlib.sha256(chunk).hexdigest() != digest:
                fault = f"{self.storage.location}/{name}, a part of {entry.path}, is missing or altered"
                raise _refusal(fault, f"{argument('skip_bad_files', True)} restores all but such files; ")
            left -= len(chunk)
            yield chunk

    def readable_since(self, position: Position) -> Iterator[bytes]:
        """The lines of every sound part of the log after a position, whatever is missing between them."""
        for chain in self.chains():
            start = position.offset if chain.generation == position.generation else 0
            for part in chain.parts if chain.generation >= position.generation else ():
                if part.end > start and (data := chain.fetch(part)):
                    rest = b""
                    for piece in expanded(data, part.end - part.start, part.name, skip=max(start - part.start, 0)):
                        lines, newline, rest = (rest + piece).rpartition(b"\n")
                        yield lines + newline


def with_parents(entries: dict[str, Stored]) -> dict[str, Stored]:
    """In the order of a manifest. The schedd deletes a directory with the last sandbox in it, so some are made up."""
    for path, entry in list(entries.items()):
        while (path := path.rpartition("/")[0]) and path not in entries:
            entries[path] = Stored(path=path, kind="directory", mode=0o755, owner="", group="", modified=entry.modified)
    return dict(sorted(entries.items(), key=lambda item: item[0].split("/")))


def _latest_sound_point(chains: list[Chain]) -> str | None:
    for chain in reversed(chains):
        with chain.open()[0] as log:
            if log.size:
                return f"{chain.generation}:{log.size}"
    return None


def _refusal(fault: str, way_out: str = "") -> UnreadableError:
    message = f"{fault}. {way_out}{argument('files', False)} restores the latest point of the queue alone"
    return UnreadableError(message, code="bad-archive")
