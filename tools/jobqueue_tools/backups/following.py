"""``backup --follow``. The log, the files and the consolidation each have a thread, so that none holds up another."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from itertools import repeat

from jobqueue.disk import write_errors
from jobqueue.errors import DamagedLogError, JobQueueError, RefusedError, UnreadableError
from jobqueue.spool import processes
from jobqueue.spool.fence import put_up
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import Activity, activity_on, has_only_a_store, schedds_on
from jobqueue.threads import started
from jobqueue_replay.heartbeat import RESCAN_SECONDS
from jobqueue_replay.protected import uptime
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.sources.wakeups import wakeups
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.backups.lineage import WentBackError
from jobqueue_tools.backups.log_shipping import NewCopyError
from jobqueue_tools.backups.shipping import Shipper
from jobqueue_tools.follow import Follower, Troubles, log
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import ShutOutError, Use

PAUSE_SECONDS = 0.2  # between pieces, so that a busy schedd does not make thousands of them a minute
CONSOLIDATE_SECONDS = 20.0
# After a signal: how long files may still be sent, and when the process ends whatever is under way.
_LAST_FILES_SECONDS, _STOP_SECONDS = 2.0, 3.5
_PAUSE_AMID_STARTS, _STARTING_SECONDS = 0.015, 3.0
_PASSING = (RepositoryUnavailableError, DamagedLogError, UnreadableError)


class _StoppedError(Exception):
    pass


def follow(
    spool: Spool,
    location: str,
    *,
    include: Iterable[StrPath] = (),
    supersede: bool = False,
    stop_schedd: bool = True,
    stop: threading.Event | None = None,
    gate: Gate | None = None,
) -> None:
    """Go on through a repository that is away, and a log that is missing or damaged, until that is mended."""
    backup = _Backup(spool, partial(Shipper, spool, location, include=include, following=True), supersede, gate)
    work = started(backup.run)
    try:
        while not wait([work], PAUSE_SECONDS).done:  # a signal that another thread gets does not end a wait
            if stop and stop.is_set():
                backup.stop.set()
        work.result()
    except ShutOutError as error:
        raise RefusedError(f"{error}\n{_step_down(spool, error, stop_schedd)}", code=error.code) from None
    finally:  # told to stop, it first sends what has been committed, if that is quick
        backup.stop.set()
        wait([work], _STOP_SECONDS)


def _require_passing(error: JobQueueError, spool: Spool) -> None:
    if not isinstance(error, _PASSING):
        raise error
    with suppress(UnreadableError):
        if ownership.has_moved_away(facts := facts_of(spool)):  # the new spool's backup needs this one to end
            ownership.require(Use.START, facts)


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
    if len(said) == 1 and activity_on(spool) is Activity.RUNNING and not has_only_a_store(spool):
        said.append("ITS SCHEDD STILL RUNS: kill it at once.")
    return " ".join(said)


class _Backup(Follower):
    """Each step lasts as long as what it knows of the spool and the repository holds."""

    def __init__(self, spool: Spool, start: Callable[..., Shipper], supersede: bool, gate: Gate | None) -> None:
        super().__init__()
        self._spool, self._start, self._supersede, self._has_started = spool, start, supersede, False
        self._gate = gate

    def wakeups(self) -> Iterator[None]:
        if self._spool.is_standby:
            log.info("%s is a standby. Its backup begins when it is promoted", self._spool.directory)
        while self._spool.is_standby and not self.stop.wait(PAUSE_SECONDS):
            pass
        while not self.stop.is_set():
            yield

    def step(self) -> None:
        # A repository that was there and is not may be unmounted. A new one in its place would vouch for nothing.
        is_first = not self._has_started
        try:
            with self._start(supersede=self._supersede and is_first, may_create=is_first and not self._gate) as shipper:
                self._has_started = True
                self.troubles.clear(self)
                sending = (
                    _GatedLog(self._spool, shipper, self.stop, self._gate)
                    if self._gate
                    else _Log(self._spool, shipper, self.stop)
                )
                sending.run_with_files()
        except NewCopyError:
            pass
        except WentBackError as error:
            log.warning("%s. What it lacks is sent again", error)

    def recover(self, error: JobQueueError) -> None:
        if not self._has_started:
            raise error
        _require_passing(error, self._spool)


class _Shipping(Follower):
    """Its trouble goes into the heartbeat."""

    def __init__(self, spool: Spool, shipper: Shipper, stop: threading.Event | None, troubles: Troubles | None) -> None:
        super().__init__(stop, troubles)
        self.spool, self.shipper = spool, shipper

    def attempt(self) -> bool:
        has_succeeded = super().attempt()
        self.shipper.writer.head.trouble = self.troubles.first
        return has_succeeded

    def recover(self, error: JobQueueError) -> None:
        _require_passing(error, self.spool)

    def has_recovered(self) -> None:
        if position := self.shipper.writer.head.position:
            log.info("caught up, at position %d:%d", *position)


class _Log(_Shipping):
    pause = longest_retry = PAUSE_SECONDS

    def __init__(self, spool: Spool, shipper: Shipper, stop: threading.Event) -> None:
        super().__init__(spool, shipper, stop, None)
        self._files = _Files(spool, shipper, self.troubles)

    def run_with_files(self) -> None:
        consolidation = _Consolidation(self.shipper, self._files)
        self._others = [started(self._files.run), started(consolidation.run)]
        try:
            self.run()
            self.attempt()  # for what was committed since the last step
        finally:
            consolidation.stop.set()
            self._files.end_within(_LAST_FILES_SECONDS if self.stop.is_set() else 0)
            wait(self._others[:1])
        self._sign_off()

    def _sign_off(self) -> None:
        self.shipper.writer.head.following = False
        self.shipper.writer.beat()

    def _changes(self) -> Iterator[None]:
        return wakeups(self.spool.log, self.stop)

    def wakeups(self) -> Iterator[None]:
        for _ in self._changes():
            for ended in (other for other in self._others if other.done()):
                ended.result()
            yield

    def step(self) -> None:
        writer = self.shipper.writer
        # Between heartbeats, the slow look at all processes is only for a schedd that may have stopped or started.
        is_as_before = writer.head.schedd is Activity.RUNNING and os.path.lexists(self.spool.address_file)
        is_news = not is_as_before and writer.look_at_schedd()
        chain, clusters = self.shipper.log.ship()
        if is_news:
            writer.beat()
        self._files.follow_up(chain, None if writer.awaits_last_files else clusters)
        while self.shipper.warnings:
            log.warning("%s", self.shipper.warnings.pop(0))


class _GatedLog(_Log):
    """Jobs wait for it, so it sends a claim at once, and looks often while more may come."""

    def __init__(self, spool: Spool, shipper: Shipper, stop: threading.Event, gate: Gate) -> None:
        super().__init__(spool, shipper, stop)
        self._gate, self._sent, self._claimed = gate, 0.0, 0.0

    def _changes(self) -> Iterator[None]:
        return repeat(None)

    def step(self) -> None:
        moment, began = uptime(), time.monotonic()
        if self._gate.is_on and self.shipper.log.has_unsent_claims():
            self._claimed = began
        if self._claimed == began or began - self._sent >= PAUSE_SECONDS or self.stop.is_set():
            super().step()
            self._sent = began
        self._gate.open_up_to(moment, self.shipper.writer)
        self.pause = _PAUSE_AMID_STARTS if began - self._claimed < _STARTING_SECONDS else PAUSE_SECONDS / 2

    def _sign_off(self) -> None:
        self._gate.leave(self.shipper.writer.head)
        super()._sign_off()


class _Files(_Shipping):
    pause, longest_retry = 0, PAUSE_SECONDS

    def __init__(self, spool: Spool, shipper: Shipper, troubles: Troubles) -> None:
        super().__init__(spool, shipper, None, troubles)
        self._changed = threading.Condition()
        self.reached: tuple[Chain, int] | None = None  # by the log
        self._clusters: set[int] | None = None  # whose files may have changed. None stands for all
        self._ends_at: float | None = None
        self._next_rescan, self._told = 0.0, set[str]()
        shipper.files.meanwhile = self._end_if_late

    def follow_up(self, chain: Chain, clusters: set[int] | None) -> None:
        with self._changed:
            is_new = not self.reached or self.reached[0] is not chain
            self.reached = chain, chain.end
            self._clusters = None if is_new or clusters is None or self._clusters is None else self._clusters | clusters
            self._changed.notify_all()

    def end_within(self, seconds: float) -> None:
        with self._changed:
            self._ends_at = time.monotonic() + seconds
            self._changed.notify_all()

    def step(self) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._ends_at or (self.reached and self._clusters != set()),
                max(self._next_rescan - time.monotonic(), PAUSE_SECONDS),
            )
            reached, clusters, self.is_done = self.reached, self._clusters, self._ends_at is not None
            self._clusters = set() if reached else None
        if reached:
            with suppress(_StoppedError):
                self._ship(*reached, None if self.is_done or time.monotonic() >= self._next_rescan else clusters)

    def _ship(self, chain: Chain, offset: int, clusters: set[int] | None) -> None:
        files = self.shipper.files
        files.ship(chain, offset, clusters)
        if clusters is None:
            self.shipper.writer.beat()
            self._next_rescan = time.monotonic() + RESCAN_SECONDS
        notes = {*files.warnings, *(f"missing: {one}" for one in files.missing)}
        for note in sorted(notes - self._told)[:40]:
            log.warning("%s", note)
        self._told = notes if clusters is None else self._told | notes

    def recover(self, error: JobQueueError) -> None:
        super().recover(error)
        self._next_rescan = time.monotonic() + 1

    def _end_if_late(self) -> None:
        if self._ends_at and time.monotonic() > self._ends_at:
            raise _StoppedError


class _Consolidation(Follower):
    def __init__(self, shipper: Shipper, files: _Files) -> None:
        super().__init__()
        self._shipper, self._files, self.pause = shipper, files, CONSOLIDATE_SECONDS

    def step(self) -> None:
        if reached := self._files.reached:
            with suppress(*_PASSING):  # which the other threads meet too, and report
                self._shipper.consolidate(reached[0])
