"""A ``backup`` beside the spool's follower, which has the lock. It waits until that has saved what is there now."""

import time

from jobqueue.errors import JobQueueError
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository.lock import lock_of_timeline
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import Copy, Timeline

_SILENCE_SECONDS = 30


def saved_by_follower(spool: Spool, location: str) -> Timeline | None:
    """None if no follower of this spool is at work on this host, or it ends meanwhile. Its clock is ours."""
    began = time.time()
    with spool.open_log() as log:
        copy = Copy.of(spool, log)
    while True:
        last = (repository := Repository.open(location)).all_timelines[-1]
        head, holder = last.head, lock_of_timeline(repository.vault, last.number).holder()
        if not (head and head.following and holder and holder.is_here and copy.could_be(last.owner.writer)):
            return None
        if head.trouble:
            raise JobQueueError(f"this spool's follower (pid {holder.pid}) is stuck: {head.trouble}", code="locked")
        if head.position and min(head.time, head.files_time) >= began:
            return last
        if time.time() > max(head.beat, began) + _SILENCE_SECONDS:
            raise JobQueueError(f"this spool's follower (pid {holder.pid}) has stopped working", code="locked")
        time.sleep(0.5)
