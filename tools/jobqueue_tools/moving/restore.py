"""``restore``: plan, stage, prove, and only then publish a spool that a schedd starts from."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from pathlib import Path
from typing import IO

from jobqueue import disk
from jobqueue.log.writer import write_errors
from jobqueue.spool import CLUSTER_FILE, LOG_NAME, VERSION_NAME, VERSION_TEXT, StrPath
from jobqueue.text import some_of
from jobqueue_replay.cargo import Cargo
from jobqueue_replay.manifest import Entry
from jobqueue_tools.moving.destination import Destination
from jobqueue_tools.moving.placing import Accounts, place, staging_area
from jobqueue_tools.moving.planning import plan_checks, plan_jobs, plan_needs
from jobqueue_tools.moving.relocation import Changes, Relocation, Relocator
from jobqueue_tools.moving.snapshot import cargo_from
from jobqueue_tools.moving.terms import RestoreReport, Terms, require_all
from jobqueue_tools.staging import prove_log

_MAX_DIGEST_BYTES = 64 << 20


def restore(
    source: StrPath | IO[bytes],
    destination: StrPath,
    *,
    at: str | None = None,
    relocation: Relocation | None = None,
    keep_claims: bool | None = None,
    rerun_finished: bool = False,
    files: bool = True,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
    assume_stopped: bool = False,
    dry_run: bool = False,
) -> RestoreReport:
    """From a snapshot (a path or a stream), a backup repository, a spool or a log."""
    terms = Terms(relocation or Relocation(), keep_claims, rerun_finished, assume_stopped, dry_run)
    with cargo_from(source, at, log, log_timezone, with_files=files) as cargo:
        return unload(cargo, Path(destination), terms)


def unload(
    cargo: Cargo, path: Path, terms: Terms, before_publishing: Callable[[], None] = lambda: None
) -> RestoreReport:
    manifest, state, changes = cargo.manifest, cargo.state, Changes()
    destination = Destination(path, assume_stopped=terms.assume_stopped)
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
    relocator = Relocator(terms.relocation, manifest, state, str(destination.path), changes)
    relocator.rewrite_log()
    plan_jobs(cargo, terms, report)
    plan_needs(cargo, relocator.new_spool, report)
    plan_checks(cargo, destination, terms, report)

    def rewritten(entry: Entry, content: Iterator[bytes]) -> Iterable[bytes]:
        return [relocator.rewrite_digest(entry.path, b"".join(content))] if is_digest(entry) else content

    if not terms.dry_run:
        require_all(report.checks)
    if terms.dry_run or report.already_there:
        for entry, content in cargo.contents:
            for _ in rewritten(entry, content):
                pass
    else:
        accounts = Accounts(manifest.origin, destination.path if destination.exists else None)
        with write_errors(destination.path):
            disk.ensure_directory(destination.path.parent, 0o755)
            with staging_area(destination.staging) as staged:
                written = place(staged, manifest.entries, cargo.contents, accounts, rewritten)
                if vanished := [entry.path for entry in listed if entry.path not in written]:
                    report.warnings.append(f"deleted while the copy was being made: {some_of(vanished)}")
                _stage_log(staged, cargo, accounts)
                before_publishing()
                aside = destination.publish(staged, accounts.of_condor(manifest.origin.directory.mode | 0o700))
        report.set_aside = str(aside) if aside else None
    report.changes = list(changes.kinds.values())
    return report


def is_digest(entry: Entry) -> bool:
    is_named_so = entry.path.endswith(".digest") and CLUSTER_FILE.fullmatch(entry.path)
    return bool(is_named_so) and entry.size <= _MAX_DIGEST_BYTES


def _stage_log(staged: Path, cargo: Cargo, accounts: Accounts) -> None:
    if not os.path.lexists(staged / VERSION_NAME):
        disk.write_file(staged / VERSION_NAME, [VERSION_TEXT], accounts.of_condor(0o644))
    # A generation of its own, so that backups, indexes and cursors of this queue can go on.
    lines = cargo.state.compacted(cargo.manifest.last_generation + 1, cargo.manifest.position.birth or int(time.time()))
    disk.write_file(staged / LOG_NAME, lines, accounts.of_condor(0o600))
    prove_log(staged / LOG_NAME, cargo.state)
