"""Holding the jobs, and pausing the factories, that have gone on since a copy was made."""

import math
import os
import time

from jobqueue.log import keys, records
from jobqueue.model import kinds, lifecycle
from jobqueue.model.factories import factories
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_ids
from jobqueue_tools.naming import naming
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.safety import versions
from jobqueue_tools.safety.findings import Findings, find, find_stale_dags
from jobqueue_tools.safety.witnesses import read_slots
from jobqueue_tools.transfer.claims import Running
from jobqueue_tools.transfer.holding import pause_factory, time_of_plan
from jobqueue_tools.transfer.options import RestoreOptions, RestoreReport

_FINISHED = "this job finished or left the queue after the moment restored, and would run again"
_STARTED = "this job started after the moment restored, and that run may still be going on"
_HELD = "this job was put on hold after the moment restored"
_UNVERIFIED = "nothing tells whether this job ran after the moment restored"
_NO_IWD = "this job was running, and its Iwd is not on this host"


def plan_jobs(
    image: SpoolImage, destination: Spool, options: RestoreOptions, running: Running, report: RestoreReport
) -> None:
    manifest, state = image.manifest, image.state
    now = time_of_plan(image, options)
    is_at_home = options.relocation == Relocation() and manifest.origin.host == os.uname().nodename
    keeps_claims = is_at_home if options.keep_claims is None else options.keep_claims
    found = Findings() if options.is_move or options.is_trial else _look_into_window(image, options, report)
    if not options.is_trial and (there := versions.version_at(destination)):
        found.dags = versions.dags_that_would_start_over(state, there) | found.dags
        report.warnings += versions.warnings(state, there)
    report.rerun = [job for job in manifest.left_since if keys.of_job(job) in state]
    homeless = running.without_directory if keeps_claims and not options.is_move else set()
    reasons = {
        **dict.fromkeys(found.unverified if options.hold_unverified and report.window_s else (), _UNVERIFIED),
        **{key: _NO_IWD for key in homeless if running.lease_left[key]},
        **{key: f"this DAG cannot go on by itself: {reason}" for key, reason in found.dags.items()},
        **dict.fromkeys(found.held, _HELD),
        **dict.fromkeys(() if options.rerun_finished else map(keys.of_job, report.rerun), _FINISHED),
        **dict.fromkeys(found.started, _STARTED),
    }
    held = kinds.with_all_nodes(JobTable(state), set(reasons)) if reasons else set()
    for key in held:
        job, reason = state.job(key), reasons.get(key, "another node of this parallel job is held")
        changes = lifecycle.hold_for_review(job, now, f"jobqueue restore: {reason}")
        changes |= lifecycle.outwait_process(job, now) if key in found.started else {}
        if options.allow_overlap:
            changes.pop(lifecycle.NOT_BEFORE, None)
        state.apply(records.changes(key, changes))
    report.held = keys.ids(held)
    if not keeps_claims:
        for active in running.jobs.kept(key not in held for key in running.jobs.keys):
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
        # A factory that has been quiet shows that by its jobs in the copy.
        unsure = {one.cluster for one in factories(image.state) if one.is_making_jobs} - found.factories
        if unsure:
            unsure -= keys.cluster_numbers(image.state.job_keys()) - keys.cluster_numbers(found.unverified)
        manifest.factories_advanced += found.factories | (unsure if options.hold_unverified else set())
        if unsure and not options.hold_unverified:
            message = "nothing tells whether these factories went on, and would make jobs again: "
            report.warnings.append(naming(message, list(map(keys.of_cluster, unsure))))
        report.window_s, report.unverified = max(math.ceil(now - manifest.time), 1), keys.ids(found.unverified - left)
    return found
