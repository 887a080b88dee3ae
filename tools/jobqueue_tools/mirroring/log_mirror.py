"""A standby's log: the source's transactions as they come, each batch followed by what relocates it.

It starts as the source's newest generation, relocated and numbered one higher.
"""

import os
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain as chained
from math import inf
from typing import TypeVar

from jobqueue import disk
from jobqueue.classad.types import Name
from jobqueue.errors import UnreadableError
from jobqueue.log import identity, keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.log.scanner import Scanner, base_end
from jobqueue.model.replay import replay
from jobqueue.model.state import NOBODY, Observer, RecordingState, State
from jobqueue.spool.alternate import alternate_spools
from jobqueue.spool.generations import publish_generation
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Settings
from jobqueue_replay.archive.later_changes import staying
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.losses import loss_between
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.sources.repository import generation_of
from jobqueue_tools.mirroring.record import Record
from jobqueue_tools.placement.relocator import REWRITTEN, Changes, Relocator

Piece = TypeVar("Piece")

PAUSE_SECONDS = 0.25
_TO_REWRITE = records.pattern(rb"(?mi)^<set> (\S+) (%s) " % "|".join(REWRITTEN).encode())


class LogMirror:
    """The record is written after the log, so whatever a kill has left beyond what it says is cut off."""

    def __init__(self, spool: Spool, record: Record, store_record: Callable[[], None]) -> None:
        self._spool, self._record, self._store_record = spool, record, store_record
        self._next_look = 0.0
        self.state = State()
        self.is_loaded = self._load()

    def catch_up(self, repository: Repository) -> None:
        record, timeline = self._record, repository.current
        newest = timeline.newest
        if newest.stock.fault:
            raise newest.stock.fault
        is_same_timeline = self.is_loaded and (record.timeline, record.timeline_id) == (
            timeline.number,
            timeline.owner.id,
        )
        followed = timeline.chains.get(record.generation) if is_same_timeline else None
        if is_same_timeline and (newest.generation, newest.end) < (record.generation, record.offset):
            raise UnreadableError(f"{repository.location} has gone back to before this standby", code="history-gap")
        if followed is newest and keys.HEADER in self.state:
            self._append(newest)
            return
        if followed and followed is not newest and not record.ahead:
            with suppress(UnreadableError):  # its end only serves to tell which jobs should still be there
                self._append(followed)
        self._rebuild(repository, newest, None if followed is newest else followed)
        record.timeline, record.timeline_id = timeline.number, timeline.owner.id

    def relocator_for(self, part: State) -> Relocator:
        """All sandboxes go into the spool. The alternate ones may be shared with the primary until a promotion."""
        record, origin = self._record, self._record.origin
        relocation = record.relocation
        if record.old_uid_domain:
            relocation = replace(relocation, old_uid_domain=record.old_uid_domain)
        known = filter(None, (origin.path, origin.settings.get("SPOOL"), *record.old_spools))
        alternates = alternate_spools(part, Settings(origin.settings))
        here = os.path.abspath(self._spool.directory)
        relocator = Relocator(
            relocation, part, origin.path, set(spooled_paths(part)), here, Changes(), (alternates, {}), known
        )
        record.old_spools = sorted(relocator.old_spools)
        if relocator.old_domain != (relocation.uid_domain or "").lower():
            record.old_uid_domain = relocator.old_domain
        return relocator

    def _load(self) -> bool:
        record = self._record
        with suppress(UnreadableError), LogFile.open(self._spool.log) as log:
            if 0 < record.log_size <= log.size and log.checksum(0, record.log_size) == record.log_checksum:
                self.state = replay(log, record.log_size).state
                if log.size > record.log_size:
                    with open(disk.open_to_append(self._spool.log), "rb") as file:
                        disk.truncate(file.fileno(), record.log_size)
                return True
        return False

    def _append(self, chain: Chain) -> None:
        lines, offset = self._continue(self.state, chain, self._record.offset)
        self._write(lines)
        self._record.offset = offset

    def _write(self, lines: bytes) -> None:
        if lines:
            disk.append(self._spool.log, lines)
            self._record.log_size += len(lines)
            self._record.log_checksum = zlib.crc32(lines, self._record.log_checksum)

    def _continue(self, state: State, chain: Chain, start: int, observer: Observer = NOBODY) -> tuple[bytes, int]:
        """Apply a chain's transactions from an offset on. Returns their lines, relocated, and where they end."""
        if chain.end <= start:
            return b"", start
        header = records.header(chain.generation, 0)
        new = chained([header], chain.stock.log.between(start, chain.end))
        with LogFile.unpack(new, f"{self._record.repository} ({chain})", modified=0) as log:
            scanner = Scanner(log, len(header))
            batches = list(scanner.batches())
        for batch in batches:
            state.apply(batch, observer)
        if relocating := self._relocated(state, batches):
            batches.append(Records(records.transaction(relocating, durable=True)))
        return b"".join(batches), start + scanner.offset - len(header)

    def _relocated(self, state: State, batches: list[Records]) -> list[Records]:
        """Relocate only what has just been set, since a path that was mapped already could be mapped again."""
        names = defaultdict[Key, set[Name]](set)
        for key, name in chained.from_iterable(map(_TO_REWRITE.findall, batches)):
            names[key].add(name.decode().lower())
        if not names:
            return []
        part = RecordingState(state.only(keys.with_clusters(names)))
        self.relocator_for(part).rewrite({key: tuple(sorted(some)) for key, some in names.items()})
        state.apply(records.joined(part.applied))
        return part.applied

    def _rebuild(self, repository: Repository, chain: Chain, previous: Chain | None) -> None:
        """A schedd's compaction may differ from the queue that led to it, so it is taken as it comes."""
        record, state = self._record, State()
        is_next, self._next_look = previous is not None and chain.generation == record.generation + 1, inf
        if is_next and previous and previous.is_closed and record.offset == previous.end and chain.stock.ends.base:
            self._run_ahead(chain)

        def meanwhile() -> None:
            if time.monotonic() > self._next_look:
                self._run_ahead(chain.again())

        had, had_at = staying(self.state) if previous else set(), record.ahead if is_next else 0
        meanwhile()
        generation = generation_of(chain, list(repository.history().values()))
        with generation.log as log:
            scanner = Scanner(generation.whole(), stop=had_at or base_end(log))
            for batch in _between(scanner.batches(), meanwhile):
                state.apply(batch)
            if previous and (loss := loss_between(repository, previous, had, chain, set(state.job_keys()))):
                record.warnings = [*record.warnings[-9:], f"{loss}. `jobqueue undelete --from` can bring them back"]
            for batch in _between((scanner := Scanner(log, scanner.offset)).batches(), meanwhile):
                state.apply(batch)
        record.origin, record.old_spools, record.old_uid_domain = repository.current.owner.origin, [], None
        relocator = self.relocator_for(state)
        meanwhile()
        relocator.rewrite_log()
        meanwhile()
        state.apply(identity.of_new_copy(record.mark))
        self._replace_log(state, log.birth, chain, scanner.offset, meanwhile)

    def _run_ahead(self, chain: Chain) -> None:
        """A large queue takes seconds to rebuild. Until then the old log takes the new generation's transactions."""
        state, misfits = State(self.state), _Misfits()
        lines, offset = self._continue(state, chain, self._record.ahead or chain.stock.ends.base, misfits)
        self._next_look = inf if misfits.found else time.monotonic() + PAUSE_SECONDS
        if lines and not misfits.found:
            self._write(lines)
            self.state, self._record.ahead = state, offset
            self._store_record()

    def _replace_log(self, state: State, birth: int, chain: Chain, offset: int, meanwhile: Callable[[], None]) -> None:
        """It gets a generation of its own, as after a restore."""
        record, size, checksum = self._record, 0, 0

        def with_what_came_since(compacted: Iterator[bytes]) -> Iterator[bytes]:
            nonlocal offset
            yield from _between(compacted, meanwhile)
            lines, offset = self._continue(state, chain.again() if record.ahead > offset else chain, offset)
            yield lines

        def counted(compacted: Iterator[bytes]) -> Iterator[bytes]:
            nonlocal size, checksum
            for piece in with_what_came_since(compacted):
                size, checksum = size + len(piece), zlib.crc32(piece, checksum)
                yield piece

        publish_generation(self._spool, state, chain.generation + 1, birth, proved=False, through=counted)
        record.generation, record.offset, record.ahead = chain.generation, offset, 0
        record.log_size, record.log_checksum = size, checksum
        self.state, self.is_loaded = state, True


class _Misfits(Observer):
    """Records that show that they were written for another queue than the one that they are applied to."""

    found = False

    def created_again(self, key: Key) -> None:
        self.found = True

    def changed_while_missing(self, key: Key, changes: Records) -> None:
        self.found = True


def _between(pieces: Iterable[Piece], meanwhile: Callable[[], None]) -> Iterator[Piece]:
    for piece in pieces:
        meanwhile()
        yield piece
