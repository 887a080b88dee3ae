"""The destination of a merge. It is fenced from its first change to its last."""

import os
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from jobqueue import disk
from jobqueue.classad import values
from jobqueue.errors import RefusedError, WriteError
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.model.replay import replay
from jobqueue.model.table import JobTable
from jobqueue.repository_links import links_in
from jobqueue.spool import fence, layout, provenance
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.generations import publish_generation
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.lock import locked
from jobqueue.store import recovery
from jobqueue.text import some_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.repository.transfers import Transfer
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.files import Moves, move_in
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.evidence import Standing
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.lost_jobs import note_lost
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.safety.telling import tell_repositories
from jobqueue_tools.staging import require_unchanged
from jobqueue_tools.transfer import journal
from jobqueue_tools.transfer.ends.base import LocalEnd
from jobqueue_tools.transfer.journal import Journal
from jobqueue_tools.transfer.merging import event_logs
from jobqueue_tools.transfer.merging.plan import MergePlan, plan_merge
from jobqueue_tools.transfer.plan import Order, Precondition, require_all, run_check
from jobqueue_tools.transfer.report import MergeReport
from jobqueue_tools.transfer.staged_files import Staged

_UNFINISHED = Fence(Kind.TAKING, "a merge or split into it is under way. If that was interrupted, run it again")


