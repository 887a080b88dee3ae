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
from jobqueue.spool.layout import LOG_NAME, VERSION_NAME, VERSION_TEXT, StrPath
from jobqueue.text import some_of
from jobqueue_replay.archive.image import Cargo
from jobqueue_replay.archive.later_changes import learn_from_remains
from jobqueue_replay.sources.source import is_repository
from jobqueue_tools.backups.snapshot import cargo_from
from jobqueue_tools.restoring.destination import Destination
from jobqueue_tools.restoring.options import RestoreReport, Terms, require_all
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
    terms = Terms(relocation or Relocation(), keep_claims, rerun_finished, assume_stopped, dry_run, new_log=new_log)
    return restore_on_terms(source, Path(destination), terms, at, log, log_timezone, files, skip_bad_files)


def restore_on_terms(
    source: StrPath | IO[bytes],
    destination: Path,
    terms: Terms,
    at: str | None,
    log: StrPath | None,
    zone: tzinfo | None,
    files: bool,
    skip_bad_files: bool,
) -> RestoreReport:
    directory = Path(source) if isinstance(source, str | os.PathLike) and os.path.isdir(source) else None
    if directory and destination.resolve().is_relative_to(directory.resolve()):
        raise RefusedError(f"{destination} is {directory}, or lies inside it", code="destination-not-empty")
    if log and not terms.new_log and (not directory or is_repository(directory)):
        # Such a source brings its own log, so the one named can only be the destination's.
        terms, log = replace(terms, new_log=log), None
    with cargo_from(source, at, log, zone, with_files=files, skip_bad_files=skip_bad_files) as cargo:
        return unload(cargo, destination, terms)


def unload(
    cargo: Cargo, path: Path, terms: Terms, before_publishing: Callable[[], None] = lambda: None
) -> RestoreReport:
    manifest, state, changes = cargo.manifest, cargo.state, Changes()
    destination = Destination(path, Path(terms.new_log) if terms.new_log else None, assume_stopped=terms.assume_stopped)
    listed = [entry for entry in manifest.entries if entry.kind == "file"]
    report = RestoreReport(
        dry_run=terms.dry_run,
        destination=str(destination.path),
        position=manifest.position.to_json(),
        reached=cargo.point.to_json() if cargo.point else None,
        jobs=manifest.jobs,
        files=len(listed),
        file_bytes=sum(entry.size for entry in listed),
        warnings=cargo.warnings,
    )
    carried = {entry.path for entry in manifest.entries}
    relocator = Relocator(terms.relocation, state, manifest.origin.path, carried, str(destination.path), changes)
    relocator.rewrite_log()
    if not terms.is_move and destination.path.is_dir() and destination.spool.log.parent.is_dir():
        learn_from_remains(manifest, state, destination.spool)
    plan_jobs(cargo, terms, report)
    plan_needs(cargo, relocator.new_spool, report)
    plan_checks(cargo, destination, terms, report)

    if not terms.dry_run:
        require_all(report.checks)
    if terms.dry_run or report.already_there:
        for entry, content in cargo.contents:
            meant = digest_of(relocator.rewrite_file(entry, content))
            if report.already_there and not holds(destination.path / entry.path, meant):
                message = f"{destination.path} holds this queue, but its {entry.path} is missing or differs"
                raise RefusedError(f"{message}. Choose a new or empty directory", code="destination-not-empty")
    else:
        accounts = Accounts(manifest.origin, destination.path if destination.exists else None)
        with write_errors(destination.path):
            destination.prepare()
            with staging_area(destination.staging) as staged:
                written = place(staged, manifest.entries, cargo.contents, accounts, relocator.rewrite_file)
                if vanished := [entry.path for entry in listed if entry.path not in written]:
                    report.warnings.append(f"deleted while the copy was being made: {some_of(vanished)}")
                _stage_log(staged, cargo, accounts)
                before_publishing()
                aside = destination.publish(staged, accounts.of_condor(manifest.origin.directory.mode | 0o700))
        report.set_aside = str(aside) if aside else None
    report.changes = list(changes.kinds.values())
    return report


def _stage_log(staged: Path, cargo: Cargo, accounts: Accounts) -> None:
    if not os.path.lexists(staged / VERSION_NAME):
        disk.write_file(staged / VERSION_NAME, [VERSION_TEXT], accounts.of_condor(0o644))
    # A generation of its own, so that backups, indexes and cursors of this queue can go on.
    lines = cargo.state.compacted(cargo.manifest.last_generation + 1, cargo.manifest.position.birth or int(time.time()))
    disk.write_file(staged / LOG_NAME, lines, accounts.of_condor(0o600))
    prove_log(staged / LOG_NAME, cargo.state)
