"""Asking the witnesses outside a copy: users' event logs, a collector, and the destination's HTCondor."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jobqueue.classad import values
from jobqueue.errors import UnreadableError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.spool.layout import Spool
from jobqueue.text import to_text

PATIENCE_SECONDS = 30
_PROGRAM = Path(__file__).with_name("ask_witnesses.py")

Version = tuple[int, int]


class Seen(NamedTuple):
    """What an event log says of one job. Its times have no zone, and are taken to be in this host's."""

    last: Literal["idle", "started", "held", "ended"]
    time: int  # of that
    submitted: int | None = None
    starts: int = 0
    stopped: int = 0  # when a run last ended
    submits: int = 0  # a DAG's empty nodes all have one id
    is_mixed: bool = False  # two jobs, as of two schedds, had this id at once
    has_ad_as_notes: bool = False  # as HTCondor writes a submission since 25.11


class Slot(NamedTuple):
    name: str
    machine: str
    job: str  # its GlobalJobId, or empty


def read_event_logs(owners: Mapping[str, str | None]) -> tuple[dict[str, dict[Key, Seen]], set[str]]:
    """Read each log as its account. Returns what those say that could be read in time, and which were read whole."""
    logs = list(owners.items())
    answers, deadline = list[Any](), time.monotonic() + PATIENCE_SECONDS
    while logs and (left := deadline - time.monotonic()) > 0:
        given = _ask({"logs": logs}, left)[0]
        answers += filter(None, given)
        del logs[: len(given) + 1]  # a log at which the reader died must not cost the others theirs
    jobs_in = {
        path: {keys.make(*map(int, job.split("."))): Seen(**seen) for job, seen in jobs.items() if job[0] != "-"}
        for path, jobs, _ in answers
    }
    return jobs_in, {path for path, _, is_whole in answers if is_whole}


def read_slots(pool: str) -> list[Slot]:
    answers, complaint = _ask({"pool": pool}, PATIENCE_SECONDS)
    if not answers:
        raise UnreadableError(f"cannot ask the collector {pool}: {complaint}", code="collector-unavailable")
    return [Slot(*slot) for slot in answers[0]]


def _ask(request: Mapping[str, object], seconds: float) -> tuple[list[Any], str]:
    """The answers, and the last thing that it complained of."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_INHERIT")}
    try:
        done = subprocess.run(
            [sys.executable, "-P", _PROGRAM],
            input=json.dumps(request).encode(),
            capture_output=True,
            timeout=seconds,
            env=environment,
        )
        said, complaint = done.stdout, to_text(done.stderr).strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired as late:
        said, complaint = late.stdout or b"", "it does not answer"
    return [json.loads(line) for line in said.split(b"\n")[:-1]], complaint


def version_at(spool: Spool) -> Version | None:
    """What is installed counts first, since the last schedd may have run before an upgrade."""
    return version_in(_installed(spool)) or version_in(values.as_str(spool.last_advertised("CondorVersion")))


def _installed(spool: Spool) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        programs = spool.settings.path("BIN")
        if programs and (program := programs / "condor_version").stat().st_uid in (0, os.geteuid()):
            return subprocess.run([program], capture_output=True, text=True, timeout=10).stdout
    return None


def version_in(version: str | None) -> Version | None:
    found = re.search(r"(\d{1,4})\.(\d{1,4})\.\d+", version or "")
    return (int(found[1]), int(found[2])) if found else None
