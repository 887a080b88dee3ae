"""A program that reads users' event logs, or asks a collector, and prints a line of JSON for each answer.

It runs as a process of its own, because it reads each log as that log's owner, because a file server can hang, and
because HTCondor's library ends the process on a broken configuration. Its request comes on standard input:
``logs``, each a path with an account; or ``pool``. A log that cannot be read gets null.
"""

import json
import os
import signal
import stat
import sys
import tempfile
from contextlib import suppress
from typing import Any

from jobqueue.as_owner import acting_as

_SECONDS_FOR_A_FILE = 10
# The events that say what a job is doing.
_KINDS = {
    "EXECUTE": "started",
    "NODE_EXECUTE": "started",
    "JOB_TERMINATED": "ended",
    "JOB_ABORTED": "ended",
    "JOB_HELD": "held",
    "JOB_RELEASED": "idle",
    "JOB_EVICTED": "idle",
    "SHADOW_EXCEPTION": "idle",
    "JOB_RECONNECT_FAILED": "idle",
}


def main() -> None:
    request, answers = json.load(sys.stdin), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the library prints some complaints there
    if "logs" in request or not (os.environ.get("CONDOR_CONFIG") or os.path.exists("/etc/condor/condor_config")):
        os.environ["CONDOR_CONFIG"] = os.devnull
    import htcondor2

    if pool := request.get("pool"):
        ads = htcondor2.Collector(pool).query(htcondor2.AdType.Startd, projection=["Name", "Machine", "GlobalJobId"])
        slots = [[str(ad.get(name, "")) for name in ("Name", "Machine", "GlobalJobId")] for ad in ads]
        print(json.dumps(slots), file=answers)
    for path, account in request.get("logs", ()):
        answer = None
        with suppress(OSError, ValueError, htcondor2.HTCondorException):
            signal.alarm(_SECONDS_FOR_A_FILE)  # which ends this process
            try:
                content = _read_as(path, account)
            finally:
                signal.alarm(0)
            with tempfile.TemporaryFile() as copy:  # the library opens files by their names
                copy.write(content)
                copy.flush()
                jobs, events = _jobs_in(htcondor2.JobEventLog(f"/proc/self/fd/{copy.fileno()}"))
            # It ends without a word at what it cannot parse.
            answer = [path, jobs, events >= content.count(b"\n...\n")]
        print(json.dumps(answer), file=answers)


def _read_as(path: str, account: str | None) -> bytes:
    with acting_as(account), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode) or status.st_size > 1 << 30:
            raise ValueError(path)
        return file.read(status.st_size)


def _jobs_in(log: Any) -> tuple[dict[str, dict[str, Any]], int]:
    """Each job has the fields of ``witnesses.Seen``. Also returns the number of events."""
    jobs, events = dict[str, dict[str, Any]](), 0
    with log:
        for event in log.events(stop_after=0):
            events += 1
            job, name = f"{event.cluster}.{event.proc}", event.type.name
            if name == "SUBMIT":  # whatever came before was another job with this id
                before = jobs.get(job, {"last": "ended"})
                jobs[job] = {"submitted": event.timestamp, "last": "idle", "time": event.timestamp}
                jobs[job] |= {"submits": before.get("submits", 0) + 1, "is_mixed": before["last"] != "ended"}
                jobs[job]["has_ad_as_notes"] = event.get("LogNotes", "").startswith("[")
            elif (kind := _KINDS.get(name)) and event.proc >= 0:
                seen = jobs.setdefault(job, {})
                if kind == "started":
                    seen["starts"] = seen.get("starts", 0) + (name == "EXECUTE")
                else:
                    seen["stopped"] = event.timestamp
                seen |= {"last": kind, "time": event.timestamp}
    return jobs, events


if __name__ == "__main__":
    main()
