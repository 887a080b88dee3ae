"""Bytes that only grow, stored as pieces that can be joined: a chain's log, its listings, and its small data."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from jobqueue.threads import in_order
from jobqueue.zstd import SKIPPED_FRAME, zstd
from jobqueue_replay.repository.vault import BadPieceError, LostPieceError, Vault, expanded

_PIECE = re.compile(r"(.+)-(\d{14})-(\d{14})-[0-9a-f]{64}\.zst(?:\.age)?")
_MAX_NOTES_BYTES = 256 << 20


class Piece(NamedTuple):
    start: int
    end: int
    name: str


class Notes(BaseModel):
    """What a piece of the log says about itself, in a frame that zstd skips."""

    seen: float = 0  # when its end was read
    checksum: int = 0  # of the log from its start up to the piece's end
    times: list[tuple[int, int, float]] = []  # the ranges that a follower saw committed, and when
    finished: list[tuple[int, str]] = []  # what ``history`` had gained by an offset, as Latin-1, until that is saved


@dataclass
class Fetched:
    piece: Piece
    notes: Notes
    compressed: bytes

    def content(self, start: int = 0) -> Iterator[bytes]:
        """Returns the bytes from an offset in the stream on."""
        first, end, name = self.piece
        return expanded(self.compressed, end - first, name, skip=max(start - first, 0))

    def times_from(self, start: int) -> list[tuple[int, int, float]]:
        return [(max(first, start), end, seen) for first, end, seen in self.notes.times if end > start]


class Stream:
    def __init__(self, vault: Vault, name: str, names: list[str], promised: int, relist: Callable[[], list[str]]):
        """``promised`` is how far it is known to reach, whatever pieces there are."""
        self.vault, self.name, self._relist = vault, name, relist
        self.pieces = self._among(names)
        self.end = max(promised, max((piece.end for piece in self.pieces), default=0))
        self._unconfirmed: tuple[Piece, bytes] | None = None

    def cover(self, start: int = 0, without: Iterable[str] = ()) -> list[Piece]:
        """The fewest pieces from an offset to the end. Where there is none, one without a name stands in."""
        bad, chosen = set(without), list[Piece]()
        waiting = sorted((piece for piece in self.pieces if piece.name not in bad), reverse=True)
        while start < self.end:
            best = Piece(start, start, "")
            while waiting and waiting[-1].start <= start:
                best = max(best, waiting.pop(), key=lambda piece: piece.end)
            chosen.append(best if best.end > start else Piece(start, waiting[-1].start if waiting else self.end, ""))
            start = chosen[-1].end
        return chosen

    def holes(self) -> list[Piece]:
        if any(not piece.name for piece in self.cover()):
            self._look_again()
        return [piece for piece in self.cover() if not piece.name]

    def fetch(self, piece: Piece) -> Fetched | None:
        """Returns None if the piece is not there."""
        if not piece.name or (data := self.vault.get_piece(piece.name)) is None:
            return None
        if not data.startswith(SKIPPED_FRAME):
            return Fetched(piece, Notes(), data)
        end = 8 + struct.unpack_from("<I", data, 4)[0]
        notes = Notes.model_validate_json(b"".join(expanded(data[8:end], _MAX_NOTES_BYTES, piece.name)))
        return Fetched(piece, notes, data[end:])

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, Fetched | BadPieceError]]:
        """Each piece with the offset from which it is new, and an error for each stretch that cannot be had."""
        bad: dict[Piece, BadPieceError] = {}
        stop = self.end if stop is None else min(stop, self.end)
        while start < stop:
            plan = [piece for piece in self.cover(start, (piece.name for piece in bad)) if piece.start < stop]
            for piece, found in zip(plan, in_order(self._fetch_or_error, plan), strict=True):
                if piece.name and not isinstance(found, Fetched):
                    bad[piece] = found or self.vault.lost(piece.name)
                    break
                if not piece.name and self._look_again():  # a consolidation may have replaced what was listed
                    break
                causes = (error for one, error in bad.items() if one.start <= start < one.end)
                yield start, found or next(causes, self._hole_at(start))
                start = piece.end

    def between(self, start: int, stop: int) -> Iterator[bytes]:
        """The bytes from an offset on, at least as far as another."""
        for offset, found in self.read(start, stop):
            if isinstance(found, BadPieceError):
                raise found
            yield from found.content(offset)

    def lines(self, start: int, stop: int) -> Iterator[bytes]:
        """Blocks of whole lines, from every sound piece between two offsets, whatever is missing between them."""
        for offset, found in self.read(start, stop):
            rest = b""
            for part in () if isinstance(found, BadPieceError) else found.content(offset):
                block, newline, rest = (rest + part[: max(stop - offset, 0)]).rpartition(b"\n")
                offset += len(part)
                yield block + newline

    def put(self, start: int, end: int, content: Iterable[bytes], notes: Notes | None = None) -> Piece:
        piece, stored = self._sealed(start, end, content, notes)
        self.vault.storage.put(piece.name, stored)
        self.end = max(self.end, end)
        return piece

    def append(self, data: bytes) -> None:
        """A write that fails may still arrive. So the same bytes are sent again before any others take its place."""
        self.confirm()
        piece, stored = self._sealed(self.end, self.end + len(data), [data], None)
        self._unconfirmed = (piece, stored)
        self.confirm()

    def confirm(self) -> None:
        if self._unconfirmed:
            piece, stored = self._unconfirmed
            self.vault.storage.put(piece.name, stored)
            self.end, self._unconfirmed = piece.end, None

    def _sealed(self, start: int, end: int, content: Iterable[bytes], notes: Notes | None) -> tuple[Piece, bytes]:
        compressor, frames = zstd.ZstdCompressor(), []
        if notes:
            text = zstd.compress(notes.model_dump_json().encode())
            frames += [SKIPPED_FRAME, struct.pack("<I", len(text)), text]
        frames += [*map(compressor.compress, content), compressor.flush()]
        name, stored = self.vault.sealed(f"{self.name}-{start:014}-{end:014}", b"".join(frames))
        return Piece(start, end, name), stored

    def _fetch_or_error(self, piece: Piece) -> Fetched | BadPieceError | None:
        try:
            return self.fetch(piece)
        except BadPieceError as error:
            return error

    def _look_again(self) -> bool:
        before, self.pieces = self.pieces, self._among(self._relist())
        return {piece for piece in self.pieces if piece.start < self.end} != {
            piece for piece in before if piece.start < self.end
        }

    def _hole_at(self, offset: int) -> BadPieceError:
        folder, _, kind = self.name.rpartition("/")
        where = f"{self.vault.storage.location}/{folder}"
        return LostPieceError(f"the piece of {kind} that starts at offset {offset} is missing from {where}")

    def _among(self, names: list[str]) -> list[Piece]:
        ours = (found for found in map(_PIECE.fullmatch, names) if found and found[1] == self.name)
        return sorted(Piece(int(found[2]), int(found[3]), found[0]) for found in ours)
