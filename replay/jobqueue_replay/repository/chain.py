"""One generation in a repository: its log, the listings of the files that went with it, and how far each reaches."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import BaseModel

from jobqueue.errors import UnreadableError
from jobqueue.log.file import LogFile
from jobqueue_replay.documents import parse_versioned
from jobqueue_replay.repository.listing import Listing
from jobqueue_replay.repository.stream import Stream
from jobqueue_replay.repository.vault import BadPieceError, Vault

END, DROPPED = ".end", ".dropped"


class Ends(BaseModel):
    """Written after each piece, so that the loss of the last one shows. Pieces beyond it count all the same."""

    format: Literal["jobqueue-ends"] = "jobqueue-ends"
    version: Literal[1] = 1
    log: int = 0
    checksum: int = 0  # of the log up to there
    base: int = 0  # where the compacted queue that opens it ends
    seen: float = 0
    closed: bool = False  # the schedd left the generation there
    listings: int = 0
    data: int = 0
    files_offset: int = 0  # all files have been listed since the log reached this
    old_listings: int = 0  # how many version 1 left


class OpenedLog(NamedTuple):
    log: LogFile
    first_seen: float
    times: list[tuple[int, int, float]]
    fault: UnreadableError | None


class Stock(NamedTuple):
    ends: Ends
    fault: BadPieceError | None  # of the file that holds the ends
    log: Stream
    listings: Stream
    data: Stream


class Chain:
    """Nothing of it is fetched until it is asked for."""

    def __init__(self, vault: Vault, timeline: int, generation: int, *, has_ends: bool) -> None:
        """``has_ends`` if that file must exist."""
        self.vault, self.timeline, self.generation = vault, timeline, generation
        self.folder = f"timelines/{timeline:06}/{generation:010}"
        self._has_ends, self._recording = has_ends, threading.Lock()

    def __str__(self) -> str:
        return f"generation {self.generation}" + (f" of timeline {self.timeline}" if self.timeline > 1 else "")

    @cached_property
    def stock(self) -> Stock:
        # The ends first: whatever they promise was there before the names were listed.
        try:
            ends, fault = self._stored_ends(), None
        except BadPieceError as error:
            ends, fault = None, error
        if ends is None and self._has_ends:
            fault = fault or self.vault.lost(self.folder + END)
        return self._stock_of(self.names(), ends, fault)

    def _stored_ends(self) -> Ends | None:
        return self.vault.get_document(self.folder + END, Ends)

    def _stock_of(self, names: list[str], ends: Ends | None, fault: BadPieceError | None) -> Stock:
        ends = ends or Ends()
        log, listings, data = (
            Stream(self.vault, f"{self.folder}/{kind}", names, promised, self.names)
            for kind, promised in (("log", ends.log), ("listings", ends.listings), ("data", ends.data))
        )
        return Stock(ends, fault, log, listings, data)

    def again(self) -> "Chain":
        """The same chain as it is now."""
        return type(self)(self.vault, self.timeline, self.generation, has_ends=self._has_ends)

    def names(self) -> list[str]:
        return [name for folder in self.folders() for name in self.vault.storage.names(folder)]

    def folders(self) -> list[str]:
        return [self.folder]

    def drop(self) -> None:
        """The mark comes first, so that what an interruption leaves is not taken for a damaged chain."""
        storage = self.vault.storage
        storage.put(self.folder + DROPPED, b"dropped\n")
        storage.delete(self.folder + END)
        for folder in reversed(self.folders()):
            storage.delete_folder(folder)
        storage.delete(self.folder + DROPPED)

    @property
    def last_seen(self) -> float:
        return self.stock.ends.seen

    @property
    def end(self) -> int:
        return self.stock.log.end

    @property
    def is_closed(self) -> bool:
        return self.stock.ends.closed and self.stock.ends.log == self.end

    @property
    def has_listings(self) -> bool:
        return bool(self.stock.listings.end)

    def checksum(self) -> int:
        """Returns the checksum of the whole log."""
        stock = self.stock
        if stock.ends.log < stock.log.end:  # a writer was cut off between the two
            last = stock.log.fetch(max(stock.log.pieces, key=lambda piece: piece.end))
            if last is None:
                return self.again().checksum()
            stock.ends.log, stock.ends.checksum, stock.ends.seen = last.piece.end, last.notes.checksum, last.notes.seen
        return stock.ends.checksum

    def record(self, **changes: object) -> None:
        """Store the ends. The log and the files are sent by different threads."""
        with self._recording:
            ends = self.stock.ends
            for name, value in (changes | {"listings": self.stock.listings.end, "data": self.stock.data.end}).items():
                setattr(ends, name, value)
            self.vault.put_document(self.folder + END, ends)

    def open_log(self, earlier: OpenedLog | None = None) -> OpenedLog:
        """Open the log as far as it is sound.

        The caller closes it. An ``earlier`` opening is extended, and returned.
        """
        fault, times = self.stock.fault, earlier.times if earlier else []
        seen = [earlier.first_seen, earlier.log.modified] if earlier else []

        def content() -> Iterator[bytes]:
            nonlocal fault
            for start, found in self.stock.log.read(earlier.log.size if earlier else 0):
                if isinstance(found, BadPieceError):
                    fault = found
                    return
                seen.append(found.notes.seen)
                times.extend(found.times_from(start))
                yield from found.content(start)

        if earlier:
            (log := earlier.log).extend(content())
        else:
            log = LogFile.unpack(content(), f"{self.vault.storage.location} ({self})", modified=0)
        log.modified = max(seen, default=0)
        if not log.size:
            fault = fault or self.vault.lost(f"{self.folder}/log")
        return OpenedLog(log, seen[0] if seen else 0, times, fault)

    def unlisted_history(self) -> Iterator[bytes]:
        """The records that came with the commits after the last listing of all files."""
        ends = self.stock.ends
        for _, found in self.stock.log.read(max(ends.files_offset, ends.base)):
            for end, text in () if isinstance(found, BadPieceError) else found.notes.finished:
                if end > ends.files_offset:
                    yield text.encode("latin-1")

    def listings(self) -> Iterator[Listing | UnreadableError]:
        """The listings in their order, with an error wherever some are lost."""
        return self.listings_from(0)

    def listings_from(self, offset: int) -> Iterator[Listing | UnreadableError]:
        """The offset is one at which their stream once ended."""
        for start, found in self.stock.listings.read(offset):
            if isinstance(found, BadPieceError):
                yield found
            else:
                lines = b"".join(found.content(start)).splitlines()
                yield from (parse_versioned(Listing, line, found.piece.name) for line in lines)
