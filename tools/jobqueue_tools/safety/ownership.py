"""May this copy of the queue start, or be used in some other way? At most one copy may ever start.

Every command asks here. Nothing here does I/O, or compares two hosts' clocks. An answer is None for yes, or an error
with the reason and a remedy.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from jobqueue.arguments import argument
from jobqueue.errors import InUseError, JobQueueError, RefusedError, UnreadableError
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.liveness import Activity
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.times import iso
from jobqueue_tools.safety.facts import Facts, Life, LogFacts, Other, RepositoryFacts, TimelineFacts, Watch

SILENCE_SECONDS = 15  # three of a follower's heartbeats
LAST_FILES_SECONDS = 30  # for a follower to save the files of a schedd that has stopped
FIRST_BACKUP_SECONDS = 120  # for a promoted spool's schedd and follower to come up


class Use(Enum):
    START = auto()
    INDEX = auto()  # to speak for its access point in a fleet's index
    EDIT = auto()
    BACK_UP = auto()
    RESTORE_FROM = auto()  # so that the new copy can start
    RESTORE_INTO = auto()
    MERGE_INTO = auto()
    MIGRATE = auto()
    MERGE_FROM = auto()  # without taking the jobs out of it
    GIVE = auto()  # its jobs to another spool
    UNFENCE = auto()
    TAKE_BACK = auto()  # the queue, which another copy has had
    STAND_BY = auto()
    PROMOTE = auto()


# The fences behind which each use is allowed. Behind any but an administrator's own, this is not the copy that counts.
_ALLOWED_BEHIND: dict[Use, Collection[Kind]] = {
    Use.START: (),
    Use.INDEX: (),
    Use.EDIT: {Kind.MANUAL, Kind.COPY},
    Use.BACK_UP: set(Kind) - {Kind.STANDBY},
    Use.RESTORE_FROM: set(Kind),
    Use.RESTORE_INTO: {Kind.COPY},
    Use.MERGE_INTO: {Kind.MANUAL, Kind.TAKING},
    Use.MIGRATE: {Kind.MANUAL},
    Use.MERGE_FROM: {Kind.MANUAL, Kind.SUPERSEDED, Kind.STANDBY, Kind.COPY},
    Use.GIVE: {Kind.MANUAL},
    Use.UNFENCE: set(Kind) - {Kind.STANDBY},
    Use.TAKE_BACK: set(Kind) - {Kind.STANDBY},
    Use.STAND_BY: set(Kind),
    Use.PROMOTE: {Kind.STANDBY},
}
# A second attempt may pass the fence that the first put up, if the jobs go to the same place.
_OWN_FENCE = {Use.MIGRATE: Kind.MOVED, Use.GIVE: Kind.GIVING}


class Overrides(NamedTuple):
    """What a person has vouched for."""

    supersede: bool = False
    assume_source_down: bool = False
    allow_unreachable: bool = False
    retire_source: bool = False
    is_automatic: bool = False  # then it is no person who assumes that the source is down


_NONE = Overrides()


class ShutOutError(RefusedError):
    """This copy must not start, now or later. A guard or follower that finds that out puts ``fence`` up."""

    def __init__(self, message: str, code: str, fence: Fence) -> None:
        super().__init__(message, code=code)
        self.fence = fence


def require(use: Use, facts: Facts, overrides: Overrides = _NONE) -> None:
    if refusal := why_not(use, facts, overrides):
        raise refusal from facts.unreachable


def why_not(use: Use, facts: Facts, overrides: Overrides = _NONE) -> JobQueueError | None:
    if refusal := _by_its_fence(use, facts):
        return refusal
    rule = _BY_THE_OTHER_COPIES.get(use)
    return rule(facts, overrides) if rule else None


def _by_its_fence(use: Use, facts: Facts) -> JobQueueError | None:
    if not (fence := facts.fence) or fence.kind in _ALLOWED_BEHIND[use]:
        return None
    if fence.kind is _OWN_FENCE.get(use) and fence.went_to == facts.going_to:
        return None
    if use is Use.INDEX:
        return RefusedError(f"{fence.notice(facts.directory)}. It is indexed once that is lifted", code="fenced")
    return fence.refusal(facts.directory)


# Starting a schedd


def _why_not_start(facts: Facts, overrides: Overrides) -> JobQueueError | None:
    if facts.unreachable and not overrides.allow_unreachable:
        return RepositoryUnavailableError(
            f"{facts.unreachable}. So it is not known whether another spool has taken over; "
            f"{argument('allow_unreachable', True)} starts the schedd all the same"
        )
    if facts.repository and not facts.log:  # a fence would be in the way of the restore
        message = f"{facts.directory} has no log, and {facts.repository.location} has a queue. Restore that"
        return RefusedError(message, code="missing-log")
    if facts.repository and facts.log and (fence := _fence_due(facts.log, facts.repository)):
        return ShutOutError(str(fence.refusal(facts.directory)), "fenced", fence)
    return None


def _fence_due(log: LogFacts, repository: RepositoryFacts) -> Fence | None:
    """A spool that does not have the repository's last timeline must be fenced."""
    last, location = repository.timelines[-1], repository.location
    if not log.is_same_queue:
        return Fence(Kind.MANUAL, f"it holds another queue than {location}")
    is_unknown = all(log.copy.mark != timeline.writer.mark for timeline in repository.timelines)
    if is_unknown and log.copy.mark and log.generation > (repository.position or (inf,))[0]:
        if str(log.copy) == str(last.writer):  # it was restored where it was, which makes no second copy
            return None
        reason = (
            f"it is a newer copy of the queue than {last.writer}, which had timeline {last.number} of "
            f"{location} when this fence was put up. It had no backup yet, or the repository was put back. "
            "If this is the copy that counts, back it up and unfence it"
        )
        return Fence(Kind.MANUAL, reason)
    if not log.copy.could_be(last.writer) or last.began_with == "merge":
        return superseded(location, last).fence
    if log.continues is False:
        return Fence(Kind.MANUAL, f"its log is older than the one in {location}, or differs from it")
    return None


