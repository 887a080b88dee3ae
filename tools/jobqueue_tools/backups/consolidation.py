"""Joining a chain's small pieces into larger ones. The larger is stored first, so it is safe beside anything else."""

from collections.abc import Iterator

from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.stream import Notes, Piece, Stream
from jobqueue_replay.repository.vault import BadPieceError

_ENOUGH_TO_JOIN = 16
_LARGEST_OF_LOG, _LARGEST_OF_DATA = 32 << 20, 8 << 20


def consolidate(chain: Chain, *, is_growing: bool) -> int:
    """Returns the number of pieces that this saves."""
    stock = chain.again().stock
    return sum(
        _consolidate(stream, largest, stock.ends.files_offset, is_growing=is_growing)
        for stream, largest in (
            (stock.log, _LARGEST_OF_LOG),
            (stock.listings, _LARGEST_OF_LOG),
            (stock.data, _LARGEST_OF_DATA),
        )
    )


def _consolidate(stream: Stream, largest: int, files_offset: int, *, is_growing: bool) -> int:
    listed, cover, fewer = list(stream.pieces), stream.cover(), 0
    # The first piece is the compacted queue, or the complete listing. It stays as it is.
    runs = [cover[:1], *_runs(cover[1:], largest)]
    if is_growing:
        runs[-1:] = _worth_joining(runs[-1])
    for run in filter(lambda run: run and run[0].name, runs):
        start, end = run[0].start, run[-1].end
        covered = [piece for piece in listed if start <= piece.start and piece.end <= end]
        try:
            if len(covered) > 1:
                joined = _joined(stream, run, files_offset)
                stream.vault.storage.delete_all([piece.name for piece in covered if piece != joined])
                fewer += len(covered) - 1
        except BadPieceError:
            continue  # the damage stays for `verify` to name
    return fewer


def _runs(pieces: list[Piece], largest: int) -> Iterator[list[Piece]]:
    run: list[Piece] = []
    for piece in pieces:
        if run and (piece.end - run[0].start > largest or not piece.name or not run[0].name):
            yield run
            run = []
        run.append(piece)
    yield run


def _worth_joining(run: list[Piece]) -> list[list[Piece]]:
    """A piece is rewritten only when that at least doubles it, so each byte is sent a few times at most."""
    first = next((i for i, piece in enumerate(run) if piece.end - piece.start <= run[-1].end - piece.end), len(run))
    return [[piece] for piece in run[:first]] + ([run[first:]] if len(run) - first >= _ENOUGH_TO_JOIN else [])


def _joined(stream: Stream, run: list[Piece], files_offset: int) -> Piece:
    if len(run) == 1:  # the others are what an interrupted attempt left, and go only if this one is sound
        if not stream.fetch(run[0]):
            raise stream.vault.lost(run[0].name)
        return run[0]
    start, end, content, notes = run[0].start, run[0].start, list[bytes](), Notes()
    for offset, found in stream.read(start, run[-1].end):
        if isinstance(found, BadPieceError):
            raise found
        content += found.content(offset)
        notes.times += found.times_from(offset)
        notes.finished += [one for one in found.notes.finished if one[0] > max(files_offset, offset)]
        end, notes.seen, notes.checksum = found.piece.end, found.notes.seen, found.notes.checksum
    return stream.put(start, end, content, notes if notes.seen else None)
