"""What a primary's agent runs beside its follower. Each is a process of its own, which gives its memory back."""

import subprocess
import threading
import time

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue_replay import protected
from jobqueue_replay.protected import Protection
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.follow import Patient, log
from jobqueue_tools.protection.drop_in import program

_DAY, _FIRST_AFTER_SECONDS, _INDEX_AGAIN_SECONDS = 86400, 600, 60


class Chores(Patient):
    pause = 1.0

    def __init__(self, protection: Protection, gate: Gate, stop: threading.Event) -> None:
        super().__init__(stop)
        self._protection, self._gate = protection, gate
        self._stamp = protection.spool.beside_log("verified")
        self._index: subprocess.Popen[bytes] | None = None
        self._daily: subprocess.Popen[bytes] | None = None
        self._to_do: list[list[str]] = []
        self._index_due, self._began = 0.0, time.monotonic()

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._end_all()

    def step(self) -> None:
        if not self._gate.head:
            self._end_all()
            return
        protection = self._protection
        if (
            protection.index
            and time.monotonic() >= self._index_due
            and not (self._index and self._index.poll() is None)
        ):
            self._index = self._start(["index", str(protection.spool.directory), protection.index, "--follow"])
            self._index_due = time.monotonic() + _INDEX_AGAIN_SECONDS
        if self._daily and (code := self._daily.poll()) is not None:
            self._daily = None
            if code:
                log.warning("that ended with exit %d", code)
        if not self._daily and not self._to_do and self._is_due():
            with write_errors(self._stamp):
                disk.publish(self._stamp, [], disk.Access.inside(self._stamp.parent))
            repository = protection.repository
            self._to_do = [
                ["backups", "verify", repository],
                ["backups", "prune", repository, "--older-than", protection.keep],
            ]
        if not self._daily and self._to_do:
            log.info("running jobqueue %s", " ".join(self._to_do[0]))
            self._daily = self._start(self._to_do.pop(0))

    def _is_due(self) -> bool:
        if not self._stamp.exists():
            return time.monotonic() - self._began > _FIRST_AFTER_SECONDS
        return abs(time.time() - self._stamp.stat().st_mtime) > _DAY

    def _start(self, words: list[str]) -> subprocess.Popen[bytes]:
        with write_errors(file := protected.log_file(self._protection.spool)), file.open("ab") as output:
            return subprocess.Popen(["nice", program(), *words], stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def _end_all(self) -> None:
        for process in filter(None, (self._index, self._daily)):
            process.terminate()
            process.wait()
        self._index, self._daily, self._to_do = None, None, []
