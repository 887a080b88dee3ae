"""Keeping up with where ``ALTERNATE_JOB_SPOOL`` has each job's sandbox. Only for that does a backup hold the queue."""

from contextlib import ExitStack

from jobqueue.log.keys import Key
from jobqueue.model.state import State
from jobqueue.spool.alternate import KNOB, alternate_spools
from jobqueue.spool.layout import Spool
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_replay.sources.tailer import LiveTailer, Tail


class Alternates:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._held = spool, ExitStack()
        self._tailer: LiveTailer | None = None
        self._tail: Tail | None = None
        self._state = State()

    def close(self) -> None:
        self._held.close()

    def now(self) -> dict[Key, str]:
        if not self._spool.settings.text(KNOB):
            return {}
        if self._tailer is None:
            source = self._held.enter_context(SpoolSource(self._spool))
            self._tailer = self._held.enter_context(LiveTailer(source, since=source.newest))
        self._tailer.look_again()
        *_, tail = self._tailer.catch_up()
        if tail is not self._tail:
            self._tail, self._state = tail, State()
        for batch in tail.batches():
            self._state.apply(batch)
        return alternate_spools(self._state, self._spool.settings)
