"""A queue's events across its generations."""

from collections.abc import Collection, Iterator
from datetime import tzinfo

from jobqueue.errors import DamagedLogError, JobQueueError
from jobqueue.log import keys, records
from jobqueue.log.file import LineTooLongError
from jobqueue.log.scanner import base_end, promotion_end
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.spool import provenance
from jobqueue_replay.events.builder import StatusState, TrackingState, build_events, compare
from jobqueue_replay.events.event import KINDS, Event
from jobqueue_replay.events.selecting import finder_for
from jobqueue_replay.sources.clock import Clock, Time
from jobqueue_replay.sources.generations import Generations
from jobqueue_replay.sources.tailer import Continuity, Tail, Tailer


class EventReader:
    """Turns what a tailer gives into events. Its ``tail`` passes a commit only when all of its events are taken."""

    def __init__(
        self,
        zone: tzinfo | None,
        state: TrackingState | None = None,
        *,
        cluster: int | None = None,
        kinds: Collection[str] = KINDS,
        start_at_end: bool = False,
        only_status: bool = False,
    ) -> None:
        """``state`` is the queue at the tailer's bookmark, if the caller has it. With ``cluster``, other clusters'
        commits are passed over. With ``start_at_end``, the first log's jobs are ``present``, whatever their past.

        Events of other ``kinds`` may be left out, but for those in which a job's status changes. With
        ``only_status``, their ads have no other attribute."""
        self._new_state = StatusState if only_status else TrackingState
        self.state = TrackingState() if state is None else state
        self.tail: Tail | None = None
        self.clock = Clock(zone)
        self._zone, self._has_state, self._start_at_end = zone, state is not None, start_at_end
        self._cluster = cluster
        self.clusters: set[int] = set()  # that one, and those that had its number before a merge
        self._kinds = frozenset(kinds)
        self._wanted = finder_for(self._kinds)
        self._follow_renumbering(self.state)

    def read(self, tailer: Tailer) -> Iterator[Event]:
        """All that is new. Any damage is an error."""
        for tail in tailer.catch_up():
            yield from self._events_in(tail)

    def read_history(self, tailer: Tailer) -> Iterator[Event]:
        """The same, but damage in an old generation is only a gap."""
        for tail in tailer.catch_up():
            try:
                yield from self._events_in(tail)
            except JobQueueError as error:
                if tailer.is_at_newest or not (
                    isinstance(error, DamagedLogError | LineTooLongError) or tail.generation.fault
                ):
                    raise tail.generation.fault or error from None

    def _events_in(self, tail: Tail) -> Iterator[Event]:
        if tail is not self.tail:
            yield from self._enter(tail)
        state, clock, wanted = self.state, self.clock, self._wanted
        for commit in tail.commits(wanted):
            time = clock.time_of(commit) or clock.estimate()
            if self._cluster is not None:
                if commit.may_be_wanted and wanted and wanted.search(b"\n" + commit.records, 0):
                    yield from build_events(state, commit, tail.log, time, self._kinds)
            elif commit.may_be_wanted:
                yield from build_events(state, commit, tail.log, time, self._kinds)
            else:
                state.apply_in_bulk(commit.records)
        tail.generation.whole()

    def _enter(self, tail: Tail) -> Iterator[Event]:
        """Take up a generation, and tell how the queue that opens it differs from the last one known."""
        time = None
        if tail.continuity is not Continuity.RESUMED:
            # A standby's log repeats commits that have been told already.
            promoted = promotion_end(tail.log) if self.tail or self._has_state else None
            self._follow_renumbering(state := self._opening_state(tail, promoted))
            position, is_gap = tail.log.position(tail.offset), tail.continuity in (Continuity.GAP, Continuity.CHANGED)
            if is_gap:
                yield Event("gap", position, None)
            else:
                time = self.clock.latest
            old, new = self._of_interest(self.state), self._of_interest(state)
            if self.tail or self._has_state or "present" in self._kinds:
                yield from compare(old, new, position, time, closely=is_gap or promoted is not None)
            self.state = state
        elif self._has_state:
            time = self.clock.latest
        else:
            self.state = TrackingState(replay(tail.log, tail.offset).state)
        self.tail, self.clock = tail, Clock(self._zone, tail.generation.observed_times)
        self.clock.latest = time._replace(exact=False) if time else None

    def _opening_state(self, tail: Tail, promoted: int | None) -> TrackingState:
        if self.tail is None:
            at_end = self._start_at_end and (self._has_state or tail.continuity is Continuity.FIRST)
        else:
            # A log that was swapped in without a compaction has no start that matches where we are.
            at_end = tail.continuity is Continuity.CHANGED
        state = self._new_state()
        for batch in tail.batches(stop=None if at_end else promoted or base_end(tail.log)):
            state.apply_in_bulk(batch)
        return state

    def _of_interest(self, state: State) -> State:
        if self._cluster is None:
            return state
        return state.only(key for key in state.all_keys() if keys.cluster_number(key) in self.clusters)

    def _follow_renumbering(self, state: State) -> None:
        """A merge starts a generation."""
        if self._cluster is not None:
            self.clusters |= {self._cluster, *provenance.renumbered_from(state, {self._cluster})}
            self._wanted = records.pattern(rb"\n<any-change> 0?(?:%s)\." % "|".join(map(str, self.clusters)).encode())


class EventStream:
    """All of a source's events, to be gone through once."""

    def __init__(
        self,
        source: Generations,
        zone: tzinfo | None,
        job: str | None = None,
        warnings: list[str] | None = None,
        kinds: Collection[str] = KINDS,
        *,
        only_status: bool = False,
    ) -> None:
        """``job`` is ``CLUSTER`` or ``CLUSTER.PROC``."""
        cluster, proc = (None, None) if job is None else keys.parse_job_or_cluster(job)
        self._cluster, self._proc = cluster, proc
        self._source, self._reader = source, EventReader(zone, cluster=cluster, kinds=kinds, only_status=only_status)
        self._warnings = [] if warnings is None else warnings

    @property
    def latest(self) -> Time | None:
        """The time of the last commit that has been read, whether or not it made an event."""
        return self._reader.clock.latest

    def __iter__(self) -> Iterator[Event]:
        reader, tailer, is_of_all = self._reader, Tailer(self._source), self._cluster is None
        for event in reader.read_history(tailer):
            if event.event == "gap":
                position = event.position
                self._warnings.append(
                    f"history is missing or damaged before position {position}, so events are left out"
                )
            if (
                is_of_all
                or not (job := event.job)
                or (job.cluster in reader.clusters and self._proc in (None, job.proc))
            ):
                yield event
        self._warnings += filter(None, [*tailer.tail.warnings, reader.clock.zone_warning])