# Writing to a repository, which makes a copy the one that counts


def _why_not_back_up(facts: Facts, overrides: Overrides) -> JobQueueError | None:
    if facts.fence and facts.fence.kind is Kind.COPY and not overrides.supersede:
        return RefusedError(f"{facts.fence.notice(facts.directory)}. Unfence it first", code="fenced")
    if not (repository := facts.repository) or not (log := facts.log):
        return None
    if not log.is_same_queue:
        return other_queue(repository.location, log.name)
    if overrides.supersede or has_last_timeline(log, repository, overrides):
        return None
    *earlier, last = repository.timelines
    is_restored = log.copy.mark != last.writer.mark
    if any(log.copy.could_be(one.writer) or (is_restored and log.copy.mark == one.writer.mark) for one in earlier):
        return superseded(repository.location, last)
    if repository.backed_up_by and (repository.is_backed_up_from_here or (facts.watch and facts.watch.has_beaten)):
        return InUseError(
            f"another copy of this queue, {last.writer}, is being backed up to {repository.location} "
            f"({repository.backed_up_by}). Stop that, and its schedd, first",
            code="locked",
        )
    if not (is_restored and log.copy.mark) and not log.continues:
        return diverged(log.name)
    is_behind = not repository.position or not log.copied_from or repository.position > log.copied_from
    if is_restored and is_behind and (log.copy.host, log.copy.path) != (last.writer.host, last.writer.path):
        return RefusedError(
            f"{last.writer} may have changed the queue since this copy was made of it. If a schedd runs on both, jobs "
            f"run twice. If this is the copy that counts, give {argument('supersede', True)}",
            code="log-diverged",
        )
    return None


def has_last_timeline(log: LogFacts, repository: RepositoryFacts, overrides: Overrides) -> bool:
    """If not, a backup of this copy starts a new one."""
    writer = repository.timelines[-1].writer
    if repository.timelines[-1].began_with == "merge":
        return False
    if log.copy.is_in_place_of(writer):
        # A log that was cut or edited keeps its timeline, and each round of the backup refuses it.
        return log.continues is not False or not (overrides.supersede or repository.is_version_1)
    # Version 1 did not record enough to tell one copy from another.
    could_be = log.copy.could_be(writer) or (repository.is_version_1 and not log.copy.mark)
    return could_be and bool(log.continues)


