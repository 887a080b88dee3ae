"""``backup --follow``. The log, the files and the consolidation each have a thread, so that none holds up another."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial

from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import DamagedLogError, JobQueueError, RefusedError, UnreadableError
from jobqueue.spool import processes
from jobqueue.spool.fence import put_up
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import Activity, activity_on, schedds_on
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.parallel import started
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.sources.wakeups import wakeups
from jobqueue_tools.backups.lineage import WentBackError
from jobqueue_tools.backups.log_shipping import NewCopyError
from jobqueue_tools.backups.shipping import Shipper
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import ShutOutError, Use

PAUSE_SECONDS = 0.2  # between pieces, so that a busy schedd does not make thousands of them a minute
RESCAN_SECONDS = 30.0
CONSOLIDATE_SECONDS = 20.0
# After a signal: how long files may still be sent, and when the process ends whatever is under way.
_LAST_FILES_SECONDS, _STOP_SECONDS = 2.0, 3.5
_PASSING = (RepositoryUnavailableError, DamagedLogError, UnreadableError)


class _StoppedError(Exception):
    pass


def follow(
    spool: Spool,
    location: str,
    report: Callable[[str], None],
    *,
    include: Iterable[StrPath] = (),
    supersede: bool = False,
    stop_schedd: bool = False,
    stop: threading.Event | None = None,
) -> None:
    """Go on through a repository that is away, and a log that is missing or damaged, until that is mended."""
    stopping = stop or threading.Event()

    def run() -> None:
        is_first, trouble = True, None
        if spool.is_standby:
            report(f"{spool.directory} is a standby. Its backup begins when it is promoted")
        while spool.is_standby and not stopping.wait(PAUSE_SECONDS):
            pass
        while not stopping.is_set():
            try:
                with Shipper(
                    spool, location, include=include, supersede=supersede and is_first, following=True
                ) as shipper:
                    is_first, trouble = False, None
                    _Follower(spool, shipper, report, stopping).run()
            except NewCopyError:
                pass
            except WentBackError as error:
                report(f"warning: {error}. What it lacks is sent again")
            except _PASSING as error:
                if is_first:
                    raise
                _require_not_retired(spool)
                if error.code != trouble:
                    report(_trying_again(error))
                trouble = error.code
                stopping.wait(1)

    work = started(run)
    try:
        while not wait([work], PAUSE_SECONDS).done:  # a signal that another thread gets does not end a wait
            pass
        work.result()
    except ShutOutError as error:
        raise RefusedError(f"{error}\n{_step_down(spool, error, stop_schedd)}", code=error.code) from None
    finally:  # told to stop, it first sends what has been committed, if that is quick
        stopping.set()
        wait([work], _STOP_SECONDS)


def _require_not_retired(spool: Spool) -> None:
    """The new spool's backup needs this one to end."""
    with suppress(UnreadableError):
        if ownership.has_moved_away(facts := facts_of(spool)):
            ownership.require(Use.START, facts)


def _trying_again(error: JobQueueError) -> str:
    return f"warning: {error}\nTrying again until that changes"


def _step_down(spool: Spool, error: ShutOutError, stop_schedd: bool) -> str:
    """Returns what came of it. A schedd is killed, since one that shuts down may make the slots give up its jobs."""
    said = ["This spool is fenced now."]
    try:
        with write_errors(spool.version_file):
            if not ownership.is_given_up(facts_of(spool)):
                put_up(spool.version_file, error.fence)
    except JobQueueError as failure:
        said = [f"THIS SPOOL IS NOT FENCED: {failure}."]
    for pid in schedds_on(spool) if stop_schedd else ():
        with suppress(PermissionError):
            processes.kill_with_descendants(pid)
            said.append(f"Its schedd (pid {pid}) was killed.")
    if len(said) == 1 and activity_on(spool) is Activity.RUNNING:
        said.append(f"ITS SCHEDD STILL RUNS: kill it at once. {argument('stop_schedd', True)} does that.")
    return " ".join(said)


