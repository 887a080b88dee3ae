"""Reading what version 1 of the format stored. Its files stay where they are when a repository is upgraded."""

import hashlib
import re
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from jobqueue_replay.archive.manifest import Entry, Origin
from jobqueue_replay.archive.reading import CHUNK_BYTES
from jobqueue_replay.documents import parse_versioned
from jobqueue_replay.repository.listing import Chunk, Listing, Stored
from jobqueue_replay.repository.vault import Vault, expanded

CHAINS, OBJECTS = "chains", "objects"
_PART = re.compile(r"chains/\d{10}/(\d{14})-(\d{14})-([a-z]+)-(\d{13})-([0-9a-f]{8})-[0-9a-f]{64}\.zst")
_CLOSED = re.compile(r"chains/\d{10}/closed-(\d{14})")
_MAX_LISTING_BYTES = 1 << 30


class Marker(BaseModel):
    format: Literal["jobqueue-repository"] = "jobqueue-repository"
    version: Literal[1] = 1
    birth: int
    origin: Origin


class Part(NamedTuple):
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


def folder_of(generation: int) -> str:
    return f"{CHAINS}/{generation:010}"


def part_named(name: str) -> Part | None:
    found = _PART.fullmatch(name)
    return (
        Part(int(found[1]), int(found[2]), int(found[4]) / 1000, found[3], int(found[5], 16), name) if found else None
    )


def closed_at(names: list[str]) -> int | None:
    return max((int(found[1]) for found in map(_CLOSED.fullmatch, names) if found), default=None)


def get_part(vault: Vault, name: str) -> bytes | None:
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


def listing_in(vault: Vault, part: Part) -> Listing:
    if (data := get_part(vault, part.name)) is None:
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
    return f"{OBJECTS}/{digest[:2]}/{digest}.zst"
