"""One generation in a repository: its log, the listings of the files that went with it, and how far each reaches."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import BaseModel

from jobqueue.errors import UnreadableError
from jobqueue.log.file import LogFile
from jobqueue_replay.documents import parse_versioned
from jobqueue_replay.repository import version1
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
    old_listings: list[version1.Part]


class Chain:
    """Nothing of it is fetched until it is asked for."""

    def __init__(self, vault: Vault, timeline: int, generation: int, *, has_ends: bool, may_be_old: bool) -> None:
        """``has_ends`` if that file must exist, and ``may_be_old`` if version 1 can have written here."""
        self.vault, self.timeline, self.generation = vault, timeline, generation
        self.folder = f"timelines/{timeline:06}/{generation:010}"
        self._has_ends, self._may_be_old = has_ends, may_be_old
        self._recording = threading.Lock()

    def __str__(self) -> str:
        return f"generation {self.generation}" + (f" of timeline {self.timeline}" if self.timeline > 1 else "")

    @cached_property
    def stock(self) -> Stock:
        # The ends first: whatever they promise was there before the names were listed.
        try:
            ends, fault = self.vault.get_document(self.folder + END, Ends) if self.vault.scope else None, None
        except BadPieceError as error:
            ends, fault = None, error
        if ends is None and self._has_ends:
            fault = fault or self.vault.lost(self.folder + END)
        names = self.names()
        old = sorted(filter(None, map(version1.part_named, names)), key=lambda part: (part.end, part.seen))
        ends = ends or _ends_of_old(old, version1.closed_at(names))
        log, listings, data = (
            Stream(self.vault, f"{self.folder}/{kind}", names, promised, self.names)
            for kind, promised in (("log", ends.log), ("listings", ends.listings), ("data", ends.data))
        )
        return Stock(ends, fault, log, listings, data, [part for part in old if part.kind == "files"])

    def again(self) -> "Chain":
        """As it is now."""
        return Chain(self.vault, self.timeline, self.generation, has_ends=self._has_ends, may_be_old=self._may_be_old)

    def names(self) -> list[str]:
        return [name for folder in self.folders() for name in self.vault.storage.names(folder)]

    def folders(self) -> list[str]:
        """Until its upgrade is done, a timeline has no id, and only what version 1 wrote counts."""
        old = [version1.folder_of(self.generation)] if self._may_be_old else []
        return [self.folder, *old] if self.vault.scope else old

    @property
    def end(self) -> int:
        return self.stock.log.end

    @property
    def is_closed(self) -> bool:
        return self.stock.ends.closed and self.stock.ends.log == self.end

    @property
    def has_listings(self) -> bool:
        return bool(self.stock.listings.end or self.stock.old_listings or self.stock.ends.old_listings)

    def checksum(self) -> int:
        """Of the log up to its end."""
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
        """As far as it is sound. The caller closes it. An ``earlier`` opening is extended, and is the same log."""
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

    def listings(self) -> Iterator[Listing | UnreadableError]:
        """In their order, with an error wherever some are lost."""
        old, ends = self.stock.old_listings, self.stock.ends
        if len(old) < ends.old_listings:
            yield self.vault.lost(f"{version1.folder_of(self.generation)}: one of its listings")
        for part in old:
            try:
                listing = version1.listing_in(self.vault, part)
                if part is old[0] and not listing.complete:
                    yield self.vault.lost(f"{version1.folder_of(self.generation)}: its first listing")
                yield listing
            except BadPieceError as error:
                yield error
        yield from self.listings_from(0)

    def listings_from(self, offset: int) -> Iterator[Listing | UnreadableError]:
        """From where their stream once ended."""
        for start, found in self.stock.listings.read(offset):
            if isinstance(found, BadPieceError):
                yield found
            else:
                lines = b"".join(found.content(start)).splitlines()
                yield from (parse_versioned(Listing, line, found.piece.name) for line in lines)


def _ends_of_old(parts: list[version1.Part], closed_at: int | None) -> Ends:
    """Version 1 has only names to go by. A listing's tells of a log that reached as far."""
    ends, logs = Ends(), [part for part in parts if part.kind != "files"]
    if parts:
        ends.log, ends.closed = max(parts[-1].end, closed_at or 0), closed_at is not None
        ends.old_listings, ends.seen = len(parts) - len(logs), max(part.seen for part in logs or parts)
    if logs and logs[-1].end == ends.log:
        ends.checksum = logs[-1].checksum
    return ends
