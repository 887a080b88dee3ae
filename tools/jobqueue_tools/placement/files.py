"""Writing a spool's files into a staging directory, and proving that they arrived whole."""

import grp
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from jobqueue import disk, progress
from jobqueue.errors import InUseError, WriteError
from jobqueue_replay.archive.image import FileSet
from jobqueue_replay.archive.manifest import Entry, Origin, Ownership
from jobqueue_replay.archive.reading import CHUNK_BYTES
from jobqueue_replay.archive.sparse import Holes, with_holes
from jobqueue_tools.placement.needs import account_id

_SET_USER_OR_GROUP_ID = 0o6000


class Accounts:
    """Owners are matched by name. What was the old condor account's, or an unknown account's, becomes the new one's."""

    def __init__(self, origin: Origin, existing: Path | None) -> None:
        self._old_condor, self._is_root = origin.log.owner, os.geteuid() == 0
        self._account_id = cache(account_id)
        self._condor = (-1, -1)
        if self._is_root and existing and existing.stat().st_uid != 0:
            self._condor = disk.Access.of(existing.stat())[1:]
        elif self._is_root:
            for name, group in ((origin.log.owner, origin.log.group), ("condor", "condor")):
                if (uid := account_id(name)) is not None:
                    self._condor = (uid, _group_id(group))
                    break
        self.of_spool = self.of_condor(origin.directory.mode | 0o700)

    def of_condor(self, mode: int) -> disk.Access:
        return disk.Access(mode, *self._condor)

    def of(self, who: Ownership, *, is_file: bool = False) -> disk.Access:
        mode = who.mode & ~_SET_USER_OR_GROUP_ID if is_file else who.mode
        uid = self._account_id(who.owner) if self._is_root and who.owner != self._old_condor else None
        return self.of_condor(mode) if uid is None else disk.Access(mode, uid, _group_id(who.group))


@cache
def _group_id(name: str) -> int:
    try:
        return grp.getgrnam(name).gr_gid
    except (KeyError, ValueError):
        return -1


@contextmanager
def staging_area(path: Path) -> Iterator[Path]:
    """A private directory, cleared of an earlier attempt's leavings, and gone afterwards."""
    with suppress(FileExistsError):
        disk.make_directory(path, 0o700)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not disk.lock(descriptor):
            raise InUseError(f"another jobqueue is writing in {path}", code="locked")
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise InUseError(f"{path} belongs to another account; remove it first", code="locked")
        try:
            disk.discard(path / "spool")
            disk.make_directory(path / "spool", 0o700)
            yield path / "spool"
        finally:
            with suppress(OSError):
                disk.discard(path)
    finally:
        os.close(descriptor)


def place(
    trees: Mapping[Path, list[Entry]],
    path_of: Callable[[Entry], Path | None],
    files: FileSet,
    accounts: Accounts,
    rewrite: Callable[[Entry, Iterator[bytes]], Iterable[bytes]],
) -> set[str]:
    """Lay out some trees, and fill in the files. Returns the paths, in the copy, of those that it had.

    Links come last, so nothing is ever written through one.
    """
    listed = [(root / entry.path, entry) for root, entries in trees.items() for entry in entries]
    directories = [(path, entry) for path, entry in listed if entry.kind == "directory"]
    for path, _ in directories:
        disk.make_directory(path, 0o700)
    written: dict[str, Path | None] = {}
    known = len(files.missing)  # those that join it from here on have turned out bad while they were copied
    with progress.task("Copying files", sum(entry.size for _, entry in listed)) as advance:
        for entry, content in files.contents:
            written[entry.path] = target = path_of(entry)
            if target:
                _write_proven(target, rewrite(entry, content), accounts.of(entry, is_file=True), entry, advance)
    for bad in filter(None, (written.get(one.entry_path) for one in files.missing[known:])):
        disk.discard(bad)
    for path, entry in listed:
        if entry.kind == "link":
            disk.symlink(entry.target, path)
            os.lchown(path, *accounts.of(entry)[1:])
    for path, entry in reversed(directories):
        # One that cannot be written to cannot be moved into place either.
        disk.set_access(path, accounts.of(entry.model_copy(update={"mode": entry.mode | 0o700})))
        os.utime(path, (entry.modified, entry.modified))
        disk.sync_directory(path)
    return set(written)


class Moves:
    """Renames that are taken back if the work stops half way, so that a failure has changed nothing."""

    def __init__(self) -> None:
        self._made: list[tuple[Path, Path]] = []

    def rename(self, old: Path, new: Path) -> None:
        self._made.append((old, new))  # first, since a signal can come between the two
        disk.rename(old, new)

    def undo(self) -> None:
        while self._made:
            old, new = self._made.pop()
            if os.path.lexists(new) and not os.path.lexists(old):
                disk.rename(new, old)


def move_in(staged: Path, folder: Path, moves: Moves) -> None:
    """Move into a folder whatever a staged tree has and it lacks. Nothing there is replaced."""
    for name in sorted(os.listdir(staged)):
        if not os.path.lexists(folder / name):
            moves.rename(staged / name, folder / name)
        elif all(path.is_dir() and not path.is_symlink() for path in (staged / name, folder / name)):
            move_in(staged / name, folder / name, moves)
        else:
            raise InUseError(f"{folder / name} has appeared meanwhile", code="destination-not-empty")
    disk.sync_directory(folder)


def _write_proven(
    path: Path, content: Iterable[bytes], access: disk.Access, entry: Entry, advance: progress.Advance
) -> None:
    meant = hashlib.sha256()

    def summed() -> Iterator[bytes]:
        for piece in content:
            meant.update(piece)
            advance(len(piece))
            yield piece

    disk.write_file(path, with_holes(summed(), entry.holes), access, modified=entry.modified)
    if not holds(path, meant.digest(), entry.holes):
        raise WriteError(f"{path} does not read back as written", code="proof-failed")


def digest_of(content: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for piece in content:
        digest.update(piece)
    return digest.digest()


def holds(path: Path, digest: bytes, holes: Holes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        found, end = hashlib.sha256(), (os.fstat(file.fileno()).st_size, 0)
        for offset, length in (*holes, end):
            while piece := file.read(max(min(offset - file.tell(), CHUNK_BYTES), 0)):
                found.update(piece)
            file.seek(offset + length)
        return found.digest() == digest
