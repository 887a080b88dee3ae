"""The source of a merge: any copy of a queue, or a stopped spool, which may give the jobs up."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import InvalidValueError, NoSuchJobError, RefusedError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.spool.fence import Kind
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.evidence import has_stopped
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use
from jobqueue_tools.transfer.ends.base import Report, SourceEnd
from jobqueue_tools.transfer.ends.remote import name_of, parse_remote
from jobqueue_tools.transfer.ends.stopped_spool import StoppedSpool, still_has_jobs
from jobqueue_tools.transfer.merging import journal, units
from jobqueue_tools.transfer.merging.giving import Giving
from jobqueue_tools.transfer.merging.units import Wanted
from jobqueue_tools.transfer.plan import Order
from jobqueue_tools.transfer.report import MergeReport, RestoreReport


class MergeSource(SourceEnd):
    def __init__(
        self, source: Source, request: ImageRequest, wanted: Wanted, where: StrPath, order: Order, held: ExitStack
    ) -> None:
        self._source, self._request, self._wanted, self._order = source, request, wanted, order
        self._remote, self._going_to = parse_remote(where), name_of(where)
        self._stopped: StoppedSpool | None = None
        self._giving: Giving | None = None
        self._resumed: journal.Journal | None = None
        self._widened, self._known_jobs = list[str](), set[Key]()
        self.is_fenced = self._is_latest = False
        if spool := source.live_spool:
            self._check(spool, where, held)
        elif order.retire_source:
            message = f"{source.name} is not a spool's current log, so it cannot give its jobs up"
            raise RefusedError(message, code="read-only")
        if request.at is not None and order.retire_source:
            raise InvalidValueError(f"{argument('at')} and {argument('retire_source', True)} cannot go together")

    def _check(self, spool: Spool, where: StrPath, held: ExitStack) -> None:
        order, facts = self._order, facts_of(spool, going_to=self._going_to)
        if not self._remote and Path(where).resolve().is_relative_to(spool.directory.resolve()):
            raise RefusedError(f"{where} is the source itself, or lies inside it", code="destination-not-empty")
        ownership.require(Use.GIVE if order.retire_source else Use.MERGE_FROM, facts)
        self.is_fenced = facts.fence is not None and self._request.at is None
        self._is_latest = not ownership.may_be_behind(facts, is_sent_away=self._remote is not None)
        self._stopped = stopped = StoppedSpool(self._source, spool, assume_stopped=order.arrival.assume_stopped)
        gives = order.retire_source and not order.dry_run
        if gives and not (writable := stopped.check_writable()).ok:
            self.checks = [writable]
        else:
            self.checks = [
                stopped.check_stopped(held, locks=gives),
                *([stopped.check_sound()] if order.retire_source else []),
            ]

    def read(self) -> SpoolImage:
        stopped, order = self._stopped, self._order
        image = self._source.read_image(replace(self._request, queue=stopped.take_queue() if stopped else None))
        if self._is_latest:
            moment = time.time() if self._request.at is None else image.manifest.time
            image = replace(image, was_stopped=True, manifest=image.manifest.model_copy(update={"time": moment}))
        self._resumed = journal.under_way(stopped.spool, Kind.GIVING) if stopped else None
        if self._resumed:  # what an attempt has begun with counts, whatever is selected now
            clusters = set(self._resumed.submitted)
        else:
            clusters, self._widened = units.whole_units(image.state, self._wanted)
        if not clusters:
            raise NoSuchJobError("no job matches; nothing was changed")
        if self._remote and not self.delivered_earlier() and not has_stopped(image, time.time()):
            raise RefusedError(f"only a stopped spool can be sent to {self._remote.host}; merge a copy there")
        self._known_jobs, part = set(image.state.job_keys()), units.part_with(image, clusters)
        if stopped and order.retire_source and not order.dry_run:
            self._giving = Giving(stopped.spool, self._source.current, part, self._going_to, gives_all=order.takes_all)
        return part

    def delivered_earlier(self) -> RestoreReport | None:
        return self._resumed.report if self._resumed else None

    def retire(self) -> None:
        if self._stopped:
            self._stopped.require_as_read()
        if self._giving:
            with write_errors(self._source.name):
                self._giving.fence()

    def call_off(self) -> None:
        if self._giving:
            with write_errors(self._source.name):
                self._giving.call_off()

    def added_to(self, report: Report) -> Report:
        keeps_jobs = self._stopped and not self._order.retire_source
        added = {
            "checks": [*self.checks, *report.checks],
            "widened": self._widened,
            "lost": [job for job in report.lost if keys.of_job(job) not in self._known_jobs],
            "warnings": report.warnings + ([still_has_jobs()] if keeps_jobs else []),
        }
        return report.model_copy(update=added)

    def let_go(self, report: Report) -> Report:
        assert self._giving
        done = report.model_copy(update={"source_fenced": self._giving.record.retires_all})
        assert isinstance(done, MergeReport)
        with write_errors(self._source.name):
            self._giving.let_go(done)
        return done
