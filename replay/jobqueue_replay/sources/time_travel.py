"""Time travel: the queue at a time or a position. Where the history cannot tell, that is an error."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import tzinfo

from jobqueue.errors import DamagedLogError, UnreadableError
from jobqueue.log.position import Position
from jobqueue.log.records import Records
from jobqueue.log.scanner import Commit, Scanner, base_end
from jobqueue.model.replay import ReplayResult, replay
from jobqueue_replay.sources.clock import ESTIMATE_NOTE, Clock
from jobqueue_replay.sources.source import Generation, Source
from jobqueue_replay.times import LogOffset, ReplayTarget, iso


@dataclass(frozen=True)
class ReachedPosition:
    """Where a replay stopped, and the time of the last commit before it, if that is known."""

    position: Position
    time: float | None = None
    estimated: bool = False
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        when = "" if self.time is None else f", last commit {'about ' * self.estimated}{iso(self.time)}"
        return f"position {self.position}{when}"

    def to_json(self) -> dict[str, object]:
        time = None if self.time is None else iso(self.time)
        return {"position": self.position.to_json(), "time": time, "estimated": self.estimated}


def replay_at(
    source: Source, at: ReplayTarget | None, zone: tzinfo | None
) -> tuple[ReplayResult, ReachedPosition | None]:
    if source.manifest:
        return _snapshot_reading(source, at)
    if at is None:
        reading = replay(source.current)
        if source.spool and not source.spool.is_rotated:
            reading.warnings += filter(None, [source.spool.missing_jobs_warning(len(reading.state.job_keys()))])
        return reading, None
    point = _at_place(source, at) if isinstance(at, LogOffset) else _at_time(source, at, zone)
    reading = replay(source.generation(point.position.generation).log, point.position.offset)
    reading.warnings += point.warnings
    return reading, replace(point, position=reading.position)


def _snapshot_reading(source: Source, at: ReplayTarget | None) -> tuple[ReplayResult, ReachedPosition | None]:
    assert source.manifest
    point = ReachedPosition(source.manifest.position, source.manifest.time)
    if at is not None and not source.manifest.holds(at):
        raise UnreadableError(f"{source.name} is a snapshot, and holds only {point}", code="before-history")
    reading = replay(source.current)
    reading.position = point.position
    return reading, None if at is None else point


def _at_place(source: Source, place: LogOffset) -> ReachedPosition:
    if place.generation not in source.numbers():
        known = ", ".join(map(str, source.numbers()))
        message = f"{source.name} does not have generation {place.generation}; it has {known}"
        raise UnreadableError(message + " (an --at with one colon is GENERATION:OFFSET)", code="history-gap")
    generation = source.generation(place.generation)
    if place.offset > generation.log.size or not generation.log.size:
        size = generation.whole().size
        raise UnreadableError(f"generation {place.generation} ends at offset {size}", code="after-history")
    # Part of a compacted queue is no moment in its history.
    return ReachedPosition(generation.log.position(max(place.offset, base_end(generation.log))))


def _at_time(source: Source, target: float, zone: tzinfo | None) -> ReachedPosition:
    newer: int | None = None  # a later generation, which began after the target or is too damaged to tell
    damage: BaseException | None = None
    earliest = target
    for number in reversed(source.numbers()):
        generation = source.generation(number)
        try:
            point, following = _last_point_by(generation, target, zone)
        except _UndecidedError as error:
            newer, damage = number, error.__cause__
            continue
        seen = generation.began_by or generation.log.modified
        began = point.position.birth if number == 1 else min(following or seen, seen)
        if point.time is None and target < began:
            newer, damage, earliest = number, None, began
            continue
        if following is None:
            generation.whole()
            if damage:
                raise damage
            unseen = generation.open_since is not None and target > generation.open_since
            if newer is not None and (newer != number + 1 or unseen):
                raise UnreadableError(
                    f"{iso(target)} falls in a gap in the history, between the end of generation {number} "
                    f"({point}) and generation {newer}",
                    code="history-gap",
                )
        return point
    raise damage or UnreadableError(
        f"{iso(target)} is before the oldest history in {source.name}, which starts at {iso(earliest)}",
        code="before-history",
    )


class _UndecidedError(Exception):
    """A generation is damaged before it tells any time."""


def _last_point_by(generation: Generation, target: float, zone: tzinfo | None) -> tuple[ReachedPosition, float | None]:
    """The last boundary at or before the target, and the time of the commit after it, if there is one."""
    log, clock = generation.log, Clock(zone, generation.observed_times)
    offset, reached, following = base_end(log), None, None
    try:
        for commit in _singly(Scanner(log, offset).commits() if log.size else iter(())):
            time = clock.time_of(commit)
            if time and time.seconds > target:
                following = time.seconds
                break
            offset, reached = commit.end, time.seconds if time else reached
    except DamagedLogError as error:
        if reached is None:
            raise _UndecidedError from error
        raise
    if generation.fault and reached is None and following is None:
        raise _UndecidedError from generation.fault
    estimated = not clock.saw_exact and clock.latest is not None
    warnings = [ESTIMATE_NOTE] * estimated + ([clock.zone_warning] if clock.zone_warning else [])
    return ReachedPosition(log.position(offset), reached, estimated, warnings), following


def _singly(commits: Iterator[Commit]) -> Iterator[Commit]:
    """Records outside a transaction count one by one."""
    for commit in commits:
        if commit.enclosed or commit.end - commit.start != len(commit.records):
            yield commit
            continue
        start = commit.start
        for line in commit.records.split(b"\n")[:-1]:
            yield Commit(start, start + len(line) + 1, Records(line + b"\n"), enclosed=False)
            start += len(line) + 1
