"""Sending a spool's new transactions and files to a repository, once or for as long as it runs."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Self

from jobqueue.errors import DamagedLogError, JobQueueError, RefusedError, UnreadableError
from jobqueue.log import records
from jobqueue.log.file import LogFile
from jobqueue.log.position import Position
from jobqueue.log.scanner import base_end, require_log
from jobqueue.spool import layout
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.files import not_copied, origin_of
from jobqueue_replay.backup.chain import FOLLOWED, SEGMENT, SNAPSHOT, Chain
from jobqueue_replay.backup.repository import Marker, Repository
from jobqueue_replay.backup.storage import RepositoryUnavailableError
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_replay.sources.tailer import Bookmark, LiveTailer, Tail
from jobqueue_replay.sources.wakeups import wakeups
from jobqueue_tools.backups.file_shipping import FileShipper

_SEGMENT_BYTES = 32 << 20
_PAUSE_SECONDS = 0.2  # between segments, so that a busy schedd does not make thousands of files a minute
_PROMPT_SECONDS = 2.0  # a commit seen within this of the last look has a time worth recording
_RESCAN_SECONDS = 30.0
# The records after which a cluster may have new files in the spool.
_FILES_MOVED = records.pattern(
    rb"(?m)^<new> 0(\d+)\.-1 |^<set> 0?(\d+)\.\S+ (?:Stage(?:In|Out)Finish|JobStatus|JobMaterialize\w+File) "
)


@dataclass
class Shipped:
    position: Position | None = None
    log_bytes: int = 0
    file_bytes: int = 0
    files: int = 0
    warnings: list[str] = field(default_factory=list)


class Shipper:
    def __init__(self, spool: Spool, location: str, *, dry_run: bool = False) -> None:
        self._spool, self._dry_run = spool, dry_run
        if "://" not in location and Path(location).resolve().is_relative_to(spool.directory.resolve()):
            raise RefusedError(f"{location} lies inside the spool, where condor_preen would delete it")
        with ExitStack() as held:
            source = held.enter_context(SpoolSource(spool))
            require_log(log := source.current)
            marker = Marker(birth=log.birth, origin=origin_of(spool, log.status))
            self._repository = Repository.open_or_create(location, marker, dry_run=dry_run)
            if not dry_run:
                held.enter_context(self._repository.storage.exclusively())
            self._tailer = held.enter_context(LiveTailer(source))
            self._held = held.pop_all()
        self._files = FileShipper(spool, self._repository, dry_run=dry_run)
        self._chains: dict[int, Chain] | None = None
        self._proven: Tail | None = None  # the tail that is known to stand at its chain's end
        self._looked = self._rescanned = 0.0
        self._clusters: set[int] = set()
        self._following = False
        self.total = Shipped(warnings=list(filter(None, [spool.location_warning, *not_copied(spool)])))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def ship(self) -> None:
        """Send all that is new. After an error, the next call takes stock of the repository again."""
        try:
            self._tailer.look_again()
            chain = self._ship_logs()
            self._ship_files(chain)
        except BaseException:
            self._chains, self._proven, self._looked = None, None, 0.0
            raise

    @classmethod
    def follow(cls, spool: Spool, location: str, report: Callable[[str], None], stop: Event | None = None) -> None:
        """Go on through a repository that is away, and a log that is missing or damaged, until that is mended."""
        trouble = None
        with cls(spool, location) as shipper, shipper._last_round():
            shipper._following = True
            for _ in wakeups(spool.log, stop):
                try:
                    shipper.ship()
                except (RepositoryUnavailableError, DamagedLogError, UnreadableError) as error:
                    if error.code != trouble:
                        report(f"warning: {error}\nTrying again until that changes")
                    trouble = error.code
                else:
                    if trouble:
                        report(f"caught up, at position {shipper.total.position}")
                    trouble = None
                while shipper.total.warnings:
                    report(f"warning: {shipper.total.warnings.pop(0)}")
                time.sleep(_PAUSE_SECONDS)

    @contextmanager
    def _last_round(self) -> Iterator[None]:
        """Told to stop, a follower first sends what has been committed."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            self.ship()
            raise

    def _ship_logs(self) -> Chain:
        if self._chains is None:
            self._chains = {chain.generation: chain for chain in self._repository.chains()}
            self._files.forget()
        newest, current = max(self._chains, default=0), self._tailer.newest_log
        require_log(current)
        if current.birth != self._repository.marker.birth:
            raise RefusedError(
                f"{self._repository.storage.location} holds another queue than {current.name}, which has another "
                "birth time. If the schedd started on an empty log, restore; for a new queue, use a new repository",
                code="other-queue",
            )
        if current.generation < newest:
            raise _went_back(current)
        for tail in self._tailer.catch_up():
            if self._tailer.is_at_newest:
                break
            self._finish(tail, newest)
        chain = self._ship_log(self._tailer.tail)
        self._chains = {chain.generation: chain}
        self.total.position = current.position(chain.end)
        return chain

    def _finish(self, tail: Tail, newest: int) -> None:
        """An old generation that is bad must not keep newer ones from being saved."""
        assert self._chains is not None
        chain = self._chains.get(tail.number)
        is_pruned = chain is None and tail.number < newest
        is_whole = chain is not None and chain.closed_at == chain.end and not chain.holes()
        if is_pruned or is_whole or tail.log.birth != self._repository.marker.birth:
            return
        try:
            chain = self._ship_log(tail)
        except RepositoryUnavailableError:
            raise
        except JobQueueError as error:
            self.total.warnings.append(f"generation {tail.number} is not saved to its end: {error}")
            return
        if not self._dry_run and tail.number < self._tailer.next_log.generation:
            chain.close()

    def _ship_log(self, tail: Tail) -> Chain:
        assert self._chains is not None
        chain = self._chains.get(tail.number) or Chain(self._repository.storage, tail.number)
        seen = time.time()
        self._take_up(tail, chain)
        kind = FOLLOWED if self._following and seen - self._looked < _PROMPT_SECONDS else SEGMENT
        if not chain.parts:
            _read_sound_base(tail)
            self._send(chain, tail, SNAPSHOT, seen if kind == FOLLOWED else tail.log.modified)
            self._chains[tail.number] = chain
        try:
            for batch in tail.batches():
                if kind == FOLLOWED:
                    self._clusters.update(int(new or old) for new, old in _FILES_MOVED.findall(batch))
                if tail.offset - chain.end > _SEGMENT_BYTES:
                    self._send(chain, tail, kind, seen)
        except DamagedLogError:
            self._send(chain, tail, kind, seen)
            raise
        self._send(chain, tail, kind, seen)
        self._proven = tail
        if self._tailer.is_at_newest:
            self._looked = seen
            if kind != FOLLOWED:
                self._rescanned = 0.0
        return chain

    def _take_up(self, tail: Tail, chain: Chain) -> None:
        """Prove that the log continues the chain, and send again what the chain has lost."""
        log = tail.log
        if not chain.parts:
            tail.move_to(0, 0)
        elif tail is not self._proven:
            if not tail.resume(Bookmark(log.birth, chain.generation, chain.end, chain.parts[-1].checksum)):
                raise _went_back(log)
            for start, end in chain.holes():
                kind, seen = SEGMENT if start else SNAPSHOT, next(part.seen for part in chain.parts if part.end > end)
                chain.add(kind, start, end, seen, log.checksum(0, end), log.chunks(start, end), dry_run=self._dry_run)
                self.total.log_bytes += end - start

    def _send(self, chain: Chain, tail: Tail, kind: str, seen: float) -> None:
        """All that has been read and is not in the chain yet."""
        start, end = chain.end, tail.offset
        if end > start:
            content = tail.log.chunks(start, end)
            chain.add(kind, start, end, seen, tail.bookmark.checksum, content, dry_run=self._dry_run)
            self.total.log_bytes += end - start

    def _ship_files(self, chain: Chain) -> None:
        whole = time.monotonic() - self._rescanned > _RESCAN_SECONDS or not self._rescanned or not chain.listings
        top: Iterable[str] | None = None if whole else set(map(layout.folder_of, self._clusters))
        if whole or self._clusters:
            self._clusters = set()
            files, size = self._files.ship(chain, self._tailer.newest_log, top, self._keep_log_going)
            self.total.files += files
            self.total.file_bytes += size
        if whole:
            self._rescanned = time.monotonic()

    def _keep_log_going(self) -> None:
        """Between files, so that a large sandbox does not hold up transactions."""
        if self._following and time.time() - self._looked > 2 * _PAUSE_SECONDS:
            self._tailer.look_again()
            self._ship_log(self._tailer.tail)


def _read_sound_base(tail: Tail) -> None:
    """Read the compacted queue that opens a log. Only a whole one may start a chain."""
    log = tail.log
    for _ in tail.batches(stop=base_end(log)):
        pass
    if not records.BEGIN_TRANSACTION.startswith(log.read(tail.offset, 3).partition(b"\0")[0]):
        raise UnreadableError(f"{log.name} ends in mid-line, and is probably a copy cut short", code="needs-repair")


def _went_back(log: LogFile) -> UnreadableError:
    return UnreadableError(
        f"{log.name} does not continue what the repository holds: it was cut, edited or replaced by an older copy. "
        "The backup stays as it is. Restore from it, or, if the log is right, use a new repository",
        code="log-diverged",
    )
