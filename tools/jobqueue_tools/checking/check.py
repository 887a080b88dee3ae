"""``check``: everything that is wrong with a spool, and what a schedd would do with it."""

import shlex
from pathlib import Path

from jobqueue.spool.layout import StrPath
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_tools.checking import spool_checks
from jobqueue_tools.checking.findings import CheckReport, Forecast
from jobqueue_tools.checking.log_checks import Examined, examine

_ORDER = ("error", "warning", "note")


def check(source: StrPath, *, log: StrPath | None = None) -> CheckReport:
    """Changes nothing. A spool directory gets all checks, anything else those of its log."""
    with open_source(source, log) as opened:
        return check_all(opened).report


def check_log(source: Source) -> Examined:
    command = shlex.join(["jobqueue", "repair", *source.command_words()])
    return examine(source.current, command if source.live_spool else f"{command} --output DIR")


def check_all(source: Source) -> Examined:
    examined = check_log(source)
    report, state = examined.report, examined.salvage.state
    if spool := source.live_spool:
        report.findings += spool_checks.beside_the_log(spool, source.current, len(examined.jobs))
        if Path(source.name).is_dir():
            report.findings += spool_checks.in_the_spool(spool, source.current, state)
    if any(finding.code == spool_checks.REFUSED_VERSION for finding in report.findings):
        report.schedd = Forecast(starts=False, jobs=0, loses=[])
    report.findings.sort(key=lambda found: (_ORDER.index(found.severity), found.offset is None, found.offset or 0))
    return examined
