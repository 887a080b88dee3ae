"""``restore``: plan, stage, prove, and only then publish a spool that a schedd starts from."""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import IO

from jobqueue import second_core
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.spool import layout
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_destination
from jobqueue_replay.sources.opening import is_repository, open_source
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.times import When, as_target
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.files import digest_of, holds
from jobqueue_tools.placement.relocation import Changes, Relocation, Relocator
from jobqueue_tools.placement.routing import Routes
from jobqueue_tools.transfer.claims import Running, plan_claims
from jobqueue_tools.transfer.holding import absent_files, hold_jobs_without_files
from jobqueue_tools.transfer.options import RestoreOptions, RestoreReport, require_all
from jobqueue_tools.transfer.planning import plan_checks, plan_needs
from jobqueue_tools.transfer.taking_over import plan_jobs
from jobqueue_tools.transfer.writing import write_spool


def restore(
    source: StrPath | IO[bytes],
    destination: StrPath,
    *,
    at: When | None = None,
    relocation: Relocation | None = None,
    keep_claims: bool | None = None,
    rerun_finished: bool = False,
    files: bool = True,
    skip_bad_files: bool = False,
    key_file: StrPath | None = None,
    new_log: StrPath | None = None,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
    assume_stopped: bool = False,
    dry_run: bool = False,
    allow_overlap: bool = False,
    pool: str | None = None,
    id_gap: int | None = None,
    hold_unverified: bool = False,
) -> RestoreReport:
    """From a snapshot (a path or a stream), a backup repository, a spool or a log."""
    options = RestoreOptions(
        relocation or Relocation(),
        keep_claims,
        rerun_finished,
        assume_stopped,
        dry_run,
        new_log=new_log,
        allow_overlap=allow_overlap,
        pool=pool,
        id_gap=id_gap,
        hold_unverified=hold_unverified,
    )
    request = ImageRequest(as_target(at), log_timezone, files, skip_bad_files)
    with using_key(key_file):
        return restore_with(source, destination, options, request, log)


@second_core.one_reader()
def restore_with(
    source: StrPath | IO[bytes],
    destination: StrPath,
    options: RestoreOptions,
    request: ImageRequest,
    log: StrPath | None,
) -> RestoreReport:
    directory = Path(source) if isinstance(source, str | os.PathLike) and os.path.isdir(source) else None
    if directory and Path(destination).resolve().is_relative_to(directory.resolve()):
        raise RefusedError(f"{destination} is {directory}, or lies inside it", code="destination-not-empty")
    if log and not options.new_log and (not directory or is_repository(directory)):
        # Such a source brings its own log, so the one named can only be the destination's.
        options, log = replace(options, new_log=log), None
    # A move's snapshot comes plain, through ssh, whatever key this host has for its backups.
    with using_key("" if options.is_move else None), open_source(source, log) as opened:
        return restore_image(opened.read_image(request), destination, options)


def restore_image(
    image: SpoolImage, path: StrPath, options: RestoreOptions, before_publishing: Callable[[], None] = lambda: None
) -> RestoreReport:
    manifest, state, changes = image.manifest, image.state, Changes()
    destination = Destination(path, options.new_log, assume_stopped=options.assume_stopped)
    # With another master's lock in it, the master here would not start the schedd. Older copies can hold one.
    manifest.entries = [entry for entry in manifest.entries if not layout.is_ha_lock(entry.path)]
    image.contents = (item for item in image.contents if not layout.is_ha_lock(item[0].path))
    image.warnings += filter(None, [destination.spool.location_warning])
    report = RestoreReport.on(image, destination.path, dry_run=options.dry_run)
    routes = Routes(image, destination, options.relocation.map_paths, is_move=options.is_move)
    report.placed_outside = sorted(routes.elsewhere)
    report.warnings += () if options.is_trial else routes.warnings()
    carried, alternates = {entry.path for entry in manifest.entries}, (routes.old_alternates, routes.new_alternates)
    relocator = Relocator(
        options.relocation, state, manifest.origin.path, carried, str(destination.path), changes, alternates
    )
    relocator.rewrite_log()
    if not options.is_move:
        report.warnings += learn_from_destination(manifest, state, replace(destination.spool, settings=routes.settings))
    running = Running(state, is_here=relocator.new_spool == str(destination.path))
    plan_jobs(image, destination.spool, options, running, report)
    lacking = [*image.missing, *routes.in_the_way, *absent_files(image, options)]
    hold_jobs_without_files(image, lacking, options, report)
    plan_claims(image.state, running, report)
    plan_needs(image, destination, relocator.new_spool, report)
    report.missing_paths = [path for path in report.missing_paths if not routes.brings(path)]
    plan_checks(image, destination, routes.entries_by_root(), options, report)

    if not options.dry_run:
        require_all(report.checks)
    if options.dry_run or report.already_there:
        _read_through(image, routes, relocator, must_be_there=report.already_there)
        hold_jobs_without_files(image, image.missing, options, report)
    else:
        with write_errors(destination.path):
            write_spool(image, destination, routes, relocator, options, report, before_publishing)
    report.changes = list(changes.kinds.values())
    report.leave_out_held()
    return report


def _read_through(image: SpoolImage, routes: Routes, relocator: Relocator, *, must_be_there: bool) -> None:
    for entry, content in image.contents:
        meant = digest_of(relocator.rewrite_file(entry, content))
        root, placed = routes.targets.get(entry.path, (None, entry))
        if must_be_there and root and not holds(root / placed.path, meant):
            message = f"{root} holds this queue, but its {placed.path} is missing or differs"
            raise RefusedError(f"{message}. Choose a new or empty directory", code="destination-not-empty")
