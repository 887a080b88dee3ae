"""A log that is open for writing, with its state: loading it, committing to it, compacting it, and sharing it."""

import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path

from jobqueue import disk
from jobqueue.classad.types import Name
from jobqueue.disk import write_errors
from jobqueue.errors import InvalidValueError, JobQueueError, RefusedError
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.position import Position
from jobqueue.log.scanner import Scanner
from jobqueue.model import lifecycle
from jobqueue.model.ad import Ad
from jobqueue.spool import processes
from jobqueue.spool.generations import publish_generation
from jobqueue.spool.history_file import HistoryFile
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import require_stopped
from jobqueue.spool.lock import lock_file, lock_stopped_spool
from jobqueue.store import interrupts, recovery
from jobqueue.store.pending import CommittedState, Departed, PendingChanges
from jobqueue.store.writer import LogWriter

KEEP_GENERATIONS = 5
_OUTGROWN = 4
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PATIENCE_SECONDS = 0.0002, 0.02, 1.0
# Each a log, a process and a thread. Two shared stores of one thread would wait for each other for ever.
_turns: set[tuple[str, int, int]] = set()


class NoTurnError(Exception):
    pass


@dataclass(frozen=True)
class LogOptions:
    create: bool = False
    assume_stopped: bool = False
    uid_domain: str | None = None
    keep: int = KEEP_GENERATIONS
    compact_above: int | None = None
    shared: bool = False
    declared: Collection[Name] = ()
    obeys_fence: bool = False  # an administrator can edit a spool behind one


