"""``shutdown-check --wait``."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from math import inf

from jobqueue.errors import JobQueueError
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.host import local_sources, locate
from jobqueue.spool.layout import StrPath
from jobqueue_replay.events.cursor import follow
from jobqueue_replay.events.event import Event
from jobqueue_tools.shutdown import advice, risks, whole_host
from jobqueue_tools.shutdown.assessment import assess
from jobqueue_tools.shutdown.report import Outage, ShutdownReport, unknown
from jobqueue_tools.shutdown.verdict import check_one

# A live log can trail the schedd's memory by 5 s.
QUIET_SECONDS = 10.0
_ASSESS_SECONDS = 1.0


class _Followed:
    """One schedd's queue, as its log grows."""

    def __init__(self, source: StrPath, log: StrPath | None, outage: Outage, held: ExitStack) -> None:
        self._spool = spool = locate(source, log)
        self._outage, self._state = outage, State()
        self._margin = risks.lease_margin(outage, spool.settings)
        self._news = held.enter_context(closing(follow(spool, None, None)))

    def events(self) -> Iterator[str]:
        """What has happened since the last call. It waits a moment for that."""
        for item in self._news:
            if not isinstance(item, Event):
                self._state = item
                return
            yield item.event

    def assess(self) -> ShutdownReport:
        return assess(JobTable(self._state), self._outage, time.time(), self._margin, self._spool)


def wait_until_safe(
    source: StrPath | None, log: StrPath | None, outage: Outage, timeout: float | None, tell: Callable[[str], None]
) -> ShutdownReport:
    """Without a source, it waits until all of this host's schedds are safe at once."""

    def whole_check() -> ShutdownReport:
        return whole_host.check_host(outage) if source is None else check_one(source, log, outage)

    deadline = time.monotonic() + (inf if timeout is None else timeout)
    if (report := whole_check()).verdict == "unknown":
        return report
    try:
        with ExitStack() as held:
            sources = local_sources() if source is None else {"": source}
            queues = {name: _Followed(one, log, outage, held) for name, one in sources.items()}
            return _wait(queues, outage, deadline, whole_check, tell)
    except JobQueueError as error:
        return unknown(error)


def _wait(
    queues: dict[str, _Followed],
    outage: Outage,
    deadline: float,
    whole_check: Callable[[], ShutdownReport],
    tell: Callable[[str], None],
) -> ShutdownReport:
    def happened() -> set[str]:
        return {event for queue in queues.values() for event in queue.events()}

    # A job that came and went between two looks shows that jobs still start.
    unsettling = "submitted" if outage.require_empty else "started" if outage.downtime is None else None
    safe_since, assessed, told = None, 0.0, list[str]()
    while True:
        if unsettling in happened():
            safe_since = None
        if (now := time.monotonic()) < min(assessed + _ASSESS_SECONDS, deadline):
            continue
        report, assessed = whole_host.combined({name: queue.assess() for name, queue in queues.items()}), now
        safe_since = (safe_since or now) if report.verdict == "safe" else None
        if safe_since and now - safe_since >= QUIET_SECONDS:
            # The log's own faults do not mend by waiting, but a job that has just started may end.
            if (final := whole_check()).verdict == "safe" or not (happened() or final.jobs_of_other_schedds):
                return final
            safe_since = None
        elif now >= deadline:
            return _timed_out(whole_check())
        messages = ["safe so far; it must stay so for 10 s" if safe_since else f"waiting: {report.reason}"]
        if report.dags and outage.downtime is None:
            messages.append(advice.endless_dag(report.dags))
        for message in messages:
            if message not in told:
                tell(message)
        told = messages


def _timed_out(report: ShutdownReport) -> ShutdownReport:
    if report.verdict == "safe":
        report.verdict, report.reason = "unsafe", "no job is at risk now, but that has not yet lasted 10 s"
    report.warnings.append("the timeout has passed")
    return report
