"""What the pipeline asks of a source and of a destination, in the order in which it asks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Generic, TypeVar

from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.safety.evidence import Standing
from jobqueue_tools.transfer.plan import Order, Plan, Precondition
from jobqueue_tools.transfer.report import RestoreReport
from jobqueue_tools.transfer.staged_files import Staged

Report = TypeVar("Report", bound=RestoreReport)
AnyPlan = TypeVar("AnyPlan", bound=Plan)


class SourceEnd(ABC):
    checks: Sequence[Precondition] = ()

    @abstractmethod
    def read(self) -> tuple[SpoolImage, Standing]: ...

    def delivered_earlier(self) -> RestoreReport | None:
        """The report of an attempt that was cut off after the jobs had arrived."""
        return None

    def retire(self) -> None:
        """Make sure that the source is as it was read, and see to it that no other copy can start the jobs."""

    def call_off(self) -> None:
        """Undo ``retire``, when it is certain that nothing has arrived."""

    def added_to(self, report: Report) -> Report:
        return report

    def let_go(self, report: Report) -> Report:
        """Give the jobs up for good."""
        return report


class JudgedCopy(SourceEnd):
    """A copy about which the first question has been asked elsewhere, or need not be."""

    def __init__(self, source: Source, request: ImageRequest, standing: Standing) -> None:
        self._source, self._request, self._standing = source, request, standing

    def read(self) -> tuple[SpoolImage, Standing]:
        return self._source.read_image(self._request), self._standing


class LocalEnd(ABC, Generic[AnyPlan, Report]):
    """A destination on this host."""

    report_kind: type[Report]

    def __init__(self, place: Destination, order: Order) -> None:
        self.place, self.order = place, order

    def open(self, image: SpoolImage, held: ExitStack) -> Report | None:
        """Take the locks that planning needs. Returns the report of an earlier attempt that has brought the jobs."""
        return None

    @abstractmethod
    def plan(self, image: SpoolImage, standing: Standing) -> AnyPlan:
        """It changes neither the image nor any file."""

    def looked_through(self, plan: AnyPlan, files: FileSet) -> AnyPlan:
        """This takes the place of staging when nothing is to be written."""
        return plan

    def confirm(self, plan: AnyPlan) -> None:
        """Finish what an earlier attempt has brought."""

    def prepare(self, plan: AnyPlan, held: ExitStack) -> None:
        """Make the folders in which files are staged."""

    def stage_log(self, plan: AnyPlan, staged: Staged) -> None:
        """Do all that can be done before the source is retired."""

    @abstractmethod
    def publish(self, plan: AnyPlan, staged: Staged) -> Report: ...

    def take_back(self, error: BaseException) -> None:
        """Clear up after a failure in ``retire`` or ``publish``."""

    def has_nothing_after(self, error: BaseException) -> bool:
        """Is it certain that the jobs have not arrived?"""
        return not self.place.has_new_log()

    def report(self, plan: AnyPlan) -> Report:
        return self.report_kind.of(plan, dry_run=self.order.dry_run)
