"""Writing ``outcomes`` into a queue. Each function returns warnings."""

from collections.abc import Mapping
from dataclasses import replace

from jobqueue.classad import values
from jobqueue.log import records
from jobqueue.log.keys import Key
from jobqueue.model import lifecycle, review
from jobqueue.model.state import State
from jobqueue_tools.dagman.options import into_recovery
from jobqueue_tools.naming import naming
from jobqueue_tools.orphans import orphan_warnings
from jobqueue_tools.safety.missing_files import Lacks
from jobqueue_tools.safety.outcomes import UNVERIFIED, Hold, Outcomes

_BY = "jobqueue: "


def apply_outcomes(queue: State, outcomes: Outcomes, *, allow_overlap: bool) -> list[str]:
    """With ``allow_overlap``, a job that loses its claim may start while its old process still runs."""
    now = outcomes.time
    for key, (why, reason) in outcomes.held.items():
        changes = lifecycle.hold_for_review(job := queue.job(key), now, why, _BY + reason)
        if key in outcomes.ends:
            changes |= lifecycle.note_end(job, outcomes.ends[key])
        if key in outcomes.may_have_a_process:
            changes |= lifecycle.outwait_process(job, now)
        if allow_overlap:
            changes.pop(lifecycle.NOT_BEFORE, None)
        queue.apply(records.changes(key, changes))
    for key, first in () if allow_overlap else outcomes.making_again.items():
        queue.apply(records.changes(key, lifecycle.outwait_lost_jobs(queue.job(key), first, now)))
    for key in outcomes.recovering:
        queue.apply(records.changes(key, into_recovery(queue.job(key))))
    for key, starts in outcomes.unseen_starts.items():
        queue.apply(
            records.setting(key, review.UNSEEN_STARTS, values.encode(starts)) if starts > 0 else records.NOTHING
        )
    for key in (key for key in outcomes.held_unless_reconnected if not review.waits(queue.job(key))):
        reason = f"{_BY}it could not reconnect, and {UNVERIFIED}"
        queue.apply(records.changes(key, review.until_reconnected(queue.job(key), reason)))
    for key in outcomes.restarted:
        queue.apply(records.changes(key, lifecycle.requeue(queue.job(key), now, allow_overlap=allow_overlap)))
    queue.apply(records.joined(records.changes(key, lifecycle.try_to_reconnect(now)) for key in outcomes.renewed))
    warnings = _pause(queue, outcomes.paused) + apply_lacks(queue, outcomes.lacks, now)
    ended = {key for key, hold in outcomes.held.items() if hold.why is review.Why.FINISHED}
    return warnings + orphan_warnings(map(queue.job, (outcomes.all_held | outcomes.restarted) - ended))


def hold_also(queue: State, outcomes: Outcomes, jobs: list[Key], hold: Hold) -> Outcomes:
    """Hold more jobs, for a cause that only the destination's own queue shows."""
    more = dict.fromkeys((key for key in jobs if key not in outcomes.held), hold)
    for key in more:
        queue.apply(
            records.changes(key, lifecycle.hold_for_review(queue.job(key), outcomes.time, hold.why, _BY + hold.reason))
        )
    return replace(outcomes, held={**outcomes.held, **more})


def apply_lacks(queue: State, lacks: Lacks, now: int) -> list[str]:
    for key, reason in lacks.held.items():
        queue.apply(
            records.changes(key, lifecycle.hold_for_review(queue.job(key), now, review.Why.MISSING_FILES, _BY + reason))
        )
    return _pause(queue, lacks.paused)


def _pause(queue: State, reasons: Mapping[Key, str]) -> list[str]:
    for cluster, reason in reasons.items():
        queue.apply(records.changes(cluster, lifecycle.pause_factory(_BY + reason)))
    return [naming("factory ", [cluster], f" is paused: {reason}") for cluster, reason in reasons.items()]
