"""One generation in a repository: the snapshot that opens it, and the log segments that follow."""

import hashlib
import io
import re
from bisect import insort
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jobqueue.arguments import argument
from jobqueue.errors import UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.zstd import zstd
from jobqueue_replay.backup.storage import Storage

SNAPSHOT, SEGMENT, FOLLOWED, FILES = "snapshot", "segment", "followed", "files"
_PART = re.compile(r"chains/(\d{10})/(\d{14})-(\d{14})-([a-z]+)-(\d{13})-([0-9a-f]{8})-[0-9a-f]{64}\.zst")
_CLOSED = re.compile(r"chains/(\d{10})/closed-(\d{14})")


class Part(NamedTuple):
    """A file in a chain. Its name says all that there is to know of it, and carries the digest of name and content."""

    start: int
    end: int
    seen: float
    kind: str
    checksum: int  # of the log from its start up to `end`
    name: str


@dataclass
class Chain:
    storage: Storage
    generation: int
    parts: list[Part] = field(default_factory=list)
    listings: list[Part] = field(default_factory=list)
    closed_at: int | None = None
    # The latest point that older chains can restore, for the message when this one is bad from its start.
    fallback: Callable[[], str | None] = lambda: None

    @property
    def end(self) -> int:
        return self.parts[-1].end if self.parts else 0

    def holes(self) -> list[tuple[int, int]]:
        """The ranges before its end that no part covers."""
        holes, reached = [], 0
        for part in sorted(self.parts):
            if part.start > reached:
                holes.append((reached, part.start))
            reached = max(reached, part.end)
        return holes

    def add(
        self,
        kind: str,
        start: int,
        end: int,
        seen: float,
        checksum: int,
        content: Iterable[bytes],
        *,
        dry_run: bool = False,
    ) -> None:
        compressor = zstd.ZstdCompressor()
        data = b"".join([*map(compressor.compress, content), compressor.flush()])
        stem = f"chains/{self.generation:010}/{start:014}-{end:014}-{kind}-{int(seen * 1000):013}-{checksum:08x}"
        part = Part(start, end, seen, kind, checksum, f"{stem}-{_digest(stem, data)}.zst")
        if not dry_run:
            self.storage.put(part.name, data)
        insort(self.listings if kind == FILES else self.parts, part, key=lambda one: one.end)

    def close(self) -> None:
        """Record that the schedd has left this generation, and that its end is here."""
        self.storage.put(f"chains/{self.generation:010}/closed-{self.end:014}", b"closed\n")
        self.closed_at = self.end

    def fetch(self, part: Part) -> bytes | None:
        """The compressed bytes, or None if they are missing or altered."""
        data = self.storage.get(part.name)
        stem, _, digest = part.name.removesuffix(".zst").rpartition("-")
        return data if data is not None and _digest(stem, data) == digest else None

    def open(self) -> tuple[LogFile, UnreadableError | None]:
        """The log as far as it is sound, and why it stops there if that is before its end."""
        fault, reached = None, 0

        def pieces() -> Iterator[bytes]:
            nonlocal fault, reached
            for part in self.parts:
                if part.end <= reached:
                    continue
                if part.start > reached:
                    break
                if (data := self.fetch(part)) is None:
                    fault = f"{part.name} is cut short or altered"
                    return
                # Two backups at once can overlap; they hold the same bytes.
                yield from expanded(data, part.end - part.start, part.name, skip=reached - part.start)
                reached = part.end
            if not reached or reached < max(self.end, self.closed_at or 0):
                fault = f"the file that starts at offset {reached} is missing from chains/{self.generation:010}"

        last_seen = self.parts[-1].seen if self.parts else 0
        log = LogFile.unpack(pieces(), f"{self.storage.location} (generation {self.generation})", modified=last_seen)
        if not fault:
            return log, None
        point = f"{self.generation}:{reached}" if reached else self.fallback()
        way_out = "No earlier point is sound"
        if point:
            way_out = f"The latest point that can be restored is {argument('at', point)}"
        return log, UnreadableError(f"{self.storage.location}: {fault}. {way_out}", code="bad-archive")


def chains_in(storage: Storage) -> list[Chain]:
    chains: dict[int, Chain] = {}
    for name in storage.names("chains"):
        if found := _PART.fullmatch(name) or _CLOSED.fullmatch(name):
            chain = chains.setdefault(int(found[1]), Chain(storage, int(found[1])))
            if found.re is _CLOSED:
                chain.closed_at = int(found[2])
            else:
                part = Part(int(found[2]), int(found[3]), int(found[5]) / 1000, found[4], int(found[6], 16), name)
                (chain.listings if part.kind == FILES else chain.parts).append(part)
    for chain in chains.values():
        chain.parts.sort(key=lambda part: (part.end, part.start))
        chain.listings.sort()
    return [chains[generation] for generation in sorted(chains)]


def expanded(data: bytes, most: int, name: str, skip: int = 0) -> Iterator[bytes]:
    """Decompress, and never past the size that was announced."""
    try:
        with zstd.ZstdFile(io.BytesIO(data)) as stream:
            most -= stream.seek(min(skip, most))
            while piece := stream.read(min(most + 1, 1 << 20)):
                if (most := most - len(piece)) < 0:
                    raise EOFError("it expands past its size")
                yield piece
    except (EOFError, zstd.ZstdError) as error:
        raise UnreadableError(f"{name} is cut short or altered: {error}", code="bad-archive") from error


def _digest(stem: str, data: bytes) -> str:
    digest = hashlib.sha256(stem.encode() + b"\n")
    digest.update(data)
    return digest.hexdigest()
