"""Storing files' content in few requests: in packs of about 4 MiB, and what is left over in a chain's small data."""

import hashlib
from collections import Counter
from collections.abc import Iterable

from jobqueue.zstd import zstd
from jobqueue_replay.archive.reading import CHUNK_BYTES
from jobqueue_replay.repository.contents import is_small_data, pack_named
from jobqueue_replay.repository.listing import Chunk
from jobqueue_replay.repository.stream import Stream
from jobqueue_replay.repository.timeline import Timeline


class Packer:
    """It reuses only chunks that the last listing names, since nothing else is safe from ``prune``."""

    def __init__(self, timeline: Timeline, next_pack: int) -> None:
        self._timeline, self.next_pack = timeline, next_pack
        self.known: dict[str, Chunk] = {}
        self.added: set[str] = set()
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = self.sent_bytes = 0

    def add(self, content: bytes) -> str:
        """Returns its digest, by which it is in ``known`` after the next flush."""
        digest = hashlib.sha256(content).hexdigest()
        if digest not in self.known and digest not in self._waiting:
            self._waiting[digest] = content
            self.added.add(digest)
            self._waiting_bytes += len(content)
            self.sent_bytes += len(content)
            if self._waiting_bytes >= CHUNK_BYTES:
                self.flush()
        return digest

    def flush(self, small_data: Stream | None = None) -> None:
        if not self._waiting:
            return
        content = b"".join(self._waiting.values())
        if small_data:
            holder, offset = small_data.name, small_data.end
            small_data.append(content)
        else:
            stem = f"{self._timeline.packs_folder}/{self.next_pack:010}-{len(content)}"
            holder, offset = self._timeline.vault.put_piece(stem, zstd.compress(content)), 0
            self.next_pack += 1
        for digest, chunk in self._waiting.items():
            self.known[digest] = Chunk(digest, len(chunk), holder, offset)
            offset += len(chunk)
        self._waiting, self._waiting_bytes = {}, 0


def worth_keeping(chunks: Iterable[Chunk]) -> dict[str, Chunk]:
    """A new chain must not need an older one, nor keep a pack alive for a few bytes."""
    distinct, used = {chunk.digest: chunk for chunk in chunks if not is_small_data(chunk.holder)}, Counter[str]()
    for chunk in distinct.values():
        used[chunk.holder] += chunk.size
    sparse = {holder for holder, size in used.items() if (pack := pack_named(holder)) and 4 * size < pack.size}
    return {digest: chunk for digest, chunk in distinct.items() if chunk.holder not in sparse}
