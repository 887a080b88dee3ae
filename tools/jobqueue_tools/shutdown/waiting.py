"""``shutdown-check --wait``."""

import time
from collections.abc import Callable
from contextlib import closing

from jobqueue.errors import JobQueueError
from jobqueue.model.table import JobTable
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay.events.cursor import Follower
from jobqueue_replay.sources.wakeups import wakeups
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
    spool, safe_since, assessed, told = Spool.at(source, log), None, 0.0, set[str]()
    try:
        with closing(Follower(spool, None)) as follower:
            for _ in follower.start():
                pass
            for _ in wakeups(spool.log):
                happened = {event.event for event in follower.poll()}
                # A job that came and went between two looks shows that jobs still start.
                if happened & ({"submitted"} if require_empty else {"started"} if downtime is None else set()):
                    safe_since = None
                if (now := time.monotonic()) < min(assessed + _ASSESS_SECONDS, deadline):
                    continue
                report, assessed = assess(JobTable(follower.reader.state), downtime, require_empty, time.time()), now
                safe_since = (safe_since or now) if report.verdict == "safe" else None
                if safe_since and now - safe_since >= QUIET_SECONDS:
                    # The log's own faults do not mend by waiting, but a job that has just started may end.
                    final = whole_check()
                    if final.verdict == "safe" or not any(follower.poll()):
                        return final
                    safe_since = None
                elif now >= deadline:
                    return _timed_out(whole_check())
                news = [f"waiting: {report.reason}" if not safe_since else "safe so far; it must stay so for 10 s"]
                news += [advice.endless_dag(report.dags)] * bool(report.dags and downtime is None)
                for message in news:
                    if message not in told:
                        tell(message)
                told = set(news)
    except JobQueueError as error:
        return unknown(error)
    return _timed_out(whole_check())


def _timed_out(report: ShutdownReport) -> ShutdownReport:
    if report.verdict == "safe":
        report.verdict, report.reason = "unsafe", "no job is at risk now, but that has not yet lasted 10 s"
    report.warnings.append("the timeout has passed")
    return report
