"""Holding the jobs, and pausing the factories, whose files a copy lacks."""

import os
import time
from pathlib import PurePosixPath

from jobqueue.log import keys, records
from jobqueue.model import codes, kinds, lifecycle
from jobqueue.model.factories import Factory, unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.job_files import is_needed, sandboxed_jobs, spooled_paths
from jobqueue.text import printable
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.naming import naming
from jobqueue_tools.transfer.options import RestoreOptions, RestoreReport


def absent_files(image: SpoolImage, options: RestoreOptions) -> list[Missing]:
    """The sandboxes and factories' files that are needed, and are neither in the copy nor where the log now says."""
    carried = {entry.path for entry in image.manifest.entries} | {one.path for one in image.missing}
    return [
        Missing.at(place, "it is needed, and the copy does not have it")
        for place, path in spooled_paths(image.state).items()
        if place not in carried
        and is_needed(image.state, place, path)
        and (options.is_trial or not os.path.exists(path))
    ]


def hold_jobs_without_files(
    image: SpoolImage, missing: list[Missing], options: RestoreOptions, report: RestoreReport
) -> None:
    """It can be called again, with what has turned out bad since."""
    state, table = image.state, JobTable(image.state)
    known = {one.path for one in report.missing}
    missing = [one for one in missing if one.path not in known and _concerns(state, one)]
    report.missing += missing
    if not missing:
        return
    reasons = {owner: one for one in missing if (owner := layout.owner_of(one.path))}
    # A folder above the sandboxes takes all of them along.
    folders = {one.path: one for one in missing if not one.job}
    for key in sandboxed_jobs(state) if folders else ():
        above = map(str, PurePosixPath(layout.sandbox_of(*keys.numbers(key))).parents)
        for path in folders.keys() & above:
            reasons[key] = folders[path]
    for key, cluster in zip(table.keys, table.clusters, strict=True):
        if cluster in reasons and not layout.is_factory_file(reasons[cluster].path):
            reasons.setdefault(key, reasons[cluster])
    for factory in unfinished_factories(state):
        if factory.ad.key in reasons:
            pause_factory(state, factory, "its files were not all restored", report)
    held = set(map(keys.of_job, report.held))
    for key in kinds.with_all_nodes(table, set(keys.jobs_among(reasons))):
        if (job := state.job(key)).status not in codes.FINISHED and not lifecycle.is_waiting_for_input(job):
            lacks = printable(reasons[key].path[:200]) if key in reasons else "another node's files"
            reason = f"jobqueue restore: this job lacks {lacks}"
            state.apply(records.changes(key, lifecycle.hold_for_review(job, time_of_plan(image, options), reason)))
            held.add(key)
    report.held = keys.ids(held)


def _concerns(state: State, file: Missing) -> bool:
    owner = layout.owner_of(file.path)
    return owner is None or owner in state


def time_of_plan(image: SpoolImage, options: RestoreOptions) -> int:
    # For a move the plan must come out the same each time, or a second attempt could not know its own work.
    return int(image.manifest.time if options.is_move else time.time())


def pause_factory(state: State, factory: Factory, reason: str, report: RestoreReport) -> None:
    if not factory.paused:
        state.apply(records.changes(factory.ad.key, lifecycle.pause_factory(f"jobqueue restore: {reason}")))
        report.paused_factories.append(factory.cluster)
        report.warnings.append(naming("factory ", [factory.ad.key], f" is paused: {reason}"))