class _Follower:
    def __init__(self, spool: Spool, shipper: Shipper, report: Callable[[str], None], stop: threading.Event) -> None:
        self._spool, self._shipper, self._report, self._stop = spool, shipper, report, stop
        self._changed = threading.Condition()
        # What the log's thread hands to the others.
        self._reached: tuple[Chain, int] | None = None
        self._clusters: set[int] | None = None
        self._ends_at: float | None = None
        self._troubles: dict[str, JobQueueError] = {}
        self._told: set[str] = set()
        shipper.files.meanwhile = self._end_if_late

    def run(self) -> None:
        others = [started(self._keep_files), started(self._keep_consolidated)]
        try:
            for _ in wakeups(self._spool.log, self._stop):
                self._trying("log", self._ship_log)
                for ended in (other for other in others if other.done()):
                    ended.result()
                if self._stop.wait(PAUSE_SECONDS):
                    break
            self._trying("log", self._ship_log)
        finally:
            with self._changed:
                self._ends_at = time.monotonic() + (_LAST_FILES_SECONDS if self._stop.is_set() else 0)
                self._changed.notify_all()
            wait(others[:1])
        self._shipper.writer.head.following = False
        self._shipper.writer.beat()

    def _ship_log(self) -> None:
        writer = self._shipper.writer
        # Between heartbeats, the slow look at all processes is only for a schedd that may have stopped or started.
        is_as_before = writer.head.schedd is Activity.RUNNING and os.path.lexists(self._spool.address_file)
        is_news = not is_as_before and writer.look_at_schedd()
        chain, clusters = self._shipper.log.ship()
        if is_news:
            writer.beat()
        if writer.awaits_last_files:
            clusters = None
        with self._changed:
            is_new = not self._reached or self._reached[0] is not chain
            self._reached = chain, chain.end
            self._clusters = None if is_new or clusters is None or self._clusters is None else self._clusters | clusters
            self._changed.notify_all()
        while self._shipper.warnings:
            self._report(f"warning: {self._shipper.warnings.pop(0)}")

    def _keep_files(self) -> None:
        next_rescan, is_last = 0.0, False
        while not is_last:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._ends_at or (self._reached and self._clusters != set()),
                    max(next_rescan - time.monotonic(), PAUSE_SECONDS),
                )
                reached, clusters, is_last = self._reached, self._clusters, self._ends_at is not None
                self._clusters = set() if reached else None
            if not reached:
                continue
            if is_last or time.monotonic() >= next_rescan:
                clusters = None
            with suppress(_StoppedError):
                is_done = self._trying("files", partial(self._ship_files, *reached, clusters))
                if clusters is None or not is_done:
                    next_rescan = time.monotonic() + (RESCAN_SECONDS if is_done else 1)
                if not is_done and not is_last:
                    time.sleep(PAUSE_SECONDS)

    def _ship_files(self, chain: Chain, offset: int, clusters: set[int] | None) -> None:
        files = self._shipper.files
        files.ship(chain, offset, clusters)
        if clusters is None:
            self._shipper.writer.beat()
        notes = {*files.warnings, *(f"missing: {one}" for one in files.missing)}
        for note in sorted(notes - self._told)[:40]:
            self._report(f"warning: {note}")
        self._told = notes if clusters is None else self._told | notes

    def _keep_consolidated(self) -> None:
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._ends_at, CONSOLIDATE_SECONDS):
                    return
            if self._reached:
                with suppress(*_PASSING):  # which the other threads meet too, and report
                    self._shipper.consolidate(self._reached[0])

    def _end_if_late(self) -> None:
        if self._ends_at and time.monotonic() > self._ends_at:
            raise _StoppedError

    def _trying(self, work_name: str, work: Callable[[], None]) -> bool:
        try:
            work()
        except _PASSING as error:
            _require_not_retired(self._spool)
            if error.code not in [one.code for one in list(self._troubles.values())]:
                self._report(_trying_again(error))
            self._troubles[work_name] = error
        else:
            if self._troubles.pop(work_name, None) and not self._troubles and self._reached:
                self._report(f"caught up, at position {self._reached[0].generation}:{self._reached[1]}")
        self._shipper.writer.head.trouble = next(map(str, list(self._troubles.values())), None)
        return work_name not in self._troubles
