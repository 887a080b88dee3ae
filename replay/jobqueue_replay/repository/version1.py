"""The adapter for what version 1 of the format stored. Its files stay where they are when a repository is upgraded.

    repository.json                   with the queue's birth, and origin
    chains/GENERATION/START-END-KIND-SEEN-CRC-DIGEST.zst
    chains/GENERATION/closed-END      the schedd left this generation at END, and all of it is here
    objects/XX/SHA256.zst             up to 4 MiB of a file, named by its content

KIND is snapshot, segment or followed for the log, and files for a listing whose chunks are object names. SEEN is Unix
milliseconds. DIGEST is the SHA-256 of the path up to CRC, a newline, and the compressed bytes.

The upgrade adds a .claim, a .head and an .end for each chain, and then replaces repository.json.
Until then its one timeline has no id, so its vault has no scope, and only what version 1 wrote counts.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from jobqueue.errors import UnreadableError
from jobqueue_replay.archive.manifest import Entry, Origin
from jobqueue_replay.archive.reading import CHUNK_BYTES
from jobqueue_replay.documents import parse_versioned
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.chain import Chain, Ends, Stock
from jobqueue_replay.repository.listing import Chunk, Listing, Stored
from jobqueue_replay.repository.stream import Fetched, Notes, Piece, Stream
from jobqueue_replay.repository.timeline import HEAD, OWNER, Copy, Head, Owner, Timeline
from jobqueue_replay.repository.vault import BadPieceError, Vault, expanded

_CHAINS, _OBJECTS = "chains", "objects"
_PART = re.compile(r"chains/\d{10}/(\d{14})-(\d{14})-([a-z]+)-(\d{13})-([0-9a-f]{8})-[0-9a-f]{64}\.zst")
_CLOSED = re.compile(r"chains/\d{10}/closed-(\d{14})")
_MAX_LISTING_BYTES = 1 << 30


class Marker(BaseModel):
    format: Literal["jobqueue-repository"] = "jobqueue-repository"
    version: Literal[1] = 1
    birth: int
    origin: Origin


class _Part(NamedTuple):
    start: int
    end: int
    seen: float
    kind: str
    checksum: int
    name: str


class _Stored(Entry):
    changed: int = 0
    chunks: list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = Field(default_factory=list)


class _Listing(BaseModel):
    format: Literal["jobqueue-listing"] = "jobqueue-listing"
    version: Literal[1] = 1
    origin: Origin
    complete: bool
    groups: list[tuple[str, list[_Stored]]]


def timeline_of(vault: Vault, marker: Marker) -> Timeline:
    """The timeline of a repository that has not been upgraded. Each listing names the spool that wrote it."""
    origin = marker.origin
    owner = Owner(id="", birth=marker.birth, queue="", writer=_writer(origin), origin=origin, time=0, upgraded=True)
    timeline = _Timeline(vault, 1, owner, None, [])
    with suppress(UnreadableError):
        owner.origin = saved_files.files_at(list(timeline.chains.values()), None).origin or origin
        owner.writer = _writer(owner.origin)
    return timeline


def adapted(timeline: Timeline) -> Timeline:
    """The first timeline of an upgraded repository goes on from the old chains."""
    if not timeline.owner.upgraded:
        return timeline
    adapter = _Timeline(timeline.top, timeline.number, timeline.owner, timeline.head, timeline.faults)
    if not adapter.head and not adapter.faults:  # an upgrade writes one
        adapter.faults.append(adapter.top.lost(adapter.folder + HEAD))
    return adapter


def upgrade(old: Timeline, owner: Owner) -> Timeline:
    """Write the records that version 2 has. Nothing is rewritten, and they count only once the marker is new."""
    vault, owner = old.top, owner.model_copy(update={"upgraded": True})
    new = _Timeline(vault, 1, owner, head := Head(owner=owner), [])
    vault.storage.delete_folder(new.folder)
    for generation in old.again().chains:
        (chain := new.chain(generation)).record()
        head.position, head.time = (generation, chain.end), chain.stock.ends.seen
    vault.put_document(new.folder + OWNER, owner)
    vault.put_document(new.folder + HEAD, head)
    return new


def _writer(origin: Origin) -> Copy:
    return Copy(mark="", host=origin.host, path=origin.path, inode=0)


class _Timeline(Timeline):
    def chain(self, generation: int, *, has_ends: bool = False) -> Chain:
        return _Chain(self.vault, self.number, generation, has_ends=has_ends)

    def holders(self) -> list[str]:
        return self.packs() + self.vault.storage.names(_OBJECTS)

    def _names(self) -> list[str]:
        return (super()._names() if self.vault.scope else []) + self.vault.storage.children(_CHAINS)


class _Chain(Chain):
    def folders(self) -> list[str]:
        return [*(super().folders() if self.vault.scope else ()), _folder_of(self.generation)]

    def _stored_ends(self) -> Ends | None:
        return super()._stored_ends() if self.vault.scope else None

    def _stock_of(self, names: list[str], ends: Ends | None, fault: BadPieceError | None) -> Stock:
        parts = sorted(filter(None, map(_part_named, names)), key=lambda part: (part.end, part.seen))
        self._listings = [part for part in parts if part.kind == "files"]
        stock = super()._stock_of(names, ends or _ends_of_old(parts, _closed_at(names)), fault)
        return stock._replace(log=_Log(self.vault, stock.log.name, names, stock.ends.log, self.names))

    @property
    def has_listings(self) -> bool:
        return super().has_listings or bool(self._listings or self.stock.ends.old_listings)

    @property
    def last_seen(self) -> float:
        return max([super().last_seen, *(part.seen for part in self._listings)])

    def listings(self) -> Iterator[Listing | UnreadableError]:
        ends, old = self.stock.ends, self._listings
        if len(old) < ends.old_listings:
            yield self.vault.lost(f"{_folder_of(self.generation)}: one of its listings")
        for part in old:
            try:
                listing = _listing_in(self.vault, part)
                if part is old[0] and not listing.complete:
                    yield self.vault.lost(f"{_folder_of(self.generation)}: its first listing")
                yield listing
            except BadPieceError as error:
                yield error
        yield from self.listings_from(0)

    def drop(self) -> None:
        if self.vault.scope:
            super().drop()
            return
        # From its end backwards, so that an interruption leaves a shorter chain and not a broken one.
        for name in sorted(self.names(), reverse=True):
            self.vault.storage.delete(name)
        self.vault.storage.delete_folder(_folder_of(self.generation))


class _Log(Stream):
    def fetch(self, piece: Piece) -> Fetched | None:
        if not (old := _part_named(piece.name)):
            return super().fetch(piece)
        times = [(old.start, old.end, old.seen)] if old.kind == "followed" else []
        data = _get_part(self.vault, piece.name)
        return None if data is None else Fetched(piece, Notes(seen=old.seen, checksum=old.checksum, times=times), data)

    def _among(self, names: list[str]) -> list[Piece]:
        old = (part for part in map(_part_named, names) if part and part.kind != "files")
        return sorted([*super()._among(names), *(Piece(part.start, part.end, part.name) for part in old)])


def _ends_of_old(parts: list[_Part], closed_at: int | None) -> Ends:
    """Version 1 has only names to go by. A listing's tells of a log that reached as far."""
    ends, logs = Ends(), [part for part in parts if part.kind != "files"]
    if parts:
        ends.log, ends.closed = max(parts[-1].end, closed_at or 0), closed_at is not None
        ends.old_listings, ends.seen = len(parts) - len(logs), max(part.seen for part in logs or parts)
    if logs and logs[-1].end == ends.log:
        ends.checksum = logs[-1].checksum
    return ends


