"""Writing the end of a job to its event logs, so that DAGMan and condor_wait learn of it."""

import json
import os
import time

from jobqueue import disk
from jobqueue.as_owner import acting_as, rights_for
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue_tools.users_files.event_logs import Format, open_event_log

_NO_USAGE = "".join(
    f"\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} {place} Usage\n"
    for span in ("Run", "Total")
    for place in ("Remote", "Local")
)


def append_ends(path: str, account: str | None, form: Format, jobs: list[Key]) -> None:
    """Each ends with exit code 0. They go in one write, as a schedd may be appending too."""
    with acting_as(rights_for(account)):
        descriptor = open_event_log(path, os.O_WRONLY | os.O_APPEND)
        try:
            disk.write(descriptor, "".join(_terminated(job, form) for job in jobs).encode())
            disk.sync(descriptor)
        finally:
            os.close(descriptor)


def _terminated(job: Key, form: Format) -> str:
    (cluster, proc), now = keys.numbers(job), time.strftime("%Y-%m-%dT%H:%M:%S")
    if form == "text":
        head = f"005 ({cluster:03}.{proc:03}.000) {now.replace('T', ' ')} Job terminated.\n"
        return f"{head}\t(1) Normal termination (return value 0)\n{_NO_USAGE}...\n"
    numbers = {"EventTypeNumber": 5, "Cluster": cluster, "Proc": proc, "Subproc": 0, "ReturnValue": 0}
    texts = {"MyType": "JobTerminatedEvent", "EventTime": now}
    if form == "json":
        return json.dumps({**numbers, **texts, "TerminatedNormally": True}, indent=2) + "\n"
    values = {name: f"<i>{number}</i>" for name, number in numbers.items()} | {"TerminatedNormally": '<b v="t"/>'}
    values |= {name: f"<s>{text}</s>" for name, text in texts.items()}
    return "<c>\n" + "".join(f'    <a n="{name}">{value}</a>\n' for name, value in values.items()) + "</c>\n"
