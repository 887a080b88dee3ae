"""The source of a migration. If it is retired, it is fenced before the queue arrives, and loses its log afterwards."""

import os
import zlib
from contextlib import ExitStack
from dataclasses import replace

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.log.identity import new_copy_mark
from jobqueue.spool import fence
from jobqueue.spool.fence import Fence, Kind
from jobqueue.text import to_bytes
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Manifest
from jobqueue_replay.repository.timeline import Copy
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_tools.placement.relocator import is_digest
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.evidence import Standing
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.other_copies import canonical
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.staging import dated
from jobqueue_tools.transfer.ends.base import Report, SourceEnd
from jobqueue_tools.transfer.ends.stopped_spool import StoppedSpool
from jobqueue_tools.transfer.plan import Order, require_all, run_check
from jobqueue_tools.transfer.succession import Succession, descent_of


class MovedSpool(SourceEnd):
    def __init__(self, source: Source, going_to: str, included: list[str], order: Order, held: ExitStack) -> None:
        if not (spool := source.live_spool):
            raise RefusedError(f"{source.name} is not a spool's current log; `jobqueue restore` takes such a source")
        self._source, self._spool, self._included, self._order = source, spool, included, order
        self._stopped = StoppedSpool(source, spool, assume_stopped=order.arrival.assume_stopped)
        self._moved = Fence(Kind.MOVED, f"the queue was moved to {going_to}", going_to)
        self._going_to, self._is_fenced = going_to, False
        self._handover: tuple[Succession, Copy, Manifest] | None = None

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

    def read(self) -> tuple[SpoolImage, Standing]:
        order, image = self._order, self._stopped.image(ImageRequest(included=self._included))
        # A dry run needs no other file's content.
        image = replace(image, contents=(item for item in image.contents if not order.dry_run or is_digest(item[0])))
        descent, mark = descent_of(self._source, image), self._mark(image)
        if not order.retire_source:
            return image, Standing(lives_at=descent.made_from, mark=mark, repositories=descent.repositories)
        pool = order.inquiry.collector(self._spool.settings.knobs)
        succession = Succession(descent, self._going_to, pool, spool=self._spool, is_own=True)
        if all(check.ok for check in self.checks):  # or a dry run has its answer already
            ownership.require(
                Use.MIGRATE, succession.facts, Overrides(allow_unreachable=order.arrival.allow_unreachable)
            )
        host, _, path = canonical(self._going_to).partition(":")
        self._handover = succession, Copy(mark=mark, host=host, path=path, inode=0), image.manifest
        return succession.informed(image), succession.standing(image, mark)

    def _mark(self, image: SpoolImage) -> str:
        """It is the same at each attempt, which so knows the work of an earlier one."""
        log = self._source.current
        move = repr((image.manifest.position, self._going_to, self._order.arrival.relocation))
        return new_copy_mark(log.identity.copy, at=0, tail=f"{zlib.crc32(to_bytes(move)):08x}")

    def retire(self) -> None:
        self._stopped.require_as_read()
        if self._order.retire_source and not self._is_fenced:
            with write_errors(self._spool.version_file):
                fence.put_up(self._spool.version_file, self._moved)
            self._is_fenced = True
        if self._handover:
            self._handover[0].hand_queue_to(*self._handover[1:])

    def call_off(self) -> None:
        if self._handover:
            self._handover[0].call_off()
        if self._is_fenced:
            self._is_fenced = False
            with write_errors(file := self._spool.version_file):
                if self._facts.fence:
                    fence.put_up(file, self._facts.fence)
                else:
                    fence.lift(file)

    def added_to(self, report: Report) -> Report:
        shut_out = self._handover[0].shut_out if self._handover else []
        added = {"checks": [*self.checks, *report.checks], "is_source_kept": not self._order.retire_source}
        return report.model_copy(update=added | {"shut_out": shut_out})

    def let_go(self, report: Report) -> Report:
        retired = self._spool.unused_beside_log(dated("retired"))
        with write_errors(self._spool.log):
            disk.rename(self._spool.log, retired)
            disk.sync_directory(retired.parent)
        return report.model_copy(update={"retired": str(retired)})
