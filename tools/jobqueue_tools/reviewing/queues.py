"""The two kinds of queue in which jobs are settled: a stopped spool's, and a running schedd's."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from jobqueue.classad import values
from jobqueue.classad.types import Name, Value
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds, lifecycle, review
from jobqueue.model.ad import Ad
from jobqueue.store.pending import PendingChanges
from jobqueue.store.transaction import Transaction
from jobqueue_tools.daemons.site_tools import SiteTools, ToolError

_REASON = "via jobqueue review"
_JOBS_FOR_A_CALL = 2000
_HOLD_CODES = ("HoldReasonCode", "HoldReasonSubCode")


class Queue(Protocol):
    """Each call returns the jobs or factories for which it failed, with why."""

    def release(self, jobs: list[Ad]) -> dict[Key, str]: ...

    def resume(self, factories: list[Ad]) -> dict[Key, str]: ...

    def hold_as_before(self, jobs: list[Ad]) -> dict[Key, str]: ...

    def finish(self, jobs: list[Ad], exit_code: int | None) -> dict[Key, str]: ...


class StoppedQueue:
    def __init__(self, pending: PendingChanges) -> None:
        self._pending, self._transaction = pending, Transaction(pending, offline=True)

    def release(self, jobs: list[Ad]) -> dict[Key, str]:
        done = set[Key]()  # the parallel clusters, each of which is released as a whole
        for job in (job for job in jobs if keys.cluster_of(job.key) not in done):
            if job.status != codes.HELD:  # it could not reconnect, and the schedd had yet to hold it
                self._transaction.hold(job.key.decode(), _REASON)
            self._transaction.release(job.key.decode(), _REASON)
            done |= {keys.cluster_of(job.key)} if kinds.is_parallel(job) else set()
        return {}

    def resume(self, factories: list[Ad]) -> dict[Key, str]:
        for factory in factories:
            self._transaction.resume_factory(keys.cluster_number(factory.key))
        return {}

    def hold_as_before(self, jobs: list[Ad]) -> dict[Key, str]:
        for job in jobs:
            earlier = review.earlier_hold(job)
            since = lifecycle.follow_parents(job.changed(earlier), int(time.time()))
            self._pending.amend(job.key, records.changes(job.key, {**earlier, **since}))
        return {}

    def finish(self, jobs: list[Ad], exit_code: int | None) -> dict[Key, str]:
        for job in jobs:
            self._transaction.take_as_finished(job.key.decode(), exit_code)
        return {}


class RunningQueue:
    def __init__(self, tools: SiteTools, *, dry_run: bool) -> None:
        self._tools, self._dry_run = tools, dry_run

    def release(self, jobs: list[Ad]) -> dict[Key, str]:
        failed = self._run([job for job in jobs if job.status != codes.HELD], lambda ids: ["condor_hold", *ids])
        held = [job for job in jobs if job.key not in failed]
        return failed | self._run(held, lambda ids: ["condor_release", "-reason", _REASON, *ids])

    def resume(self, factories: list[Ad]) -> dict[Key, str]:
        """condor_release would release the cluster's jobs too."""
        return self._edit(factories, {"JobMaterializePaused": values.encode(0)})

    def hold_as_before(self, jobs: list[Ad]) -> dict[Key, str]:
        """Each job has a reason of its own, so a reference to that serves them all in one call."""
        by_codes, failed = defaultdict[tuple[int, ...], list[Ad]](list), dict[Key, str]()
        for job in jobs:
            by_codes[tuple(job.integer(review.EARLIER_HOLD[name]) or 0 for name in _HOLD_CODES)].append(job)
        for numbers, some in by_codes.items():
            edits = {name: values.encode(number) for name, number in zip(_HOLD_CODES, numbers, strict=True)}
            failed |= self._edit(some, edits | {"HoldReason": Value(review.EARLIER_HOLD["HoldReason"].encode())})
        return failed

    def finish(self, jobs: list[Ad], exit_code: int | None) -> dict[Key, str]:
        """The schedd moves them to its history at its next look at the jobs' policies."""
        now = int(time.time())
        return self._edit(jobs, lifecycle.ending(now, exit_code) | {"EnteredCurrentStatus": values.encode(now)})

    def _edit(self, ads: list[Ad], changes: dict[Name, Value]) -> dict[Key, str]:
        edits = [f"{name}={value.decode()}" for name, value in changes.items()]
        return self._run(ads, lambda ids: ["condor_qedit", *ids, *edits])

    def _run(self, ads: list[Ad], command: Callable[[list[str]], list[str]]) -> dict[Key, str]:
        failed = dict[Key, str]()
        for start in range(0, 0 if self._dry_run else len(ads), _JOBS_FOR_A_CALL):
            some = [ad.key for ad in ads[start : start + _JOBS_FOR_A_CALL]]
            try:
                self._tools.run(
                    command([str(keys.cluster_number(key)) if keys.is_cluster(key) else key.decode() for key in some])
                )
            except ToolError as error:
                failed |= dict.fromkeys(some, str(error))
        return failed
