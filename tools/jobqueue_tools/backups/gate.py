"""The follower's side of the start gate. The shadow's hook lets a job start once this has passed the hook's own start.

The hook only reads a file, so no user can stall or deceive the gate for others.
"""

import os
from pathlib import Path

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue_replay.repository.timeline import Head
from jobqueue_tools.backups.writer import TimelineWriter

BOOT_FILE, CLOCK_FILE = "/proc/sys/kernel/random/boot_id", "/proc/uptime"
FOR_EVER = 10**15 - 1


def now() -> int:
    """In hundredths of a second since the boot, by the clock that the hook reads."""
    return int(Path(CLOCK_FILE).read_text().split()[0].replace(".", ""))


class Gate:
    def __init__(self, file: Path, *, is_on: bool) -> None:
        self.is_on, self._file, self._boot = is_on, file, Path(BOOT_FILE).read_text().strip()
        # What the agent has seen in force, for the repository to record.
        self.universes: list[int] = []
        self.is_guarded = False
        self.head: Head | None = None  # while it is followed
        self._checked: object = None
        with write_errors(file):
            disk.publish(file, [self._line(0 if is_on else FOR_EVER)], disk.Access(0o644))

    def open_up_to(self, moment: int, writer: TimelineWriter) -> None:
        """Every claim that was committed before that moment has been sent."""
        self.head = head = writer.head
        if self.is_on and self._checked != (sent := (writer, head.position)):
            writer.require_last_timeline()  # a takeover that begins after this look finds those claims
            self._checked = sent
        if (head.gated, head.has_agent) != (self.universes, self.is_guarded):
            head.set_gated(self.universes)
            head.has_agent = self.is_guarded
            writer.beat()
        if self.is_on:
            self._write(moment)

    def leave(self, head: Head) -> None:
        """Nobody will see whether the hook stays in force."""
        head.set_gated([])
        head.has_agent, self.head = self.is_guarded, None

    def _write(self, moment: int) -> None:
        """In place. A reader that gets the digits of two lines reads an earlier moment, never a later one."""
        with write_errors(self._file):
            descriptor = os.open(self._file, os.O_WRONLY | os.O_NOFOLLOW)
            try:
                os.pwrite(descriptor, self._line(moment), 0)
            finally:
                os.close(descriptor)

    def _line(self, moment: int) -> bytes:
        return f"{self._boot} {moment:015}\n".encode()
