"""Writing a spool's files into a staging directory, and proving that they arrived whole."""

import fcntl
import grp
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from jobqueue import disk, progress
from jobqueue.errors import InUseError, WriteError
from jobqueue_replay.archive.image import Contents
from jobqueue_replay.archive.manifest import Entry, Origin, Ownership
from jobqueue_tools.restoring.needs import account_id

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
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUseError(f"another jobqueue is writing in {path}", code="locked") from None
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
    root: Path,
    entries: list[Entry],
    contents: Contents,
    accounts: Accounts,
    rewrite: Callable[[Entry, Iterator[bytes]], Iterable[bytes]] = lambda _, content: content,
) -> set[str]:
    """Returns the paths of the files written. Links come last, so nothing is ever written through one."""
    directories = [entry for entry in entries if entry.kind == "directory"]
    for entry in directories:
        disk.make_directory(root / entry.path, 0o700)
    written = set()
    with progress.task("Copying files", sum(entry.size for entry in entries)) as advance:
        for entry, content in contents:
            _write_proven(root / entry.path, rewrite(entry, content), accounts.of(entry, is_file=True), entry, advance)
            written.add(entry.path)
    for entry in entries:
        if entry.kind == "link":
            disk.symlink(entry.target, root / entry.path)
            os.lchown(root / entry.path, *accounts.of(entry)[1:])
    for entry in reversed(directories):
        # One that cannot be written to cannot be moved into place either.
        disk.set_access(root / entry.path, accounts.of(entry.model_copy(update={"mode": entry.mode | 0o700})))
        os.utime(root / entry.path, (entry.modified, entry.modified))
        disk.sync_directory(root / entry.path)
    return written


def _write_proven(
    path: Path, content: Iterable[bytes], access: disk.Access, entry: Entry, advance: progress.Advance
) -> None:
    meant = hashlib.sha256()

    def summed() -> Iterator[bytes]:
        for piece in content:
            meant.update(piece)
            advance(len(piece))
            yield piece

    disk.write_file(path, summed(), access, modified=entry.modified)
    if not holds(path, meant.digest()):
        raise WriteError(f"{path} does not read back as written", code="proof-failed")


def digest_of(content: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for piece in content:
        digest.update(piece)
    return digest.digest()


def holds(path: Path, digest: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest() == digest
