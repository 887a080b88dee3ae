"""A standby's heartbeat, by which the primary knows that it has one."""

import threading

from jobqueue_replay.protected import Protection
from jobqueue_replay.repository import hosts
from jobqueue_replay.repository.hosts import Sign
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.follow import Patient
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.safety.other_copies import name_of_spool


class Signing(Patient):
    pause = 1.0

    def __init__(self, protection: Protection, stop: threading.Event) -> None:
        super().__init__(stop)
        self._protection = protection
        self._sent: Sign | None = None

    def step(self) -> None:
        spool = self._protection.spool
        if (record := read_record(spool)) and record.caught_up_at:
            sign = Sign(spool=name_of_spool(spool.directory), beat=record.beat, trouble=record.trouble)
            if sign != self._sent:
                hosts.publish(Repository.open(self._protection.repository).vault, sign)
                self._sent = sign
