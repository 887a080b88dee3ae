"""The sandboxes and factory files that a queue needs and its spool does not have, beside a live schedd too."""

import time
from collections.abc import Callable, Container, Set
from pathlib import PurePosixPath

from jobqueue.model.state import State
from jobqueue.spool.job_files import is_needed
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import schedds_on
from jobqueue_replay.archive.manifest import Missing

_LOG_TRAILS_SECONDS = 7


def not_among(needed: dict[str, str], found: Container[str], missing: list[Missing]) -> dict[str, str]:
    """The ``spooled_paths`` that were neither found nor left out for another reason."""
    known = {one.path for one in missing}
    return {
        place: path
        for place, path in needed.items()
        if place not in found and (not known or known.isdisjoint((place, *map(str, PurePosixPath(place).parents))))
    }


def still_needed(
    spool: Spool,
    absent: dict[str, str],
    queue_now: Callable[[], State],
    *,
    told: Set[str] = frozenset(),
    meanwhile: Callable[[], None] = lambda: None,
) -> list[str]:
    """A schedd deletes a job's files before its log shows that the job has left, so this waits for any new ones."""
    deadline = time.monotonic() + _LOG_TRAILS_SECONDS
    while True:
        state = queue_now()
        absent = {place: path for place, path in absent.items() if is_needed(state, place, path)}
        if absent.keys() <= told or time.monotonic() > deadline or not schedds_on(spool):
            return list(absent)
        meanwhile()
        time.sleep(0.25)
