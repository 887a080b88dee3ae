"""Seeing that the guard and the gate are in force, so that the repository vouches for them only while they are."""

import threading

from jobqueue.errors import JobQueueError, RefusedError
from jobqueue_replay.protected import Protection
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.follow import Patient, log
from jobqueue_tools.protection import drop_in
from jobqueue_tools.protection.in_force import in_force


class Lookout(Patient):
    pause = 5.0  # a new shadow reads the configuration from the disk, with or without a reconfig

    def __init__(self, protection: Protection, master: Master, gate: Gate, stop: threading.Event) -> None:
        super().__init__(stop)
        self._protection, self._master, self._gate = protection, master, gate

    def step(self) -> None:
        found, gate = in_force(self._master, self._protection.scripts), self._gate
        universes = found.universes if gate.is_on else []
        if universes and not gate.universes:
            self._master.reconfigure_shadows(self._master.shadows())
            log.info("the gate is in force")
        gate.universes, gate.is_guarded = universes, not found.no_guard
        if found.faults and drop_in.places(self._master)[0].exists():  # or `protect --off` is at work
            raise RefusedError(f"this host is not wholly protected: {'; '.join(found.faults)}", code="not-protected")

    def recover(self, error: JobQueueError) -> None:
        if error.code != "not-protected":  # the configuration cannot be read
            self._gate.universes, self._gate.is_guarded = [], False
