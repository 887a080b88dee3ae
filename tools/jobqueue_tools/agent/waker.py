"""Starting a schedd that is down by our doing, as soon as it may start."""

import time

from jobqueue.spool import processes
from jobqueue.spool.liveness import schedds_on
from jobqueue_replay import protected
from jobqueue_replay.protected import Protection
from jobqueue_tools.agent.handover import Handover
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.follow import Patient, log
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.ownership import Use
from jobqueue_tools.safety.repository_facts import facts_for_a_start

_ASKING_AGAIN_SECONDS = 5


class Waker(Patient):
    """One that an administrator has turned off stays off."""

    pause = 0.5

    def __init__(self, protection: Protection, master: Master, gate: Gate) -> None:
        super().__init__()
        self._protection, self._master = protection, master
        self._handover, self._next = Handover(protection, master, gate), 0.0
        self._earlier_schedds = schedds_on(protection.spool)

    def step(self) -> None:
        spool = self._protection.spool
        if self._handover.keeps_schedd_down() or time.monotonic() < self._next:
            return
        if self._earlier_schedds and not any(map(processes.is_listed, self._earlier_schedds)):
            self._restart_earlier_schedd()
        if not protected.waiting_file(spool).exists() or schedds_on(spool):
            return
        if self._protection.lock_folder and (record := read_record(spool)):
            is_due = bool(record.caught_up_at)  # the master waits for its lock, and the guard then decides
        elif is_due := self._may_start():
            log.info("the schedd may start")
        if is_due:
            self._next = time.monotonic() + _ASKING_AGAIN_SECONDS
            self._master.start_schedd()

    def _restart_earlier_schedd(self) -> None:
        """A master that started it without the guard takes that for a new program, and would wait two minutes."""
        self._earlier_schedds = []
        if self._master.waits_to_restart_schedd():
            log.info("the schedd has ended, and is started again")
            self._master.start_schedd()

    def _may_start(self) -> bool:
        return not ownership.why_not(
            Use.START, facts_for_a_start(self._protection.spool, self._protection.repository)[0]
        )
