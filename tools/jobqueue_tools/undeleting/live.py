"""``undelete --live``: removed jobs go into a running schedd as new submissions, through the site's own tools."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import groupby

from jobqueue.arguments import argument
from jobqueue.errors import RefusedError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.alternate import KNOB
from jobqueue.spool.job_files import sandboxed_jobs
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import may_be_running
from jobqueue.spool.lock import locked
from jobqueue_tools.daemons.site_tools import SiteTools, ToolError
from jobqueue_tools.undeleting.report import UndeleteReport, outcomes
from jobqueue_tools.undeleting.returning import Returning
from jobqueue_tools.undeleting.submit_file import can_be_described, description_of
from jobqueue_tools.undeleting.transforms import undo_transforms

_LEAVING_SECONDS = 15


@contextmanager
def in_charge(spool: Spool, *, dry_run: bool) -> Iterator[None]:
    """Two at once would each find that nothing has been submitted yet."""
    if not may_be_running(spool):
        message = f"no schedd is running on {spool.directory}. Without {argument('live', True)}, jobs keep their ids"
        raise RefusedError(message, code="schedd-stopped")
    with nullcontext() if dry_run else locked(spool.beside_log("undelete-lock")):
        _wait_for_removals(spool)
        yield


def _wait_for_removals(spool: Spool) -> None:
    """The log trails the schedd by some seconds, and shows jobs that have gone as still leaving."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    while time.monotonic() < deadline:
        with spool.open_log() as log:
            if not any(map(lifecycle.may_leave, JobTable(replay(log).state).with_status(codes.REMOVED))):
                return
        time.sleep(1)


def submit_again(returning: Returning, today: State, spool: Spool, report: UndeleteReport, *, release: bool) -> None:
    state, chosen, tools = returning.state, returning.chosen, SiteTools(spool)
    why = f"{argument('live', True)} cannot"
    report.not_back += outcomes(chosen.factories, f"{why} bring back the jobs that a factory had yet to make")
    # A job that is not spooled has a sandbox too, once it has made a checkpoint.
    sandboxed, accounts = (
        {*sandboxed_jobs(state), *filter(lambda key: _has_checkpoint(state.job(key)), state.job_keys())},
        JobAccounts(today),
    )
    sandboxed |= {
        key for key in state.job_keys() if _sandbox(key) in returning.files.in_backup and not spool.settings.text(KNOB)
    }
    for key in sorted(chosen.jobs, key=keys.numbers):
        if obstacle := _obstacle(state.job(key), returning, spool, today, is_sandboxed=key in sandboxed):
            chosen.jobs.discard(key)
            report.not_back += outcomes([key], f"{why} {obstacle}")
    new = {old: new for old, new in returning.stand_ins.items() if new in today}
    have_run = {
        key
        for key in new.values()
        if today.job(key).integer("HoldReasonCode") != codes.HOLD_AT_SUBMIT or today.job(key).status != codes.HELD
    }
    for _, group in groupby(sorted(chosen.jobs, key=keys.numbers), keys.cluster_of) if not report.dry_run else ():
        jobs = list(map(state.job, group))
        try:
            said = tools.run_as(
                accounts.of(jobs[0]), ["condor_submit", "-terse", "-disable", "-"], description_of(jobs)
            )
            if not (first := re.search(r"(?m)^(\d+)\.0 - ", said)):
                raise ToolError(f"condor_submit said: {said[-300:]}")
            new |= {job.key: keys.make(int(first[1]), proc) for proc, job in enumerate(jobs)}
        except ToolError as error:
            chosen.jobs -= {job.key for job in jobs}
            report.not_back += outcomes((job.key for job in jobs), str(error))
    report.jobs = keys.ids(chosen.jobs)
    report.new_ids = {old.decode(): new[old].decode() for old in sorted(new, key=keys.numbers)}
    # Also for those of an earlier attempt, which may have been cut off here.
    places = {_sandbox(old): _sandbox(new[old]) for old in new.keys() & sandboxed if new[old] not in have_run}
    files = returning.files
    places = {old: place for old, place in places.items() if old in files.in_backup and files.is_incomplete(old, place)}
    report.files_restored = sorted(places.values())
    if not report.dry_run:
        files.bring(places)
    if not report.dry_run:
        waiting = {old: key for old, key in new.items() if key not in have_run}
        returning.unsafe |= undo_transforms(waiting, state, spool, tools, accounts)
    if release:
        _release(sorted(returning.releasable(), key=keys.numbers), new, returning, tools, accounts, report)


def _obstacle(job: Ad, returning: Returning, spool: Spool, today: State, *, is_sandboxed: bool) -> str | None:
    if job.key in today:
        return "bring back a job that is still leaving the queue; try again in a moment"
    if kinds.is_parallel(job):
        return "bring back a parallel job"
    if _has_checkpoint(job) and job.raw("CheckpointDestination"):
        return "bring back a job whose checkpoints are stored under its old id"
    if job.raw("DAGManJobId"):
        return "bring back a node that its DAG awaits under its old id"
    if is_sandboxed and (spool.settings.text(KNOB) or _sandbox(job.key) not in returning.files.in_backup):
        return f"bring back a sandbox or a checkpoint without a backup of it, or with {KNOB}"
    if layout.spooled_executable(keys.cluster_number(job.key)) in returning.files.in_backup:
        return "bring back an executable that was copied to the spool"
    return None if can_be_described(job) else "write this job's attributes into a submit description"


def _release(
    jobs: list[Key],
    new: dict[Key, Key],
    returning: Returning,
    tools: SiteTools,
    accounts: JobAccounts,
    report: UndeleteReport,
) -> None:
    for _, group in groupby(jobs, keys.cluster_of):
        old = list(group)
        try:
            for start in range(0, len(old), 1000) if not report.dry_run else ():
                ids = [new[key].decode() for key in old[start : start + 1000]]
                tools.run_as(accounts.of(returning.state.job(old[0])), ["condor_release", *ids], b"")
            report.released += keys.ids(old)
        except ToolError as error:
            returning.unsafe |= dict.fromkeys(old, str(error))


def _has_checkpoint(job: Ad) -> bool:
    return (number := job.integer("CheckpointNumber")) is not None and number >= 0


def _sandbox(job: Key) -> str:
    return layout.sandbox_of(*keys.numbers(job))