class TakingSpool(LocalEnd[MergePlan, MergeReport]):
    report_kind = MergeReport

    def __init__(self, where: StrPath, order: Order) -> None:
        super().__init__(Destination(where, order.arrival.new_log, assume_stopped=order.arrival.assume_stopped), order)
        self._spool, self._id, self._is_locked = self.place.spool, journal.new_id(), False
        self._checks, self._submitted = list[Precondition](), dict[int, int]()
        self._log: LogFile | None = None

    def open(self, image: SpoolImage, held: ExitStack) -> MergeReport | None:
        spool, resumed = self._spool, None
        self._checks = [run_check("no schedd uses the destination", self.place.require_stopped)]
        if not self.order.dry_run:
            require_all(self._checks)
            if spool.log.exists() or spool.fence:
                self._lock(held)
            resumed = finish_or_take_back(spool)
        facts = replace(facts_of(spool), unreachable=tell_repositories(spool, lambda _: None))
        ownership.require(Use.MERGE_INTO, facts, Overrides(allow_unreachable=self.order.arrival.allow_unreachable))
        self._submitted = journal.clusters_by_date(image.state)
        if earlier := _earlier_attempt(spool, image, self._submitted, self.order, resumed):
            for _, content in image.contents:  # a sender over ssh fences its spool when all is read
                for _ in content:
                    pass
            return earlier.model_copy(update={"already_there": True, "dry_run": self.order.dry_run})
        if spool.log.is_file() and spool.log.stat().st_size:
            self._log = held.enter_context(LogFile.open(spool.log))
        else:
            _require_vacant(self.place)
        return None

    def plan(self, image: SpoolImage, standing: Standing) -> MergePlan:
        plan = plan_merge(image, standing, self.place, self._log, self.order)
        return replace(plan, checks=[*self._checks, *plan.checks])

    def prepare(self, plan: MergePlan, held: ExitStack) -> None:
        if not self._is_locked:
            self.place.create(plan.manifest.origin)
            self._lock(held)

    def _lock(self, held: ExitStack) -> None:
        held.enter_context(locked(self._spool.lock_file))
        self._is_locked = True

    def stage_log(self, plan: MergePlan, staged: Staged) -> None:
        """The journal comes first, so that whatever follows can be finished or taken back."""
        spool, targets = self._spool, plan.placement.targets.values()
        own = ((root, entry.path) for root, entry in targets if entry.kind == "file" or layout.owner_of(entry.path))
        groups = {root / layout.group_of(path) for root, path in own}
        self._record = record = Journal(
            id=self._id,
            source=plan.manifest.position,
            submitted=self._submitted,
            destination=str(self.place.path),
            event_logs=list(plan.event_logs),
            # Relative, so that taking them back in a copy of this spool cannot touch this one.
            placed=sorted(
                str(path).removeprefix(f"{self.place.path}/") for path in groups if not os.path.lexists(path)
            ),
        )
        record.arrival = self._arrival(plan) if self._log and links_in(spool.directory) else None
        record.report = self.report(plan, map_file=str(journal.kept_file(spool, Kind.TAKING, record)))
        if not self._log:
            recovery.ensure_version_file(spool)
        journal.note(spool, Kind.TAKING, record)
        fence.put_up(spool.version_file, _UNFINISHED, on_top=True)

    def _arrival(self, plan: MergePlan) -> Transfer:
        """Until the next backup, a standby lacks these jobs, and must be able to name them."""
        assert self._log
        jobs, origin = JobTable(plan.queue), plan.manifest.origin
        return Transfer(
            kind="took",
            other=f"{origin.host}:{origin.path}",
            birth=self._log.birth,
            position=(self._log.generation + 1, 0),
            jobs=dict(zip(map(bytes.decode, jobs.keys), *jobs.strings("Owner"), strict=True)),
        )

    def publish(self, plan: MergePlan, staged: Staged) -> MergeReport:
        for root, tree in staged.trees.items():
            move_in(tree, root, Moves())
        note_lost(self._spool.directory, plan.outcomes.lost)
        self._publish_log(plan)
        return _finish(self._spool, self._record)

    def _publish_log(self, plan: MergePlan) -> None:
        """A new generation leaves the old log beside it, and no reader has to hold one huge transaction."""
        spool, log, state = self._spool, self._log, plan.here
        state.take_in(plan.queue)  # which uses the plan up; a copy would keep both queues in memory twice
        state.apply(records.setting(keys.HEADER, provenance.LAST_MERGE, values.encode(self._id)))

        def require_free() -> None:
            self.place.require_stopped()
            if log:
                require_unchanged(spool.log, log)
            elif spool.log.exists() and spool.log.stat().st_size:
                raise RefusedError(f"another process has made {spool.log} meanwhile", code="log-changed")

        generation, birth, kept = (
            (log.generation + 1, log.birth, spool.beside_log(log.generation)) if log else (1, 0, None)
        )
        publish_generation(
            spool, state, generation, birth or int(time.time()), require_free=require_free, keep_old_as=kept
        )

    def take_back(self, error: BaseException) -> None:
        # After a failed write, what the disk has is not known, and a second attempt must find out.
        if not isinstance(error, OSError | WriteError) and not self.place.has_new_log():
            finish_or_take_back(self._spool)

    def has_nothing_after(self, error: BaseException) -> bool:
        return isinstance(error, RefusedError) and not self.place.has_new_log()

    def report(self, plan: MergePlan, **more: Any) -> MergeReport:
        return MergeReport.of(
            plan,
            dry_run=self.order.dry_run,
            clusters={old: plan.numbers[old] for old in plan.clusters},
            finished_clusters={old: plan.numbers[old] for old in plan.standing.finished},
            records_added=plan.records_added,
            event_logs=[log.path for log in plan.event_logs],
            stale_event_logs=plan.stale_event_logs,
            **more,
        )


def finish_or_take_back(spool: Spool) -> Journal | None:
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


def _earlier_attempt(
    spool: Spool, image: SpoolImage, submitted: dict[int, int], order: Order, resumed: Journal | None
) -> MergeReport | None:
    """An attempt that has brought these very jobs, and has left work to do. Any other that brought some is refused."""
    position = image.manifest.position
    for record in journal.finished(spool, Kind.TAKING):
        is_same = record.submitted == submitted and record.source == position
        if is_same and (order.retire_source or (resumed and resumed.id == record.id)):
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
    if arrival := record.arrival:
        tell_repositories(spool, lambda repository: repository.record(arrival))
    journal.keep(spool, Kind.TAKING, record.model_copy(update={"event_logs": [], "placed": [], "arrival": None}))
    fence.lift(spool.version_file)
    with suppress(OSError):
        disk.remove(spool.beside_log(Kind.TAKING))
    return report
