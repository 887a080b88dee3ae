"""``agent``: the master's signals, and its parts. Each has a thread, so that none can hold up another."""

import logging
import logging.handlers
import os
import signal
import threading
import time
from concurrent.futures import Future, wait

from jobqueue.errors import UnreadableError
from jobqueue.spool import configuration
from jobqueue.spool.liveness import schedds_on
from jobqueue.text import printable
from jobqueue.threads import started
from jobqueue_replay import protected
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.protected import Protection
from jobqueue_tools.agent.chores import Indexing, Reporting, Verifying
from jobqueue_tools.agent.lookout import Lookout
from jobqueue_tools.agent.role import Role
from jobqueue_tools.agent.signing import Signing
from jobqueue_tools.agent.upgrade import Upgrade
from jobqueue_tools.agent.waker import Waker
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.follow import log
from jobqueue_tools.safety.ownership import LAST_FILES_SECONDS

_LOG_BYTES, _ENDING_SECONDS = 10 << 20, 6
_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT)


def run_agent() -> None:
    told = set[int]()
    for number in _SIGNALS:
        signal.signal(number, lambda number, _: told.add(number))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    protection = protected.required()
    _log_to_file(protection)
    with using_key(protection.key_file or ""):
        starts_anew = _Agent(protection, told).run()
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    if starts_anew and told <= {signal.SIGHUP}:
        os.execv(script := str(protection.scripts / "agent"), [script])


class _Agent:
    def __init__(self, protection: Protection, told: set[int]) -> None:
        self._protection, self._told, self._stop = protection, told, threading.Event()
        master = Master(protection.spool)
        self._gate = gate = Gate(protected.gate_file(protection.spool), is_on=protection.has_gate)
        self._waker = Waker(protection, master, gate)
        self._parts = [
            Role(protection, gate, self._stop),
            Lookout(protection, master, gate, self._stop),
            Signing(protection, self._stop),
            *(chore(protection, gate, self._stop) for chore in (Indexing, Verifying, Reporting)),
            Upgrade(protection, self._stop),
            self._waker,
        ]
        self._schedd_seen: float | None = None

    def run(self) -> bool:
        """Returns whether its settings, its role or its version have changed."""
        log.info("the agent has started (pid %d), for %s", os.getpid(), self._protection.repository)
        work: list[Future[None]] = [started(part.run) for part in self._parts]
        try:
            return self._wait_for_an_end(work)
        finally:
            self._stop.set()
            self._waker.stop.set()
            wait(work, _ENDING_SECONDS)
            log.info("the agent ends")

    def _wait_for_an_end(self, work: list[Future[None]]) -> bool:
        is_stopping = False
        while not (is_stopping and self._may_leave()):
            for ended in (one for one in work if one.done()):
                ended.result()
                if not is_stopping:
                    return True
            if told := set(self._told):
                self._told -= told
                is_stopping |= told != {signal.SIGHUP}
                try:
                    now = _as_configured()
                except UnreadableError as error:
                    log.warning("%s. The agent keeps its settings", error)
                    now = self._protection
                if not now:
                    self._gate.universes, self._gate.is_guarded = [], False
                    return False
                if is_stopping:
                    self._waker.stop.set()
                elif (now, now.spool.settings) != (self._protection, self._protection.spool.settings):
                    return True
            time.sleep(0.1)
        return False

    def _may_leave(self) -> bool:
        """It outlives the schedd, so that the repository learns of a clean stop."""
        if schedds_on(self._protection.spool) or self._schedd_seen is None:
            self._schedd_seen = time.monotonic()
            return False
        head = self._gate.head
        awaits_last_files = head and not (head.is_final or head.trouble or self._protection.spool.address)
        return not awaits_last_files or time.monotonic() - self._schedd_seen > LAST_FILES_SECONDS


def _as_configured() -> Protection | None:
    with configuration.reading_each_once():  # and not as at the start
        schedds = configuration.schedds_in(configuration.installed()[0])
    return next(filter(None, (Protection.of(schedd.spool) for schedd in schedds)), None)


def _log_to_file(protection: Protection) -> None:
    handler = logging.handlers.RotatingFileHandler(
        protected.log_file(protection.spool), maxBytes=_LOG_BYTES, backupCount=1, errors="backslashreplace"
    )
    handler.setFormatter(_Format("%(asctime)s %(message)s", "%m/%d/%y %H:%M:%S"))
    log.setLevel(logging.INFO)
    log.addHandler(handler)


class _Format(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        warning = "warning: " if record.levelno >= logging.WARNING else ""
        record.message = warning + printable(" ".join(record.message.splitlines()))
        return super().formatMessage(record)
