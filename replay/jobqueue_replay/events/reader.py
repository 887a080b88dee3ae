"""A queue's events across its generations."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo

from jobqueue.errors import DamagedLogError, JobQueueError, RefusedError
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.scanner import Scanner, base_end
from jobqueue.model.replay import warnings_about
from jobqueue.model.state import State
from jobqueue_replay.events.builder import TrackingState, build_events, compare
from jobqueue_replay.events.event import Event
from jobqueue_replay.sources.clock import Clock
from jobqueue_replay.sources.source import Generation, Source


@dataclass(frozen=True)
class Bookmark:
    """A position, with the CRC-32 of the log up to it, which tells that the log was changed in place."""

    birth: int
    generation: int
    offset: int
    checksum: int

    def require_queue_of(self, log: LogFile, keeper: object) -> None:
        if log.birth != self.birth:
            message = f"{log.name} is another queue's log than {keeper} was made from: it has another birth time"
            raise RefusedError(message, code="other-queue")

    def fits(self, log: LogFile) -> bool:
        return log.size >= self.offset and log.checksum(0, self.offset) == self.checksum


class EventReader:
    """Reads one generation after another. ``offset`` passes a commit only when all of its events have been taken."""

    def __init__(self, zone: tzinfo | None, cluster: int | None = None) -> None:
        self.state = TrackingState()
        self.log: LogFile | None = None
        self.offset = 0
        self.clock = Clock(zone)
        self.editor_marks: set[str] = set()
        self.saw_transaction = False
        self._zone = zone
        self._summed = (0, 0)
        self._cluster = cluster
        self._mentions = None if cluster is None else records.pattern(rb"<any-change> 0?%d\." % cluster).search

    @property
    def bookmark(self) -> Bookmark:
        assert self.log
        start, so_far = self._summed
        self._summed = (self.offset, self.log.checksum(start, self.offset, so_far))
        return Bookmark(self.log.birth, self.log.generation, *self._summed)

    @property
    def warnings(self) -> list[str]:
        assert self.log
        cut_short = self.offset < self.log.size and not self.saw_transaction
        return warnings_about(self.log.name, self.editor_marks, cut_short=cut_short)

    def resume(self, generation: Generation, bookmark: Bookmark, state: TrackingState) -> None:
        """Go on from a bookmark, given the state at it."""
        self.log, self.offset, self.state = generation.log, bookmark.offset, state
        self._summed = (bookmark.offset, bookmark.checksum)
        self.clock = Clock(self._zone, generation.observed_times)

    def enter(self, generation: Generation, *, gap: bool = False, at_end: bool = False) -> Iterator[Event]:
        """Take up a generation after its compacted start, or at its end, and tell how it differs from the last."""
        log, state = generation.log, TrackingState()
        scanner = Scanner(log, stop=None if at_end else base_end(log))
        for batch in scanner.batches():
            state.apply(batch)
        gap = gap or (self.log is not None and log.generation != self.log.generation + 1)
        position, time = log.position(scanner.offset), None if gap else self.clock.latest
        if gap:
            yield Event("gap", position, None)
        yield from compare(self._of_interest(self.state), self._of_interest(state), position, time, closely=gap)
        self.resume(generation, Bookmark(log.birth, log.generation, 0, 0), state)
        self.clock.latest = time and time._replace(exact=False)
        self.offset, self.editor_marks = scanner.offset, scanner.editor_marks
        self.saw_transaction = scanner.saw_transaction

    def read(self) -> Iterator[Event]:
        """What has been committed in the present generation since the last call."""
        assert self.log
        scanner = Scanner(self.log, self.offset)
        for commit in scanner.commits():
            time = self.clock.time_of(commit) or (self.clock.latest and self.clock.latest._replace(exact=False))
            if self._mentions is None or self._mentions(commit.records):
                yield from build_events(self.state, commit.records, self.log.position(commit.end), time)
            self.offset = commit.end
        self.editor_marks |= scanner.editor_marks
        self.saw_transaction |= scanner.saw_transaction

    def through(self, source: Source, numbers: list[int], *, gap: bool = False) -> Iterator[Event]:
        """Damage in an old generation is a gap. In the newest it is an error."""
        for number in numbers:
            generation = source.generation(number)
            try:
                if self.log is not generation.log:
                    yield from self.enter(generation, gap=gap)
                yield from self.read()
                gap = generation.open_since is not None
                generation.whole()
            except JobQueueError as error:
                if number == source.newest or not (isinstance(error, DamagedLogError) or generation.fault):
                    raise generation.fault or error from None
                gap = True

    def _of_interest(self, state: State) -> State:
        if self._cluster is None:
            return state
        return state.only(key for key in state.all_keys() if keys.cluster_number(key) == self._cluster)


def events_of(
    source: Source, zone: tzinfo | None, job: str | None = None, warnings: list[str] | None = None
) -> Iterator[Event]:
    """``job`` is ``CLUSTER`` or ``CLUSTER.PROC``."""
    cluster, proc = (None, None) if job is None else keys.parse_job_or_cluster(job)
    reader = EventReader(zone, cluster)
    for event in reader.through(source, source.numbers()):
        if event.event == "gap" and warnings is not None:
            warnings.append(f"history is missing or damaged before position {event.position}, so events are left out")
        if job is None or (found := event.job) is None or (found.cluster == cluster and proc in (None, found.proc)):
            yield event
    if warnings is not None:
        warnings += filter(None, [*reader.warnings, reader.clock.zone_warning])
