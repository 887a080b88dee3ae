"""A standby's log: the source's transactions as they come, each batch followed by what relocates it."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain as chained

from jobqueue import disk
from jobqueue.classad.types import Name
from jobqueue.errors import UnreadableError
from jobqueue.log import identity, keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.log.scanner import Scanner, base_end
from jobqueue.model.replay import replay
from jobqueue.model.state import RecordingState, State
from jobqueue.spool.alternate import alternate_spools
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Settings
from jobqueue_replay.archive.later_changes import staying
from jobqueue_replay.backup.chain import Chain
from jobqueue_replay.backup.losses import loss_between
from jobqueue_replay.backup.repository import Repository
from jobqueue_replay.sources.repository import generation_of
from jobqueue_tools.failover.record import Record
from jobqueue_tools.restoring.relocation import REWRITTEN, Changes, Relocator

_TO_REWRITE = records.pattern(rb"(?mi)^<set> (\S+) (%s) " % "|".join(REWRITTEN).encode())


class LogMirror:
    """The record is written after the log, so whatever a kill has left beyond what it says is cut off."""

    def __init__(self, spool: Spool, record: Record) -> None:
        self._spool, self._record = spool, record
        self.state, self.changes = State(), Changes()
        self.is_loaded = self._load()

    def catch_up(self, repository: Repository) -> None:
        record, timeline = self._record, repository.current
        newest = timeline.chains[max(timeline.chains)]
        if newest.stock.fault:
            raise newest.stock.fault
        is_same_timeline = self.is_loaded and (record.timeline, record.timeline_id) == (
            timeline.number,
            timeline.claim.id,
        )
        followed = timeline.chains.get(record.generation) if is_same_timeline else None
        if is_same_timeline and (newest.generation, newest.end) < (record.generation, record.offset):
            raise UnreadableError(f"{repository.location} has gone back to before this standby", code="history-gap")
        if followed is newest and keys.HEADER in self.state:
            self._append(newest)
            return
        if followed and followed is not newest:
            with suppress(UnreadableError):  # its end only serves to tell which jobs should still be there
                self._append(followed)
        self._rebuild(repository, newest, None if followed is newest else followed)
        record.timeline, record.timeline_id = timeline.number, timeline.claim.id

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
            relocation, part, origin.path, set(spooled_paths(part)), here, self.changes, (alternates, {}), known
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
        record = self._record
        if chain.end <= record.offset:
            return
        header = records.header(chain.generation, 0)
        new = chained([header], chain.stock.log.between(record.offset, chain.end))
        with LogFile.unpack(new, f"{record.repository} ({chain})", modified=0) as log:
            scanner = Scanner(log, len(header))
            batches = list(scanner.batches())
        for batch in batches:
            self.state.apply(batch)
        if relocating := self._relocated(batches):
            batches.append(Records(records.transaction(relocating, durable=True)))
        disk.append(self._spool.log, lines := b"".join(batches))
        record.offset += scanner.offset - len(header)
        record.log_size, record.log_checksum = record.log_size + len(lines), zlib.crc32(lines, record.log_checksum)

    def _relocated(self, batches: list[Records]) -> list[Records]:
        """Only what has just been set: a path that was mapped already could be mapped again."""
        names = defaultdict[Key, set[Name]](set)
        for key, name in chained.from_iterable(map(_TO_REWRITE.findall, batches)):
            names[key].add(name.decode().lower())
        if not names:
            return []
        part = RecordingState(self.state.only({*names, *keys.clusters_of(keys.jobs_among(names))}))
        self.relocator_for(part).rewrite({key: tuple(sorted(some)) for key, some in names.items()})
        self.state.apply(records.joined(part.applied))
        return part.applied

    def _rebuild(self, repository: Repository, chain: Chain, previous: Chain | None) -> None:
        """A schedd's compaction may differ from the queue that led to it, so it is taken as it comes."""
        record, had = self._record, staying(self.state) if previous else set()
        generation = generation_of(chain, list(repository.history().values()))
        self.state, self.is_loaded = State(), False
        with generation.log as log:
            scanner = Scanner(generation.whole(), stop=base_end(log))
            for batch in scanner.batches():
                self.state.apply(batch)
            if previous and (loss := loss_between(repository, previous, had, chain, set(self.state.job_keys()))):
                record.warnings = [*record.warnings[-9:], f"{loss}. `jobqueue undelete --from` can bring them back"]
            for batch in (scanner := Scanner(log, scanner.offset)).batches():
                self.state.apply(batch)
        record.origin, record.old_spools, record.old_uid_domain = repository.current.claim.origin, [], None
        self.relocator_for(self.state).rewrite_log()
        self.state.apply(identity.of_new_copy(record.mark))
        record.log_size = record.log_checksum = 0
        # A generation of its own, as after a restore.
        lines = self._counted(self.state.compacted(chain.generation + 1, log.birth))
        disk.publish(self._spool.log, lines, disk.Access.inside(self._spool.directory))
        record.generation, record.offset, self.is_loaded = chain.generation, scanner.offset, True

    def _counted(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self._record.log_size += len(piece)
            self._record.log_checksum = zlib.crc32(piece, self._record.log_checksum)
            yield piece
