"""Keeping an index in sync with its log, in either engine. Rows and position change in one transaction."""

import os
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, NamedTuple

from jobqueue import progress
from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.model import stored
from jobqueue.model.state import State
from jobqueue.second_core import keeping_helpers, shared_map
from jobqueue.threads import started
from jobqueue_replay.events.builder import TrackingState
from jobqueue_replay.events.event import NOTABLE, Event
from jobqueue_replay.events.reader import EventReader
from jobqueue_replay.history_search.following import news_in
from jobqueue_replay.index import batches, rows
from jobqueue_replay.index.backed_state import IndexBackedState
from jobqueue_replay.index.tables import Progress, Tables
from jobqueue_replay.sources.clock import Time
from jobqueue_replay.sources.source import Source
from jobqueue_replay.sources.tailer import Bookmark, Continuity, Tail, Tailer, recent_bytes

_PROOF_SECONDS = 30  # a follower reads the whole log again this often, to find a change in place

_Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@dataclass
class Update:
    position: Position
    events: int
    warnings: list[str]


class _Proof(NamedTuple):
    """The knowledge that a bookmark fitted a file a moment ago."""

    bookmark: Bookmark
    file: os.stat_result
    recent: bytes
    until: float


class Index:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self._proof: _Proof | None = None

    def catch_up(
        self, source: Source, zone: tzinfo | None, *, rebuild: bool = False, supersede: bool = False
    ) -> Update:
        """With ``supersede``, another queue goes on from the events and finished jobs that are there."""
        tables = self.tables
        is_other_copy = tables.admit(source, supersede=supersede or rebuild)
        if rebuild:
            tables.forget_events(0)
            tables.forget_finished()
        if rebuild or (reached := tables.progress()) is None:
            return self._rewrite(source, zone)
        bookmark = reached.bookmark
        is_other_queue = not source.current.is_of_queue(bookmark.position)
        if is_other_queue and not supersede:
            message = f"{source.current.name} is another queue's log than {tables.name} was made from. "
            message += "`jobqueue index --rebuild` starts it afresh, and --supersede keeps its past"
            raise RefusedError(message, code="other-queue")
        if is_other_queue or (is_other_copy and (supersede or bookmark.generation >= source.newest)):
            return self._go_on_after_a_gap(source, zone)
        if bookmark.generation < source.newest:
            return self._cross_compactions(source, zone, reached, is_other_copy=is_other_copy)
        if bookmark.generation == source.newest:
            if update := self._extend(source, zone, reached):
                return update
            update, outcome = self._go_on_after_a_gap(source, zone), "goes on from a comparison"
        else:
            # Events of generations that have been rotated away stay; the others are told again.
            tables.forget_events(source.numbers()[0])
            update, outcome = self._rewrite(source, zone), "was built again"
        update.warnings.append(
            f"{source.current.name} was changed in place, or is an older copy, so the index {outcome}"
        )
        return update

    def take_finished(self, source: Source, update: Update) -> bool:
        """Call this after ``catch_up`` has accepted the source. Returns False if its history could not be read."""
        known = self.tables.history_places()
        try:
            for table in news_in(source.open_history("HISTORY"), places := dict(known), update.warnings.append):
                self.tables.write_finished(table)
        except (JobQueueError, OSError) as error:
            update.warnings.append(f"finished_jobs is not up to date: {error}")
            return False
        if known and places and known.keys().isdisjoint(places):
            update.warnings.append("the history files were all rotated away, so finished_jobs may lack some")
        if places != known:
            self.tables.save_history_places(places)
        return True

    def _extend(self, source: Source, zone: tzinfo | None, reached: Progress) -> Update | None:
        """Write the rows that changed within one generation. For another log it changes nothing, and returns None."""
        tailer, state = Tailer(source, since=source.newest), IndexBackedState(self.tables)
        tail, bookmark = tailer.tail, reached.bookmark
        tail.move_to(bookmark.offset, bookmark.checksum)
        tail.continuity = Continuity.RESUMED
        reached.restore(tail)
        reader, proof = EventReader(zone, state, kinds=NOTABLE), self._proof_of(bookmark, tail.log)
        reader.clock.latest = None if reached.latest is None else Time(reached.latest, False)
        self.tables.execute("savepoint unproven")
        # Checking the old part of the log needs no Python, so it runs beside the reading of the new part.
        fits = started(lambda: proof is not None or bookmark.fits(tail.log))
        try:
            state.read_ahead(tail.log, bookmark.offset)
            events = self._write_events(reader.read_history(tailer))
            self._write_ads(state, state.changed())
        except Exception:
            if fits.result():
                raise
        if not fits.result():
            self.tables.execute("rollback to unproven")
            return None
        return self._moved(tail, reader, events, proof)

    def _cross_compactions(
        self, source: Source, zone: tzinfo | None, reached: Progress, *, is_other_copy: bool
    ) -> Update:
        tailer, warnings = Tailer(source, reached.bookmark), []
        if tailer.tail.continuity is Continuity.RESUMED:
            reached.restore(tailer.tail)
        else:
            if tailer.tail.continuity is Continuity.CHANGED:
                tailer.advance()
            number = reached.bookmark.generation
            if not is_other_copy:  # which does not have the generations of the one before it
                warnings = [f"generation {number} is gone or was changed, so some events are missing from the index"]
        update = self._go_on(zone, tailer)
        update.warnings += warnings
        return update

    def _go_on_after_a_gap(self, source: Source, zone: tzinfo | None) -> Update:
        """Go on from the log's end, since any of its events may have been told already."""
        tailer = Tailer(source, since=source.newest)
        tailer.tail.continuity = Continuity.GAP
        return self._go_on(zone, tailer, at_end=True)

    def _go_on(self, zone: tzinfo | None, tailer: Tailer, *, at_end: bool = False) -> Update:
        """A compaction changes few ads, though a schedd's puts their attributes in another order."""
        before = stored.load_into(State(), self.tables.ads())
        events = self._write_events(
            (reader := EventReader(zone, TrackingState(before), kinds=NOTABLE, start_at_end=at_end)).read_history(
                tailer
            )
        )
        now = reader.state
        changed = {key for key in {*before.all_keys(), *now.all_keys()} if not stored.is_alike(before, now, key)}
        jobs = now.job_keys()
        changed.update(job for job, cluster in zip(jobs, keys.clusters_of(jobs), strict=True) if cluster in changed)
        self._write_ads(now, changed)
        return self._moved(tailer.tail, reader, events)

    def _rewrite(self, source: Source, zone: tzinfo | None) -> Update:
        tailer, reader = Tailer(source), EventReader(zone, kinds=NOTABLE)
        with keeping_helpers(self._rows_of_events, self._rows_of_ads):
            events = self._write_events(reader.read_history(tailer), shared_map)
            self.tables.forget_ads()
            self._write_ads(reader.state, reader.state.all_keys(), shared_map)
        return self._moved(tailer.tail, reader, events)

    def _write_events(self, events: Iterable[Event], mapped: _Map = map) -> int:
        written = 0
        for made, number in mapped(self._rows_of_events, batches.of_events(events)):
            self.tables.write_events(made)
            written += number
        return written

    def _rows_of_events(self, events: list[Event]) -> tuple[object, int]:
        return self.tables.rows_of_events(rows.of_events(events)), len(events)

    def _write_ads(self, state: State, changed: Collection[Key], mapped: _Map = map) -> None:
        with progress.task("Writing the index", len(changed)) as advance:
            for made, present, gone in mapped(self._rows_of_ads, batches.of_ads(state, changed)):
                self.tables.write_ads(made, present, gone)
                advance(len(present) + len(gone))

    def _rows_of_ads(self, ads: batches.AdBatch) -> tuple[object, list[Key], list[Key]]:
        present = {key: stored.without_secrets(ads.state, key) for key in ads.present}
        return self.tables.rows_of_ads(ads.state, present), ads.present, ads.gone

    def _proof_of(self, bookmark: Bookmark, log: LogFile) -> _Proof | None:
        proof = self._proof
        if proof and proof.bookmark == bookmark and time.monotonic() < proof.until:
            is_same = os.path.samestat(proof.file, log.status) and proof.recent == recent_bytes(log, bookmark.offset)
            return proof if is_same else None
        return None

    def _moved(self, tail: Tail, reader: EventReader, events: int, relied_on: _Proof | None = None) -> Update:
        bookmark = tail.bookmark
        latest = reader.clock.latest.seconds if reader.clock.latest else None
        if (reached := Progress(bookmark, tail.saw_transaction, tail.editor_marks, latest)) != self.tables.progress():
            self.tables.save_progress(reached)
        until = relied_on.until if relied_on else time.monotonic() + _PROOF_SECONDS
        self._proof = _Proof(bookmark, tail.log.status, recent_bytes(tail.log, bookmark.offset), until)
        return Update(bookmark.position, events, tail.warnings)
