"""The lock that keeps two backups, or two prunes, apart. It works on S3, and outlives no holder for long."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from jobqueue.errors import InUseError, JobQueueError, RefusedError
from jobqueue.spool import processes
from jobqueue.threads import started
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.repository.vault import BadPieceError, Vault

RENEW_SECONDS = 5.0
# A holder on another host counts as dead when it has been watched for this long, and has not renewed.
LOCK_SECONDS = 40.0
_held_here: set[str] = set()


class Holder(BaseModel):
    format: Literal["jobqueue-lock"] = "jobqueue-lock"
    version: Literal[1] = 1
    token: str
    host: str
    system: str  # the boot and the namespace in which its process id means something
    pid: int
    started: int | None
    time: float

    @property
    def is_here(self) -> bool:
        return self.system == _this_system()

    def may_be_alive(self) -> bool:
        """Of one elsewhere, only watching it renew can tell, since its clock may show any time."""
        if not self.is_here:
            return True
        if self.pid == os.getpid():
            return self.token in _held_here
        return processes.start_of(self.pid) == self.started

    def seems_alive(self) -> bool:
        """This is for reports, which cannot wait."""
        return self.may_be_alive() and (self.is_here or time.time() - self.time < LOCK_SECONDS)


class RepositoryLock:
    """Each holder creates the next of a row of numbered files, so two cannot both take over from one that died."""

    def __init__(self, vault: Vault, purpose: str) -> None:
        self._vault, self._start, self._name = vault, f"lock-{purpose}-", ""
        host, pid = os.uname().nodename, os.getpid()
        started, token = processes.start_of(pid), secrets.token_hex(8)
        self._me = Holder(token=token, host=host, system=_this_system(), pid=pid, started=started, time=0)
        self._renewed, self._renewing = 0.0, threading.Lock()
        self._dead: list[Holder] = []
        self._beat: Callable[[], None] | None = None
        self._lost: JobQueueError | None = None

    def holder(self) -> Holder | None:
        """Another that may be alive."""
        for name in self._names():
            with suppress(BadPieceError):
                found = self._vault.get_document(name, Holder)
                if found and found.token != self._me.token and found.may_be_alive() and found not in self._dead:
                    return found
        return None

    @contextmanager
    def held(self, beat: Callable[[], None] | None = None) -> Iterator[None]:
        """A thread renews it, and then calls ``beat``. What goes wrong there is raised by ``require_held``."""
        self._take()
        is_done = threading.Event()

        def keep_up() -> None:
            while not is_done.wait(RENEW_SECONDS):
                with self._renewing, suppress(JobQueueError):
                    if not is_done.is_set() and not self._lost:
                        self._renew()

        self._beat = beat
        started(keep_up)
        try:
            yield
        except RepositoryUnavailableError:
            is_done.set()
            _held_here.discard(self._me.token)  # without another wait for a storage that does not answer
            raise
        finally:
            if not is_done.is_set():
                is_done.set()
                with self._renewing:
                    self._release()

    def require_held(self) -> None:
        """Call this before a write. The process may have been stopped, or the storage away, until the lock ran out."""
        if self._lost:
            raise self._lost
        if self._name and time.monotonic() - self._renewed > 3 * RENEW_SECONDS:
            with self._renewing:
                self._renew()

    def _take(self) -> None:
        self._outwait_holders_elsewhere()
        earlier = self._names()
        self._require_no_other()
        name = f"{self._start}{max((int(name.removeprefix(self._start)) for name in earlier), default=0) + 1}"
        self._me.time, self._renewed = time.time(), time.monotonic()
        _held_here.add(self._me.token)
        try:
            if not self._vault.put_new_document(name, self._me):
                raise self._in_use(self.holder())
            self._name = name
            # Numbers start again after a release, so a slow rival may have taken another one.
            self._require_no_other()
            self._vault.storage.delete_all(earlier)
        except BaseException:
            self._release()
            raise

    def _outwait_holders_elsewhere(self) -> None:
        while (found := self.holder()) and not found.is_here:
            has_rebooted = found.host == self._me.host and found.system.split()[0] != self._me.system.split()[0]
            deadline = time.monotonic() + (0 if has_rebooted else LOCK_SECONDS)
            while (now := self.holder()) == found and time.monotonic() < deadline:
                time.sleep(RENEW_SECONDS / 10)
            if now and now != found:
                return
            self._dead.append(found)

    def _renew(self) -> None:
        try:
            # With nothing at all there, the storage is away, which the write finds out.
            if self._names() != [self._name] and (names := self._vault.storage.children()):
                self._require_no_other()
                if self._name not in names:
                    where = self._vault.storage.location
                    raise InUseError(f"another jobqueue has written to {where}, or it was put back", code="locked")
            self._me.time, began = time.time(), time.monotonic()
            self._vault.put_document(self._name, self._me)
            if self._beat:
                self._beat()
            self._renewed = began
        except RefusedError as error:
            self._lost = error
            raise

    def _release(self) -> None:
        """A file that stays behind is a dead holder's."""
        _held_here.discard(self._me.token)
        with suppress(JobQueueError):
            found = self._name and self._vault.get_document(self._name, Holder)
            if found and found.token == self._me.token:
                self._vault.storage.delete(self._name)

    def _require_no_other(self) -> None:
        if other := self.holder():
            raise self._in_use(other)

    def _in_use(self, other: Holder | None) -> InUseError:
        who = f" (pid {other.pid} on {other.host})" if other else ""
        return InUseError(f"another jobqueue{who} is writing to {self._vault.storage.location}", code="locked")

    def _names(self) -> list[str]:
        names = self._vault.storage.children()
        return [name for name in names if name.startswith(self._start) and name.removeprefix(self._start).isdigit()]


def seems_written(vault: Vault, number: int) -> Holder | None:
    """The writer of a timeline, as far as a report can tell at once."""
    return found if (found := lock_of_timeline(vault, number).holder()) and found.seems_alive() else None


def lock_of_timeline(vault: Vault, number: int) -> RepositoryLock:
    return RepositoryLock(vault, f"backup-{number}")


def _this_system() -> str:
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
