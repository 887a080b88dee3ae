"""The source of a migration. If it is retired, it is fenced before the queue arrives, and loses its log afterwards."""

import os
from contextlib import ExitStack
from dataclasses import replace

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.model.factories import unfinished_factories
from jobqueue.spool import fence
from jobqueue.spool.fence import Fence, Kind
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_tools.placement.relocator import is_digest
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use
from jobqueue_tools.staging import dated
from jobqueue_tools.transfer.ends.base import Report, SourceEnd
from jobqueue_tools.transfer.ends.stopped_spool import StoppedSpool, still_has_jobs
from jobqueue_tools.transfer.plan import Order, require_all, run_check


class MovedSpool(SourceEnd):
    def __init__(self, source: Source, going_to: str, included: list[str], order: Order, held: ExitStack) -> None:
        if not (spool := source.live_spool):
            raise RefusedError(f"{source.name} is not a spool's current log; `jobqueue restore` takes such a source")
        self._source, self._spool, self._included, self._order = source, spool, included, order
        self._stopped = StoppedSpool(source, spool, assume_stopped=order.arrival.assume_stopped)
        self._moved = Fence(Kind.MOVED, f"the queue was moved to {going_to}", going_to)
        self._is_fenced = self._has_work = False

        # Where there is no lock file there is no writer, and making one would change a source that is to stay.
        needs_lock = spool.lock_file.exists() or (order.retire_source and not order.dry_run)
        is_read_only = bool(os.statvfs(spool.log.parent).f_flag & os.ST_RDONLY)
        checks = [self._stopped.check_stopped(held, locks=needs_lock and not is_read_only)]
        checks.append(sound := self._stopped.check_sound())
        self._facts = facts = facts_of(spool, going_to=going_to)
        counts = run_check("the source is the copy that counts", lambda: ownership.require(Use.MIGRATE, facts))
        checks += [] if counts.ok else [counts]
        checks += [self._stopped.check_writable()] if order.retire_source else []
        self.checks = checks
        if not sound.ok:  # then not even a dry run can plan
            require_all(checks)

    def read(self) -> SpoolImage:
        image = self._source.read_image(ImageRequest(included=self._included, queue=self._stopped.take_queue()))
        self._has_work = bool(image.manifest.jobs or unfinished_factories(image.state))
        # A dry run needs no other file's content.
        contents = (item for item in image.contents if not self._order.dry_run or is_digest(item[0]))
        manifest = image.manifest.model_copy(update={"time": self._source.current.modified})
        return replace(image, manifest=manifest, contents=contents)

    def retire(self) -> None:
        self._stopped.require_as_read()
        if self._order.retire_source and not self._is_fenced:
            with write_errors(self._spool.version_file):
                fence.put_up(self._spool.version_file, self._moved)
            self._is_fenced = True

    def call_off(self) -> None:
        if self._is_fenced:
            self._is_fenced = False
            with write_errors(file := self._spool.version_file):
                if self._facts.fence:
                    fence.put_up(file, self._facts.fence)
                else:
                    fence.lift(file)

    def added_to(self, report: Report) -> Report:
        warnings = [still_has_jobs()] if self._has_work and not self._order.retire_source else []
        return report.model_copy(
            update={"checks": [*self.checks, *report.checks], "warnings": report.warnings + warnings}
        )

    def let_go(self, report: Report) -> Report:
        retired = self._spool.unused_beside_log(dated("retired"))
        with write_errors(self._spool.log):
            disk.rename(self._spool.log, retired)
            disk.sync_directory(retired.parent)
        return report.model_copy(update={"retired": str(retired)})
