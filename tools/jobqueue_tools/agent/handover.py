"""The primary's side of a ``switchover``."""

import time
from contextlib import suppress

from jobqueue.errors import JobQueueError
from jobqueue.spool.settings import Configured
from jobqueue.text import some_of
from jobqueue_replay import protected
from jobqueue_replay.protected import Protection
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.switchover import ANSWER, REQUEST, Answer, Request
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.follow import log
from jobqueue_tools.shutdown.verdict import shutdown_check

_CONFIRMING_SECONDS, _TAKING_OVER_SECONDS = 30, 150


class Handover:
    def __init__(self, protection: Protection, master: Master, gate: Gate) -> None:
        self._protection, self._master, self._gate = protection, master, gate
        self._repository: Repository | None = None
        self._answered = self._stopped_for = ""  # the ids of requests
        self._consent_ends = self._wait_ends = 0.0

    def keeps_schedd_down(self) -> bool:
        """Until the standby has taken over, or has given up, or is taken to be lost."""
        with suppress(JobQueueError):  # the follower reports that the repository is away
            if self._gate.head:
                self._look()
        return time.monotonic() < self._wait_ends

    def _look(self) -> None:
        self._repository = repository = self._repository or Repository.open(self._protection.repository)
        request = repository.vault.get_document(REQUEST, Request)
        if not request or request.id != self._stopped_for:
            self._wait_ends = 0
        if request and request.id != self._answered and not request.is_confirmed:
            refusal = None if request.accept_losses else self._why_not(request)
            repository.vault.put_document(ANSWER, Answer(id=request.id, refusal=refusal))
            self._answered, self._consent_ends = request.id, 0 if refusal else time.monotonic() + _CONFIRMING_SECONDS
        elif (
            request and request.id == self._answered and request.is_confirmed and time.monotonic() < self._consent_ends
        ):
            log.info("the schedd stops, for a switchover to %s", request.standby)
            self._stopped_for, self._consent_ends = request.id, 0
            self._wait_ends = time.monotonic() + _TAKING_OVER_SECONDS
            protected.note_waiting(self._protection.spool)
            self._master.stop_schedd()

    def _why_not(self, request: Request) -> str | None:
        spool = self._protection.spool
        where = Configured(spool.directory, spool.settings.knobs)
        verdict = shutdown_check(where, downtime=request.downtime, schedd_only=True)
        jobs = f": {some_of([risk.job for risk in verdict.at_risk])}" if verdict.at_risk else ""
        return None if verdict.verdict == "safe" else verdict.reason + jobs
