"""Files' content: it lies in packs, in the small data of a chain, or in the objects of version 1."""

import hashlib
import re
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from jobqueue.threads import WIDTH, started
from jobqueue_replay.repository import version1
from jobqueue_replay.repository.listing import Chunk, Listing, Stored
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.stream import Stream
from jobqueue_replay.repository.timeline import Timeline
from jobqueue_replay.repository.vault import BadPieceError, expanded

_PACK = re.compile(r"timelines/\d{6}/packs/(\d{10})-(\d{1,9})-[0-9a-f]{64}\.zst(?:\.age)?")
_DATA = re.compile(r"timelines/\d{6}/(\d{10})/data")


class Pack(NamedTuple):
    number: int
    size: int


def pack_named(name: str) -> Pack | None:
    found = _PACK.fullmatch(name)
    return Pack(int(found[1]), int(found[2])) if found else None


def is_small_data(holder: str) -> bool:
    return _DATA.fullmatch(holder) is not None


def get_holder(repository: Repository, name: str) -> bytes | None:
    """The content of a pack or an object. None if it is not there."""
    if not (pack := pack_named(name)):
        return version1.get_object(repository.vault, name)
    data = _timeline_of(repository, name).vault.get_piece(name)
    return None if data is None else b"".join(expanded(data, pack.size, name))


def replacements(repository: Repository, holder: str) -> dict[str, Chunk]:
    """By their digests, the chunks that a backup stored anew when it found a holder lost."""
    found: dict[str, Chunk] = {}
    for listing in (listing for chain in repository.chains() for listing in chain.listings()):
        if isinstance(listing, Listing) and holder in listing.replaces:
            found |= {chunk.digest: chunk for _, chunk in listing.chunks()}
    return found


class Contents:
    """It fetches ahead, for files that are read in the order of ``files``."""

    def __init__(self, repository: Repository, entries: list[Stored]) -> None:
        self._repository = repository
        self._streams: dict[str, tuple[Stream, list[int]]] = {}
        files = (entry for entry in entries if entry.kind == "file")
        self.files = sorted(files, key=lambda entry: entry.chunks[0][2:] if entry.chunks else ("", 0))
        self._plan: list[tuple[str, int]] = []
        self._steps: dict[str, list[int]] = {}
        for entry in self.files:
            for source in map(self._source_of, entry.chunks):
                if self._plan[-1:] != [source]:
                    self._plan.append(source)
                self._steps.setdefault(entry.path, []).append(len(self._plan) - 1)
        self._last_step = -1
        self._replaced: dict[str, dict[str, Chunk]] = {}
        self._fetched = OrderedDict[tuple[str, int], Future[bytes]]()

    def of(self, entry: Stored) -> Iterator[bytes]:
        if sum(chunk.size for chunk in entry.chunks) != entry.size:
            raise BadPieceError(f"{self._repository.location} does not list all of its content")
        for chunk, step in zip(entry.chunks, self._steps.get(entry.path, ()), strict=True):
            try:
                yield self._chunk_at(chunk, step)
            except BadPieceError:
                if chunk.holder not in self._replaced:
                    self._replaced[chunk.holder] = replacements(self._repository, chunk.holder)
                if (other := self._replaced[chunk.holder].get(chunk.digest, chunk)) == chunk:
                    raise
                part = entry.model_copy(update={"size": other.size, "chunks": [other]})
                yield from Contents(self._repository, [part]).of(part)

    def _chunk_at(self, chunk: Chunk, step: int) -> bytes:
        start = chunk.offset - self._plan[step][1]
        content = self._content_at(step)[start : start + chunk.size]
        if hashlib.sha256(content).hexdigest() != chunk.digest:
            raise self._repository.vault.altered(chunk.holder)
        return content

    def _content_at(self, step: int) -> bytes:
        if step != self._last_step:
            for source in self._plan[step : step + WIDTH]:
                if source not in self._fetched:
                    self._fetched[source] = started(partial(self._fetch, *source))
                self._fetched.move_to_end(source)
            while len(self._fetched) > 2 * WIDTH:
                self._fetched.popitem(last=False)
        self._last_step = step
        return self._fetched[self._plan[step]].result()

    def _source_of(self, chunk: Chunk) -> tuple[str, int]:
        """The holder, and the offset in it of what is fetched as one."""
        if not (data := _DATA.fullmatch(chunk.holder)):
            return chunk.holder, 0
        if chunk.holder not in self._streams:
            stream = _timeline_of(self._repository, chunk.holder).chain(int(data[1])).stock.data
            self._streams[chunk.holder] = stream, [0, *(piece.end for piece in stream.cover())]
        starts = self._streams[chunk.holder][1]
        return chunk.holder, starts[bisect_right(starts, chunk.offset) - 1]

    def _fetch(self, holder: str, offset: int) -> bytes:
        if holder not in self._streams:
            if (content := get_holder(self._repository, holder)) is None:
                raise self._repository.vault.lost(holder)
            return content
        stream, starts = self._streams[holder]
        end = starts[min(bisect_right(starts, offset), len(starts) - 1)]
        return b"".join(stream.between(offset, end))


def _timeline_of(repository: Repository, name: str) -> Timeline:
    for timeline in repository.timelines:
        if name.startswith(timeline.folder + "/"):
            return timeline
    raise repository.vault.lost(name)
