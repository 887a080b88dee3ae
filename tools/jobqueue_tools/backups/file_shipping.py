"""Sending an access point's other files to its timeline. A file is read again only when its size or times change."""

import hashlib
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection

from jobqueue import progress
from jobqueue.errors import UnreadableError
from jobqueue.spool import layout
from jobqueue.spool.alternate import alternate_spools
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.absent import not_among, still_needed
from jobqueue_replay.archive.files import SpoolFiles, origin_of
from jobqueue_replay.archive.manifest import ABSENT, Entry, Missing
from jobqueue_replay.archive.reading import CHUNK_BYTES, BadFileError, OpenFile
from jobqueue_replay.documents import serialized
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.contents import is_small_data, pack_named
from jobqueue_replay.repository.listing import Chunk, Groups, Listing, SavedFiles, Stored, changes_between
from jobqueue_tools.backups.live_queue import LiveQueue
from jobqueue_tools.backups.packing import Packer, worth_keeping
from jobqueue_tools.backups.writer import TimelineWriter

# A file system's clock ticks slowly, so a file that is this fresh can change again and keep its times.
_SETTLED_NANOSECONDS = 20_000_000
_MOST_MISSING_IN_HEAD = 1000


class FileShipper:
    def __init__(self, spool: Spool, writer: TimelineWriter, included: list[str], log: os.stat_result) -> None:
        self._spool, self._writer, self._included, self._log = spool, writer, included, log
        self._queue = LiveQueue(spool, writer.timeline.owner)
        self._saved: SavedFiles | None = None
        self._chain: Chain | None = None
        self._packer = Packer(writer.timeline, 0)
        self._lost: set[Chunk] = set()  # the chunks that have gone from the repository
        self.meanwhile: Callable[[], None] = lambda: None
        self.sent_files = self.sent_bytes = 0
        self.missing: list[Missing] = []
        self.warnings: list[str] = []

    def close(self) -> None:
        self._queue.close()

    def ship(self, chain: Chain, offset: int, clusters: set[int] | None) -> None:
        """Look at the files of some clusters, or at all. After an error, the next call takes stock again."""
        try:
            self._ship(chain, offset, clusters)
        except BaseException:
            self._saved = None
            raise

    def _ship(self, chain: Chain, offset: int, clusters: set[int] | None) -> None:
        began = time.time()
        if self._saved is None or chain is not self._chain:
            self._saved, clusters = self._take_stock(chain), None
        saved, self._chain = self._saved, chain
        complete = saved.generation != chain.generation or not saved.last
        top = None if clusters is None else set(map(layout.folder_of, clusters))
        if top is None:
            chunks = (chunk for entry in saved.entries() for chunk in entry.chunks if chunk not in self._lost)
            self._packer.known = worth_keeping(chunks) if complete else {chunk.digest: chunk for chunk in chunks}
        state = self._queue.now()
        alternates, needed = alternate_spools(state, self._spool.settings), spooled_paths(state)
        files = SpoolFiles(self._spool, alternates=alternates, included=self._included, meanwhile=self.meanwhile)
        before = {name: old for name, old in saved.groups.items() if _is_under(name, top)}
        found = self._send_files(files, top, before, None if complete else chain)
        self._note_absent(files, {place: path for place, path in needed.items() if _is_under(place, top)}, found)
        changes, amended = (found, {}) if complete else changes_between(before, found)
        earlier = saved.last.missing if saved.last else []
        missing = [one for one in earlier if not _is_under(one.path, top)] + sorted(files.missing, key=str)
        origin = origin_of(self._spool, self._log, self._included)
        # Even with no change, a listing says that the files are still right for a later position.
        is_later = saved.position < (chain.generation, offset) and (top is None or bool(found))
        if (
            changes
            or complete
            or is_later
            or origin != saved.origin
            or set(map(str, missing)) != set(map(str, earlier))
        ):
            listing = Listing(
                version=3 if amended or any(entry.holes for some in changes.values() for entry in some) else 2,
                offset=offset,
                time=began,
                complete=complete,
                partial=top is not None,
                origin=origin if complete or origin != saved.origin else None,
                groups=list(changes.items()),
                amended=amended,
                missing=missing,
                next_pack=self._packer.next_pack,
                replaces=sorted({chunk.holder for chunk in self._lost}),
            )
            self._writer.lock.require_held()
            chain.stock.listings.append(serialized(listing))
            chain.record(**({"files_offset": offset} if top is None else {}))
            saved.apply(chain.generation, listing)
            self._forget_unlisted(before, found)
        self.missing, self.warnings, self._lost = missing, files.warnings, set()
        self._writer.head.missing, self._writer.head.missing_count = missing[:_MOST_MISSING_IN_HEAD], len(missing)
        if top is None:
            self._writer.head.files_time = began

    def _note_absent(self, files: SpoolFiles, needed: dict[str, str], found: Groups) -> None:
        """What the queue needed before the files were looked at, still needs, and does not have."""
        absent = not_among(needed, found, files.missing)
        told = {one.path for one in self.missing}
        for place in still_needed(self._spool, absent, self._queue.now, told=told, meanwhile=self.meanwhile):
            files.leave_out(place, ABSENT)

    def _forget_unlisted(self, before: Groups, found: Groups) -> None:
        """What a listing has stopped naming may be pruned at once. Forgetting too much only costs a second copy."""
        named = {chunk.digest for entries in found.values() for entry in entries for chunk in entry.chunks}
        for chunk in (chunk for entries in before.values() for entry in entries for chunk in entry.chunks):
            if chunk.digest not in named:
                self._packer.known.pop(chunk.digest, None)
        for digest in self._packer.added - named:
            self._packer.known.pop(digest, None)
        self._packer.added = set()

    def _send_files(
        self, files: SpoolFiles, top: Collection[str] | None, before: Groups, chain: Chain | None
    ) -> Groups:
        """Content that does not fill a pack goes to the chain's small data, if there is a chain."""
        entries, old = files.entries(top), {entry.path: entry for entries in before.values() for entry in entries}
        read: list[tuple[Stored, list[str] | None]] = []
        with progress.task("Sending files", sum(entry.size for entry in entries)) as advance:
            for entry in entries:
                if sent := self._send(files, entry, old.get(entry.path)):
                    read.append(sent)
                advance(entry.size)
        self._packer.flush(chain.stock.data if chain else None)
        found = defaultdict[str, list[Stored]](list)
        for stored, digests in read:
            if digests is not None:
                stored.chunks = [self._packer.known[digest] for digest in digests]
            found[layout.group_of(stored.path)].append(stored)
        return found

    def _send(self, files: SpoolFiles, entry: Entry, old: Stored | None) -> tuple[Stored, list[str] | None] | None:
        """Also returns the digests of the file's chunks, if it had to be read."""
        status = files.statuses.get(entry.path)
        if entry.kind != "file" or not status:
            return old if old and not status else Stored(**dict(entry)), None
        is_stored = old is not None and all(self._packer.known.get(chunk.digest) for chunk in old.chunks)
        if old and is_stored and (old.kind, old.changed, old.size) == ("file", status.st_ctime_ns, entry.size):
            if all(self._packer.known[chunk.digest] == chunk for chunk in old.chunks):
                return old, None
            return old.model_copy(), [chunk.digest for chunk in old.chunks]
        is_fresh = time.time_ns() - status.st_ctime_ns < _SETTLED_NANOSECONDS
        if not (file := files.open(entry)):
            return None
        sent_before = self._packer.sent_bytes
        try:
            with file:
                digests = self._send_content(file, old.chunks if old else [])
        except BadFileError as error:
            files.leave_out(entry.path, error)
            return None
        self.sent_bytes += (sent := self._packer.sent_bytes - sent_before)
        self.sent_files += bool(sent)
        is_fresh |= file.status.st_ctime_ns != status.st_ctime_ns
        return Stored(**dict(file.entry), changed=0 if is_fresh else status.st_ctime_ns), digests

    def _send_content(self, file: OpenFile, earlier: list[Chunk]) -> list[str]:
        """It is cut as it was before for as long as that fits, so a file that has grown sends only what it gained."""
        digests, offset, checksum, size = list[str](), 0, 0, file.entry.size
        for chunk in earlier:
            self.meanwhile()
            if chunk.digest not in self._packer.known or offset + chunk.size > size:
                break
            if hashlib.sha256(content := file.read(offset, chunk.size)).hexdigest() != chunk.digest:
                break
            digests.append(chunk.digest)
            offset, checksum = offset + chunk.size, zlib.crc32(content, checksum)
        while offset < size:
            self.meanwhile()
            content = file.read(offset, min(CHUNK_BYTES - offset % CHUNK_BYTES, size - offset))
            digests.append(self._packer.add(content))
            offset, checksum = offset + len(content), zlib.crc32(content, checksum)
        file.require_unchanged(checksum)
        return digests

    def _take_stock(self, chain: Chain) -> SavedFiles:
        """What the last listing says, and which of its content the repository has lost."""
        for stream in (self._chain.stock.data, self._chain.stock.listings) if self._chain else ():
            stream.confirm()
        timeline = self._writer.timeline.again()
        try:
            saved = self._saved or saved_files.files_at(list(timeline.chains.values()), None)
        except UnreadableError:
            saved = SavedFiles()  # and a complete listing makes later points whole again
        present = set(timeline.holders())
        numbers = [pack.number + 1 for pack in map(pack_named, present) if pack]
        self._packer = Packer(timeline, max([saved.last.next_pack if saved.last else 0, *numbers]))
        holes = timeline.chain(saved.generation).stock.data.holes()

        def is_there(chunk: Chunk) -> bool:
            if is_small_data(chunk.holder):
                return not any(start <= chunk.offset < end for start, end, _ in holes)
            return chunk.holder in present

        self._lost = {chunk for entry in saved.entries() for chunk in entry.chunks if not is_there(chunk)}
        return saved


def _is_under(path: str, top: Collection[str] | None) -> bool:
    return top is None or path.partition("/")[0] in top
