"""Sending a spool's new transactions to its timeline."""

import time
from collections.abc import Callable

from jobqueue.errors import DamagedLogError, JobQueueError, RefusedError, UnreadableError
from jobqueue.log import records
from jobqueue.log.file import LogFile
from jobqueue.log.scanner import base_end, require_log
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import log_holder
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.repository.stream import Notes
from jobqueue_replay.sources.tailer import Bookmark, LiveTailer, Tail
from jobqueue_tools.backups.history_tail import HistoryTail
from jobqueue_tools.backups.writer import TimelineWriter
from jobqueue_tools.safety import ownership

_PIECE_BYTES = 32 << 20
_PROMPT_SECONDS = 2.0  # a commit seen within this of the last look has a time worth recording
# The records after which a cluster may have new files in the spool.
_FILES_MOVED = records.pattern(
    rb"(?m)^<new> 0(\d+)\.-1 |^<set> 0?(\d+)\.\S+ (?:Stage(?:In|Out)Finish|JobStatus|JobMaterialize\w+File) "
)


class NewCopyError(RefusedError):
    """The spool has been restored over, and so needs a timeline of its own."""

    code = "log-changed"


class LogShipper:
    def __init__(
        self,
        spool: Spool,
        writer: TimelineWriter,
        tailer: LiveTailer,
        history: HistoryTail,
        warn: Callable[[str], None],
    ) -> None:
        self._history = history
        self._spool, self._writer, self._tailer, self._warn = spool, writer, tailer, warn
        self._proven: Tail | None = None  # the tail that is known to stand at its chain's end
        self._looked = 0.0
        self._clusters: set[int] | None = None
        self.sent_bytes = 0

    def ship(self) -> tuple[Chain, set[int] | None]:
        """Send all that is new. Returns the newest chain, and the clusters whose files may have changed, if known."""
        try:
            self._tailer.look_again()
            seen = time.time()
            self._writer.lock.require_held()
            chain = self._ship_logs(seen)
        except BaseException:
            self._proven, self._looked, self._clusters = None, 0.0, None
            raise
        head, log = self._writer.head, self._tailer.newest_log
        is_new_chain = head.position is None or head.position[0] != chain.generation
        head.position, head.time, head.log_modified = (chain.generation, chain.end), seen, log.modified
        if is_new_chain:
            self._writer.beat()
        clusters, self._clusters, self._looked = self._clusters, set(), seen
        return chain, clusters

    def has_unsent_claims(self) -> bool:
        """May a job be waiting at the gate for something that has not been sent?"""
        self._tailer.look_again()
        tail = self._tailer.tail
        if tail is not self._proven or not self._tailer.is_at_newest:
            return True
        return any(b" ClaimId " in block for block in tail.log.blocks(tail.offset, tail.log.size))

    def _ship_logs(self, seen: float) -> Chain:
        current, owner = self._tailer.newest_log, self._writer.timeline.owner
        require_log(current)
        if not current.is_of_queue(owner.start):
            raise ownership.other_queue(self._writer.repository.location, current.name)
        if current.identity.copy != owner.writer.mark:
            raise NewCopyError(f"{current.name} has been replaced by a restored copy; run the backup again")
        if current.generation < self._writer.newest:
            raise ownership.diverged(current.name)
        for tail in self._tailer.catch_up():
            if self._tailer.is_at_newest:
                break
            if tail.log.is_of_queue(owner.start) and tail.log.identity.copy == owner.writer.mark:
                self._finish(tail, seen)
        return self._ship_log(self._tailer.tail, seen)

    def _finish(self, tail: Tail, seen: float) -> None:
        """An old generation that is bad must not keep newer ones from being saved."""
        if tail.number < self._writer.newest and tail.number not in self._writer.timeline.chains:
            return  # it has been pruned
        chain = self._writer.chain(tail.number)
        if chain.is_closed and not chain.stock.log.holes():
            return
        try:
            self._ship_log(tail, seen)
        except RepositoryUnavailableError:
            raise
        except JobQueueError as error:
            self._clusters = None
            self._warn(f"generation {tail.number} is not saved to its end: {error}")
            return
        if tail.number < self._tailer.next_log.generation:
            chain.record(closed=True)

    def _ship_log(self, tail: Tail, seen: float) -> Chain:
        chain, is_prompt = self._writer.chain(tail.number), seen - self._looked < _PROMPT_SECONDS
        self._take_up(tail, chain)
        if not chain.end:
            self._read_sound_base(tail)
            chain.stock.ends.base = tail.offset
            self._send(chain, tail, seen if is_prompt else tail.log.modified, is_watched=is_prompt)
            self._writer.newest = max(self._writer.newest, tail.number)
        if not is_prompt:
            self._clusters = None
        try:
            for batch in tail.batches():
                if self._clusters is not None:
                    self._clusters.update(int(new or old) for new, old in _FILES_MOVED.findall(batch))
                if tail.offset - chain.end > _PIECE_BYTES:
                    self._send(chain, tail, seen, is_watched=is_prompt)
        except DamagedLogError:
            self._send(chain, tail, seen, is_watched=is_prompt)
            raise
        self._send(chain, tail, seen, is_watched=is_prompt)
        self._proven = tail
        return chain

    def _take_up(self, tail: Tail, chain: Chain) -> None:
        """Prove that the log continues the chain, and send again what the chain has lost."""
        log = tail.log
        if not chain.end:
            tail.move_to(0, 0)
        elif tail is not self._proven:
            if not tail.resume(Bookmark(log.birth, chain.generation, chain.end, chain.checksum())):
                raise ownership.diverged(log.name)
            for start, end, _ in chain.stock.log.holes():
                notes = Notes(seen=chain.stock.ends.seen, checksum=log.checksum(0, end))
                chain.stock.log.put(start, end, log.chunks(start, end), notes)
                self.sent_bytes += end - start

    def _send(self, chain: Chain, tail: Tail, seen: float, *, is_watched: bool) -> None:
        """All that has been read and is not in the chain yet."""
        start, end = chain.end, tail.offset
        if end > start:
            notes = Notes(seen=seen, checksum=tail.bookmark.checksum, times=[(start, end, seen)] if is_watched else [])
            # A schedd writes a job's record before the commit. Nobody looks for any in a chain's first piece.
            finished = self._history.gained() if start else b""
            notes.finished = [(end, finished.decode("latin-1"))] if finished else []
            chain.stock.log.put(start, end, tail.log.chunks(start, end), notes)
            self._history.sent(finished)
            chain.record(log=end, checksum=notes.checksum, seen=seen, closed=False)
            self.sent_bytes += end - start

    def _read_sound_base(self, tail: Tail) -> None:
        """Read the compacted queue that opens a log. Only a whole one may start a chain."""
        for _ in tail.batches(stop=base_end(tail.log)):
            pass
        # A schedd appends some records outside any transaction, and may be in the middle of one.
        if _ends_in_mid_line(tail.log, tail.offset) and not (self._tailer.is_at_newest and log_holder(self._spool)):
            message = f"{tail.log.name} ends in mid-line, and is probably a copy cut short"
            raise UnreadableError(message, code="needs-repair")


def _ends_in_mid_line(log: LogFile, offset: int) -> bool:
    rest = log.read(offset, min(len(records.BEGIN_TRANSACTION), log.size - offset))
    return not records.BEGIN_TRANSACTION.startswith(rest.partition(b"\0")[0])
