"""A standby as the destination of its own promotion. It has the queue already, so one transaction is appended.

Until the fence is lifted it is still a standby, and a second attempt finishes the work.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from jobqueue import disk, repository_links
from jobqueue.errors import JobQueueError
from jobqueue.log import records
from jobqueue.log.file import LogFile
from jobqueue.log.identity import Identity, of_new_copy
from jobqueue.model.state import RecordingState, State
from jobqueue.repository_links import Link
from jobqueue.spool import fence, layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue.text import some_of
from jobqueue_replay.archive.files import origin_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import OUTSIDE
from jobqueue_replay.repository.timeline import Copy
from jobqueue_tools.mirroring.record import Record, record_file
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.files import Moves, move_in
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.placement.relocator import Changes, Relocator
from jobqueue_tools.placement.routing import Routes, Targets
from jobqueue_tools.safety.evidence import Standing, absent_files
from jobqueue_tools.safety.lost_jobs import note_lost
from jobqueue_tools.staging import dated
from jobqueue_tools.transfer.capacity import check_capacity
from jobqueue_tools.transfer.ends.base import LocalEnd
from jobqueue_tools.transfer.plan import Order, Placement, Plan
from jobqueue_tools.transfer.planning import plan_jobs, with_counter
from jobqueue_tools.transfer.report import PromoteReport
from jobqueue_tools.transfer.staged_files import Staged
from jobqueue_tools.transfer.succession import Succession


@dataclass(frozen=True, kw_only=True)
class PromotionPlan(Plan):
    """Its targets are only the files that this host's configuration wants elsewhere than the standby has kept them."""

    transaction: bytes
    leftovers: Mapping[Path, Path]  # in their way, from this host's time as a primary; each with the folder above it


class Promotion(LocalEnd[PromotionPlan, PromoteReport]):
    report_kind = PromoteReport

    def __init__(self, place: Destination, order: Order, record: Record, succession: Succession | None) -> None:
        """Without a succession, it can only plan."""
        super().__init__(place, order)
        self._record, self._succession, self._root = record, succession, os.path.realpath(place.path)

    def plan(self, image: SpoolImage, standing: Standing) -> PromotionPlan:
        queue, place, mark = RecordingState(image.state), self.place, self._record.mark
        since = Identity(copy=mark).copied_at
        routes = Routes(image, place, self.order.arrival.relocation.map_paths, is_move=True, idle_since=since)
        plan = plan_jobs(image, standing, queue, self._relocate(image, queue, routes), place, self.order)
        plan = replace(plan, checks=check_capacity(plan, place.spool.settings))
        plan = with_counter(plan, place, None, self.order.id_gap)
        queue.apply(of_new_copy(mark))  # again, which tells readers where its own history starts
        plan = replace(plan, placement=replace(plan.placement, targets=self._to_be_copied(routes.targets)))
        transaction = records.transaction(queue.applied, durable=True)
        return PromotionPlan(**vars(plan), transaction=transaction, leftovers=routes.leftovers)

    def _relocate(self, image: SpoolImage, queue: State, routes: Routes) -> Placement:
        """The standby has done all of that, except for the sandboxes that go to an alternate spool."""
        here = self.order.arrival.relocation.new_spool or str(self.place.path)
        blocked = {layout.owner_of(one.path) for one in routes.in_the_way}
        if alternates := {job: root for job, root in routes.new_alternates.items() if job not in blocked}:
            carried = set(spooled_paths(queue)) & {entry.path for entry in image.manifest.entries}
            Relocator(Relocation(), queue, here, carried, here, Changes(), ({}, alternates)).rewrite_log()
        warnings = list(routes.warnings())
        if old := sorted(map(str, routes.leftovers)):
            warnings.append(f"this host's old files are set aside, in job_queue.log.replaced-TIME: {some_of(old, 4)}")
        missing = [*image.missing, *routes.in_the_way, *absent_files(image, queue, counts_this_host=True)]
        return Placement(here, routes.targets, outside=sorted(routes.elsewhere), missing=missing, warnings=warnings)

    def _to_be_copied(self, targets: Targets) -> Targets:
        return {
            path: (root, entry)
            for path, (root, entry) in targets.items()
            if root != self.place.path or not (entry.path.startswith(OUTSIDE) or os.path.lexists(root / entry.path))
            if os.path.lexists(f"{self._root}/{path}")
        }

    def publish(self, plan: PromotionPlan, staged: Staged) -> PromoteReport:
        assert self._succession
        spool = self.place.spool
        self._shut_primary_out(plan, self._succession)
        name = f"{layout.LOG_NAME}.{dated('replaced')}"
        for path, root in plan.leftovers.items():
            disk.ensure_directory((aside := root / name / path.relative_to(root)).parent, 0o700)
            disk.rename(path, aside)
        for root, tree in staged.trees.items():
            move_in(tree, root, Moves())
        disk.append(spool.log, plan.transaction)
        file = spool.unused_beside_log(dated("promoted"))
        report = PromoteReport.of(plan, dry_run=False, timeline=self._succession.timeline, report_file=str(file))
        repository_links.note(spool.directory, Link(self._record.repository, self._record.key_file))
        note_lost(spool.directory, plan.outcomes.lost)
        disk.publish(
            file, [json.dumps(report.model_dump(), indent=2).encode(), b"\n"], disk.Access.inside(spool.directory)
        )
        for path in spool.runtime_files():  # of the schedds that the fence has turned away
            disk.discard(path)
        try:
            fence.lift(spool.version_file)
        except OSError as error:
            if spool.is_standby:
                raise
            return report.model_copy(
                update={"unfinished": f"the fence is lifted, but may be back after a crash: {error}"}
            )
        with suppress(OSError, JobQueueError, RecursionError):  # a user's folder can be of any depth
            disk.remove(record_file(spool))
            self._remove_own_copies(plan.placement.targets)
        return report

    def _shut_primary_out(self, plan: PromotionPlan, succession: Succession) -> None:
        record, spool = self._record, self.place.spool
        with LogFile.open(spool.log) as log:
            succession.hand_queue_to(
                Copy.of(spool, log),
                plan.manifest.model_copy(update={"origin": origin_of(spool, log.status)}),
                is_promotion=True,
                forked_from=(record.timeline, record.generation, record.offset),
                promoted_at=(log.generation, log.size + len(plan.transaction)),
            )

    def _remove_own_copies(self, targets: Targets) -> None:
        for path, (_, entry) in targets.items():
            with suppress(OSError):
                if layout.owner_of(path):
                    if path == layout.group_of(path):
                        disk.remove_tree(Path(self._root, path))
                elif entry.kind != "directory" and os.path.realpath(file := f"{self._root}/{path}") == file:
                    disk.remove(Path(file))
