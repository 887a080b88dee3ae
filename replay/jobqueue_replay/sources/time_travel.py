"""Time travel: the queue at a time or a position. Where the history cannot tell, that is an error."""

from collections.abc import Iterator
from datetime import tzinfo

from jobqueue.errors import DamagedLogError, UnreadableError
from jobqueue.log.records import Records
from jobqueue.log.scanner import Commit, Scanner, base_end
from jobqueue_replay.sources.clock import ESTIMATE_NOTE, Clock
from jobqueue_replay.sources.generations import Generation, Generations
from jobqueue_replay.times import HOW_TO_WRITE_A_TIME, LogOffset, ReachedPosition, ReplayTarget, iso

_ONE_COLON = f"Two numbers with a colon are GENERATION:OFFSET. {HOW_TO_WRITE_A_TIME}"


def position_at(history: Generations, at: ReplayTarget, zone: tzinfo | None) -> ReachedPosition:
    return _at_offset(history, at) if isinstance(at, LogOffset) else _at_time(history, at, zone)


def _at_offset(history: Generations, target: LogOffset) -> ReachedPosition:
    if target.origin:
        target.require_queue(history.generation(history.newest).log.position(0), history.name)
    if target.generation not in history.numbers():
        known = ", ".join(map(str, history.numbers()))
        message = f"{history.name} does not have generation {target.generation}; it has {known}"
        raise UnreadableError(f"{message}. {_ONE_COLON}", code="history-gap")
    generation = history.generation(target.generation)
    if target.offset > generation.log.size or not generation.log.size:
        size = generation.whole().size
        raise UnreadableError(f"generation {target.generation} ends at offset {size}", code="after-history")
    # Part of a compacted queue is no moment in its history. Offset 0 stands for the generation's first state.
    first = base_end(generation.log)
    if 0 < target.offset < first:
        message = f"generation {target.generation} has its first state at position {target.generation}:{first}"
        raise UnreadableError(f"{message}. {_ONE_COLON}", code="before-history")
    return ReachedPosition(generation.log.position(max(target.offset, first)))


def _at_time(history: Generations, target: float, zone: tzinfo | None) -> ReachedPosition:
    newer: int | None = None  # a later generation, which began after the target or is too damaged to tell
    damage: BaseException | None = None
    earliest = target
    for number in reversed(history.numbers()):
        generation = history.generation(number)
        try:
            reached, following = _last_commit_by(generation, target, zone)
        except _UndecidedError as error:
            newer, damage = number, error.__cause__
            continue
        seen = generation.began_by or generation.log.modified
        began = reached.position.birth if number == 1 else min(following or seen, seen)
        if reached.time is None and target < began:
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
                    f"({reached}) and generation {newer}",
                    code="history-gap",
                )
        return reached
    raise damage or UnreadableError(
        f"{iso(target)} is before the oldest history in {history.name}, which starts at {iso(earliest)}",
        code="before-history",
    )


class _UndecidedError(Exception):
    """A generation is damaged before it tells any time."""


def _last_commit_by(generation: Generation, target: float, zone: tzinfo | None) -> tuple[ReachedPosition, float | None]:
    """The last boundary at or before the target, and the time of the commit after it, if there is one."""
    log, clock = generation.log, Clock(zone, generation.observed_times)
    offset, last_time, following = base_end(log), None, None
    try:
        for commit in _singly(Scanner(log, offset).commits() if log.size else iter(())):
            time = clock.time_of(commit)
            if time and time.seconds > target:
                following = time.seconds
                break
            offset, last_time = commit.end, time.seconds if time else last_time
    except DamagedLogError as error:
        if last_time is None:
            raise _UndecidedError from error
        raise
    if generation.fault and last_time is None and following is None:
        raise _UndecidedError from generation.fault
    estimated = not clock.saw_exact and clock.latest is not None
    warnings = list(filter(None, [ESTIMATE_NOTE if estimated else None, clock.zone_warning]))
    return ReachedPosition(log.position(offset), last_time, estimated, warnings), following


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
