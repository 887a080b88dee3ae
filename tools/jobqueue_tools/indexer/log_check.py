"""The part of a verdict that needs the whole log: its damage, dropped jobs, and obstacles to a start.

A follower has it worked out in a process of its own, which reads HTCondor's configuration anew and holds up no commit.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

from jobqueue.spool.layout import StrPath
from jobqueue.spool.settings import Configured, declared_with
from jobqueue_tools.indexer.writer import Fault

_LEAST_PAUSE, _TIMES_ITS_LENGTH = 20, 30
_NOT_YET = "its follower is still checking the log"


class LogCheck:
    """Repeated at each new generation, and otherwise so that it takes a thirtieth of one core."""

    def __init__(self, source: StrPath, log: StrPath | None) -> None:
        self._request = json.dumps([os.fspath(source), log and os.fspath(log), dict(declared_with(source))])
        self._child: subprocess.Popen[bytes] | None = None
        self._began = self._due = 0.0
        self._asked_of: int | None = None
        self._checked: int | None = None
        self._fault: Fault | None = None

    def outcome(self, generation: int) -> tuple[Fault | None, str | None]:
        """What is wrong, and why that is not known. It never waits."""
        if self._child and self._child.poll() is not None:
            self._fault = _fault_in(self._child.communicate()[0])
            self._child, self._checked, now = None, self._asked_of, time.monotonic()
            self._due = now + max(_LEAST_PAUSE, _TIMES_ITS_LENGTH * (now - self._began))
        if not self._child and (self._checked != generation or time.monotonic() > self._due):
            command = [sys.executable, "-P", "-m", __name__, self._request]
            self._child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            self._asked_of, self._began = generation, time.monotonic()
        return (self._fault, None) if self._checked == generation else (None, _NOT_YET)

    def close(self) -> None:
        if self._child:
            self._child.kill()
            self._child.communicate()


def _fault_in(answer: bytes) -> Fault | None:
    verdict, reason = json.loads(answer) if answer.endswith(b"\n") else ("unknown", "checking its log has failed")
    return None if verdict == "safe" else (verdict, reason)


def _main() -> None:
    from jobqueue.errors import JobQueueError
    from jobqueue_replay.sources.opening import open_source
    from jobqueue_tools.checking.check import check_start
    from jobqueue_tools.shutdown.report import Outage, unknown
    from jobqueue_tools.shutdown.verdict import verdict_on

    path, log, knobs = json.loads(sys.argv[1])
    try:
        with open_source(Configured(path, knobs) if knobs else path, log) as source:
            examined = check_start(source)
            report = verdict_on(source, replace(examined, jobs=examined.jobs.only([])), Outage(schedd_only=True))
    except JobQueueError as error:
        report = unknown(error)
    print(json.dumps([report.verdict, report.reason[:2000]]))  # so that the pipe holds it


if __name__ == "__main__":
    _main()
