"""What has become of the primary, by its follower's heartbeat."""

import time

from jobqueue.arguments import argument
from jobqueue.errors import InUseError, RefusedError
from jobqueue.spool.liveness import Activity
from jobqueue_replay.repository.lock import lock_of_timeline
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import SILENCE_SECONDS, Timeline
from jobqueue_replay.times import format_duration
from jobqueue_tools.mirroring.record import Record

_LAST_FILES_SECONDS = 30  # for a follower to save the files of a schedd that has stopped
_FIRST_BACKUP_SECONDS = 120


def require_source_down(record: Record, *, assumed: bool) -> tuple[Timeline, bool]:
    """The timeline that may be succeeded, and whether nothing can have happened since its end.

    A fresh heartbeat may be the last one, so this waits for the next, or for the silence.
    """
    began, first_beat = time.monotonic(), None
    while True:
        repository = Repository.open(record.repository)
        last, now = repository.timelines[-1], time.time()
        is_backing_up = lock_of_timeline(repository.vault, last.number).holder() is not None
        _require_not_just_promoted(last, assumed=assumed, is_backing_up=is_backing_up)
        if not (head := last.head):
            break
        if head.shows_clean_stop(now):
            return last, head.proves_clean_stop(now)
        first_beat, waited = first_beat or head.beat, time.monotonic() - began
        if head.beat != first_beat and head.schedd is Activity.RUNNING:
            raise InUseError(
                f"the schedd on {last.owner.writer} is running, and its follower is alive. Stop that schedd first",
                code="source-running",
            )
        is_heard = head.beat != first_beat or (waited < SILENCE_SECONDS and _is_fresh(head.beat, record, now))
        if not (is_backing_up and is_heard) or head.schedd is Activity.UNKNOWN or waited > _LAST_FILES_SECONDS:
            break
        time.sleep(0.2)
    if not assumed:
        seen = (
            f"{format_duration(max(now - head.beat, 0))} ago its state was {head.schedd}"
            if head and head.beat
            else "it has left no word"
        )
        raise RefusedError(
            f"it is not known whether the schedd on {last.owner.writer} is down: {seen}. If both run, they take the "
            f"jobs from each other. Make sure of it, and give {argument('assume_source_down', True)}",
            code="source-unknown",
        )
    return last, False


def _is_fresh(beat: float, record: Record, now: float) -> bool:
    """The standby's own sighting of it does not depend on the other host's clock."""
    heard = record.heard_at if beat == record.beat else now if record.heard_at > now - SILENCE_SECONDS else 0
    return now - max(beat, heard) < SILENCE_SECONDS


def _require_not_just_promoted(last: Timeline, *, assumed: bool, is_backing_up: bool) -> None:
    """Its schedd may be about to start."""
    position = last.head.position if last.head else None
    is_unused = position is None or (is_backing_up and position == last.owner.promoted_at)
    age = time.time() - last.owner.time
    if is_unused and not (assumed and age > _FIRST_BACKUP_SECONDS):
        raise InUseError(
            f"{last.owner.writer} took the queue over {format_duration(max(age, 0))} ago, as timeline {last.number}. "
            f"If it is lost too, {argument('assume_source_down', True)} counts once that is two minutes ago",
            code="superseded",
        )
