"""The queue as it is now, which says where its jobs' files are and which of them it cannot do without."""

from contextlib import ExitStack, suppress

from jobqueue.errors import DamagedLogError, UnreadableError
from jobqueue.model.state import State
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository.timeline import Owner
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_replay.sources.tailer import LiveTailer, Tail


class LiveQueue:
    def __init__(self, spool: Spool, owner: Owner) -> None:
        self._spool, self._owner, self._held = spool, owner, ExitStack()
        self._tailer: LiveTailer | None = None
        self._tail: Tail | None = None
        self._state = State()

    def close(self) -> None:
        self._held.close()

    def now(self) -> State:
        """Raises if the log has gone or is another's, as on an unmounted disk. Its files must not count as deleted."""
        if self._tailer is None:
            source = self._held.enter_context(SpoolSource(self._spool))
            self._tailer = self._held.enter_context(LiveTailer(source, since=source.newest))
        self._tailer.look_again()
        *_, tail = self._tailer.catch_up()
        log = tail.log
        if not (log.size and log.is_of_queue(self._owner.start) and log.identity.copy == self._owner.writer.mark):
            raise UnreadableError(f"{log.name} is no longer the log that was being backed up", code="log-changed")
        if tail is not self._tail:
            self._tail, self._state = tail, State()
        with suppress(DamagedLogError):  # the backup of the log reports that, and ends at the same line
            for batch in tail.batches():
                self._state.apply(batch)
        return self._state
