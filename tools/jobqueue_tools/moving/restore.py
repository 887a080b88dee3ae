"""``restore``: plan, stage, prove, and only then publish a spool that a schedd starts from."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from jobqueue import ads, disk, keys, lifecycle
from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.factories import factories
from jobqueue.job import JobAd
from jobqueue.log import records
from jobqueue.log.writer import write_errors
from jobqueue.spool import CLUSTER_FILE, LOG_NAME, VERSION_NAME, VERSION_TEXT, StrPath
from jobqueue.table import JobTable
from jobqueue.text import counted, some_of
from jobqueue_replay.cargo import Cargo, spooled_paths
from jobqueue_replay.manifest import Entry
from jobqueue_replay.salvage import startup
from jobqueue_tools.moving import needs
from jobqueue_tools.moving.destination import Destination
from jobqueue_tools.moving.placing import Accounts, place, staging_area
from jobqueue_tools.moving.relocation import Change, Changes, Relocation, Relocator
from jobqueue_tools.moving.snapshot import cargo_from
from jobqueue_tools.staging import prove_log

_BLOCK_BYTES = 4096
_MAX_DIGEST_BYTES = 64 << 20


class Precondition(BaseModel):
    name: str
    ok: bool
    code: str | None = None
    message: str | None = None


class RestoreReport(BaseModel):
    dry_run: bool
    destination: str
    position: dict[str, int]
    reached: dict[str, object] | None = None
    jobs: int
    files: int
    file_bytes: int
    checks: list[Precondition] = []
    changes: list[Change] = []
    restarted: list[str] = []  # running jobs that lose their claims
    rerun: list[str] = []  # jobs that are known to have finished or left since
    held: list[str] = []
    paused_factories: list[int] = []
    next_cluster: int = 0
    missing_accounts: list[str] = []
    needed_paths: list[str] = []
    missing_paths: list[str] = []
    already_there: bool = False
    set_aside: str | None = None
    retired: str | None = None
    warnings: list[str] = []


@dataclass(frozen=True)
class Terms:
    relocation: Relocation = field(default_factory=Relocation)
    keep_claims: bool | None = None  # None: only for a recovery in place
    rerun_finished: bool = False
    assume_stopped: bool = False
    dry_run: bool = False
    # For a move: owners must have accounts, and a spool that an earlier attempt published counts as done.
    is_move: bool = False
    allow_missing_accounts: bool = False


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


def tried(name: str, test: Callable[[], object]) -> Precondition:
    try:
        test()
    except JobQueueError as error:
        return Precondition(name=name, ok=False, code=error.code, message=str(error))
    return Precondition(name=name, ok=True)


def require_all(checks: list[Precondition]) -> None:
    if failed := [check for check in checks if not check.ok]:
        raise RefusedError("\n".join(str(check.message) for check in failed), code=failed[0].code)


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
    _plan_jobs(cargo, terms, report)
    _plan_needs(cargo, relocator.new_spool, report)
    _plan_checks(cargo, destination, terms, report)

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


def _plan_jobs(cargo: Cargo, terms: Terms, report: RestoreReport) -> None:
    manifest, state = cargo.manifest, cargo.state
    # For a move the plan must come out the same each time, or a second attempt could not know its own work.
    now = int(manifest.time if terms.is_move else time.time())
    in_place = terms.relocation == Relocation() and manifest.origin.host == os.uname().nodename
    report.rerun = [job for job in manifest.left_since if job.encode() in state.ads]
    if not terms.rerun_finished:
        reason = "jobqueue restore: this job finished or left the queue after the moment restored, and would run again"
        for job in report.rerun:
            state.apply(records.changes(job.encode(), lifecycle.hold(JobAd.of(state, job.encode()), now, reason)))
        report.held = list(report.rerun)
    if not (in_place if terms.keep_claims is None else terms.keep_claims):
        table = JobTable(state)
        for active in table.kept(map(lifecycle.has_process, *table.integers(b"jobstatus", b"currenthosts"))).sorted():
            state.apply(records.changes(active.key, lifecycle.evict(active, now)))
            report.restarted.append(active.key.decode())
    absent = spooled_paths(state).keys() - {entry.path for entry in manifest.entries}
    for factory in factories(state):
        reason = ""
        if factory.cluster in manifest.factories_advanced and not terms.rerun_finished:
            reason = "it went on after the moment restored, and would make some jobs again"
        if any(place.startswith(f"{factory.cluster % 10000}/condor_submit.{factory.cluster}.") for place in absent):
            reason = "its digest or items were not restored"
        if reason and not factory.paused:
            key = keys.make(factory.cluster, -1)
            state.apply(records.changes(key, lifecycle.pause_factory(f"jobqueue restore: {reason}")))
            report.paused_factories.append(factory.cluster)
            report.warnings.append(f"factory {factory.cluster} is paused: {reason}")


def _plan_needs(cargo: Cargo, new_spool: str, report: RestoreReport) -> None:
    state = cargo.state
    report.missing_accounts = needs.missing_accounts(state)
    report.needed_paths = needs.outside_paths(state, new_spool)
    report.missing_paths = [path for path in report.needed_paths if not os.path.exists(path)]
    if faults := startup.unloadable(JobTable(state)):
        report.warnings.append(f"a schedd will not load {some_of(keys.ids(faults))}: run `jobqueue repair` first")
    if os.geteuid() != 0 and {entry.owner for entry in cargo.manifest.entries} - {cargo.manifest.origin.log.owner, ""}:
        report.warnings.append("only root can give sandboxes back to their owners; all files will be yours")


def _plan_checks(cargo: Cargo, destination: Destination, terms: Terms, report: RestoreReport) -> None:
    state, present = cargo.state, None
    vacant = tried("the destination holds no jobs", destination.require_no_jobs)
    if vacant.ok or vacant.code == "destination-not-empty":
        present = destination.queue()
    report.next_cluster = max(cargo.manifest.next_cluster, present.state.next_cluster() if present else 0)
    if report.next_cluster != startup.stored_counter(state):
        state.ads.setdefault(keys.HEADER, ads.JOB_TYPES)
        state.apply(records.changes(keys.HEADER, {b"NextClusterNum": b"%d" % report.next_cluster}))
    if terms.is_move and present and not vacant.ok and present.state.is_like(state):
        report.already_there = True
        return

    def require_accounts() -> None:
        if report.missing_accounts and not terms.allow_missing_accounts:
            raise RefusedError(
                f"{counted(len(report.missing_accounts), 'owner')} without an account at the destination: "
                f"{some_of(report.missing_accounts)}. Create them, or give --allow-missing-accounts",
                code="missing-accounts",
            )

    size = 2 * sum(map(len, state.ads.values())) + report.file_bytes + _BLOCK_BYTES * len(cargo.manifest.entries)
    report.checks += [
        tried("no schedd uses the destination", destination.require_stopped),
        vacant,
        tried("the destination has room", lambda: destination.require_room(size)),
    ]
    if terms.is_move:
        report.checks.append(tried("every owner has an account there", require_accounts))
