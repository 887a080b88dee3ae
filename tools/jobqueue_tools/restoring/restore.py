"""``restore``: plan, stage, prove, and only then publish a spool that a schedd starts from."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import IO

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.spool import layout
from jobqueue.spool.layout import LOG_NAME, VERSION_NAME, VERSION_TEXT, StrPath
from jobqueue.text import some_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_destination
from jobqueue_replay.sources.opening import is_repository, open_source
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.times import parse_target
from jobqueue_tools.restoring.destination import Destination
from jobqueue_tools.restoring.options import RestoreOptions, RestoreReport, require_all
from jobqueue_tools.restoring.placing import Accounts, digest_of, holds, place, staging_area
from jobqueue_tools.restoring.planning import plan_checks, plan_jobs, plan_needs
from jobqueue_tools.restoring.relocation import Changes, Relocation, Relocator
from jobqueue_tools.staging import prove_log


def restore(
    source: StrPath | IO[bytes],
    destination: StrPath,
    *,
    at: str | None = None,
    relocation: Relocation | None = None,
    keep_claims: bool | None = None,
    rerun_finished: bool = False,
    files: bool = True,
    skip_bad_files: bool = False,
    new_log: StrPath | None = None,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
    assume_stopped: bool = False,
    dry_run: bool = False,
) -> RestoreReport:
    """From a snapshot (a path or a stream), a backup repository, a spool or a log."""
    options = RestoreOptions(
        relocation or Relocation(), keep_claims, rerun_finished, assume_stopped, dry_run, new_log=new_log
    )
    request = ImageRequest(None if at is None else parse_target(at), log_timezone, files, skip_bad_files)
    return restore_with(source, destination, options, request, log)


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
    with open_source(source, log) as opened:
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
    listed = [entry for entry in manifest.entries if entry.kind == "file"]
    report = RestoreReport(
        dry_run=options.dry_run,
        destination=str(destination.path),
        position=manifest.position.to_json(),
        reached=image.reached.to_json() if image.reached else None,
        jobs=manifest.jobs,
        files=len(listed),
        file_bytes=sum(entry.size for entry in listed),
        warnings=image.warnings,
    )
    carried = {entry.path for entry in manifest.entries}
    relocator = Relocator(options.relocation, state, manifest.origin.path, carried, str(destination.path), changes)
    relocator.rewrite_log()
    if not options.is_move and destination.path.is_dir() and destination.spool.log.parent.is_dir():
        learn_from_destination(manifest, state, destination.spool)
    plan_jobs(image, options, report)
    plan_needs(image, destination, relocator.new_spool, report)
    plan_checks(image, destination, options, report)

    if not options.dry_run:
        require_all(report.checks)
    if options.dry_run or report.already_there:
        for entry, content in image.contents:
            meant = digest_of(relocator.rewrite_file(entry, content))
            if report.already_there and not holds(destination.path / entry.path, meant):
                message = f"{destination.path} holds this queue, but its {entry.path} is missing or differs"
                raise RefusedError(f"{message}. Choose a new or empty directory", code="destination-not-empty")
    else:
        accounts = Accounts(manifest.origin, destination.path if destination.exists else None)
        with write_errors(destination.path):
            destination.prepare()
            with staging_area(destination.staging) as staged:
                written = place(staged, manifest.entries, image.contents, accounts, relocator.rewrite_file)
                if vanished := [entry.path for entry in listed if entry.path not in written]:
                    report.warnings.append(f"deleted while the copy was being made: {some_of(vanished)}")
                _stage_log(staged, image, accounts)
                before_publishing()
                aside = destination.publish(staged, accounts.of_condor(manifest.origin.directory.mode | 0o700))
        report.set_aside = str(aside) if aside else None
    report.changes = list(changes.kinds.values())
    return report


def _stage_log(staged: Path, image: SpoolImage, accounts: Accounts) -> None:
    # Only while that file is missing does a schedd move the sandboxes of a flat spool to their places.
    is_flat = any(layout.flat_owner_of(entry.path) for entry in image.manifest.entries)
    if not os.path.lexists(staged / VERSION_NAME) and not is_flat:
        disk.write_file(staged / VERSION_NAME, [VERSION_TEXT], accounts.of_condor(0o644))
    # A generation of its own, so that backups, indexes and cursors of this queue can go on.
    lines = image.state.compacted(image.manifest.last_generation + 1, image.manifest.position.birth or int(time.time()))
    disk.write_file(staged / LOG_NAME, lines, accounts.of_condor(0o600))
    prove_log(staged / LOG_NAME, image.state)