def _folder_of(generation: int) -> str:
    return f"{_CHAINS}/{generation:010}"


def _part_named(name: str) -> _Part | None:
    found = _PART.fullmatch(name)
    return (
        _Part(int(found[1]), int(found[2]), int(found[4]) / 1000, found[3], int(found[5], 16), name) if found else None
    )


def _closed_at(names: list[str]) -> int | None:
    return max((int(found[1]) for found in map(_CLOSED.fullmatch, names) if found), default=None)


def _get_part(vault: Vault, name: str) -> bytes | None:
    data = vault.storage.get(name)
    stem, _, digest = name.removesuffix(".zst").rpartition("-")
    if data is not None and hashlib.sha256(stem.encode() + b"\n" + data).hexdigest() != digest:
        raise vault.altered(name)
    return data


def get_object(vault: Vault, name: str) -> bytes | None:
    """Its content, which its name is the digest of."""
    if (data := vault.storage.get(name)) is None:
        return None
    content = b"".join(expanded(data, CHUNK_BYTES, f"{vault.storage.location}/{name}"))
    if name != _object_name(hashlib.sha256(content).hexdigest()):
        raise vault.altered(name)
    return content


def _listing_in(vault: Vault, part: _Part) -> Listing:
    if (data := _get_part(vault, part.name)) is None:
        raise vault.lost(part.name)
    name = f"{vault.storage.location}/{part.name}"
    old = parse_versioned(_Listing, b"".join(expanded(data, _MAX_LISTING_BYTES, name)), name)
    groups = [(group, list(map(_converted, entries))) for group, entries in old.groups]
    return Listing(version=1, offset=part.end, time=part.seen, complete=old.complete, origin=old.origin, groups=groups)


def _converted(old: _Stored) -> Stored:
    chunks = [
        Chunk(digest, min(old.size - index * CHUNK_BYTES, CHUNK_BYTES), _object_name(digest), 0)
        for index, digest in enumerate(old.chunks)
    ]
    return Stored.model_validate(dict(old) | {"chunks": chunks})


def _object_name(digest: str) -> str:
    return f"{_OBJECTS}/{digest[:2]}/{digest}.zst"