def superseded(location: str, later: TimelineFacts) -> ShutOutError:
    has = "has its jobs, by" if later.began_with == "merge" else "has"
    reason = f"since {iso(int(later.since))}, {later.writer} {has} timeline {later.number} of {location}"
    message = (
        f"this copy of the queue has been superseded: {reason}. If a schedd runs on both, jobs run twice. "
        f"If this is the copy that counts, back it up with {argument('supersede', True)}"
    )
    return ShutOutError(message, "superseded", Fence(Kind.SUPERSEDED, reason, went_to=str(later.writer)))


def other_queue(location: str, log: str) -> RefusedError:
    return RefusedError(
        f"{location} holds another queue than {log}. If the schedd started on an empty log, "
        "restore; for a new queue, use a new repository",
        code="other-queue",
    )


def diverged(log: str) -> UnreadableError:
    return UnreadableError(
        f"{log} does not continue what the repository holds: it was cut or edited, or is an older or another "
        "copy. The backup stays as it is. Restore from it, or, if this log is the one that counts, give "
        f"{argument('supersede', True)}",
        code="log-diverged",
    )


# Standing by, and taking over


def _why_not_stand_by(facts: Facts, _: Overrides) -> JobQueueError | None:
    if facts.log and facts.repository and facts.log.copy.could_be(facts.repository.timelines[-1].writer):
        message = f"{facts.directory} is the primary of {facts.repository.location}. Promote another spool first"
        return RefusedError(message, code="is-primary")
    return None


def _why_not_promote(facts: Facts, overrides: Overrides) -> JobQueueError | None:
    assume = argument("assume_source_down", True)
    unstoppable = [other for other in facts.others if not (other.is_a_store and other.can_be_fenced)]
    in_the_way = replace(facts, others=unstoppable) if overrides.assume_source_down else facts
    if refusal := _beside_a_running_schedd(in_the_way):
        return refusal
    if not (repository := facts.repository) or not (watch := facts.watch):
        if overrides.assume_source_down and overrides.allow_unreachable:
            return None
        flags = f"{assume} {argument('allow_unreachable', True)}"
        return RepositoryUnavailableError(f"{facts.unreachable}. To go on from what the standby has, give {flags}")
    last = repository.timelines[-1]
    if last.writer.mark == facts.mark or last.began_with == "merge":  # an earlier attempt got this far, or none has it
        return None
    is_a_persons_word = overrides.assume_source_down and not overrides.is_automatic
    # A promoted spool starts behind its guard, but one that the queue was moved to may have neither guard nor backup.
    may_be_passed = is_a_persons_word if last.began_with == "transfer" else overrides.assume_source_down
    if repository.is_unused and not (may_be_passed and watch.silence > FIRST_BACKUP_SECONDS):
        return InUseError(
            f"{last.writer} has taken the queue over, as timeline {last.number}, and has not been backed up yet. If it "
            f"is lost too, {assume} counts once this standby has seen no sign of it for two minutes",
            code="superseded",
        )
    if later := _first(facts.others, lambda other: other.is_later and not is_a_persons_word):
        return InUseError(
            f"the queue has been moved to {later.name}. If that is lost, give {assume}", code="superseded"
        )
    is_seen_down = facts.others and all(other.life in (Life.STOPPED, Life.FENCED) for other in facts.others)
    if is_seen_down or overrides.assume_source_down:
        return None
    seen = f"its state was last {repository.heartbeat.schedd}" if repository.heartbeat else "it has left no word"
    return RefusedError(
        f"it is not known whether the schedd on {last.writer} is down: {seen}. If both run, they take the "
        f"jobs from each other. Make sure of it, and give {assume}",
        code="source-unknown",
    )


def beat_of(repository: RepositoryFacts) -> float:
    """It changes with each heartbeat, and with each new timeline."""
    return repository.heartbeat.beat if repository.heartbeat else -repository.timelines[-1].number


def must_watch_longer(repository: RepositoryFacts, watch: Watch) -> bool:
    """A heartbeat may be the last one, so only the next, or the silence, tells whether its writer lives."""
    if (
        not (heartbeat := repository.heartbeat)
        or not repository.backed_up_by
        or (heartbeat.is_final and heartbeat.is_guarded)
    ):
        return False
    if not watch.has_beaten and not (repository.is_backed_up_from_here and heartbeat.schedd is not Activity.RUNNING):
        return watch.silence < SILENCE_SECONDS
    is_saving_last_files = heartbeat.schedd.is_stopped and not heartbeat.is_final
    return is_saving_last_files and watch.silence < SILENCE_SECONDS and watch.seconds <= LAST_FILES_SECONDS


