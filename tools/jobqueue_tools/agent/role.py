"""Doing what the repository says that this host is: the primary, which is followed, or a standby."""

import threading

from jobqueue.errors import JobQueueError, RefusedError
from jobqueue_replay.protected import Protection
from jobqueue_tools.backups.following import follow
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.follow import Patient, log
from jobqueue_tools.protection.standby import stand_by_for
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.other_copies import name_of_spool
from jobqueue_tools.safety.repository_facts import facts_for_a_start


class Role(Patient):
    """It ends when the role has changed. The agent then starts anew, which gives back the memory of the old one."""

    def __init__(self, protection: Protection, gate: Gate, stop: threading.Event) -> None:
        super().__init__(stop)
        self._protection, self._gate = protection, gate
        self._role: ownership.Role | None = None

    def step(self) -> None:
        spool, repository = self._protection.spool, self._protection.repository
        facts = facts_for_a_start(spool, repository)[0]
        role = ownership.role_of(facts, name_of_spool(spool.directory))
        if isinstance(role, JobQueueError):
            raise role
        if self._role not in (None, role):
            self.is_done = True
            return
        if not self._role and (role is ownership.Role.STANDBY or not ownership.why_not(ownership.Use.START, facts)):
            log.info("this host is the primary" if role is ownership.Role.PRIMARY else "this host is a standby")
        self._role = role
        if role is ownership.Role.STANDBY:
            stand_by_for(repository, spool, self._protection.relocation, once=False, stop=self.stop)
            return
        try:
            follow(spool, repository, stop=self.stop, gate=self._gate)
        except RefusedError as error:
            if error.code != "superseded" or not spool.fence:
                raise
            log.warning("%s. No schedd runs here, and this host becomes a standby", spool.fence.reason)
        finally:
            self._gate.head = None
