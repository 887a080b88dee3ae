"""Jobs that wait for others. Their cluster names the parents that have yet to succeed, and they are held meanwhile.

The hold is a user's, since no policy of a schedd releases such a one.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import as_str, encode
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.state import State

AFTER = "JobQueueAfter"  # such as "12.0 13.0-99"
FAILED = "JobQueueFailedParent"  # what became of one that cannot succeed
WAITING_SUBCODE, FAILED_SUBCODE = 4712, 4713
_SPAN = re.compile(r"(?<!\S)(\d{1,10})\.(\d{1,10})(?:-(\d{1,10}))?(?!\S)")


def spelled(jobs: Iterable[Key]) -> str:
    ids = enumerate(sorted(set(map(keys.numbers, jobs))))
    runs = ([job for _, job in run] for _, run in groupby(ids, lambda one: (one[1][0], one[1][1] - one[0])))
    return " ".join(_span(run[0][0], range(run[0][1], run[-1][1] + 1)) for run in runs)


def spans(after: str) -> Iterator[tuple[int, range]]:
    """Each cluster that is named, with some of its jobs' numbers."""
    for cluster, first, last in _SPAN.findall(after):
        yield int(cluster), range(int(first), int(last or first) + 1)


def awaited(state: State) -> Iterator[tuple[int, int]]:
    """Each cluster with one that it waits for."""
    for key in keys.clusters_among(state.keys_mentioning(AFTER.encode())):
        for cluster, _ in spans(as_str(state.value(key, AFTER)) or ""):
            yield keys.cluster_number(key), cluster


def without(after: str, job: Key) -> str:
    cluster, proc = keys.numbers(job)
    place = -1
    while (place := after.find(f"{cluster}.", place + 1)) >= 0:
        if (found := _SPAN.match(after, place)) and proc in (procs := next(spans(found[0]))[1]):
            rest = (_span(cluster, part) for part in (range(procs.start, proc), range(proc + 1, procs.stop)) if part)
            return " ".join(filter(None, [after[:place].rstrip(), *rest, after[found.end() :].lstrip()]))
    return after


def renumbered(after: str, numbers: Mapping[int, int]) -> str:
    return " ".join(_span(numbers.get(cluster, cluster), procs) for cluster, procs in spans(after))


def failure_of(finished: Ad) -> str | None:
    """Why a job that has finished lets no child of it run."""
    job = f"job {finished.key.decode()}"
    if codes.COMPLETED not in (finished.status, finished.integer("LastJobStatus")):  # it may have stayed in the queue
        return f"{job} was removed"
    if finished.is_true("ExitBySignal"):
        return f"{job} ended by signal {finished.integer('ExitSignal')}"
    return None if (code := finished.integer("ExitCode")) == 0 else f"{job} ended with exit code {code}"


def hold_of(job: Ad) -> int | None:
    """The subcode of the hold that a job is on for its parents' sake."""
    subcode = job.integer("HoldReasonSubCode") if job.status == codes.HELD else None
    return subcode if subcode in (WAITING_SUBCODE, FAILED_SUBCODE) else None


def hold_due(job: Ad) -> dict[Name, Value]:
    """The hold that its parents call for, if any."""
    if failure := job.string(FAILED):
        return _hold(f"it cannot run, since {failure}", FAILED_SUBCODE)
    return WAITING if job.string(AFTER) else {}


def _hold(reason: str, subcode: int) -> dict[Name, Value]:
    return {
        "HoldReason": encode(reason),
        "HoldReasonCode": encode(codes.HOLD_BY_USER),
        "HoldReasonSubCode": encode(subcode),
    }


def _span(cluster: int, procs: range) -> str:
    return f"{cluster}.{procs[0]}" + (f"-{procs[-1]}" if len(procs) > 1 else "")


WAITING = _hold(f"it waits for the jobs in its {AFTER} to succeed", WAITING_SUBCODE)
