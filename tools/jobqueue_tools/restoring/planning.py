"""What a restore changes in the queue, and what must hold before it may. Nothing here writes a file."""

import os
import time

from jobqueue.arguments import argument
from jobqueue.errors import RefusedError
from jobqueue.log import identity, keys, records
from jobqueue.model import cluster_counter, kinds, lifecycle
from jobqueue.model.factories import factories
from jobqueue.model.replay import ReplayResult
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.schedd import startup
from jobqueue_tools.restoring import needs
from jobqueue_tools.restoring.destination import Destination
from jobqueue_tools.restoring.options import RestoreOptions, RestoreReport, run_check
from jobqueue_tools.restoring.relocation import Relocation

_BLOCK_BYTES = 4096


def plan_jobs(image: SpoolImage, options: RestoreOptions, report: RestoreReport) -> None:
    manifest, state = image.manifest, image.state
    # For a move the plan must come out the same each time, or a second attempt could not know its own work.
    now = int(manifest.time if options.is_move else time.time())
    in_place = options.relocation == Relocation() and manifest.origin.host == os.uname().nodename
    report.rerun = [job for job in manifest.left_since if keys.of_job(job) in state]
    if not options.rerun_finished:
        reason = "jobqueue restore: this job finished or left the queue after the moment restored, and would run again"
        held = kinds.with_all_nodes(JobTable(state), set(map(keys.of_job, report.rerun)))
        for key in held:
            state.apply(records.changes(key, lifecycle.hold_for_review(state.job(key), now, reason)))
        report.held = keys.ids(held)
    if not (in_place if options.keep_claims is None else options.keep_claims):
        for active in kinds.with_process_here(JobTable(state)):
            state.apply(records.changes(active.key, lifecycle.requeue(active, now)))
            report.restarted.append(active.key.decode())
    absent = spooled_paths(state).keys() - {entry.path for entry in manifest.entries}
    for factory in factories(state):
        reason = ""
        if factory.cluster in manifest.factories_advanced and not options.rerun_finished:
            reason = "it went on after the moment restored, and would make some jobs again"
        if any(layout.owner_of(place) == factory.ad.key for place in absent):
            reason = "its digest or items were not restored"
        if reason and not factory.paused:
            key = keys.of_cluster(factory.cluster)
            state.apply(records.changes(key, lifecycle.pause_factory(f"jobqueue restore: {reason}")))
            report.paused_factories.append(factory.cluster)
            report.warnings.append(f"factory {factory.cluster} is paused: {reason}")


def plan_needs(image: SpoolImage, destination: Destination, new_spool: str, report: RestoreReport) -> None:
    state = image.state
    report.missing_accounts = needs.missing_accounts(state)
    credentials, warnings = needs.credentials(state, destination.settings_with(image.manifest.origin))
    report.needed_paths = sorted({*needs.outside_paths(state, new_spool), *credentials})
    report.warnings += warnings + needs.version_warnings(state, destination.spool)
    report.missing_paths = [path for path in report.needed_paths if not os.path.exists(path)]
    if faults := startup.unloadable(JobTable(state)):
        report.warnings.append(f"a schedd will not load {some_of(keys.ids(faults))}: run `jobqueue repair` first")
    if os.geteuid() != 0 and {entry.owner for entry in image.manifest.entries} - {image.manifest.origin.log.owner, ""}:
        report.warnings.append("only root can give sandboxes back to their owners; all files will be yours")


def plan_checks(image: SpoolImage, destination: Destination, options: RestoreOptions, report: RestoreReport) -> None:
    state, present = image.state, None
    vacant = run_check("the destination holds no jobs", destination.require_no_jobs)
    if vacant.ok or vacant.code == "destination-not-empty":
        present = destination.queue()
    is_in_place = not options.is_move and str(destination.path) == image.manifest.origin.path
    if vacant.ok and not is_in_place:
        vacant = run_check(vacant.name, destination.require_no_sandboxes)
    numbering = destination.settings_with(image.manifest.origin).numbering
    report.next_cluster = cluster_counter.next_unused(state, numbering)
    if not numbering.last:  # where numbers wrap, a higher one is no later one
        used_there = cluster_counter.next_unused(present.state, numbering) if present else 0
        report.next_cluster = max(report.next_cluster, image.manifest.next_cluster, used_there)
    if report.next_cluster != cluster_counter.stored(state):
        state.apply(cluster_counter.raising_to(report.next_cluster, state))
    if options.is_move and present and not vacant.ok and _is_earlier_attempt(present, image):
        report.already_there = True
        return
    state.apply(identity.of_new_copy())

    def require_accounts() -> None:
        if report.missing_accounts and not options.allow_missing_accounts:
            raise RefusedError(
                f"{counted(len(report.missing_accounts), 'owner')} without an account at the destination: "
                f"{some_of(report.missing_accounts)}. Create them, or give {argument('allow_missing_accounts', True)}",
                code="missing-accounts",
            )

    def require_place_for_log() -> None:
        if was_at := image.manifest.origin.log_path:
            fact = f"this queue's log was kept outside its spool, at {was_at}"
            if is_in_place:
                message = (
                    f"{fact}. Say where JOB_QUEUE_LOG points now with {argument('new_log')}, "
                    "or a schedd would not find it"
                )
                raise RefusedError(message, code="log-elsewhere")
            report.warnings.append(
                f"{fact}, and goes inside the new one. If JOB_QUEUE_LOG is set, give {argument('new_log')}"
            )

    size = state.log_size_estimate() + report.file_bytes + _BLOCK_BYTES * len(image.manifest.entries)
    report.checks += [
        run_check("no schedd uses the destination", destination.require_stopped),
        vacant,
        run_check("the destination has room", lambda: destination.require_room(size)),
    ]
    if not destination.is_log_placed and not (placed := run_check("the log has its place", require_place_for_log)).ok:
        report.checks.append(placed)
    if options.is_move:
        report.checks.append(run_check("every owner has an account there", require_accounts))


def _is_earlier_attempt(present: ReplayResult, image: SpoolImage) -> bool:
    """Only a move's own work has the next generation. The source under another name, or a plain copy, does not."""
    if present.position.generation != image.manifest.last_generation + 1:
        return False
    meant = State(image.state)
    meant.apply(records.changes(keys.HEADER, {identity.COPY: present.state.value(keys.HEADER, identity.COPY)}))
    return present.state.is_like(meant)
