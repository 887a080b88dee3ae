"""What one job's event log shows of the time since a copy.

Proof rests on counts. A time can only add suspicion, since a log names no zone, and summer time begins and ends.
"""

from enum import IntEnum
from typing import NamedTuple

from jobqueue.model import codes, kinds, review
from jobqueue.model.table import JobTable
from jobqueue_tools.users_files.event_logs import Seen

_ZONE_STEP, _WIDEST_ZONES = 900, 26 * 3600
_SUBMITTING_SECONDS = 120


class Shown(IntEnum):
    """Of a job's two logs, the one that shows the higher counts."""

    NOTHING = 0
    NO_END = 1  # its schedd saw no end of a run on a slot, which may have ended all the same
    STAYED = 2  # a waiting job has not started, or one that runs on this host has not finished
    HELD = 3
    STARTED = 4
    FINISHED = 5


class Known(NamedTuple):
    """What the copy says of a job."""

    status: int | None
    universe: int | None
    hosts: int | None
    entered: int | None
    queued: int | None
    materialized: int | None
    starts: int | None
    unseen_starts: int | None
    shadows: int | None
    run_began: int | None


_KNOWN = "JobStatus JobUniverse CurrentHosts EnteredCurrentStatus QDate JobMaterializeDate NumJobStarts".split()
_KNOWN += [review.UNSEEN_STARTS, "JobRunCount", "JobCurrentStartDate"]


def known_of(jobs: JobTable) -> list[Known]:
    return list(map(Known._make, zip(*jobs.integers(*_KNOWN), strict=True)))


def shown_by(seen: Seen, job: Known, *, is_whole: bool, is_run_elsewhere: bool, was_brought_back: bool) -> Shown:
    if seen.is_mixed or (shift := _zone_shift(job, seen)) is None:
        return Shown.NOTHING  # the events may be another job's
    # Without its submission, the log was cut or replaced, and may lack more.
    proved = Shown.STAYED if is_whole and seen.submitted is not None else Shown.NOTHING
    is_later = seen.time - shift > (job.entered or 0)
    starts = seen.starts - (job.unseen_starts or 0)
    # A shadow reports a start some time after the schedd has counted the shadow.
    has_surely_started = starts > max(job.starts or 0, job.shadows or 0)
    is_as_counted = starts == (job.starts or 0)
    if seen.has_ended:
        return Shown.FINISHED if is_later or has_surely_started or not was_brought_back else proved
    if seen.last == "held" and is_later and job.status != codes.HELD:
        return Shown.HELD
    if is_run_elsewhere:
        return proved
    if kinds.has_process(job.status, job.hosts):
        if job.universe == codes.SCHEDULER:  # it ended with its schedd, and starts again in any case
            return proved
        has_run_again = seen.last == "started" and job.run_began and seen.stopped - shift > job.run_began
        if has_run_again or (has_surely_started and starts > 1):
            return Shown.STARTED
        proved = min(proved, Shown.NO_END) if can_end_unlogged(job.universe) else proved
        return proved if seen.last != "held" and (is_as_counted or (starts == 1 and not job.starts)) else Shown.NOTHING
    if has_surely_started or (is_later and (seen.last == "started" or starts > (job.starts or 0))):
        return Shown.STARTED
    if seen.has_moved_files:  # a start is logged only after it has happened
        return Shown.NOTHING
    is_as_in_copy = seen.last != "started" and (seen.last != "held" or job.status == codes.HELD)
    # After our own changes to its ad, which write no event, the count alone says that no run has been added.
    return proved if is_as_counted and (is_as_in_copy or was_brought_back) else Shown.NOTHING


def can_end_unlogged(universe: int | None) -> bool:
    """A shadow frees the slot before it logs the end of a run, and need not have logged the output by then."""
    return universe not in kinds.LOCAL_UNIVERSES


def _zone_shift(job: Known, seen: Seen) -> int | None:
    """How far the log's times are ahead, by the submission. It is None if no zone explains that."""
    if not seen.submitted or not (submitted := job.materialized or job.queued):
        return 0
    shift = round((seen.submitted - submitted) / _ZONE_STEP) * _ZONE_STEP
    return (
        shift
        if abs(shift) <= _WIDEST_ZONES and abs(seen.submitted - submitted - shift) <= _SUBMITTING_SECONDS
        else None
    )