class OpenLog:
    """To change it, a thread takes its turn. To read ``committed`` otherwise, it holds ``lock``."""

    def __init__(self, spool: Spool, options: LogOptions) -> None:
        if options.keep < 0:
            raise InvalidValueError("the number of generations to keep cannot be negative")
        self._options, self._next_size_check = options, options.compact_above
        self._writing, self.lock = threading.Lock(), threading.Lock()
        self.changed, self._watchers = threading.Condition(self.lock), 0
        self._identity = os.path.realpath(spool.log)
        self._process, self._closed, self._has_file_turn = os.getpid(), False, False
        self.changes, self.last_sweep = 0, -inf
        self._version_file = os.fspath(spool.version_file)
        self._unfenced: tuple[int, ...] | None = None  # that file's status when it last had no fence
        with write_errors(spool.log), ExitStack() as held:
            if options.create:
                _ensure_directory(spool.directory)
            else:
                spool.open_log().close()
            self.spool = spool = held.enter_context(
                lock_stopped_spool(spool, assume_stopped=options.assume_stopped, shared=options.shared)
            )
            self._turn_file = held.enter_context(lock_file(spool.beside_log("turn"))) if options.shared else None
            self._history = HistoryFile(spool)
            held.callback(self._history.close)
            self._prepare()
            self._load()
            self._held = held.pop_all()

    @property
    def position(self) -> Position:
        with self.lock:
            return self._file.position(self._writer.size)

    @property
    def has_long_line(self) -> bool:
        """One that readers refuse. It goes only with a compaction."""
        return self._file.has_long_line

    @property
    def is_ours(self) -> bool:
        return os.getpid() == self._process

    def require_ours(self) -> None:
        """Call this before any lock, which a forked child may find taken for good."""
        if os.getpid() != self._process:
            message = "this store was opened before a fork. Open one in this process, with shared=True in all"
            raise JobQueueError(message, code="forked")

    def require_usable(self) -> None:
        if self._closed:
            raise JobQueueError("the store is closed", code="closed")
        # After a failed write, memory is ahead of the disk, so reads stop too.
        self._writer.require_healthy()

    def require_no_fence(self) -> None:
        if not self._options.obeys_fence:
            return
        try:
            status = os.stat(self._version_file)
        except FileNotFoundError:
            return
        if (stamp := (status.st_ino, status.st_size, status.st_ctime_ns)) != self._unfenced:
            if fence := self.spool.fence:
                went = f" The queue has gone to {fence.went_to}." if fence.went_to else ""
                message = f"{self.spool.directory} has been fenced, so this store has stopped: {fence.reason}.{went}"
                raise RefusedError(message, code="fenced")
            self._unfenced = stamp

    def unwritten(self) -> list[Ad]:
        """The jobs that have left, and may not be in ``history`` yet."""
        return self._writer.unwritten()

    def has_just_rotated(self) -> bool:
        """It says so once for each rotation of ``history``."""
        has_rotated, self._history.has_rotated = self._history.has_rotated, False
        return has_rotated

    def current(self) -> CommittedState:
        """The state to read from. Catching up needs no turn, since a shared log is only appended to or replaced."""
        self.require_ours()
        with self.lock:
            self.look_again()
            return self.committed

    def look_again(self) -> None:
        """The caller holds ``lock``."""
        self.require_usable()
        if self._turn_file is not None and not self._has_file_turn:
            self._catch_up()

    def wait_for_change(self, seconds: float) -> None:
        """The caller holds ``lock``."""
        self._watchers += 1
        try:
            self.changed.wait(seconds)
        finally:
            self._watchers -= 1

    def begin(self, deadline: float | None = inf) -> PendingChanges:
        """Take the turn, which ``commit`` or ``end_turn`` gives back.

        It raises ``NoTurnError`` after the deadline; or, for None, once the process that has the turn is stopped.
        """
        self._take_turn(deadline)
        try:
            self.require_usable()
            self._take_file_turn(deadline)
            # Before a transaction, not after: a failure here must not make a durable commit look failed.
            if self._next_size_check is not None and self._writer.size > self._next_size_check:
                self._compact_if_outgrown()
            return PendingChanges(self.committed)
        except BaseException:
            self.end_turn()
            raise

    def commit(self, pending: PendingChanges, *, durable: bool, sweeps: bool = False) -> None:
        """With ``sweeps``, departed jobs go to ``history``, and then out of the log."""
        self.require_ours()
        writer = self._writer
        try:
            self.require_no_fence()
            end = self._enqueue(pending, durable=durable, sweeps=sweeps)
            if self._has_file_turn:
                writer.flush(end, durable=durable)
        finally:
            self.end_turn()
        writer.flush(end, durable=durable)

    def end_turn(self) -> None:
        if os.getpid() == self._process:
            if self._has_file_turn and self._turn_file is not None:
                self._has_file_turn = False
                disk.unlock(self._turn_file)
            _turns.discard(self._turn)
            self._writing.release()

    def compact(self) -> None:
        self._take_turn()
        try:
            self.require_usable()
            self._take_file_turn()
            self._compact()
        finally:
            self.end_turn()

    def close(self) -> None:
        self._take_turn()
        with ExitStack() as closing:
            if not self._closed:
                closing.callback(self._held.close)
            closing.callback(self.end_turn)
            if not self._closed:
                closing.callback(self._shut)
            if not (self._closed or self._writer.failure):
                if self.committed.departed or self._writer.synced < self._writer.size:
                    self._take_file_turn()
                self._flush_all()

    def _shut(self) -> None:
        with self.lock:
            self._closed = True
            self.changed.notify_all()
        self._writer.close()
        self._file.close()

    def _prepare(self) -> None:
        spool = self.spool
        if self._options.create and not (spool.log.exists() and spool.log.stat().st_size):
            if self._turn_file is not None:
                disk.lock(self._turn_file, wait=True)
            if not (spool.log.exists() and spool.log.stat().st_size):
                recovery.create_log(spool, self._options.uid_domain)
            if self._turn_file is not None:
                disk.unlock(self._turn_file)

    def _load(self) -> None:
        spool, options, log = self.spool, self._options, LogFile.open(self.spool.log)
        state, end = recovery.load_for_writing(log)
        if end < log.size and not options.shared:
            recovery.set_tail_aside(spool, log, end)
        # An earlier writer may have died between a rename and its sync.
        disk.sync_directory(spool.log.parent)
        committed = CommittedState(state, spool.settings, options.uid_domain, options.declared, self.lock)
        leaving = keys.jobs_among(state.keys_mentioning(lifecycle.LEAVING.encode()))
        committed.note(set(), sorted(leaving, key=keys.numbers), 0)
        self._file, self.committed, self._writer = log, committed, LogWriter(spool.log, self._history, log.status, end)

    def _take_turn(self, deadline: float | None = inf) -> None:
        self.require_ours()
        if (turn := (self._identity, self._process, threading.get_ident())) in _turns:
            raise JobQueueError(_why_no_turn(), code="nested")
        if not self._writing.acquire(blocking=False):
            self._wait_for_turn(lambda: self._writing.acquire(timeout=_LONGEST_PAUSE), deadline)
        _turns.add(turn)
        self._turn = turn

    def _wait_for_turn(self, take: Callable[[], bool], deadline: float | None) -> None:
        """Another writer's ordinary commit is worth waiting for, however short the deadline."""
        next_look = time.monotonic() + _PATIENCE_SECONDS
        while not take():
            interrupts.deliver()
            if (now := time.monotonic()) > next_look:
                if self._is_held_up() if deadline is None else now > deadline:
                    raise NoTurnError
                next_look = now + _PATIENCE_SECONDS / 4

    def _is_held_up(self) -> bool:
        return any(map(processes.is_stopped, processes.lockers_of(self.spool.beside_log("turn"))))

    def _take_file_turn(self, deadline: float | None = inf) -> None:
        if (file := self._turn_file) is not None:
            if not disk.lock(file):  # waiting in the kernel could be ended by nothing but the lock
                self._wait_for_turn(partial(_locks_after_a_pause, file, time.monotonic()), deadline)
            with self.lock:
                self._has_file_turn = True
                is_torn = self._catch_up()
            if is_torn:  # cutting the tail off could mislead a process that is reading it
                self._compact(is_torn=True)

    def _catch_up(self) -> bool:
        """Returns whether something unfinished follows the last commit."""
        with write_errors(self.spool.log):
            status, writer = os.stat(self.spool.log), self._writer
            if not os.path.samestat(status, self._file.status) or status.st_size < writer.size:
                require_stopped(self.spool, assume_stopped=self._options.assume_stopped)
                self._load()
                writer.close()
            elif status.st_size > writer.size:
                self._file.refresh()
                for batch in (scanner := Scanner(self._file, writer.size)).batches():
                    self.committed.take_in(batch)
                    writer.pass_over(scanner.offset)
            else:
                return False
        self.changes += 1
        self.changed.notify_all()
        return self._writer.size < self._file.size

    def _enqueue(self, pending: PendingChanges, *, durable: bool, sweeps: bool) -> int:
        writer, committed = self._writer, self.committed
        with self.lock:
            swept, lines, leaving = self._to_sweep(pending, sweeps=sweeps), pending.records, pending.leaving
            if swept:
                lines = [records.destroy(key) for one in swept for key in one.ads] + lines
                leaving = [one.job for one in swept] + leaving
            elif not lines:
                return writer.size
            try:
                end = writer.enqueue(records.transaction(lines, durable=durable), leaving, needs_history=bool(swept))
                for one in swept:
                    del committed.departed[one.job.key]
                pending.commit(end)
            except BaseException as error:
                writer.fail(error)
                raise
            if swept:
                self.last_sweep = time.monotonic()
            self.changes += 1
            if self._watchers:
                self.changed.notify_all()
            return end

    def _to_sweep(self, pending: PendingChanges, *, sweeps: bool) -> list[Departed]:
        departed = self.committed.departed.values()
        # A cluster's ad must outlast its departed jobs, and its number must be free before it is given out again.
        if pending.leaving or (pending.next_cluster and self.committed.numbering.last):
            return list(departed)
        return [one for one in departed if one.end <= self._writer.synced] if sweeps else []

    def _flush_all(self) -> None:
        """Put all on disk, so that the log has what the state has."""
        writer = self._writer
        writer.flush(writer.size, durable=True)
        if self.committed.departed:
            writer.flush(self._enqueue(PendingChanges(self.committed), durable=True, sweeps=True), durable=True)

    def _compact_if_outgrown(self) -> None:
        live = sum(map(len, self.committed.state.compacted(0, 0)))
        if self._writer.size > _OUTGROWN * live:
            self._compact()
        self._next_size_check = max(self._options.compact_above or 0, _OUTGROWN * live, self._writer.size + live)

    def _compact(self, *, is_torn: bool = False) -> None:
        spool, old, keep, generation = self.spool, self._writer, self._options.keep, self._file.generation
        departed = list(self.committed.departed.values())
        self.require_no_fence()

        def require_free() -> None:
            require_stopped(spool, assume_stopped=self._options.assume_stopped)
            old.require_unchanged(self._file.size if is_torn else None)

        try:
            if not is_torn:
                self._flush_all()
            elif departed:
                self._history.append([one.job for one in departed])
            self._history.sync()
            state, birth, kept = self.committed.state, self._file.birth, spool.beside_log(generation) if keep else None
            publish_generation(
                spool, state, generation + 1, birth, proved=False, require_free=require_free, keep_old_as=kept
            )
            with self.lock:
                self._file = log = LogFile.open(spool.log)
                self._writer = LogWriter(spool.log, self._history, log.status, log.size)
                self.committed.departed.clear()
            old.close()
            for number, path in spool.generations().items():
                if number <= generation - keep and path == spool.beside_log(number):
                    disk.remove(path)
        except RefusedError:
            raise
        except BaseException as error:
            self._writer.fail(error)
            raise


def _locks_after_a_pause(file: int, since: float) -> bool:
    time.sleep(min((time.monotonic() - since) / 8 + _SHORTEST_PAUSE, _LONGEST_PAUSE))
    return disk.lock(file)


def _ensure_directory(path: Path) -> None:
    """Several processes may make a shared spool at once."""
    while not path.is_dir():
        try:
            disk.ensure_directory(path, 0o755)
        except FileExistsError as error:
            if not os.path.isdir(error.filename):
                raise


def _why_no_turn() -> str:
    with suppress(KeyError, RuntimeError):
        sys.modules["asyncio"].get_running_loop()
        return (
            "this task, or another asyncio task of this thread, is inside a transaction. Do not await in one: "
            "put the whole of it into a function, and give that to asyncio.to_thread"
        )
    return "this thread is inside a transaction, and they do not nest"
