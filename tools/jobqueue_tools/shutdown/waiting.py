"""``shutdown-check --wait``."""

import time
from collections.abc import Callable
from contextlib import closing

from jobqueue.errors import JobQueueError
from jobqueue.model.table import JobTable
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay.events.cursor import follow
from jobqueue_replay.events.event import Event
from jobqueue_tools.shutdown import advice
from jobqueue_tools.shutdown.verdict import ShutdownReport, assess, shutdown_check, unknown

# A live log can trail the schedd's memory by 5 s.
QUIET_SECONDS = 10.0
_ASSESS_SECONDS = 1.0


def wait_until_safe(
    source: StrPath,
    *,
    log: StrPath | None,
    downtime: float | None,
    require_empty: bool,
    timeout: float | None,
    tell: Callable[[str], None],
) -> ShutdownReport:
    def whole_check() -> ShutdownReport:
        return shutdown_check(source, downtime=downtime, require_empty=require_empty, log=log)

    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    if (report := whole_check()).verdict == "unknown":
        return report
    # A job that came and went between two looks shows that jobs still start.
    unsettling = "submitted" if require_empty else "started" if downtime is None else None
    safe_since, assessed, told = None, 0.0, set[str]()
    held_back: ShutdownReport | None = None  # a whole check that disagreed with the jobs alone
    try:
        with closing(follow(Spool.at(source, log), None, None)) as news:
            for item in news:
                if isinstance(item, Event):
                    safe_since = None if held_back or item.event == unsettling else safe_since
                    held_back = None
                    continue
                if held_back:
                    # The log's own faults do not mend by waiting, but a job that has just started may end.
                    return held_back
                if (now := time.monotonic()) < min(assessed + _ASSESS_SECONDS, deadline):
                    continue
                report, assessed = assess(JobTable(item), downtime, require_empty, time.time()), now
                safe_since = (safe_since or now) if report.verdict == "safe" else None
                if safe_since and now - safe_since >= QUIET_SECONDS:
                    if (held_back := whole_check()).verdict == "safe":
                        return held_back
                elif now >= deadline:
                    return _timed_out(whole_check())
                messages = ["safe so far; it must stay so for 10 s" if safe_since else f"waiting: {report.reason}"]
                if report.dags and downtime is None:
                    messages.append(advice.endless_dag(report.dags))
                for message in messages:
                    if message not in told:
                        tell(message)
                told = set(messages)
    except JobQueueError as error:
        return unknown(error)
    return _timed_out(whole_check())


def _timed_out(report: ShutdownReport) -> ShutdownReport:
    if report.verdict == "safe":
        report.verdict, report.reason = "unsafe", "no job is at risk now, but that has not yet lasted 10 s"
    report.warnings.append("the timeout has passed")
    return report
