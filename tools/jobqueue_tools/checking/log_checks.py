"""The findings about a log, and the forecast of a schedd's start on it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.model.cluster_counter import Numbering
from jobqueue.model.table import JobTable
from jobqueue.text import counted
from jobqueue_replay.salvage.job_inventory import NEVER_CREATED, JobInventory, take_inventory
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.schedd import startup
from jobqueue_replay.schedd.forecast import forecast
from jobqueue_replay.schedd.loader import Loaded
from jobqueue_tools.checking.findings import CheckReport, Finding, Forecast, Severity

_ANOMALIES: dict[str, tuple[Severity, str]] = {
    "stray-commit": ("warning", "a commit without a transaction: a begin is missing, or two programs wrote at once"),
    "repeated-ad": (
        "warning",
        "an ad is created again, and the first one stays: two programs may have written at once",
    ),
    "second-header": ("warning", "a header stands in mid-log: two logs were probably joined"),
    "odd-name": ("warning", "an attribute's name has characters that a schedd would not have written"),
    "deep-value": (
        "warning",
        "a value is nested too deeply for HTCondor 25, which would take the line for damage; 23 reads it. "
        "Before an upgrade, change it with `jobqueue edit` and then run `jobqueue compact`",
    ),
    "huge-value": (
        "warning",
        "a value chains more than 20,000 operators, which can crash a schedd at its start. "
        "Change it with `jobqueue edit`, and then run `jobqueue compact`",
    ),
    "missing-ad": ("note", "an ad that is not there is changed; a schedd ignores that"),
}


@dataclass
class Examined:
    report: CheckReport
    salvage: Salvage
    jobs: JobTable


def examine(log: LogFile, numbering: Numbering, repair: str) -> Examined:
    """``repair`` is the command that would mend this log."""
    salvage = Salvage(log).read()
    inventory = take_inventory(salvage, numbering, also_wanted=("Managed", "DeferralTime"))
    is_sound = not (salvage.damage or salvage.editor_marks or inventory.adopted)
    start = forecast(log, inventory.jobs, inventory.faults, numbering, is_sound=is_sound)
    findings = [
        *_damage(salvage, start.loaded, start.loads_alike, repair),
        *_anomalies(salvage, inventory, repair),
        *_start_up(salvage, inventory, start.above_counter, numbering, repair),
    ]
    for finding in sorted(findings, key=lambda finding: finding.offset or 0):
        finding.line = None if finding.offset is None else log.line_at(finding.offset)
    schedd = Forecast(starts=start.starts, jobs=len(start.listed), loses=keys.ids(start.lost))
    return Examined(CheckReport(findings=findings, schedd=schedd, log=log.name), salvage, inventory.jobs)


def _jobs(found: Iterable[Key]) -> list[str]:
    return keys.ids(filter(keys.is_job, found))


def _damage(salvage: Salvage, loaded: Loaded, loads_alike: bool, repair: str) -> Iterator[Finding]:
    def outcome(start: int, end: int) -> str:
        if loaded.stopped_at is None or not start <= loaded.stopped_at < end:
            return ""
        return ". A schedd refuses to start here" if loaded.refuses else ". A schedd ignores all from here on"

    for damage, touched in zip(salvage.damage, salvage.jobs_touched(), strict=True):
        message = damage.reason + outcome(damage.offset, damage.end)
        if not touched and damage.may_hide_records:
            message += ". It touches no known job, but the gap may hide changes"
        severity: Severity = "warning" if damage.code == "nested-transaction" and loads_alike else "error"
        yield Finding(
            code=damage.code,
            severity=severity,
            offset=damage.offset,
            jobs=_jobs(touched),
            message=message + (f": {damage.text}" if damage.text else ""),
            fix=repair,
        )
    for mark, seen in salvage.editor_marks.items():
        message = f"{mark}, as an editor leaves ({counted(seen.count, 'line')}){outcome(seen.offset, salvage.log.size)}"
        severity = "warning" if loads_alike else "error"
        yield Finding(code="editor-marks", severity=severity, offset=seen.offset, message=message, fix=repair)


def _anomalies(salvage: Salvage, inventory: JobInventory, repair: str) -> Iterator[Finding]:
    log = salvage.log
    if not log.size:
        message = "the log is empty. A schedd never leaves it so; it would start with no jobs"
        yield Finding(code="empty-log", severity="error", message=message, fix="jobqueue restore BACKUP SPOOL")
    elif not log.has_header or keys.HEADER not in salvage.state:
        message = "the log has no header, so its start may be lost; a schedd makes a new one"
        yield Finding(code="missing-header", severity="warning", offset=0, message=message)
    for code, seen in salvage.anomalies.items():
        severity, message = _ANOMALIES[code]
        severity = "warning" if code == "missing-ad" and NEVER_CREATED in inventory.ignored.values() else severity
        message += f" ({counted(seen.count, 'time')})"
        yield Finding(code=code, severity=severity, offset=seen.offset, jobs=_jobs(seen.keys), message=message)
    if inventory.adopted:
        message = "the records that created these ads are lost, so a schedd would not have them"
        offset = salvage.anomalies["missing-ad"].offset if "missing-ad" in salvage.anomalies else None
        jobs = _jobs(inventory.adopted)
        yield Finding(code="lost-creation", severity="error", offset=offset, jobs=jobs, message=message, fix=repair)
    if salvage.end < log.size and not any(damage.code == "cut-short" for damage in salvage.damage):
        message = f"the last {counted(log.size - salvage.end, 'byte')} are not committed, and a schedd drops them. "
        message += "That is normal after a crash, or while a schedd runs"
        yield Finding(
            code="unfinished-tail",
            severity="note",
            offset=salvage.end,
            jobs=_jobs(salvage.uncommitted),
            message=message,
        )


def _start_up(
    salvage: Salvage, inventory: JobInventory, too_low: list[Key] | None, numbering: Numbering, repair: str
) -> Iterator[Finding]:
    by_fault = defaultdict(list)
    for key, fault in inventory.faults.items():
        by_fault[fault].append(key)
    for fault, jobs in by_fault.items():
        outcome = "lists under a wrong id" if fault == startup.WRONG_PROC else "deletes"
        message = f"a schedd {outcome} a job that {fault}"
        offset = _last_offset(salvage.log, b"<new> %s " % re.escape(min(jobs, key=keys.numbers)))
        yield Finding(
            code="unloadable-job", severity="error", offset=offset, jobs=_jobs(jobs), message=message, fix=repair
        )
    if too_low is not None or startup.factory_above_counter(salvage.state, numbering):
        yield Finding(
            code="cluster-counter-low",
            severity="error",
            offset=_last_offset(salvage.log, rb"<set> 0\.0 NextClusterNum "),
            jobs=_jobs(too_low or ()),
            message="NextClusterNum is not above every cluster in the queue. Once such a cluster has a job, a schedd "
            'refuses to start ("JOB QUEUE DAMAGED"). If its numbers wrap, nothing is wrong: declare its '
            "SCHEDD_CLUSTER_MAXIMUM_VALUE as a knob",
            fix=repair,
        )


def _last_offset(log: LogFile, line_start: bytes) -> int | None:
    pattern, offset, last = records.pattern(b"\n" + line_start), 0, None
    for block in log.blocks(0, log.size):
        for found in pattern.finditer(b"\n" + block):
            last = offset + found.start()
        offset += len(block)
    return last
