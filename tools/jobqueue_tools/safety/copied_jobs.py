"""The jobs of a copy, sorted in the ways that ``evidence`` and ``outcomes`` both need. Each way takes one pass."""

import os
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from jobqueue.classad.values import UNDEFINED
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds, lifecycle, review
from jobqueue.model.ad import Ad
from jobqueue.model.dependencies import WAITING_SUBCODE
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.accounts import JobAccounts

_OF_A_HOLD = ("HoldReasonCode", "HoldReasonSubCode")


class Writers(NamedTuple):
    account: str | None
    jobs: list[Key]


class Dag(NamedTuple):
    manager: Ad
    account: str | None
    nodes: list[Key]
    named_logs: set[str]  # by its nodes
    has_begun: bool


def take_claimed_as_running(state: State) -> None:
    """A schedd commits the claim of a job that it starts at once, and its status up to seconds later."""
    for job in _idle_with_claims(state):
        if job.raw("StartdIpAddr") and job.integer("LastJobLeaseRenewal") and not kinds.is_parallel(job):
            state.apply(records.changes(job.key, lifecycle.take_as_running(job)))


def _idle_with_claims(state: State) -> list[Ad]:
    jobs = map(state.job, keys.jobs_among(state.keys_mentioning(b"ClaimId ")))
    return [job for job in jobs if job.status == codes.IDLE and job.raw("ClaimId") not in (None, UNDEFINED)]


class CopiedJobs:
    def __init__(self, state: State) -> None:
        self.state = state

    @cached_property
    def everyone(self) -> JobTable:
        table = JobTable(self.state)
        table.raw("JobStatus", "CurrentHosts", "JobUniverse", "Managed", "DAGManJobId", *_OF_A_HOLD)
        return table

    @cached_property
    def unfinished(self) -> JobTable:
        return self.everyone.without_status(*codes.FINISHED)

    @cached_property
    def under_review(self) -> set[Key]:
        return {job.key for job in review.marked_jobs(self.state) if review.waits(job)}

    @cached_property
    def able_to_run(self) -> JobTable:
        """A policy or its parents can release a held job, unless a person has held it or its input has yet to come."""
        rows = zip(*self.unfinished.integers("JobStatus", *_OF_A_HOLD), strict=True)
        return self.unfinished.kept(
            status != codes.HELD or code not in (codes.HOLD_BY_USER, codes.HOLD_SPOOLING) or subcode == WAITING_SUBCODE
            for status, code, subcode in rows
        )

    @cached_property
    def awaiting_input(self) -> list[Key]:
        held = self.unfinished.with_status(codes.HELD)
        return list(held.kept(code == codes.HOLD_SPOOLING for code in held.integers("HoldReasonCode")[0]).keys)

    @cached_property
    def running(self) -> JobTable:
        return kinds.with_process_here(self.everyone)

    @cached_property
    def claimed(self) -> set[Key]:
        return {job.key for job in _idle_with_claims(self.state)}

    @cached_property
    def event_logs(self) -> dict[str, Writers]:
        """Logs in sandboxes are left out. They are part of the copy, and know no more than it does."""
        logs, accounts = dict[str, Writers](), JobAccounts(self.state)
        columns = self.unfinished.strings("Iwd", "User", "Owner", "UserLog", "DAGManNodesLog")
        for key, directory, user, owner, *names in zip(self.unfinished.keys, *columns, strict=True):
            for name in names:
                if name and name != os.devnull:
                    path = name if name[0] == "/" else f"{directory}/{name}"
                    if path in logs:
                        logs[path].jobs.append(key)
                    elif not layout.sandbox_in(path):
                        logs[path] = Writers(accounts.named(user, owner), [key])
        return logs

    @cached_property
    def dags(self) -> list[Dag]:
        managers = kinds.dag_managers(self.unfinished)
        nodes_of, accounts = defaultdict[int | None, list[Ad]](list), JobAccounts(self.state)
        for node in self.unfinished.having("DAGManJobId") if managers else ():
            nodes_of[node.integer("DAGManJobId")].append(node)
        dags = []
        for manager in managers:
            nodes = nodes_of[keys.cluster_number(manager.key)]
            logs = set(filter(None, (node.string("DAGManNodesLog") for node in nodes)))
            has_begun = bool(nodes or manager.integer("JobCurrentStartDate"))
            dags.append(Dag(manager, accounts.of(manager), [node.key for node in nodes], logs, has_begun))
        return dags
