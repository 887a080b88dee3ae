"""The durable store: a job queue that Python programs write, and a real schedd can start from."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.errors import InvalidValueError, JobQueueError, RefusedError
from jobqueue.log import records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.queue import Readable
from jobqueue.spool.history_file import HistoryFile
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import require_stopped
from jobqueue.spool.lock import lock_stopped_spool
from jobqueue.store import recovery
from jobqueue.store.pending import CommittedState, PendingChanges
from jobqueue.store.transaction import Transaction
from jobqueue.store.writer import LogWriter

KEEP_GENERATIONS = 5
_OUTGROWN = 4


class Store(Readable):
    """Use ``Store.open``. Any thread may read or write; transactions run one after another."""

    def __init__(
        self,
        spool: Spool,
        held: ExitStack,
        keep: int,
        compact_above: int | None,
        uid_domain: str | None,
        assume_stopped: bool,
    ) -> None:
        self._spool, self._held, self._keep, self._assume_stopped = spool, held, keep, assume_stopped
        self._compact_above = self._next_size_check = compact_above
        self._writing, self._reading = threading.Lock(), threading.Lock()
        self._writing_thread: int | None = None
        self._closed = False
        with LogFile.open(spool.log) as log:
            state, end = recovery.load_for_writing(log)
            if end < log.size:
                recovery.set_tail_aside(spool, log, end)
        # An earlier writer may have died between a rename and its sync.
        disk.sync_directory(spool.log.parent)
        self._birth, self._generation, self._has_long_line = log.birth, log.generation, log.has_long_line
        self._queue_id = log.identity.queue
        self._committed, self._history = CommittedState(state, spool.settings, uid_domain), HistoryFile(spool.history)
        self._writer = LogWriter(spool.log, self._history, log.status, end)

    @classmethod
    def open(
        cls,
        spool: StrPath,
        *,
        create: bool = False,
        log: StrPath | None = None,
        assume_stopped: bool = False,
        uid_domain: str | None = None,
        keep_generations: int = KEEP_GENERATIONS,
        compact_above: int | None = 4 << 20,
    ) -> Self:
        """Take a stopped spool for writing. docs/python.md explains the options."""
        layout = locate(spool, log)
        require_current(layout, named=log is not None)
        if fence := layout.fence:  # a scheduler must not start there either
            raise fence.refusal(layout.directory)
        return take_spool(cls, layout, create, assume_stopped, uid_domain, keep_generations, compact_above)

    @property
    def position(self) -> Position:
        with self._reading:
            return Position(self._birth, self._generation, self._writer.size, self._queue_id)

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[Transaction]:
        """All or nothing, and on disk when the block ends. If not durable, it survives a kill but not a power cut."""
        return _Block(self, durable)

    def compact(self) -> None:
        """Write the state as the next generation, and keep the present log as ``job_queue.log.N``."""
        with self._turn():
            self._require_usable()
            self._compact()

    def close(self) -> None:
        with self._turn(), ExitStack() as closing:
            if not self._closed:
                self._closed = True
                for part in (self._held, self._history, self._writer):
                    closing.callback(part.close)
                if not self._writer.failure:
                    self._writer.flush(self._writer.size, durable=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _whole_state(self) -> State:
        with self._reading:
            self._require_usable()
            return State(self._committed.state)

    def _find(self, job: Key) -> Ad | None:
        with self._reading:
            self._require_usable()
            return self._committed.state.job(job) if job in self._committed.state else None

    def _require_usable(self) -> None:
        if self._closed:
            raise JobQueueError("the store is closed", code="closed")
        # After a failed write, memory is ahead of the disk, so reads stop too.
        self._writer.require_healthy()

    def _take_turn(self) -> None:
        if self._writing_thread == threading.get_ident():
            raise JobQueueError("this thread is inside a transaction, and they do not nest", code="nested")
        self._writing.acquire()
        self._writing_thread = threading.get_ident()

    def _end_turn(self) -> None:
        self._writing_thread = None
        self._writing.release()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self._take_turn()
        try:
            yield
        finally:
            self._end_turn()

    def _begin(self) -> PendingChanges:
        self._take_turn()
        try:
            self._require_usable()
            # Before a transaction, not after: a failure here must not make a durable commit look failed.
            if self._next_size_check is not None and self._writer.size > self._next_size_check:
                self._compact_if_outgrown()
            return PendingChanges(self._committed)
        except BaseException:
            self._end_turn()
            raise

    def _commit(self, pending: PendingChanges, durable: bool) -> None:
        writer = self._writer
        try:
            with self._reading:
                end = writer.size
                if pending.records:
                    whole = records.transaction(pending.records, durable=durable)
                    try:
                        end = writer.enqueue(whole, pending.leaving)
                        pending.commit()
                    except BaseException as error:
                        writer.fail(error)
                        raise
        finally:
            self._end_turn()
        writer.flush(end, durable=durable)

    def _compact_if_outgrown(self) -> None:
        live = sum(map(len, self._committed.state.compacted(self._generation, self._birth)))
        if self._writer.size > _OUTGROWN * live:
            self._compact()
        self._next_size_check = max(self._compact_above or 0, _OUTGROWN * live, self._writer.size + live)

    def _compact(self) -> None:
        spool, old = self._spool, self._writer
        old.flush(old.size, durable=True)

        def keep_old_log(_: Path) -> None:
            require_stopped(spool, assume_stopped=self._assume_stopped)
            old.require_unchanged()
            if self._keep:
                keep_as_generation(spool, self._generation)

        try:
            compacted = self._committed.state.compacted(self._generation + 1, self._birth)
            disk.publish(spool.log, compacted, disk.Access.of(spool.log.stat()), before_rename=keep_old_log)
            status = spool.log.stat()
            with self._reading:
                self._writer = LogWriter(spool.log, self._history, status, status.st_size)
                self._generation += 1
            old.close()
            for number, path in spool.generations().items():
                if number < self._generation - self._keep and path == spool.beside_log(number):
                    disk.remove(path)
        except RefusedError:
            raise
        except BaseException as error:
            self._writer.fail(error)
            raise


class _Block:
    __slots__ = ("_durable", "_pending", "_store", "_transaction")

    def __init__(self, store: Store, durable: bool) -> None:
        self._store, self._durable = store, durable

    def __enter__(self) -> Transaction:
        self._pending = self._store._begin()
        self._transaction = Transaction(self._pending)
        return self._transaction

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._transaction._end()
        if kind is None:
            self._store._commit(self._pending, self._durable)
        else:
            self._store._end_turn()


@contextmanager
def raw_transaction(store: Store) -> Iterator[PendingChanges]:
    """A durable transaction for this project's own tools, which write whole ads."""
    block = _Block(store, durable=True)
    with block as transaction:
        yield transaction._pending


