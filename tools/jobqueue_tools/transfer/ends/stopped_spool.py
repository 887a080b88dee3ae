"""A stopped spool as a source: what ``migrate`` and ``merge`` both ask of one."""

import os
from contextlib import ExitStack
from dataclasses import replace

from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.model.replay import ReplayResult, warnings_about
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import require_stopped
from jobqueue.spool.lock import locked
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.sources.imaging import date_by_its_jobs
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_tools.checking.check import check_start
from jobqueue_tools.staging import require_unchanged
from jobqueue_tools.transfer.plan import Precondition, run_check


class StoppedSpool:
    def __init__(self, source: Source, spool: Spool, *, assume_stopped: bool) -> None:
        self.spool, self._source, self._assume_stopped = spool, source, assume_stopped
        self._queue: ReplayResult | None = None

    def check_stopped(self, held: ExitStack, *, locks: bool) -> Precondition:
        def require_no_writer() -> None:
            require_stopped(self.spool, assume_stopped=self._assume_stopped)
            if locks:
                with write_errors(self.spool.lock_file):
                    held.enter_context(locked(self.spool.lock_file))

        return run_check("the source's schedd is stopped", require_no_writer)

    def check_sound(self) -> Precondition:
        return run_check("the log is sound", self._require_sound)

    def check_writable(self) -> Precondition:
        return run_check("the source can be retired", self._require_writable)

    def image(self, request: ImageRequest) -> SpoolImage:
        """A spool that this host's configuration names is no copy of a live one, even if its schedd has crashed."""
        queue, self._queue = self._queue, None  # as ``check_sound`` has read it
        image = self._source.read_image(replace(request, queue=queue))
        has_stopped = self.spool.is_configured_here or not self.spool.may_be_of_a_live_schedd
        image.manifest.stopped, image.manifest.time = has_stopped, self._source.current.modified
        if not has_stopped:
            date_by_its_jobs(image)
        return image

    def require_as_read(self) -> None:
        require_stopped(self.spool, assume_stopped=self._assume_stopped)
        require_unchanged(self.spool.log, self._source.current)

    def _require_writable(self) -> None:
        for folder in (self.spool.log.parent, self.spool.directory):
            if not os.access(folder, os.W_OK):
                raise RefusedError(
                    f"{folder} cannot be written to, so the source cannot be retired. Give "
                    f"{argument('retire_source', False)}",
                    code="read-only",
                )

    def _require_sound(self) -> None:
        examined, log = check_start(self._source), self._source.current
        for finding in examined.report.findings:
            if finding.severity == "error" and finding.code != "fenced":
                where = f", at line {finding.line}" if finding.line else ""
                message = f"the log is not sound{where}: {finding.message}. See `jobqueue check`"
                raise RefusedError(message, code="damaged-log")
        salvage = examined.salvage
        warnings = warnings_about(log.name, set(salvage.editor_marks), cut_short=False)
        warnings += self._source.warnings(lambda: len(examined.jobs))
        self._queue = ReplayResult(salvage.state, log.position(salvage.end), log.modified, warnings)
