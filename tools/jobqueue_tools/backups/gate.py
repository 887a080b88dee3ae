"""The follower's side of the start gate. The shadow's hook lets a job start once this has passed the hook's own start.

The hook only reads a file, so no user can stall or deceive the gate for others. That file has the boot's id,
and the uptime in hundredths of a second up to which all claims have been sent.

An agent looks for a later timeline after it has sent a claim, and before it opens the gate. A takeover looks for
further claims after it has started its timeline. So one of the two sees the other.
"""

import os
from pathlib import Path

from jobqueue.disk import write_errors
from jobqueue_replay.protected import BOOT_FILE
from jobqueue_replay.repository.timeline import Head
from jobqueue_tools.backups.writer import TimelineWriter

FOR_EVER = 10**15 - 1


class Gate:
    def __init__(self, file: Path, *, is_on: bool) -> None:
        self.is_on, self._file, self._boot = is_on, file, Path(BOOT_FILE).read_text().strip()
        # What the agent has seen in force, for the repository to record.
        self.universes: list[int] = []
        self.is_guarded = False
        self.head: Head | None = None  # while it is followed
        self._checked: object = None
        if is_on:  # one that has just been turned off opens only when the repository vouches for it no more
            self._write(0)

    def open_for_good(self) -> None:
        self._write(FOR_EVER)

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
        self._write(moment if self.is_on else FOR_EVER)

    def leave(self, head: Head) -> None:
        """Nobody will see whether the hook stays in force."""
        head.set_gated([])
        head.has_agent, self.head = self.is_guarded, None

    def _write(self, moment: int) -> None:
        """In place. A reader that gets the digits of two lines reads an earlier moment, never a later one."""
        with write_errors(self._file):
            descriptor = os.open(self._file, os.O_WRONLY | os.O_NOFOLLOW | os.O_CREAT, 0o644)
            try:
                os.fchmod(descriptor, 0o644)  # whatever the umask
                os.pwrite(descriptor, self._line(moment), 0)
            finally:
                os.close(descriptor)

    def _line(self, moment: int) -> bytes:
        return f"{self._boot} {moment:015}\n".encode()
