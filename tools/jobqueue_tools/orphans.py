"""Telling of the processes that live on at execute nodes after their jobs' claims were dropped."""

import time
from collections.abc import Iterable

from jobqueue.model.ad import Ad
from jobqueue.model.lifecycle import NOT_BEFORE, not_before
from jobqueue.text import counted
from jobqueue_replay.times import LAST_SECOND, iso
from jobqueue_tools.naming import naming


def orphan_warnings(jobs: Iterable[Ad]) -> list[str]:
    """It is given the jobs that were held or made idle, as they are afterwards."""
    now = time.time()
    waits = {job.key: until for job in jobs if (until := not_before(job)) > now}
    if not waits:
        return []
    message = (
        f"the old process of {counted(len(waits), 'job')} may run on until its lease ends, at the latest at "
        f"{iso(min(max(waits.values()), LAST_SECOND))}. No schedd starts such a job again before then, unless you "
        f"clear its {NOT_BEFORE}. The jobs are: "
    )
    return [naming(message, waits)]
