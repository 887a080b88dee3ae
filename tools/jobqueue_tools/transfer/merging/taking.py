"""The destination's half of a merge. It is fenced from its first change to its last."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from jobqueue import disk
from jobqueue.classad import values
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError, WriteError
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.spool import fence, layout, provenance
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.layout import Spool
from jobqueue.spool.lock import locked, require_changeable
from jobqueue.store import recovery
from jobqueue.store.open_log import keep_as_generation
from jobqueue.text import some_of
from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.files import Accounts, Moves, move_in
from jobqueue_tools.staging import prove_log, require_unchanged
from jobqueue_tools.transfer.holding import hold_jobs_without_files
from jobqueue_tools.transfer.merging import event_logs, journal
from jobqueue_tools.transfer.merging.journal import Journal, MergeReport
from jobqueue_tools.transfer.merging.planning import MergeOptions, Plan
from jobqueue_tools.transfer.options import require_all, run_check
from jobqueue_tools.transfer.writing import stage

_UNFINISHED = Fence(Kind.TAKING, "a merge or split into it is under way. If that was interrupted, run it again")


def take_in(
    image: SpoolImage, destination: Destination, options: MergeOptions, before_publishing: Callable[[], None]
) -> MergeReport:
    """The image has only what is to come."""
    spool, report = destination.spool, MergeReport.on(image, destination.path, dry_run=options.dry_run)
    report.warnings += spool.notices
    report.checks.append(stopped := run_check("no schedd uses the destination", destination.require_stopped))
    with write_errors(destination.path), ExitStack() as held:
        if not options.dry_run:
            require_all([stopped])
        is_locked = not options.dry_run and (spool.log.exists() or spool.fence is not None)
        if is_locked:
            held.enter_context(locked(spool.lock_file))
        resumed = None if options.dry_run else settle(spool)
        if not journal.under_way(spool, Kind.TAKING):
            require_changeable(spool)
        submitted = clusters_by_date(image.state)
        if earlier := _earlier_attempt(spool, image, submitted, options, resumed):
            for _, content in image.contents:  # a sender over ssh fences its spool when all is read
                for _ in content:
                    pass
            return earlier.model_copy(update={"already_there": True, "dry_run": options.dry_run})
        log = held.enter_context(LogFile.open(spool.log)) if spool.log.is_file() and spool.log.stat().st_size else None
        if not log:
            _require_vacant(destination)
        plan = Plan(image, destination, log, options, report)
        if options.dry_run:
            return report
        require_all(report.checks)
        if not is_locked:
            _make_spool(destination, image)
            held.enter_context(locked(spool.lock_file))
        record = Journal(
            id=journal.new_id(),
            source=image.manifest.position,
            submitted=submitted,
            destination=str(destination.path),
            event_logs=plan.event_logs,
            report=report,
        )
        report.map_file = str(journal.kept_file(spool, Kind.TAKING, record))
        _write(plan, destination, log, record, options, before_publishing)
        return _finish(spool, record)


def settle(spool: Spool) -> Journal | None:
    """Finish a merge that was cut off after its log was published, and return it; or take back one that was not."""
    if not (record := journal.under_way(spool, Kind.TAKING)):
        return None
    if _is_published(spool, record):
        _finish(spool, record)
        return record
    for path in map(spool.directory.joinpath, record.placed):
        if path.is_dir() and not path.is_symlink():
            disk.remove_tree(path)
        elif os.path.lexists(path):
            disk.remove(path)
    fence.lift(spool.version_file)
    return None


def clusters_by_date(state: State) -> dict[int, int]:
    """A number and a QDate tell one cluster of a queue from any other."""
    return {keys.cluster_number(key): values.as_int(state.value(key, "QDate")) or 0 for key in state.cluster_keys()}


def _earlier_attempt(
    spool: Spool, image: SpoolImage, submitted: dict[int, int], options: MergeOptions, resumed: Journal | None
) -> MergeReport | None:
    """One that has brought these very jobs, and has left work to do. Any other that brought some is a refusal."""
    position = image.manifest.position
    for record in journal.finished(spool, Kind.TAKING):
        is_same = record.submitted == submitted and record.source == position
        if is_same and (options.is_retiring or (resumed and resumed.id == record.id)):
            return record.report
        if shared := record.shares(position, submitted):
            raise RefusedError(
                f"these clusters have been merged into {spool.directory} before, and would run twice: "
                f"{some_of(list(map(str, shared)))}. See {journal.kept_file(spool, Kind.TAKING, record)}",
                code="already-merged",
            )
    for record in journal.finished(spool, Kind.GIVING):
        if shared := record.shares(position, submitted):
            raise RefusedError(
                f"{spool.directory} has given these clusters to {record.destination}, and they would run twice: "
                f"{some_of(list(map(str, shared)))}. Merge them back from there",
                code="already-merged",
            )
    return None


def _require_vacant(destination: Destination) -> None:
    destination.require_no_jobs()
    destination.require_no_sandboxes()
    if destination.spool.log.parent.is_dir() and destination.spool.generations():
        message = f"{destination.spool.log} is missing or empty, but older generations lie beside it. Restore it first"
        raise RefusedError(message, code="log-lost")


def _make_spool(destination: Destination, image: SpoolImage) -> None:
    accounts = Accounts(image.manifest.origin, destination.path if destination.exists else None)
    destination.create(accounts.of_condor(image.manifest.origin.directory.mode | 0o700))


def _write(
    plan: Plan,
    destination: Destination,
    log: LogFile | None,
    record: Journal,
    options: MergeOptions,
    before_publishing: Callable[[], None],
) -> None:
    image, spool, routes = plan.image, destination.spool, plan.routes
    assert record.report
    with ExitStack() as held:
        files = FileSet(image.manifest.origin, image.manifest.entries, image.contents, list[Missing]())
        staged, _ = stage(held, files, routes.targets, destination, Accounts(image.manifest.origin, destination.path))
        known = {one.path for one in record.report.missing}
        for one in (one for one in plan.newly_missing() if one.path not in known):
            if (target := routes.targets.get(one.entry_path)) and target[1].kind == "file":
                disk.discard(staged[target[0]] / target[1].path)
        hold_jobs_without_files(image, plan.newly_missing(), options, record.report)
        record.report.leave_out_held()
        groups = {
            root / layout.group_of(entry.path) for root, entry in routes.targets.values() if layout.owner_of(entry.path)
        }
        # Relative, so that taking them back in a copy of this spool cannot touch this one.
        home = f"{destination.path}/"
        record.placed = sorted(str(path).removeprefix(home) for path in groups if not os.path.lexists(path))
        if not log:
            recovery.ensure_version_file(spool)
        journal.note(spool, Kind.TAKING, record)
        fence.put_up(spool.version_file, _UNFINISHED, on_top=True)
        try:
            before_publishing()
            for root, tree in staged.items():
                move_in(tree, root, Moves())
            _publish_log(plan, destination, log, record.id)
        except BaseException as error:
            # After a failed write, what the disk has is not known, and a second attempt must find out.
            if not isinstance(error, OSError | WriteError) and not destination.has_new_log():
                settle(spool)
            raise


def _publish_log(plan: Plan, destination: Destination, log: LogFile | None, merge_id: str) -> None:
    """As a new generation, so that the old log stays beside it, and no reader has to hold one huge transaction."""
    spool, state = destination.spool, plan.here
    state.take_in(plan.image.state)
    state.apply(records.setting(keys.HEADER, provenance.LAST_MERGE, values.encode(merge_id)))

    def prove(staged: Path) -> None:
        prove_log(staged, state)
        destination.require_stopped()
        if log:
            require_unchanged(spool.log, log)
            keep_as_generation(spool, log.generation)
        elif spool.log.exists() and spool.log.stat().st_size:
            raise RefusedError(f"another process has made {spool.log} meanwhile", code="log-changed")

    generation, birth = (log.generation + 1, log.birth) if log else (1, 0)
    access = disk.Access.of(log.status) if log else disk.Access.inside(spool.directory)
    lines = state.compacted(generation, birth or int(time.time()))
    disk.publish(spool.log.resolve(), lines, access, before_rename=prove)


def _is_published(spool: Spool, record: Journal) -> bool:
    if not spool.log.exists() or not spool.log.stat().st_size:
        return False
    with LogFile.open(spool.log) as log:
        return values.as_str(replay(log).state.value(keys.HEADER, provenance.LAST_MERGE)) == record.id


def _finish(spool: Spool, record: Journal) -> MergeReport:
    assert record.report
    report = record.report
    for log in record.event_logs:
        try:
            event_logs.rewrite(log, report.clusters, f".before-merge-{record.id}")
        except OSError as error:
            if log.is_of_a_dag:
                raise
            report.event_logs = [path for path in report.event_logs if path != log.path]
            if not isinstance(error, FileNotFoundError):
                report.stale_event_logs.append(log.path)
    journal.keep(spool, Kind.TAKING, record.model_copy(update={"event_logs": [], "placed": []}))
    fence.lift(spool.version_file)
    with suppress(OSError):
        disk.remove(spool.beside_log(Kind.TAKING))
    return report
