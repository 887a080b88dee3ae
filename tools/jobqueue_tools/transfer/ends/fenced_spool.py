"""A fenced spool that takes its queue back. It is both ends of that transfer, and one transaction is appended."""

from dataclasses import replace
from pathlib import Path

from jobqueue import disk
from jobqueue.log import records
from jobqueue.model.state import RecordingState
from jobqueue.spool import fence
from jobqueue.store import recovery
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.repository.timeline import Copy
from jobqueue_replay.sources.source import Source
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.safety.evidence import Standing
from jobqueue_tools.safety.lost_jobs import note_lost
from jobqueue_tools.transfer.capacity import check_capacity
from jobqueue_tools.transfer.ends.base import LocalEnd, Report, SourceEnd
from jobqueue_tools.transfer.plan import Order, Placement, Plan
from jobqueue_tools.transfer.planning import plan_jobs, with_counter
from jobqueue_tools.transfer.report import RestoreReport
from jobqueue_tools.transfer.staged_files import Staged
from jobqueue_tools.transfer.succession import Succession


class FencedSource(SourceEnd):
    def __init__(self, image: SpoolImage, standing: Standing, succession: Succession, own: Copy | None) -> None:
        """Without its ``own`` copy, it has kept the queue, and only some jobs have left it."""
        self._image, self._standing, self._succession, self._copy = image, standing, succession, own

    def read(self) -> tuple[SpoolImage, Standing]:
        return replace(self._image, contents=iter(())), self._standing

    def retire(self) -> None:
        if self._copy:
            self._succession.hand_queue_to(self._copy, self._image.manifest, superseding=True)

    def added_to(self, report: Report) -> Report:
        return report.model_copy(update={"shut_out": self._succession.shut_out})


class Unfencing(LocalEnd[Plan, RestoreReport]):
    report_kind = RestoreReport

    def __init__(self, place: Destination, order: Order, source: Source, retired_log: Path | None) -> None:
        super().__init__(place, order)
        self._log, self._retired_log = source.current, retired_log

    def plan(self, image: SpoolImage, standing: Standing) -> Plan:
        self._queue = RecordingState(image.state)
        plan = plan_jobs(image, standing, self._queue, Placement(str(self.place.path)), self.place, self.order)
        plan = replace(plan, checks=check_capacity(plan, self.place.spool.settings))
        return with_counter(plan, self.place, None, None)

    def publish(self, plan: Plan, staged: Staged) -> RestoreReport:
        spool, end = self.place.spool, plan.manifest.position.offset
        if self._retired_log:
            disk.rename(self._retired_log, spool.log)
            disk.sync_directory(spool.log.parent)
        if changes := list(filter(None, self._queue.applied)):
            if end < self._log.size:
                recovery.set_tail_aside(spool, self._log, end)
            disk.append(spool.log.resolve(), records.transaction(changes, durable=True))
        note_lost(spool.directory, plan.outcomes.lost)
        fence.lift(spool.version_file)
        return self.report(plan)
