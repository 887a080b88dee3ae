"""Sparse files. A copy carries only their data, and their entries say where the holes go."""

import errno
import os
from collections.abc import Iterable, Iterator
from itertools import accumulate

Holes = tuple[tuple[int, int], ...]  # each with its offset in the file, and its length

# With less than this missing, a file is carried whole, as tar and older releases expect.
_WORTH_LEAVING_OUT = 64 << 20
_SMALLEST_HOLE = 64 << 10


def is_sparse(status: os.stat_result) -> bool:
    return status.st_size - 512 * status.st_blocks >= _WORTH_LEAVING_OUT


def holes_in(descriptor: int, length: int) -> Holes:
    holes, data = [], 0
    while data < length and (hole := os.lseek(descriptor, data, os.SEEK_HOLE)) < length:
        try:
            data = min(os.lseek(descriptor, hole, os.SEEK_DATA), length)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            data = length
        if data - hole >= _SMALLEST_HOLE:
            holes.append((hole, data - hole))
    return tuple(holes)


def positions_of(holes: Holes) -> list[int]:
    """How much data comes before each hole."""
    skipped = accumulate((length for _, length in holes), initial=0)
    return [offset - before for (offset, _), before in zip(holes, skipped, strict=False)]


def with_holes(data: Iterable[bytes], holes: Holes) -> Iterator[bytes | int]:
    """The pieces of a file, among which a number is a hole of that length."""
    waiting, position = list(zip(positions_of(holes), holes, strict=True))[::-1], 0
    for piece in data:
        start = 0
        while waiting and (end := waiting[-1][0] - position) < len(piece):
            yield piece[start:end]
            yield waiting.pop()[1][1]
            start = end
        yield piece[start:]
        position += len(piece)
    yield from (length for _, (_, length) in reversed(waiting))
