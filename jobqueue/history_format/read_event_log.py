"""A program that prints the jobs of a job event log as JSON, with what ``condor_history -userlog`` makes of them.

It runs as a process of its own, because importing ``htcondor2`` reads a configuration for the whole process. It
imports nothing of ours. The log comes on standard input.
"""

import json
import re
import sys
from typing import Any

_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD, _SUSPENDED = 1, 2, 3, 4, 5, 7
_STATUSES = {
    "EXECUTE": _RUNNING,
    "JOB_UNSUSPENDED": _RUNNING,
    "JOB_SUSPENDED": _SUSPENDED,
    "JOB_TERMINATED": _COMPLETED,
    "JOB_ABORTED": _REMOVED,
    "JOB_HELD": _HELD,
    **dict.fromkeys(("JOB_EVICTED", "SHADOW_EXCEPTION", "JOB_RECONNECT_FAILED", "JOB_RELEASED"), _IDLE),
}
# For each kind of event, the attributes that are copied from its fields.
_COPIED = {
    "SUBMIT": {"SubmitHost": "SubmitHost"},
    "EXECUTE": {"RemoteHost": "ExecuteHost", "StartdIpAddr": "ExecuteHost"},
    "JOB_TERMINATED": {"ExitCode": "ReturnValue", "ExitSignal": "TerminatedBySignal"},
    "JOB_ABORTED": {"RemoveReason": "Reason"},
    "JOB_RELEASED": {"ReleaseReason": "Reason"},
    "JOB_HELD": {name: name for name in ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")},
    "IMAGE_SIZE": {"ImageSize": "Size", "ResidentSetSize": "ResidentSetSize"},
}
_USAGE = re.compile(r"(\d+) (\d+):(\d+):(\d+)")


def _new_job(event: Any) -> dict[str, Any]:
    cluster, proc, when = event.cluster, event.proc, event.timestamp
    job = {"ClusterId": cluster, "ProcId": proc, "GlobalJobId": f"localhost#{cluster}.{proc}#{when}", "Cmd": "???"}
    job |= {"QDate": when, "EnteredCurrentStatus": when, "JobStatus": _IDLE}
    job |= dict.fromkeys(("LastJobStatus", "JobPrio", "ImageSize", "CompletionDate", "NumJobStarts"), 0)
    return job | dict.fromkeys(("RemoteUserCpu", "RemoteSysCpu", "RemoteWallClockTime"), 0.0)


def _apply(job: dict[str, Any], event: Any) -> None:
    kind, when = event.type.name, event.timestamp
    job |= {name: event[field] for name, field in _COPIED.get(kind, {}).items() if field in event}
    if kind in _STATUSES:
        job |= {"LastJobStatus": job["JobStatus"], "JobStatus": _STATUSES[kind], "EnteredCurrentStatus": when}
    if kind == "EXECUTE":
        job |= {"JobCurrentStartDate": when, "NumJobStarts": job["NumJobStarts"] + 1}
    elif kind == "JOB_TERMINATED":
        job |= {"CompletionDate": when, "ExitBySignal": not event["TerminatedNormally"]}
        job["RemoteWallClockTime"] += when - job.get("JobCurrentStartDate", when)
        job |= {"LastRemoteHost": job.pop("RemoteHost")} if "RemoteHost" in job else {}
        spans = _USAGE.findall(event.get("TotalRemoteUsage", ""))
        for name, (days, hours, minutes, seconds) in zip(("RemoteUserCpu", "RemoteSysCpu"), spans, strict=False):
            job[name] = ((float(days) * 24 + float(hours)) * 60 + float(minutes)) * 60 + float(seconds)


def main() -> None:
    import htcondor2

    jobs, latest = [], {}
    try:
        for event in htcondor2.JobEventLog("/dev/stdin").events(stop_after=0):
            if event.type.name == "SUBMIT" or ((event.cluster, event.proc) not in latest and event.proc >= 0):
                jobs.append(_new_job(event))  # a log that has been rotated lacks the submissions
                latest[event.cluster, event.proc] = jobs[-1]
            if job := latest.get((event.cluster, event.proc)):
                _apply(job, event)
    except htcondor2.HTCondorException as error:
        sys.exit(f"it is damaged after {len(jobs):,} jobs ({error})")
    json.dump([job for job in jobs if job["ClusterId"] > 0], sys.stdout)


if __name__ == "__main__":
    main()
