"""Writing to jobs' event logs what a schedd would, so that DAGMan and condor_wait learn of it."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from html import escape

from jobqueue import disk
from jobqueue.as_owner import acting_as, rights_for
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue_tools.users_files.event_logs import Format, open_event_log

_NO_USAGE = "".join(
    f"\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} {place} Usage\n"
    for span in ("Run", "Total")
    for place in ("Remote", "Local")
)
_FORMATS: dict[int | None, Format] = {1: "xml", 2: "json"}  # by UserLogUseXML


def append_ends(path: str, account: str | None, form: Format, exit_codes: Mapping[Key, int | None]) -> None:
    """A negative exit code is a signal. A job without one was removed."""
    _append(path, account, [_end(job, form, code) for job, code in exit_codes.items()], 0)


def _end(job: Key, form: Format, code: int | None) -> str:
    if code is None:
        return _event(9, job, form, "Job was aborted.\n", {"MyType": "JobAbortedEvent"})
    if code < 0:
        how = f"(0) Abnormal termination (signal {-code})\n\t(0) No core file"
        fields = {"TerminatedBySignal": -code, "TerminatedNormally": False}
    else:
        how, fields = f"(1) Normal termination (return value {code})", {"ReturnValue": code, "TerminatedNormally": True}
    return _event(5, job, form, f"Job terminated.\n\t{how}\n{_NO_USAGE}", {"MyType": "JobTerminatedEvent", **fields})


def append_submissions(jobs: list[Ad]) -> list[str]:
    """Returns warnings."""
    host, warnings = f"<{os.uname().nodename}>", []
    events = defaultdict[tuple[str, str | None], list[str]](list)
    text, fields = f"Job submitted from host: {host}\n", {"MyType": "SubmitEvent", "SubmitHost": host}
    for job in jobs:
        if (name := job.string("UserLog")) and name != os.devnull:
            form = _FORMATS.get(job.integer("UserLogUseXML"), "text")
            path = os.path.join(job.string("Iwd") or "/", name)
            events[path, job.string("Owner")].append(_event(0, job.key, form, text, fields))
    for (path, owner), some in events.items():
        try:
            _append(path, owner, some, os.O_CREAT)
        except OSError as error:
            warnings.append(f"cannot write {path}, for which a schedd would hold its jobs: {error.strerror}")
    return warnings


def _append(path: str, account: str | None, events: list[str], flags: int) -> None:
    """They go in one write, as a schedd may be appending too."""
    with acting_as(rights_for(account)):
        descriptor = open_event_log(path, os.O_WRONLY | os.O_APPEND | flags)
        try:
            disk.write(descriptor, "".join(events).encode())
            disk.sync(descriptor)
        finally:
            os.close(descriptor)


def _event(number: int, job: Key, form: Format, text: str, own: Mapping[str, object]) -> str:
    (cluster, proc), now = keys.numbers(job), time.strftime("%Y-%m-%dT%H:%M:%S")
    if form == "text":
        return f"{number:03} ({cluster:03}.{proc:03}.000) {now.replace('T', ' ')} {text}...\n"
    fields = {"EventTypeNumber": number, "Cluster": cluster, "Proc": proc, "Subproc": 0, "EventTime": now, **own}
    if form == "json":
        return json.dumps(fields, indent=2) + "\n"
    return "<c>\n" + "".join(f'    <a n="{name}">{_xml(value)}</a>\n' for name, value in fields.items()) + "</c>\n"


def _xml(value: object) -> str:
    if value is True:
        return '<b v="t"/>'
    return f"<i>{value}</i>" if isinstance(value, int) else f"<s>{escape(str(value))}</s>"