def as_heard(repository: RepositoryFacts, watch: Watch, end: tuple[int, int] | None) -> Other | None:
    """The owner of the last timeline, for a copy that ends at ``end``. After a merge, there is none."""
    last, heartbeat = repository.timelines[-1], repository.heartbeat
    if last.began_with == "merge":
        return None
    life, is_final = Life.TOOK_OVER if repository.is_unused else Life.SILENT, bool(heartbeat and heartbeat.is_final)
    if heartbeat and (watch.has_beaten or repository.is_backed_up_from_here):
        # A follower that lives may be cut off from the repository, and then its last word is old.
        is_running = heartbeat.schedd is Activity.RUNNING and watch.has_beaten
        life = Life.RUNNING if is_running else Life.STOPPED if is_final else Life.HOST_UP
    elif heartbeat and is_final and heartbeat.schedd is Activity.FENCED and heartbeat.is_known_to_spool:
        life = Life.FENCED
    elif heartbeat and is_final and heartbeat.is_guarded:
        life = Life.STOPPED
    is_vouched_for = life in (Life.STOPPED, Life.FENCED)
    is_unchanged = (is_vouched_for or None) if is_final and repository.position == end else False
    return Other(str(last.writer), life, is_unchanged=is_unchanged, is_vouched_for=is_vouched_for)


def require_as_watched(watched: RepositoryFacts, now: RepositoryFacts) -> None:
    """A promotion may have waited for the standby's lock since it watched the primary."""
    before, after, last = watched.heartbeat, now.heartbeat, now.timelines[-1]
    has_changed = before and after and after.schedd is not before.schedd and not after.is_final
    if last.number != watched.timelines[-1].number or has_changed:
        raise RefusedError(f"{last.writer} has just taken the queue up; look again", code="superseded")


# Making another copy the one that counts. The others are then shut out: by a timeline, and on this host by a fence.

_LIVING = (Life.RUNNING, Life.STOPPED, Life.HOST_UP, Life.TOOK_OVER)


def lives_elsewhere(facts: Facts, overrides: Overrides) -> Other | None:
    """If the queue is known to, a restored copy comes out fenced. A person can have it take over instead."""
    if overrides.retire_source:
        return None
    return _first(facts.others, lambda other: other.life in _LIVING or (other.is_here and not other.can_be_fenced))


def _why_not_restore(facts: Facts, overrides: Overrides) -> JobQueueError | None:
    # A fence would stop the shadows of a schedd that has the spool over NFS, where no process of it can be seen.
    if facts.has_address and not facts.fence and not (overrides.assume_source_down or overrides.retire_source):
        return InUseError(
            f"{facts.directory} has a .schedd_address, and no schedd is visible. If none can be using it, give "
            f"{argument('assume_stopped', True)}, which also fences it. For a fenced copy, give {_keep_source()}",
            code="maybe-running",
        )
    return _beside_a_running_schedd(facts) or _without_the_repository(facts, overrides)


def _why_not_give(facts: Facts, overrides: Overrides) -> JobQueueError | None:
    if later := _first(facts.others, lambda other: other.is_later or other.life in _LIVING):
        return _beside_a_running_schedd(facts) or RefusedError(
            f"{facts.directory} is not the copy of its queue that counts: that is {later.name}. If it should be, back "
            f"it up with {argument('supersede', True)}",
            code="superseded",
        )
    return _without_the_repository(facts, overrides)


def _why_not_merge_a_copy(facts: Facts, overrides: Overrides) -> JobQueueError | None:
    if refusal := _beside_a_running_schedd(facts):
        return refusal
    for other in facts.others:
        lives = f"this queue lives at {other.name}, and its jobs would run twice"
        if other.is_here and other.can_be_fenced and other.life is Life.STOPPED:
            return RefusedError(f"{lives}. Merge from that spool, and let it give them up", code="lives-elsewhere")
        is_out_of_reach = other.life in _LIVING or (other.is_here and not other.can_be_fenced)
        if is_out_of_reach and not overrides.assume_source_down:
            way_out = f"If no schedd will ever start there again, give {argument('assume_source_down', True)}"
            return RefusedError(f"{lives}. {way_out}", code="lives-elsewhere")
    return _without_the_repository(facts, overrides)


