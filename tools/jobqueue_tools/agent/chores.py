"""What an agent runs beside its role. Each is a process of its own, which gives its memory back."""

import subprocess
import threading
import time
from abc import abstractmethod

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue_replay import protected
from jobqueue_replay.protected import Protection
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.follow import Patient, log
from jobqueue_tools.protection.drop_in import program
from jobqueue_tools.readiness.in_repository import REPORT_SECONDS

_DAY, _FIRST_CHECK_SECONDS, _FIRST_REPORT_SECONDS, _INDEX_AGAIN_SECONDS = 86400, 600, 6, 60


class _Chore(Patient):
    pause, first_after = 1.0, 0

    def __init__(self, protection: Protection, gate: Gate, stop: threading.Event) -> None:
        super().__init__(stop)
        self.protection, self._gate = protection, gate
        self.due = time.monotonic() + self.first_after

    @property
    def is_primary(self) -> bool:
        return self._gate.head is not None

    def step(self) -> None:
        if time.monotonic() >= self.due:
            self.work()

    @abstractmethod
    def work(self) -> None: ...

    def command(self, *words: str, is_quiet: bool = False) -> int | None:
        """Returns its exit code, unless the agent ends first."""
        with write_errors(file := protected.log_file(self.protection.spool)), file.open("ab") as output:
            printed = subprocess.DEVNULL if is_quiet else output
            process = subprocess.Popen(
                ["nice", program(), *words], stdin=subprocess.DEVNULL, stdout=printed, stderr=output
            )
        with process:
            while process.poll() is None:
                if self.stop.wait(0.2):
                    process.terminate()
                    return None
        return process.returncode


class Indexing(_Chore):
    def work(self) -> None:
        if self.is_primary and self.protection.index:
            self.due = time.monotonic() + _INDEX_AGAIN_SECONDS
            self.command("index", str(self.protection.spool.directory), self.protection.index, "--follow")


class Verifying(_Chore):
    first_after = _FIRST_CHECK_SECONDS

    def work(self) -> None:
        stamp, repository = protected.verified_file(self.protection.spool), self.protection.repository
        if not self.is_primary or (stamp.exists() and abs(time.time() - stamp.stat().st_mtime) < _DAY):
            return
        self.due = time.monotonic() + _FIRST_CHECK_SECONDS
        log.info("verifying and pruning %s", repository)
        if (code := self.command("backups", "verify", repository)) in (0, 1):  # otherwise it could not tell
            with write_errors(stamp):
                disk.publish(stamp, [b"damaged\n"] * (code == 1), disk.Access.inside(stamp.parent))
            self.command("backups", "prune", repository, "--older-than", self.protection.keep)


class Reporting(_Chore):
    """What the other hosts read of this one must not be stale, so it looks again soon after a change or a fault."""

    first_after = _FIRST_REPORT_SECONDS
    _in_force: tuple[bool, bool] | None = None
    _wait = _FIRST_REPORT_SECONDS

    def step(self) -> None:
        in_force = bool(self._gate.universes), self._gate.is_guarded
        if in_force != self._in_force:
            self._in_force, self.due = in_force, min(self.due, time.monotonic() + _FIRST_REPORT_SECONDS)
        super().step()

    def work(self) -> None:
        is_well = self.command("doctor", is_quiet=True) == 0
        self._wait = _FIRST_REPORT_SECONDS if is_well else min(2 * self._wait, REPORT_SECONDS)
        self.due = time.monotonic() + (REPORT_SECONDS if is_well else self._wait)
