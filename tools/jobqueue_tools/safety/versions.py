"""What goes wrong where a queue comes to an older HTCondor."""

import os
import re
import subprocess
from contextlib import suppress

from jobqueue.classad import values
from jobqueue.log.keys import Key
from jobqueue.model import kinds
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.layout import Spool
from jobqueue_tools.naming import naming
from jobqueue_tools.safety.findings import find_dags_with_ads_as_notes

Version = tuple[int, int]

_READS_ADS_AS_NOTES = (25, 11)


def version_at(spool: Spool) -> Version | None:
    """What is installed counts first, since the last schedd may have run before an upgrade."""
    return _parsed(_installed(spool)) or _parsed(values.as_str(spool.last_advertised("CondorVersion")))


def dags_that_would_start_over(state: State, there: Version) -> dict[Key, str]:
    """Each with the reason."""
    logs = find_dags_with_ads_as_notes(state) if there < _READS_ADS_AS_NOTES else {}
    return {
        dag: f"HTCondor {there[0]}.{there[1]} cannot read what a newer one wrote to {log}, so nodes would run again"
        for dag, log in logs.items()
    }


def warnings(state: State, there: Version) -> list[str]:
    newer = [
        job.key
        for job in JobTable(state).having("OtherJobRemoveRequirements")
        if kinds.is_dag(job) and (_parsed(job.string("CondorVersion")) or there)[0] > there[0]
    ]
    message = f"HTCondor {there[0]} there is older than these DAGs', and may not know all that they use: "
    return [naming(message, newer)] if newer else []


def _installed(spool: Spool) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        programs = spool.settings.path("BIN")
        if programs and (program := programs / "condor_version").stat().st_uid in (0, os.geteuid()):
            return subprocess.run([program], capture_output=True, text=True, timeout=10).stdout
    return None


def _parsed(version: str | None) -> Version | None:
    found = re.search(r"(\d{1,4})\.(\d{1,4})\.\d+", version or "")
    return (int(found[1]), int(found[2])) if found else None
