"""Reading one file or folder that a user owns and may be changing. No link of theirs is followed."""

import errno
import grp
import os
import pwd
import stat
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Self

from jobqueue_replay.archive import sparse
from jobqueue_replay.archive.manifest import Entry, Ownership
from jobqueue_replay.times import LAST_SECOND

CHUNK_BYTES = 4 << 20
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}
_CHANGED = "it was rewritten while it was read"


class BadFileError(Exception):
    """Why a file has to be left out."""


class OpenFile:
    """A file up to the size that it had when it was opened."""

    def __init__(self, descriptor: int, entry: Entry, status: os.stat_result) -> None:
        self._descriptor, self.entry, self.status = descriptor, entry, status
        self._holes_at = sparse.positions_of(entry.holes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    __del__ = close  # for a file whose content nobody asks for

    def chunks(self) -> Iterator[bytes]:
        """Raises at the end, if they are not what the file held at one moment."""
        checksum = 0
        for chunk in self._chunks():
            checksum = zlib.crc32(chunk, checksum)
            yield chunk
        self.require_unchanged(checksum)

    def read(self, start: int, size: int) -> bytes:
        """``start`` counts only the data of a sparse file."""
        first, last = bisect_right(self._holes_at, start), bisect_left(self._holes_at, start + size)
        cuts = pairwise([start, *self._holes_at[first:last], start + size])
        return b"".join(
            self._read(self._offset_of(one, hole), end - one) for hole, (one, end) in enumerate(cuts, first)
        )

    def _offset_of(self, position: int, holes_before: int) -> int:
        if not holes_before:
            return position
        return sum(self.entry.holes[holes_before - 1]) + position - self._holes_at[holes_before - 1]

    def _read(self, start: int, size: int) -> bytes:
        try:
            chunk = os.pread(self._descriptor, size, start)
        except OSError as error:
            raise BadFileError(reason_of(error)) from error
        if len(chunk) < size:
            raise BadFileError(_CHANGED)
        return chunk

    def require_unchanged(self, checksum: int) -> None:
        """It is given the CRC-32 of all that was read. A file that has only grown is unchanged."""
        now = os.fstat(self._descriptor)
        is_touched = (now.st_ctime_ns, now.st_size) != (self.status.st_ctime_ns, self.status.st_size)
        if is_touched and (self.entry.holes or _checksum_of(self._chunks()) != checksum):
            raise BadFileError(_CHANGED)

    def _chunks(self) -> Iterator[bytes]:
        for start in range(0, self.entry.size, CHUNK_BYTES):
            yield self.read(start, min(CHUNK_BYTES, self.entry.size - start))


def open_file(place: str, entry: Entry, listed: os.stat_result) -> OpenFile | None:
    """Returns None if the file has gone."""
    if (descriptor := _open(place, os.O_NONBLOCK)) is None:
        return None
    status = os.fstat(descriptor)
    has_changed = (status.st_ctime_ns, status.st_size) != (listed.st_ctime_ns, listed.st_size)
    if not stat.S_ISREG(status.st_mode) or (has_changed and (entry.holes or sparse.is_sparse(status))):
        os.close(descriptor)
        raise BadFileError(_CHANGED)
    if has_changed:
        entry = entry_of(entry.path, status, "") or entry
    return OpenFile(descriptor, entry, status)


def without_holes(place: str, entry: Entry, listed: os.stat_result) -> Entry:
    """The entry of a file as it is copied."""
    if entry.kind != "file" or not sparse.is_sparse(listed) or (descriptor := _open(place, os.O_NONBLOCK)) is None:
        return entry
    try:
        holes = sparse.holes_in(descriptor, entry.size)
    except OSError as error:
        raise BadFileError(reason_of(error)) from error
    finally:
        os.close(descriptor)
    return entry.model_copy(update={"holes": holes, "size": entry.size - sum(length for _, length in holes)})


def look_at(place: str, folder: int | None = None) -> tuple[os.stat_result, str]:
    """Also returns the target of a link."""
    status = os.lstat(place, dir_fd=folder)
    return status, os.readlink(place, dir_fd=folder) if stat.S_ISLNK(status.st_mode) else ""


def look_into(place: str) -> dict[str, tuple[os.stat_result, str]]:
    found: dict[str, tuple[os.stat_result, str]] = {}
    if (descriptor := _open(place, os.O_DIRECTORY)) is None:
        return found
    try:
        for name in os.listdir(descriptor):
            with suppress(FileNotFoundError):
                found[name] = look_at(name, descriptor)
    except OSError as error:
        raise BadFileError(reason_of(error)) from error
    finally:
        os.close(descriptor)
    return found


def entry_of(path: str, status: os.stat_result, target: str) -> Entry | None:
    """Returns None for a socket, a pipe or a device."""
    if (kind := _KINDS.get(stat.S_IFMT(status.st_mode))) is None:
        return None
    modified = max(1 - LAST_SECOND, min(status.st_mtime, LAST_SECOND - 1))
    described = {"path": path, "kind": kind, "size": status.st_size if kind == "file" else 0, "modified": modified}
    return Entry.model_validate(described | {"target": target} | ownership(status).model_dump())


def ownership(status: os.stat_result) -> Ownership:
    return Ownership(mode=stat.S_IMODE(status.st_mode), owner=user_name(status.st_uid), group=_group(status.st_gid))


def reason_of(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return "permission denied. Sandboxes belong to their jobs' owners: run this as root"
    return f"it cannot be read: {error.strerror}"


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@cache
def _group(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _open(place: str, flags: int) -> int | None:
    try:
        descriptor = os.open(place, os.O_RDONLY | os.O_NOFOLLOW | flags)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BadFileError(_CHANGED if error.errno == errno.ELOOP else reason_of(error)) from error
    # Its owner could have swapped a folder above it for a link to someone else's.
    if os.readlink(f"/proc/self/fd/{descriptor}") not in (place, f"{place} (deleted)"):
        os.close(descriptor)
        raise BadFileError(_CHANGED)
    return descriptor


def _checksum_of(chunks: Iterable[bytes]) -> int:
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum
