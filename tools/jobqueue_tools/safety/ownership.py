"""May this copy of the queue start, or be used in some other way? At most one copy may ever start.

Every command asks here, and nothing here does I/O. An answer is None for yes, or an error with the reason and a remedy.
"""

from collections.abc import Callable, Collection
from enum import Enum, auto
from typing import NamedTuple

from jobqueue.arguments import argument
from jobqueue.errors import InUseError, JobQueueError, RefusedError, UnreadableError
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.liveness import Activity
from jobqueue_replay.heartbeat import Heartbeat
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.times import format_duration, iso
from jobqueue_tools.safety.facts import Facts, LogFacts, RepositoryFacts, TimelineFacts, Watch

CLEAN_STOP_SECONDS = 600  # after that, a schedd may have been started again with nobody there to say so
SILENCE_SECONDS = 15  # three of a follower's heartbeats
LAST_FILES_SECONDS = 30  # for a follower to save the files of a schedd that has stopped
FIRST_BACKUP_SECONDS = 120  # for a promoted spool's schedd and follower to come up


class Use(Enum):
    START = auto()
    INDEX = auto()  # to speak for its access point in a fleet's index
    EDIT = auto()
    BACK_UP = auto()
    RESTORE_INTO = auto()
    MERGE_INTO = auto()
    MIGRATE = auto()
    MERGE_FROM = auto()  # and keep its jobs
    GIVE = auto()  # its jobs to another spool
    UNFENCE = auto()
    STAND_BY = auto()
    PROMOTE = auto()


