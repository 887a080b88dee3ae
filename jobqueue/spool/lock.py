"""One writer at a time. The kernel drops the lock when its holder dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from jobqueue import disk, forks
from jobqueue.errors import InUseError
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import require_stopped


@contextmanager
def lock_file(path: Path) -> Iterator[int]:
    """The file stays afterwards: removing it would let two writers lock two files."""
    is_new = not os.path.lexists(path)
    descriptor = forks.keep_from_children(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600))
    try:
        if is_new:
            disk.set_access(descriptor, disk.Access.inside(path.parent))
        yield descriptor
    finally:
        disk.unlock(descriptor)  # a child that has only just been forked still has it open
        forks.close(descriptor)


@contextmanager
def locked(path: Path, *, wait: bool = False, shared: bool = False) -> Iterator[None]:
    with lock_file(path) as descriptor:
        if not disk.lock(descriptor, wait=wait, shared=shared):
            raise InUseError(f"another writer holds {path}", code="locked")
        yield


@contextmanager
def lock_stopped_spool(spool: Spool, *, assume_stopped: bool, shared: bool = False) -> Iterator[Spool]:
    """Hold a stopped spool. In the spool given back, the log is the file itself, not a link to it."""
    if spool.log.is_symlink():
        spool = replace(spool, log=spool.log.resolve())
    require_stopped(spool, assume_stopped=assume_stopped)
    with locked(spool.lock_file, shared=shared):
        yield spool
