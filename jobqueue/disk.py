"""Every write, sync, lock and rename goes through here, so that tests can put a simulated disk behind it."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from jobqueue.errors import InUseError, WriteError


class Access(NamedTuple):
    """A file's mode and owner. -1 leaves the owner or group to whoever runs us."""

    mode: int = 0o600
    uid: int = -1
    gid: int = -1

    @classmethod
    def of(cls, status: os.stat_result) -> "Access":
        return cls(status.st_mode & 0o7777, status.st_uid, status.st_gid)

    @classmethod
    def inside(cls, directory: Path, mode: int = 0o600) -> "Access":
        """Root gives a new file to the directory's owner, or a schedd could not use it."""
        return cls.of(directory.stat())._replace(mode=mode) if os.geteuid() == 0 else cls(mode)


def create(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)


def open_to_append(path: Path, *, synced: bool = False) -> int:
    """``synced`` is for ``write_synced``."""
    return os.open(path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | (os.O_DSYNC if synced else 0))


def write(descriptor: int, data: bytes) -> None:
    done = os.write(descriptor, data)
    while done < len(data):
        done += os.write(descriptor, memoryview(data)[done:])


def write_synced(descriptor: int, data: bytes) -> None:
    """``write`` and ``sync`` in one system call. It makes only these bytes durable, so all before them must be."""
    write(descriptor, data)


def truncate(descriptor: int, size: int) -> None:
    os.ftruncate(descriptor, size)


def sync(descriptor: int) -> None:
    """Make a file's bytes and size durable."""
    os.fdatasync(descriptor)


def sync_whole(descriptor: int) -> None:
    """Make a new file durable, its owner and mode too."""
    os.fsync(descriptor)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(old: Path, new: Path) -> None:
    os.rename(old, new)


def link(existing: Path, new: Path) -> None:
    os.link(existing, new)


def symlink(target: str, new: Path) -> None:
    os.symlink(target, new)


def remove(path: Path) -> None:
    os.unlink(path)


def make_directory(path: Path, mode: int) -> None:
    os.mkdir(path, mode)


def remove_directory(path: Path) -> None:
    os.rmdir(path)


def remove_tree(path: Path) -> None:
    """Remove a user's folder, following no link that its owner may put in meanwhile."""
    shutil.rmtree(path)


def lock(descriptor: int, *, wait: bool = False, shared: bool = False) -> bool:
    """Returns False if another has the lock. It lasts until ``unlock``, or until the file is closed."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


# The rest is built from the steps above.


def set_access(file: int | Path, access: Access) -> None:
    status = os.stat(file)
    if access.uid not in (-1, status.st_uid):
        os.chown(file, access.uid, access.gid)
    elif access.gid not in (-1, status.st_gid):
        with suppress(PermissionError):  # an owner need not be in the file's group
            os.chown(file, -1, access.gid)
    os.chmod(file, access.mode)


def write_file(path: Path, pieces: Iterable[bytes | int], access: Access, *, modified: float | None = None) -> None:
    """Write a new file and make its content durable. If that fails, none of it stays. A number is a hole that long."""
    with _new_file(path) as descriptor:
        _fill(descriptor, pieces, access, modified)


def append(path: Path, data: bytes) -> None:
    """Durably."""
    descriptor = open_to_append(path)
    try:
        write(descriptor, data)
        sync(descriptor)
    finally:
        os.close(descriptor)


def publish(
    path: Path, pieces: Iterable[bytes], access: Access, *, before_rename: Callable[[Path], object] | None = None
) -> None:
    """Create or replace a file so that a crash leaves the old one or the new. Of two at once, one is refused."""
    staged = path.with_name(path.name + ".tmp")
    _discard_abandoned(staged)
    with _new_file(staged) as descriptor:
        if not (lock(descriptor) and _is_at(descriptor, staged)):
            raise _in_use(staged)
        _fill(descriptor, pieces, access)
        if before_rename:
            before_rename(staged)
        rename(staged, path)
    sync_directory(path.parent)


@contextmanager
def _new_file(path: Path) -> Iterator[int]:
    descriptor = create(path)
    try:
        yield descriptor
    except BaseException:
        with suppress(OSError):
            if _is_at(descriptor, path):
                remove(path)
        raise
    finally:
        os.close(descriptor)


def _fill(descriptor: int, pieces: Iterable[bytes | int], access: Access, modified: float | None = None) -> None:
    for piece in pieces:
        if isinstance(piece, int):
            truncate(descriptor, os.fstat(descriptor).st_size + piece)
        else:
            write(descriptor, piece)
    set_access(descriptor, access)
    if modified is not None:
        os.utime(descriptor, (modified, modified))
    sync_whole(descriptor)


def _discard_abandoned(staged: Path) -> None:
    try:
        descriptor = os.open(staged, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return
    except OSError:  # so it is no file that a writer of ours is filling
        discard(staged)
        return
    try:
        if not (lock(descriptor) and _is_at(descriptor, staged)):
            raise _in_use(staged)
        remove(staged)
    finally:
        os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False


def _in_use(staged: Path) -> InUseError:
    return InUseError(f"another jobqueue is writing {staged.with_suffix('')} just now", code="locked")


def ensure_directory(path: Path, mode: int, access: Access | None = None) -> None:
    """Create a directory and its missing parents, durably."""
    if not path.is_dir():
        ensure_directory(path.parent, mode, access)
        make_directory(path, mode)
        if access:
            set_access(path, access)
        sync_directory(path.parent)


def discard(path: Path) -> None:
    """Remove a file or a whole tree, if it is there."""
    if path.is_dir() and not path.is_symlink():
        path.chmod(0o700)
        for child in path.iterdir():
            discard(child)
        remove_directory(path)
    elif os.path.lexists(path):
        remove(path)


@contextmanager
def write_errors(what: object) -> Iterator[None]:
    """Raise the system's errors as ours."""
    try:
        yield
    except OSError as error:
        hint = ". The spool belongs to the condor account" if isinstance(error, PermissionError) else ""
        raise WriteError(f"cannot write {error.filename or what}: {error.strerror or error}{hint}") from error
