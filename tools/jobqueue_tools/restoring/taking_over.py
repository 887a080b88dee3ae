"""What a copy's jobs did after it was made, and what becomes of their processes on execute nodes."""

import math
import os
import stat
import time

from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model import kinds, lifecycle
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.job_files import sandboxed_jobs, spooled_paths
from jobqueue.text import some_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_ids
from jobqueue_tools.lost_window.evidence import read_slots
from jobqueue_tools.lost_window.findings import Findings, find, find_stale_dags
from jobqueue_tools.orphans import orphan_warnings
from jobqueue_tools.restoring.holding import pause_factory, time_of_plan
from jobqueue_tools.restoring.options import RestoreOptions, RestoreReport
from jobqueue_tools.restoring.relocation import Relocation
from jobqueue_tools.shutdown.risks import Exposed, Stake, exposed_jobs

_FINISHED = "this job finished or left the queue after the moment restored, and would run again"
_STARTED = "this job started after the moment restored, and that run may still be going on"
_HELD = "this job was put on hold after the moment restored"
_UNVERIFIED = "nothing tells whether this job ran after the moment restored"
_NO_IWD = "this job was running, and its Iwd is not on this host"
_LEASE_TO_RECONNECT_SECONDS = 600


def plan_jobs(image: SpoolImage, options: RestoreOptions, report: RestoreReport, *, is_here: bool) -> None:
    """``is_here`` if the schedd will see this host's paths, so that users' files can be asked."""
    manifest, state = image.manifest, image.state
    now = time_of_plan(image, options)
    in_place = options.relocation == Relocation() and manifest.origin.host == os.uname().nodename
    keeps_claims = in_place if options.keep_claims is None else options.keep_claims
    found = Findings() if options.is_move or options.is_trial else _look_into_window(image, options, report)
    report.rerun = [job for job in manifest.left_since if keys.of_job(job) in state]
    homeless = _without_directory(state) if keeps_claims and is_here and not options.is_move else set()
    reasons = {
        **dict.fromkeys(found.unverified if options.hold_unverified and report.window_s else (), _UNVERIFIED),
        **dict.fromkeys(
            (job.key for job in _leased(state) if job.key in homeless and job.tolerates) if homeless else (), _NO_IWD
        ),
        **{key: f"this DAG cannot go on by itself: {reason}" for key, reason in found.dags.items()},
        **dict.fromkeys(found.held, _HELD),
        **dict.fromkeys(() if options.rerun_finished else map(keys.of_job, report.rerun), _FINISHED),
        **dict.fromkeys(found.started, _STARTED),
    }
    held = kinds.with_all_nodes(JobTable(state), set(reasons))
    for key in held:
        job, reason = state.job(key), reasons.get(key, "another node of this parallel job is held")
        changes = lifecycle.hold_for_review(job, now, f"jobqueue restore: {reason}")
        changes |= lifecycle.outwait_process(job, now) if key in found.started else {}
        if options.allow_overlap:
            changes.pop(lifecycle.NOT_BEFORE, None)
        state.apply(records.changes(key, changes))
    report.held = keys.ids(held)
    if not keeps_claims:
        for active in kinds.with_process_here(JobTable(state)):
            state.apply(
                records.changes(active.key, lifecycle.requeue(active, now, allow_overlap=options.allow_overlap))
            )
            report.restarted.append(active.key.decode())
    absent = spooled_paths(state).keys() - {entry.path for entry in manifest.entries}
    for factory in factories(state):
        reason = ""
        if factory.cluster in manifest.factories_advanced and not options.rerun_finished:
            reason = "it went on after the moment restored, or may have, and would make some jobs again"
        if any(layout.owner_of(place) == factory.ad.key for place in absent):
            reason = "its digest or items were not restored"
        if reason:
            pause_factory(state, factory, reason, report)


def _look_into_window(image: SpoolImage, options: RestoreOptions, report: RestoreReport) -> Findings:
    manifest, now = image.manifest, time.time()
    if image.end_is_known and not image.reached and not manifest.left_since:
        return find_stale_dags(image.state)
    slots = read_slots(options.pool) if options.pool else None
    left = set(map(keys.of_job, manifest.left_since))
    found = find(image.state, manifest.time, now, slots, left)
    manifest.left_since = keys.ids(left | found.finished)
    learn_from_ids(manifest, image.state, found.lost)
    report.lost = keys.ids(found.lost)
    if not image.end_is_known:
        # Of those that are making jobs, a quiet one shows by its jobs in the copy.
        told = keys.cluster_numbers(set(image.state.job_keys()) - found.unverified) - keys.cluster_numbers(
            found.unverified
        )
        unsure = {one.cluster for one in factories(image.state) if one.is_making_jobs} - told - found.factories
        manifest.factories_advanced += found.factories | (unsure if options.hold_unverified else set())
        if unsure and not options.hold_unverified:
            clusters = some_of(list(map(str, sorted(unsure))))
            report.warnings.append(
                f"nothing tells whether these factories went on, and would make jobs again: {clusters}"
            )
        report.window_s, report.unverified = max(math.ceil(now - manifest.time), 1), keys.ids(found.unverified - left)
    return found


def _leased(state: State) -> list[Exposed]:
    running = exposed_jobs(kinds.with_process_here(JobTable(state)), time.time(), margin=0)
    return [job for job in running if job.stake is Stake.LEASED]


def _without_directory(state: State) -> set[Key]:
    """The running jobs whose Iwd is not here. HTCondor 23 would kill them as they reconnect."""
    running, sandboxed = kinds.with_process_here(JobTable(state)), sandboxed_jobs(state)
    is_there = map_distinct(lambda path: not path or _may_be_directory(path), running.strings("Iwd")[0])
    return {key for key, found in zip(running.keys, is_there, strict=True) if not found and key not in sandboxed}


def _may_be_directory(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except PermissionError:
        return True  # its owner may be able to look
    except (OSError, ValueError):
        return False


def plan_claims(image: SpoolImage, options: RestoreOptions, report: RestoreReport, *, is_here: bool) -> None:
    """Once it is settled which jobs are held: what becomes of the processes on execute nodes."""
    state, leased = image.state, {job.key: job.tolerates for job in _leased(image.state)}
    homeless = _without_directory(state) & leased.keys() if is_here and leased else set()
    # In an old copy a lease only seems to end: the real one may have been renewed since.
    ending = {key for key, left in leased.items() if left < _LEASE_TO_RECONNECT_SECONDS}
    renewed = ending - homeless if is_here and report.window_s else set()
    for key in renewed:
        state.apply(records.changes(key, lifecycle.try_to_reconnect(int(time.time()))))
    reconnecting = {key for key, left in leased.items() if left} | renewed
    report.reconnecting = keys.ids(reconnecting)
    report.lease_left_s = min((int(leased[key]) for key in reconnecting), default=None)
    running = kinds.with_process_here(JobTable(state))
    others = running.kept(key not in reconnecting for key in running.keys)
    if doomed := [job.key for job in others if not kinds.is_dagman(job.integer("JobUniverse"), job.string("Cmd"))]:
        report.warnings.append(
            f"these running jobs have no lease left to reconnect by, and will start again: {some_of(keys.ids(doomed))}"
        )
    if killed := keys.ids(homeless & reconnecting):
        report.warnings.append(
            f"bring the Iwd of these jobs before the schedd starts, or they are killed: {some_of(killed)}"
        )
    report.warnings += orphan_warnings(state.job(keys.of_job(job)) for job in (*report.restarted, *report.held))
