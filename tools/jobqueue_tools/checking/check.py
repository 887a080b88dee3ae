"""``check``: everything that is wrong with a spool, and what a schedd would do with it."""

import shlex
from pathlib import Path

from jobqueue.spool.layout import StrPath
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_tools.checking import host_checks, job_file_checks, spool_checks
from jobqueue_tools.checking.dropped import dropped_at_start
from jobqueue_tools.checking.findings import CheckReport, Finding, Forecast
from jobqueue_tools.checking.log_checks import Examined, examine

_ORDER = ("error", "warning", "note")


def check(source: StrPath, *, log: StrPath | None = None) -> CheckReport:
    """Changes nothing. A spool directory gets all checks, anything else those of its log."""
    with open_source(source, log) as opened:
        return check_the_rest(opened, check_start(opened)).report


def check_start(source: Source) -> Examined:
    """All that bears on the schedd's last start and its next one."""
    repair = shlex.join(["jobqueue", "repair", *source.command_words()])
    examined = examine(
        source.current, source.settings.numbering, repair if source.live_spool else f"{repair} --output DIR"
    )
    if spool := source.live_spool:
        report = examined.report
        report.findings += dropped_at_start(source, examined.salvage)
        if not spool.location_warning:
            report.findings += host_checks.other_logs(spool, source.current)
        obstacles = list(spool_checks.obstacles_to_a_start(spool, examined.jobs))
        report.findings += obstacles
        if any(finding.severity == "error" for finding in obstacles):
            report.schedd = Forecast(starts=False, jobs=0, loses=[])
    return examined


def check_the_rest(source: Source, examined: Examined) -> Examined:
    """Add to what ``check_start`` has found."""
    report = examined.report
    if spool := source.live_spool:
        report.findings += spool_checks.beside_the_log(spool, source.current, len(examined.jobs))
        if spool.is_configured_here:
            report.findings += host_checks.missing_folders(examined.jobs)
        if Path(source.name).is_dir():
            report.findings += spool_checks.in_the_spool(spool, source.current, examined.salvage.state)
            report.findings += job_file_checks.findings(spool, examined.salvage.state)
    report.findings.sort(key=_most_urgent_first)
    return examined


def _most_urgent_first(finding: Finding) -> tuple[int, bool, int]:
    return _ORDER.index(finding.severity), finding.offset is None, finding.offset or 0
