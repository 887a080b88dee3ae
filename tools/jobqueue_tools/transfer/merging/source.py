"""The source of a merge: any copy of a queue, or a stopped spool, which may give the jobs up."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import InvalidValueError, NoSuchJobError, RefusedError, UnreadableError
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.model.review import marked_jobs
from jobqueue.spool.fence import Kind
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.evidence import Standing
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.lost_jobs import lost_in, taken_by_the_site
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.transfer import journal
from jobqueue_tools.transfer.ends.base import Report, SourceEnd
from jobqueue_tools.transfer.ends.remote import name_of, parse_remote
from jobqueue_tools.transfer.ends.stopped_spool import StoppedSpool
from jobqueue_tools.transfer.merging import units
from jobqueue_tools.transfer.merging.finished import with_finished
from jobqueue_tools.transfer.merging.giving import Giving
from jobqueue_tools.transfer.merging.units import Wanted
from jobqueue_tools.transfer.plan import Order
from jobqueue_tools.transfer.report import MergeReport, RestoreReport
from jobqueue_tools.transfer.succession import Succession, descent_of


def gives_up_by_default(source: Source, request: ImageRequest) -> bool:
    """A spool that could start again must give the jobs up. Any other source is a copy, and stays as it is."""
    spool = source.live_spool
    return bool(
        spool and request.at is None and os.access(spool.directory, os.W_OK) and not ownership.has_left(facts_of(spool))
    )


class MergeSource(SourceEnd):
    def __init__(
        self,
        source: Source,
        request: ImageRequest,
        wanted: Wanted,
        where: StrPath,
        order: Order,
        overrides: Overrides,
        held: ExitStack,
    ) -> None:
        self._source, self._request, self._wanted, self._order = source, request, wanted, order
        self._where, self._going_to, self._overrides = where, name_of(where), overrides
        self._stopped: StoppedSpool | None = None
        self._giving: Giving | None = None
        self._resumed: journal.Journal | None = None
        self._handover: Callable[[], None] = lambda: None
        self._succession: Succession | None = None
        self._widened, self._held = list[str](), held
        if request.at is not None and order.retire_source:
            raise InvalidValueError(f"{argument('at')} and {argument('retire_source', True)} cannot go together")
        if spool := source.live_spool:
            self._check(spool, held)
        elif order.retire_source:
            message = f"{source.name} is not a spool's current log, so it cannot give its jobs up"
            raise RefusedError(message, code="read-only")

    def _check(self, spool: Spool, held: ExitStack) -> None:
        order, where = self._order, self._where
        if not parse_remote(where) and Path(where).resolve().is_relative_to(spool.directory.resolve()):
            raise RefusedError(f"{where} is the source itself, or lies inside it", code="destination-not-empty")
        ownership.require(self._use, facts_of(spool, going_to=self._going_to))
        self._stopped = stopped = StoppedSpool(self._source, spool, assume_stopped=order.arrival.assume_stopped)
        gives = order.retire_source and not order.dry_run
        if gives and not (writable := stopped.check_writable()).ok:
            self.checks = [writable]
        else:
            self.checks = [stopped.check_stopped(held, locks=gives)]
            self.checks += [stopped.check_sound()] if order.retire_source else []

    @property
    def _use(self) -> Use:
        return Use.GIVE if self._order.retire_source else Use.MERGE_FROM

    def read(self) -> tuple[SpoolImage, Standing]:
        stopped, order, notes = self._stopped, self._order, list[str]()
        history = self._history(notes)
        image = (
            stopped.image(self._request) if stopped and order.retire_source else self._source.read_image(self._request)
        )
        self._resumed = journal.under_way(stopped.spool, Kind.GIVING) if stopped else None
        if self._resumed:  # what an attempt has begun with counts, whatever is selected now
            clusters = set(self._resumed.submitted)
        else:
            clusters, self._widened = units.whole_units(image.state, self._wanted)
        self._succession = succession = self._ask_about(image)
        others = sorted(keys.cluster_numbers(image.state.cluster_keys()) - clusters)
        part, recorded = units.part_with(succession.informed(image), clusters), set[int]()
        if not self._is_own_queue(part):
            part, recorded = with_finished(part, history, self._wanted, self._held)
            part.warnings += notes
        if not (clusters or recorded):
            raise NoSuchJobError("no job matches; nothing was changed")
        standing = replace(succession.standing(part), left_behind=others, finished=sorted(recorded))
        if stopped and order.takes_all:
            removed = taken_by_the_site(marked_jobs(image.state), stopped.spool, part.warnings.append)
            lost = lost_in(stopped.spool.directory) | {job.key.decode(): job.string("Owner") for job in removed}
            standing = replace(standing, lost_earlier=lost)
        if stopped and order.retire_source and not order.dry_run:
            self._giving = Giving(stopped.spool, self._source.current, part, self._going_to, gives_all=order.takes_all)
        if not self._is_own_queue(part):
            given = self._resumed.submitted if self._resumed else journal.clusters_by_date(part.state)
            self._handover = partial(
                succession.hand_clusters_over, given, part.manifest, shuts_out=not order.retire_source
            )
        return part, standing

    def _history(self, warnings: list[str]) -> list[LogFile]:
        try:
            return list(map(self._held.enter_context, self._source.open_history("HISTORY")))
        except UnreadableError as error:
            warnings.append(f"any keys and results of finished jobs stay behind: {error}")
            return []

    def _ask_about(self, image: SpoolImage) -> Succession:
        source, order = self._source, self._order
        here = (
            {}
            if parse_remote(self._where)
            else Destination(self._where, None, assume_stopped=True).spool.settings.knobs
        )
        pool, descent = order.inquiry.collector(here, image.manifest.origin.settings), descent_of(source, image)
        succession = Succession(
            descent, self._going_to, pool, spool=source.live_spool, is_own=order.retire_source, file=source.file
        )
        if all(check.ok for check in self.checks):  # or a dry run has its answer already
            ownership.require(self._use, succession.facts, self._overrides)
        return succession

    def _is_own_queue(self, image: SpoolImage) -> bool:
        """Jobs that come from an old copy of the destination's own queue go to no other."""
        if self._order.retire_source or parse_remote(self._where):
            return False
        place = Destination(self._where, self._order.arrival.new_log, assume_stopped=True)
        with suppress(UnreadableError), LogFile.open(place.spool.log) as log:
            return log.is_of_queue(image.manifest.position)
        return False

    def delivered_earlier(self) -> RestoreReport | None:
        return self._resumed.report if self._resumed else None

    def retire(self) -> None:
        if self._stopped:
            self._stopped.require_as_read()
        if self._giving:
            with write_errors(self._source.name):
                self._giving.fence()
        self._handover()

    def call_off(self) -> None:
        if self._succession and not self._resumed:
            self._succession.call_off()
        if self._giving:
            with write_errors(self._source.name):
                self._giving.call_off()

    def added_to(self, report: Report) -> Report:
        added = {
            "checks": [*self.checks, *report.checks],
            "widened": self._widened,
            "shut_out": self._succession.shut_out if self._succession else [],
        }
        return report.model_copy(update=added)

    def let_go(self, report: Report) -> Report:
        assert self._giving
        done = report.model_copy(update={"source_fenced": self._giving.record.retires_all})
        assert isinstance(done, MergeReport)
        with write_errors(self._source.name):
            self._giving.let_go(done)
        return done
