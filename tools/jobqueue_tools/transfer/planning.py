"""What a queue needs of its destination, and what must hold before a restore may begin. Nothing here writes a file."""

import os
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.errors import RefusedError
from jobqueue.log import identity, keys, records
from jobqueue.model import cluster_counter
from jobqueue.model.replay import ReplayResult
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Entry
from jobqueue_replay.schedd import startup
from jobqueue_tools.naming import naming
from jobqueue_tools.placement import needs
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.safety.id_gap import after_gap
from jobqueue_tools.transfer.options import HAS_ACCOUNTS, RestoreOptions, RestoreReport, run_check

_BLOCK_BYTES = 4096
ABOUT_NEEDS = ("User", "JobStatus", "OAuthServicesNeeded", "SendCredential", *startup.NEEDED, *needs.ABOUT_PATHS)


def plan_needs(image: SpoolImage, destination: Destination, new_spool: str, report: RestoreReport) -> None:
    table = JobTable(image.state)
    table.raw(*ABOUT_NEEDS)  # one pass over the ads
    report.missing_accounts = needs.missing_accounts(table)
    credentials, warnings = needs.credentials(table, destination.settings_with(image.manifest.origin))
    report.needed_paths = sorted({*needs.outside_paths(table, new_spool), *credentials})
    report.warnings += warnings
    report.missing_paths = needs.missing_among(report.needed_paths)
    if faults := startup.unloadable(table):
        report.warnings.append(naming("a schedd will not load ", faults, ": run `jobqueue repair` first"))
    if os.geteuid() != 0 and {entry.owner for entry in image.manifest.entries} - {image.manifest.origin.log.owner, ""}:
        report.warnings.append("only root can give sandboxes back to their owners; all files will be yours")


def plan_counter(
    image: SpoolImage, destination: Destination, present: State | None, options: RestoreOptions, report: RestoreReport
) -> None:
    state, numbering = image.state, destination.settings_with(image.manifest.origin).numbering
    own = report.next_cluster = cluster_counter.next_unused(state, numbering)
    if not numbering.last:  # where numbers wrap, a higher one is no later one
        used = max(image.manifest.next_cluster, cluster_counter.next_unused(present, numbering) if present else 0)
        report.next_cluster = min(max(own, used + (own - used) % numbering.step), cluster_counter.HIGHEST)
        if report.window_s or options.id_gap:
            report.next_cluster = after_gap(report.next_cluster, report.window_s or 0, numbering, options.id_gap)
    elif report.window_s:
        report.warnings.append("cluster numbers wrap here, so any that were given out after the copy will come again")
    if report.next_cluster != cluster_counter.stored(state):
        state.apply(cluster_counter.raising_to(report.next_cluster, state))


def plan_checks(
    image: SpoolImage,
    destination: Destination,
    trees: dict[Path, list[Entry]],
    options: RestoreOptions,
    report: RestoreReport,
) -> None:
    state, present = image.state, None
    vacant = run_check("the destination holds no jobs", destination.require_no_jobs)
    if vacant.ok or vacant.code == "destination-not-empty":
        present = destination.queue()
    is_in_place = not options.is_move and str(destination.path) == image.manifest.origin.path
    if vacant.ok and not is_in_place:
        vacant = run_check(vacant.name, destination.require_no_sandboxes)
    plan_counter(image, destination, present.state if present else None, options, report)
    if options.is_move and present and not vacant.ok and _is_earlier_attempt(present, image):
        report.already_there = True
        return
    state.apply(identity.of_new_copy())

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

    report.checks += [
        run_check("no schedd uses the destination", destination.require_stopped),
        vacant,
        run_check("the destination has room", lambda: require_room(destination, trees, state.log_size_estimate())),
    ]
    if not (unfenced := run_check("the destination is not fenced", destination.require_no_fence)).ok:
        report.checks.append(unfenced)
    if not destination.is_log_placed and not (placed := run_check("the log has its place", require_place_for_log)).ok:
        report.checks.append(placed)
    if options.is_move:
        report.checks.append(run_check(HAS_ACCOUNTS, lambda: require_accounts(report, options)))


def require_accounts(report: RestoreReport, options: RestoreOptions) -> None:
    if report.missing_accounts and not options.allow_missing_accounts:
        raise RefusedError(
            f"{counted(len(report.missing_accounts), 'owner')} without an account at the destination: "
            f"{some_of(report.missing_accounts)}. Create them, or give {argument('allow_missing_accounts', True)}",
            code="missing-accounts",
        )


def require_room(destination: Destination, trees: dict[Path, list[Entry]], log_bytes: int) -> None:
    for root, entries in trees.items():
        size = sum(entry.size + _BLOCK_BYTES for entry in entries)
        destination.require_room(root, size + (log_bytes if root == destination.path else 0))


def _is_earlier_attempt(present: ReplayResult, image: SpoolImage) -> bool:
    """Only a move's own work has the next generation. The source under another name, or a plain copy, does not."""
    if present.position.generation != image.manifest.last_generation + 1:
        return False
    meant = State(image.state)
    meant.apply(records.changes(keys.HEADER, {identity.COPY: present.state.value(keys.HEADER, identity.COPY)}))
    return present.state.is_like(meant)
