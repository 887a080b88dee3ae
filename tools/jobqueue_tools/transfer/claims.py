"""What becomes of a copy's running jobs, whose processes live on at execute nodes."""

import time
from functools import cached_property

from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model import kinds, lifecycle
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.job_files import may_be_a_directory
from jobqueue_replay.schedd.exposure import Stake, exposed_jobs
from jobqueue_tools.naming import naming
from jobqueue_tools.orphans import orphan_warnings
from jobqueue_tools.transfer.options import RestoreReport

_LEASE_TO_RECONNECT_SECONDS = 600
_WITHOUT_LEASE = "these running jobs have no lease left to reconnect by, and will start again"
_PARALLEL = "a parallel job's nodes often do not all reconnect, so these may start again, hang, or lose a node's output"
_WITHOUT_DIRECTORY = "bring the Iwd of these jobs before the schedd starts, or they are killed"


class Running:
    """The jobs that have a process in a copy, as it came. Each question takes a pass over them, so it is asked once."""

    def __init__(self, state: State, *, is_here: bool) -> None:
        """``is_here`` if the schedd will see this host's paths."""
        self.jobs, self.is_here = kinds.with_process_here(JobTable(state)), is_here
        exposed = exposed_jobs(self.jobs, time.time(), margin=0)
        of_workers = set(self.jobs.having(lifecycle.CLAIM).keys)  # a schedd cannot reconnect to those
        self.lease_left = {
            job.key: job.tolerates
            for job in exposed
            if job.stake is Stake.LEASED and not (job.key in of_workers and lifecycle.claim_on(state.job(job.key)))
        }
        self.dags = {job.key for job in exposed if job.stake is Stake.DAG}
        self.parallel = {job.key for job in exposed if job.universe in kinds.PARALLEL_UNIVERSES}

    @cached_property
    def without_directory(self) -> set[Key]:
        """Those with a lease whose Iwd is not here. HTCondor 23 would kill them as they reconnect."""
        leased = self.jobs.only(self.lease_left if self.is_here else ())
        is_there = map_distinct(_may_be_there, leased.strings("Iwd")[0])
        return {key for key, found in zip(leased.keys, is_there, strict=True) if not found}


def _may_be_there(directory: str | None) -> bool:
    if not directory or directory.endswith(layout.SANDBOX_SUFFIX):
        return True  # that comes with the copy
    return may_be_a_directory(directory)


def plan_claims(state: State, running: Running, report: RestoreReport) -> None:
    """Once it is settled which jobs are held, or made idle."""
    dropped = set(map(keys.of_job, (*report.restarted, *report.held)))
    leased = {key: left for key, left in running.lease_left.items() if key not in dropped}
    homeless = running.without_directory if leased else set()
    # In an old copy a lease only seems to end: the real one may have been renewed since.
    ending = {key for key, left in leased.items() if left < _LEASE_TO_RECONNECT_SECONDS}
    renewed = ending - homeless if running.is_here and report.window_s else set()
    renewal = lifecycle.try_to_reconnect(int(time.time()))
    state.apply(records.joined(records.changes(key, renewal) for key in renewed))
    reconnecting = {key for key, left in leased.items() if left} | renewed
    report.reconnecting = keys.ids(reconnecting)
    report.lease_left_s = min((int(leased[key]) for key in reconnecting), default=None)
    others = set(running.jobs.keys) - dropped - reconnecting - running.dags
    for jobs, message in (
        (others - running.parallel, _WITHOUT_LEASE),
        (others & running.parallel, _PARALLEL),
        (homeless & reconnecting, _WITHOUT_DIRECTORY),
    ):
        if jobs:
            report.warnings.append(naming(f"{message}: ", jobs))
    report.warnings += orphan_warnings(map(state.job, dropped))
