"""``index --follow``. Once it has started, it waits out a server or a source that is away."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from jobqueue.errors import JobQueueError
from jobqueue_replay.index.catching_up import Update
from jobqueue_replay.servers import is_server
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_tools.follow import Follower, log
from jobqueue_tools.indexer.log_check import LogCheck
from jobqueue_tools.indexer.writer import Order, Writer, as_the_past, require_unfenced

_SPOOL_SECONDS, _COPY_SECONDS = 0.2, 1.0  # between two looks
_HEARTBEAT_SECONDS = 2
# Waiting mends none of these.
_FINAL = ("other-queue", "superseded", "newer-format", "not-an-index")


def follow(order: Order, tell: Callable[[Update, Writer], None]) -> None:
    """``tell`` is called whenever the index has caught up, at first and after trouble."""
    order.require_valid()
    with ExitStack() as held:
        _Indexer(order, tell, held).run()


class _Indexer(Follower):
    longest_retry = 5

    def __init__(self, order: Order, tell: Callable[[Update, Writer], None], held: ExitStack) -> None:
        super().__init__()
        self._tell, self._warned, self._has_started = tell, list[str](), False
        self._order, self._check = order, held.enter_context(closing(LogCheck(order.source, order.log)))
        self._source: Source | None = None
        self.writer: Writer | None = None
        self._seen: object = None
        self._beat_due = 0.0
        held.callback(self.disconnect)

    def step(self) -> None:
        began, was_caught_up = time.monotonic(), self._has_started and not self.troubles.of(self)
        try:
            update = self.look()
        except OSError as error:
            raise JobQueueError(str(error), code="system-error") from error
        if update and self.writer:
            if not was_caught_up:
                self._tell(update, self.writer)
            for warning in (warning for warning in update.warnings if warning not in self._warned):
                log.warning("%s", warning)
            self._warned = update.warnings
        period = _SPOOL_SECONDS if self._source and self._source.live_spool else _COPY_SECONDS
        self._has_started, self.pause = True, max(began + period - time.monotonic(), 0)

    def recover(self, error: JobQueueError) -> None:
        # A standby's follower is there to wait for its promotion.
        if error.code in _FINAL or not (self._has_started or error.code == "fenced"):
            raise error
        self._has_started = True
        self.disconnect(error)

    def look(self) -> Update | None:
        """Returns None if there was nothing to write."""
        looked, source, is_fleet = time.monotonic(), self._reopened(), is_server(self._order.database)
        if is_fleet:
            require_unfenced(source)
        writer = self.writer = self.writer or Writer(self._order, source)
        fault, doubt = as_the_past(source), None
        if is_fleet and not fault:
            fault, doubt = self._check.outcome(source.newest)
        seen = (source.newest, source.current.size, source.current.modified, fault, doubt)
        if seen == self._seen and looked < self._beat_due and not writer.has_history_to_take(source):
            return None
        update = writer.round(source, looked, is_followed=True, fault=fault, doubt=doubt)
        self._order = replace(self._order, rebuild=False, supersede=False, keep=None)
        self._seen, self._beat_due = seen, looked + _HEARTBEAT_SECONDS
        return update

    def disconnect(self, trouble: JobQueueError | None = None) -> None:
        """This gives up the lock, so that readers see at once that the rows are behind."""
        writer, self.writer, self._seen = self.writer, None, None
        if writer:
            with writer, suppress(JobQueueError):
                if trouble and writer.server and trouble.code not in _FINAL:
                    with writer.server.transaction():
                        writer.server.access_point.note_trouble(str(trouble))

    def _reopened(self) -> Source:
        earlier, self._source = self._source, None
        with earlier or ExitStack():
            source = open_source(self._order.source, self._order.log)
            if earlier:
                source.go_on_from(earlier)
        self._source = source
        return source