def has_long_line(store: Store) -> bool:
    """Does the log hold a line that readers refuse? It goes only with a compaction."""
    return store._has_long_line


AnyStore = TypeVar("AnyStore", bound=Store)


def take_spool(
    kind: type[AnyStore],
    spool: Spool,
    create: bool,
    assume_stopped: bool,
    uid_domain: str | None,
    keep: int,
    compact_above: int | None,
) -> AnyStore:
    """Also behind a fence that an administrator has put up to work in peace."""
    if keep < 0:
        raise InvalidValueError("the number of generations to keep cannot be negative")
    with write_errors(spool.log), ExitStack() as held:
        if create:
            disk.ensure_directory(spool.directory, 0o755)
        else:
            spool.open_log().close()
        spool = held.enter_context(lock_stopped_spool(spool, assume_stopped=assume_stopped))
        if create and not (spool.log.exists() and spool.log.stat().st_size):
            recovery.create_log(spool, uid_domain)
        store = kind(spool, held, keep, compact_above, uid_domain, assume_stopped)
        store._held = held.pop_all()
        return store


def require_current(spool: Spool, *, named: bool = False) -> None:
    if spool.is_rotated and not named:
        raise RefusedError(f"{spool.log} is not the current log, and history is not changed", code="read-only")


def keep_as_generation(spool: Spool, generation: int) -> None:
    name = spool.beside_log(generation)
    if os.path.lexists(name):
        if name.exists() and name.samefile(spool.log):
            return
        disk.rename(name, spool.unused_beside_log(f"displaced-{generation}"))
    disk.link(spool.log, name)
