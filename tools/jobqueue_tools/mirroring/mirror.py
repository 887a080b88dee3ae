"""One round of a standby: whatever is new in the repository, into the spool. The caller holds the spool's lock."""

import time

from jobqueue.errors import RefusedError
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.mirroring.file_mirror import FileMirror
from jobqueue_tools.mirroring.log_mirror import PAUSE_SECONDS, LogMirror
from jobqueue_tools.mirroring.record import Record, read_record, write_record

_RECORD_SECONDS, _MOST_IN_HAND = 1.0, 1000


class Mirror:
    """After an error, only what it has stored counts: make a new one."""

    def __init__(self, spool: Spool, record: Record) -> None:
        self.spool, self.record = spool, record
        self.stored = read_record(spool) or record
        self.log = LogMirror(spool, record, self._store)
        self.files = FileMirror(spool, record, self.log, self._keep_log_up)
        self._looked = 0.0

    def open_repository(self) -> Repository:
        repository = Repository.open(self.record.repository)
        if not repository.current.owner.start.is_in_queue_of(self.record.queue):
            raise RefusedError(f"{repository.location} now holds another queue than this standby", code="other-queue")
        return repository

    def catch_up(self, repository: Repository, began: float) -> None:
        """``began`` is a time from before the repository was opened."""
        changed = self.files.look(repository)
        if changed and len(changed) > _MOST_IN_HAND:
            self.record.listings = None
        elif changed:
            self.record.in_hand = sorted(changed)
        self._catch_log_up(repository)
        self.files.catch_up(repository, changed)
        self.record.caught_up_at = began
        self._store()

    def _catch_log_up(self, repository: Repository) -> None:
        record, timeline = self.record, repository.current
        self.log.catch_up(repository)
        chain, head = timeline.newest, timeline.head
        is_caught_up = head and head.position and head.position <= (record.generation, record.offset)
        record.source_time = max(chain.stock.ends.seen, head.time if head and is_caught_up else 0)
        last = repository.timelines[-1]
        record.hear(last.head.beat if last.head else -last.number)
        self._store()
        self._looked = time.monotonic()

    def _keep_log_up(self) -> None:
        """A long copy of files calls this, so that the log does not fall behind."""
        if time.monotonic() - self._looked > 2 * PAUSE_SECONDS:
            self._catch_log_up(self.open_repository())

    def _store(self) -> None:
        is_due = abs(self.record.caught_up_at - self.stored.caught_up_at) >= _RECORD_SECONDS
        if is_due or self.record.model_copy(update={"caught_up_at": self.stored.caught_up_at}) != self.stored:
            write_record(self.spool, self.record)
            self.stored = self.record.model_copy(deep=True)
