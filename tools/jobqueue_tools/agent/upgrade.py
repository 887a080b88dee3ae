"""Noticing that jobqueue itself has been upgraded, so that the agent starts anew and mixes no two versions."""

import os
import subprocess
import threading
from contextlib import suppress

from jobqueue_replay.protected import Protection
from jobqueue_tools.follow import Follower, log
from jobqueue_tools.protection.drop_in import program_in


class Upgrade(Follower):
    """It is done once the new version is there."""

    pause = 0.5

    def __init__(self, protection: Protection, stop: threading.Event) -> None:
        super().__init__(stop)
        self._program, self._installed = program_in(protection.scripts), _installed()

    def step(self) -> None:
        if _installed() == self._installed:
            return
        with suppress(OSError):  # it is half installed
            done = subprocess.run([self._program, "--version"], capture_output=True, text=True)
            if not done.returncode:
                log.info("%s has been installed", done.stdout.strip())
                self.is_done = True


def _installed() -> tuple[int, int] | None:
    with suppress(OSError):
        return (status := os.stat(__file__)).st_ino, status.st_mtime_ns
    return None