# The fences behind which each use is allowed. Behind any but an administrator's own, this is not the copy that counts.
_ALLOWED_BEHIND: dict[Use, Collection[Kind]] = {
    Use.START: (),
    Use.INDEX: (),
    Use.EDIT: {Kind.MANUAL},
    Use.BACK_UP: set(Kind) - {Kind.STANDBY},
    Use.RESTORE_INTO: (),
    Use.MERGE_INTO: {Kind.MANUAL, Kind.TAKING},
    Use.MIGRATE: {Kind.MANUAL},
    Use.MERGE_FROM: {Kind.MANUAL, Kind.SUPERSEDED, Kind.STANDBY},
    Use.GIVE: {Kind.MANUAL, Kind.SUPERSEDED},
    Use.UNFENCE: set(Kind) - {Kind.STANDBY},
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
    rule = _BY_THE_REPOSITORY.get(use)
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
    if facts.repository and (fence := _fence_due(facts.log, facts.repository)):
        return ShutOutError(str(fence.refusal(facts.directory)), "fenced", fence)
    return None


def _fence_due(log: LogFacts | None, repository: RepositoryFacts) -> Fence | None:
    """A spool that does not have the repository's last timeline must be fenced."""
    last, location = repository.timelines[-1], repository.location
    if not log:
        return Fence(Kind.MANUAL, f"it has no log, and {location} has a queue. Restore that")
    if not log.is_same_queue:
        return Fence(Kind.MANUAL, f"it holds another queue than {location}")
    is_unknown = all(log.copy.mark != timeline.writer.mark for timeline in repository.timelines)
    if is_unknown and log.copy.mark and log.copied_at > last.since:
        reason = (
            f"it is a newer copy of the queue than {last.writer}, which had timeline {last.number} of "
            f"{location} when this fence was put up. It had no backup yet, or the repository was put back. "
            "If this is the copy that counts, back it up and unfence it"
        )
        return Fence(Kind.MANUAL, reason)
    if not log.copy.could_be(last.writer):
        return superseded(location, last).fence
    if log.continues is False:
        return Fence(Kind.MANUAL, f"its log is older than the one in {location}, or differs from it")
    return None


# Writing to a repository, which makes a copy the one that counts


def _why_not_back_up(facts: Facts, overrides: Overrides) -> JobQueueError | None:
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
    if repository.backed_up_by:
        return InUseError(
            f"another copy of this queue, {last.writer}, is being backed up to {repository.location} "
            f"({repository.backed_up_by}). Stop that, and its schedd, first",
            code="locked",
        )
    if not (is_restored and log.copy.mark) and not log.continues:
        return diverged(log.name)
    if is_restored and repository.log_modified > log.copied_at:
        return RefusedError(
            f"{last.writer} has changed the queue since this copy was made of it, last at "
            f"{iso(int(repository.log_modified))}. If a schedd runs on both, jobs run twice. If this is the copy that "
            f"counts, give {argument('supersede', True)}",
            code="log-diverged",
        )
    return None


def has_last_timeline(log: LogFacts, repository: RepositoryFacts, overrides: Overrides) -> bool:
    """If not, a backup of this copy starts a new one."""
    writer = repository.timelines[-1].writer
    if log.copy.is_in_place_of(writer):
        # A log that was cut or edited keeps its timeline, and each round of the backup refuses it.
        return log.continues is not False or not (overrides.supersede or repository.is_version_1)
    # Version 1 did not record enough to tell one copy from another.
    could_be = log.copy.could_be(writer) or (repository.is_version_1 and not log.copy.mark)
    return could_be and bool(log.continues)


def superseded(location: str, later: TimelineFacts) -> ShutOutError:
    reason = f"since {iso(int(later.since))}, {later.writer} has timeline {later.number} of {location}"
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
    if not (repository := facts.repository) or not (watch := facts.watch):
        if overrides.assume_source_down and overrides.allow_unreachable:
            return None
        flags = f"{assume} {argument('allow_unreachable', True)}"
        return RepositoryUnavailableError(f"{facts.unreachable}. To go on from what the standby has, give {flags}")
    last, heartbeat = repository.timelines[-1], repository.heartbeat
    if last.writer.mark == watch.mark:  # an earlier attempt got this far
        return None
    age = watch.now - last.since
    if repository.is_unused and not (overrides.assume_source_down and age > FIRST_BACKUP_SECONDS):
        return InUseError(
            f"{last.writer} took the queue over {format_duration(max(age, 0))} ago, as timeline {last.number}. "
            f"If it is lost too, {assume} counts once that is two minutes ago",
            code="superseded",
        )
    if _shows_clean_stop(heartbeat, watch.now):
        return None
    if heartbeat and watch.has_beaten and heartbeat.schedd is Activity.RUNNING:
        message = f"the schedd on {last.writer} is running, and its follower is alive. Stop that schedd first"
        return InUseError(message, code="source-running")
    if overrides.assume_source_down:
        return None
    seen = "it has left no word"
    if heartbeat and heartbeat.time:
        seen = f"{format_duration(max(watch.now - heartbeat.time, 0))} ago its state was {heartbeat.schedd}"
    return RefusedError(
        f"it is not known whether the schedd on {last.writer} is down: {seen}. If both run, they take the "
        f"jobs from each other. Make sure of it, and give {assume}",
        code="source-unknown",
    )


def must_watch_longer(facts: Facts, overrides: Overrides) -> bool:
    """A fresh heartbeat may be the last one, so a promotion waits for the next, or for the silence."""
    repository, watch = facts.repository, facts.watch
    if not repository or not watch or not (heartbeat := repository.heartbeat) or not repository.backed_up_by:
        return False
    if isinstance(_why_not_promote(facts, overrides), InUseError) or repository.timelines[-1].writer.mark == watch.mark:
        return False
    is_stopping_or_running = heartbeat.schedd is not Activity.UNKNOWN and not _shows_clean_stop(heartbeat, watch.now)
    return is_stopping_or_running and _is_heard(heartbeat, watch) and watch.seconds <= LAST_FILES_SECONDS


def require_as_watched(watched: RepositoryFacts, now: RepositoryFacts) -> None:
    """A promotion may have waited for the standby's lock since it watched the primary."""
    before, after, last = watched.heartbeat, now.heartbeat, now.timelines[-1]
    has_changed = before and after and after.schedd is not before.schedd and not after.is_final
    if last.number != watched.timelines[-1].number or has_changed:
        raise RefusedError(f"{last.writer} has just taken the queue up; look again", code="superseded")


def _is_heard(heartbeat: Heartbeat, watch: Watch) -> bool:
    is_fresh = watch.now - max(heartbeat.time, watch.heard_at) < SILENCE_SECONDS
    return watch.has_beaten or (is_fresh and watch.seconds < SILENCE_SECONDS)


def _shows_clean_stop(heartbeat: Heartbeat | None, now: float) -> bool:
    if not heartbeat or not heartbeat.is_final or heartbeat.trouble:
        return False
    return heartbeat.schedd is Activity.FENCED or now - heartbeat.time < CLEAN_STOP_SECONDS


def proves_clean_stop(heartbeat: Heartbeat | None, now: float) -> bool:
    """A fence has kept the schedd from starting again, or a follower would have seen it start."""
    if not heartbeat or not _shows_clean_stop(heartbeat, now):
        return False
    return heartbeat.schedd is Activity.FENCED or (heartbeat.is_following and now - heartbeat.time < SILENCE_SECONDS)


_BY_THE_REPOSITORY: dict[Use, Callable[[Facts, Overrides], JobQueueError | None]] = {
    Use.START: _why_not_start,
    Use.BACK_UP: _why_not_back_up,
    Use.STAND_BY: _why_not_stand_by,
    Use.PROMOTE: _why_not_promote,
}


# What else follows from a fence


def is_given_up(facts: Facts) -> bool:
    """Has jobqueue fenced it, for a reason of its own? Then no other fence replaces that one."""
    return facts.fence is not None and facts.fence.kind is not Kind.MANUAL


def has_moved_away(facts: Facts) -> bool:
    return not facts.has_log and facts.fence is not None and facts.fence.kind is Kind.MOVED


def may_be_behind(facts: Facts, *, is_sent_away: bool) -> bool:
    """May a stopped spool be a copy of a queue that has gone on?

    No evidence is sought for jobs that are sent to another host, so there a person's ``assume_stopped`` counts.
    """
    is_standby = facts.fence is not None and facts.fence.kind is Kind.STANDBY
    return is_standby or (facts.has_address and not is_sent_away)