def _why_not_take_back(facts: Facts, overrides: Overrides) -> JobQueueError | None:
    if refusal := _beside_a_running_schedd(facts):
        return refusal
    if other := _first(
        facts.others, lambda other: other.is_here and other.can_be_fenced and other.life is Life.STOPPED
    ):
        message = f"the queue lives at {other.name}, and its jobs would run twice. Run `jobqueue fence` on that first"
        return RefusedError(message, code="lives-elsewhere")
    unseen = _first(
        facts.others, lambda other: not (other.life is Life.FENCED or (other.is_here and other.can_be_fenced))
    )
    if (unseen or not facts.others) and not overrides.assume_source_down:
        name = unseen.name if unseen else facts.fence and facts.fence.went_to
        return RefusedError(
            f"the queue went on at {name or 'another spool'}, and it is not known that no schedd will start there. "
            f"Fence that, or make sure of it in another way, and give {argument('assume_source_down', True)}",
            code="source-unknown",
        )
    return _without_the_repository(facts, overrides)


def _beside_a_running_schedd(facts: Facts) -> JobQueueError | None:
    if running := _first(facts.others, lambda other: other.life is Life.RUNNING):
        what = "store" if running.is_a_store else "schedd"
        message = f"a {what} is running with this queue: {running.name}. Stop it first"
        return InUseError(message, code="source-running")
    return None


def _without_the_repository(facts: Facts, overrides: Overrides) -> JobQueueError | None:
    if not facts.unreachable or overrides.allow_unreachable:
        return None
    return RepositoryUnavailableError(
        f"{facts.unreachable}. This queue is backed up there, so a standby or a restore could undo what is done now. "
        f"To go on without telling it, give {argument('allow_unreachable', True)}"
    )


def _first(others: Collection[Other], is_it: Callable[[Other], object]) -> Other | None:
    return next(filter(is_it, others), None)


def _keep_source() -> str:
    return argument("retire_source", False)


_BY_THE_OTHER_COPIES: dict[Use, Callable[[Facts, Overrides], JobQueueError | None]] = {
    Use.START: _why_not_start,
    Use.BACK_UP: _why_not_back_up,
    Use.STAND_BY: _why_not_stand_by,
    Use.PROMOTE: _why_not_promote,
    Use.RESTORE_FROM: _why_not_restore,
    Use.MIGRATE: _why_not_give,
    Use.GIVE: _why_not_give,
    Use.MERGE_FROM: _why_not_merge_a_copy,
    Use.MERGE_INTO: _without_the_repository,
    Use.UNFENCE: _without_the_repository,
    Use.TAKE_BACK: _why_not_take_back,
}


class Role(Enum):
    PRIMARY = auto()
    STANDBY = auto()


def role_of(facts: Facts, place: str) -> Role | JobQueueError:
    """What a protected host is, or why it can be neither. ``place`` is its spool's name, HOST:PATH."""
    if facts.fence and facts.fence.kind in (Kind.STANDBY, Kind.SUPERSEDED):
        return Role.STANDBY
    if facts.fence:  # behind an administrator's own fence, the backup goes on, and records it
        return (
            Role.PRIMARY if facts.fence.kind is Kind.MANUAL and facts.has_log else facts.fence.refusal(facts.directory)
        )
    if facts.unreachable:
        return facts.unreachable
    if facts.log and facts.log.is_same_queue:
        return Role.PRIMARY  # if it is superseded, its follower finds that, and fences it
    was_primary = facts.repository and str(facts.repository.timelines[-1].writer) == place
    return (was_primary and _why_not_start(facts, _NONE)) or Role.STANDBY


# What else follows from a fence


def is_given_up(facts: Facts) -> bool:
    """Has jobqueue fenced it, for a reason of its own? Then no other fence replaces that one."""
    return facts.fence is not None and facts.fence.kind is not Kind.MANUAL


def has_left(facts: Facts) -> bool:
    """Is the queue another copy's? Then this one starts again only by taking it over."""
    return facts.fence is not None and facts.fence.kind in (Kind.MOVED, Kind.SUPERSEDED, Kind.STANDBY, Kind.COPY)


def has_moved_away(facts: Facts) -> bool:
    return not facts.has_log and facts.fence is not None and facts.fence.kind is Kind.MOVED
