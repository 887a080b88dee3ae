"""One writer at a time. The kernel drops the lock when its holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import InUseError
from jobqueue.spool.fence import Kind
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import require_stopped


@contextmanager
def locked(path: Path, *, wait: bool = False) -> Iterator[None]:
    """The file stays afterwards: removing it would let two writers lock two files."""
    is_new = not os.path.lexists(path)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        if is_new:
            disk.set_access(descriptor, disk.Access.inside(path.parent))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUseError(f"another writer holds {path}", code="locked") from None
        yield
    finally:
        os.close(descriptor)


@contextmanager
def lock_stopped_spool(spool: Spool, *, assume_stopped: bool) -> Iterator[Spool]:
    """Hold a stopped spool. In the spool given back, the log is the file itself, not a link to it."""
    if spool.log.is_symlink():
        spool = replace(spool, log=spool.log.resolve())
    require_changeable(spool)
    require_stopped(spool, assume_stopped=assume_stopped)
    with locked(spool.beside_log("lock")):
        yield spool


def require_changeable(spool: Spool) -> None:
    """Behind any fence but an administrator's own, this is not the copy of the queue that counts."""
    if (fence := spool.fence) and fence.kind is not Kind.MANUAL:
        raise fence.refusal(spool.directory)
