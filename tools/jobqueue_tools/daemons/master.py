"""The condor_master of one spool's schedd, and its configuration as it is on the disk now."""

import os
import pwd
import re
import signal
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from jobqueue.errors import RefusedError
from jobqueue.spool import configuration, processes
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import schedds_on
from jobqueue_tools.daemons.site_tools import PATIENCE_SECONDS, SiteTools, ToolError
from jobqueue_tools.waiting import comes_true

_BETWEEN = "\x1f"
_SHADOWS_A_SECOND, _STOPPING_SECONDS = 200, 120


class Master:
    def __init__(self, spool: Spool) -> None:
        self.spool, self._tools = spool, SiteTools(spool)
        self.configuration = self._tools.configuration or ""

    @property
    def pid(self) -> int | None:
        for pid in processes.named(processes.MASTER):
            with suppress(OSError):
                if os.path.samefile(configuration.file_of(pid) or "", self.configuration):
                    return pid
        return None

    def start_schedd(self) -> None:
        """At once, however far the master has backed off."""
        self._run("condor_on", "-schedd")

    def stop_schedd(self) -> None:
        """Fast, which leaves jobs with leases running."""
        self._run("condor_off", "-fast", "-schedd")

    def stop_schedd_and_wait(self) -> None:
        self.stop_schedd()
        if not comes_true(lambda: not schedds_on(self.spool), _STOPPING_SECONDS):
            raise RefusedError("this host's schedd does not stop", code="schedd-running")

    def reconfigure(self) -> None:
        self._run("condor_reconfig")

    def restart(self) -> None:
        """A master would stop its schedd gracefully, after which HTCondor 25 keeps DAGs waiting for five minutes."""
        self.stop_schedd_and_wait()
        self._run("condor_restart", "-fast", "-master")

    def schedd_answers(self) -> bool:
        with suppress(RefusedError):
            return bool(schedds_on(self.spool) and self.spool.address and self._run("condor_q", "-totals"))
        return False

    def waits_to_restart_schedd(self) -> bool:
        """It does not wait for one that has been turned off."""
        return 'SCHEDD = "Dead"' in self._run("condor_who", "-quick").splitlines()

    def values(self, subsystem: str, knobs: Collection[str], variables: Mapping[str, str] = {}) -> dict[str, str]:
        macros = _BETWEEN.join(["", *(f"$({knob})" for knob in knobs), ""])
        said = self._run("condor_config_val", "-subsystem", subsystem, "-macro", macros, variables=variables)
        return dict(zip(knobs, map(str.strip, said.split(_BETWEEN)[1:-1]), strict=True))

    def knobs_like(self, pattern: str, variables: Mapping[str, str] = {}) -> list[str]:
        return re.findall(r"(?m)^([\w.]+) =", self._run("condor_config_val", "-dump", pattern, variables=variables))

    def running_value(self, knob: str) -> str:
        """The running master may have another value than the files have."""
        return self._run("condor_config_val", "-master", knob).strip()

    def ping_collector(self, seconds: int) -> None:
        """With the master's own account and tokens, for the right that a schedd needs."""
        self._run("condor_ping", "-type", "collector", "ADVERTISE_SCHEDD", seconds=seconds)

    def agents(self) -> list[int]:
        master = self.pid
        return [pid for pid in processes.named("jobqueue") if master and processes.parent_of(pid) == master]

    def shadows(self) -> list[int]:
        schedds = set(schedds_on(self.spool))
        return [pid for pid in processes.named("condor_shadow") if processes.parent_of(pid) in schedds]

    def reconfigure_shadows(self, shadows: Iterable[int]) -> None:
        """A schedd passes no reconfig on to its shadows, and each may start further jobs for an hour."""
        started = {pid: processes.start_of(pid) for pid in shadows}
        time.sleep(1 if started else 0)  # until it has set its handlers up, the signal would end a shadow
        for pid in (pid for pid, start in started.items() if processes.start_of(pid) == start):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGHUP)
            time.sleep(1 / _SHADOWS_A_SECOND)

    def _run(self, *words: str, variables: Mapping[str, str] = {}, seconds: int = PATIENCE_SECONDS) -> str:
        try:
            return self._tools.run_as(pwd.getpwuid(os.geteuid()).pw_name, list(words), b"", variables, seconds)
        except ToolError as error:
            raise RefusedError(str(error), code="tool-failed") from None
