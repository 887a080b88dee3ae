"""``promote``: make a standby the primary."""

import os
import secrets
import time
from contextlib import suppress
from dataclasses import replace

from jobqueue import disk
from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import JobQueueError, RefusedError, UnreadableError
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.identity import Identity, of_new_copy
from jobqueue.model import cluster_counter
from jobqueue.model.state import RecordingState
from jobqueue.spool import fence
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.lock import locked
from jobqueue.text import some_of
from jobqueue_replay.archive.encryption import chosen_key_file, using_key
from jobqueue_replay.archive.files import origin_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_ids
from jobqueue_replay.archive.manifest import Entry, Manifest, with_parents
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.repository.timeline import Copy, Owner, Timeline
from jobqueue_replay.sources import imaging
from jobqueue_tools.mirroring.mirror import Mirror
from jobqueue_tools.mirroring.record import Record, read_record, record_file
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.staging import dated
from jobqueue_tools.transfer.claims import Running, plan_claims
from jobqueue_tools.transfer.fate import require_source_down
from jobqueue_tools.transfer.holding import absent_files, hold_jobs_without_files
from jobqueue_tools.transfer.options import RestoreOptions, RestoreReport
from jobqueue_tools.transfer.outside import Outside
from jobqueue_tools.transfer.planning import plan_counter, plan_needs
from jobqueue_tools.transfer.taking_over import plan_jobs

_UNCLAIMED = (
    "no timeline was claimed, so nothing keeps the old primary or another standby from running. "
    "Once the repository is back, `jobqueue backup --supersede` does that"
)


class PromoteReport(RestoreReport):
    timeline: int | None = None  # the one that this spool now has
    report_file: str | None = None


def promote(
    spool: StrPath,
    *,
    assume_source_down: bool = False,
    pool: str | None = None,
    id_gap: int | None = None,
    hold_unverified: bool = False,
    allow_unreachable: bool = False,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    dry_run: bool = False,
) -> PromoteReport:
    """Safe beside the running ``standby``, which then ends. Even a dry run catches the standby up."""
    destination = Destination(spool, log, assume_stopped=False)
    record = _record_of(destination.spool)
    options = RestoreOptions(
        record.relocation, True, dry_run=dry_run, pool=pool, id_gap=id_gap, hold_unverified=hold_unverified
    )
    with using_key(key_file or chosen_key_file() or record.key_file), write_errors(destination.path):
        last, is_clean = _fate_of(record, assumed=assume_source_down, allow_unreachable=allow_unreachable)
        with locked(destination.spool.lock_file, wait=True):
            promotion = _Promotion(destination, Mirror(destination.spool, _record_of(destination.spool)), options)
            promotion.catch_up(last, is_clean=is_clean)
            return promotion.carry_out()


def _record_of(spool: Spool) -> Record:
    if record := read_record(spool):
        return record
    fenced = f". {spool.fence.notice('It')}" if spool.fence else ", or has been promoted already"
    raise RefusedError(f"{spool.directory} is no standby{fenced}", code="no-standby")


def _fate_of(record: Record, *, assumed: bool, allow_unreachable: bool) -> tuple[Timeline | None, bool]:
    try:
        last = Repository.open(record.repository).timelines[-1]
        if last.owner.writer.mark == record.mark:  # an earlier attempt got this far
            return last, False
        return require_source_down(record, assumed=assumed)
    except (RepositoryUnavailableError, UnreadableError) as error:
        if not isinstance(error, RepositoryUnavailableError) and error.code != "missing-repository":
            raise
        if assumed and allow_unreachable:
            return None, False
        flags = f"{argument('assume_source_down', True)} {argument('allow_unreachable', True)}"
        raise RepositoryUnavailableError(f"{error}. To go on from what the standby has, give {flags}") from error


class _Promotion:
    def __init__(self, destination: Destination, mirror: Mirror, options: RestoreOptions) -> None:
        self._destination, self._spool, self._mirror, self._options = destination, destination.spool, mirror, options
        self._record = mirror.record
        self._repository: Repository | None = None
        self._is_clean = False

    def catch_up(self, last: Timeline | None, *, is_clean: bool) -> None:
        if last:
            began, self._repository = time.time(), self._mirror.open_repository()
            now = self._repository.timelines[-1]
            has_changed = now.head and last.head and now.head.schedd is not last.head.schedd and not now.head.is_final
            if now.number != last.number or has_changed:
                raise RefusedError(f"{now.owner.writer} has just taken the queue up; look again", code="superseded")
            self._mirror.catch_up(self._repository, began)
        if not self._mirror.log.is_loaded or not self._record.level_at:
            raise RefusedError(f"{self._spool.directory} has never been level with its repository", code="no-standby")
        self._is_clean = is_clean

    def carry_out(self) -> PromoteReport:
        state = RecordingState(self._mirror.log.state)
        image, options = self._image_of(state), self._options
        report = PromoteReport.on(image, self._destination.path, dry_run=options.dry_run)
        outside = Outside(image, self._destination, options.relocation, Identity(copy=self._record.mark).copied_at)
        report.placed_outside = sorted(outside.routes.elsewhere)
        report.warnings += outside.routes.warnings()
        if old := sorted(map(str, outside.routes.leftovers)):
            report.warnings.append(
                f"this host's old files are set aside, in job_queue.log.replaced-TIME: {some_of(old, 4)}"
            )
        outside.rewrite_log()
        running = Running(state, is_here=options.relocation.new_spool in (None, str(self._destination.path)))
        plan_jobs(image, self._spool, options, running, report)
        lacking = [*image.missing, *outside.routes.in_the_way, *absent_files(image, options)]
        hold_jobs_without_files(image, lacking, options, report)
        plan_claims(image.state, running, report)
        plan_needs(image, self._destination, options.relocation.new_spool or str(self._destination.path), report)
        report.missing_paths = [path for path in report.missing_paths if not outside.routes.brings(path)]
        plan_counter(image, self._destination, None, options, report)
        report.leave_out_held()
        if not options.dry_run:
            state.apply(of_new_copy(self._record.mark))  # again, which tells readers where its own history starts
            self._publish(records.transaction(state.applied, durable=True), outside, report)
        return report

    def _image_of(self, state: RecordingState) -> SpoolImage:
        record, saved = self._record, self._mirror.files.saved
        listed = {entry.path: Entry(**dict(entry)) for entry in imaging.of_queue(saved.entries(), state)}
        for place in spooled_paths(state).keys() - listed.keys():
            if os.path.lexists(self._spool.directory / place):  # kept from before it vanished at the source
                listed[place] = Entry(path=place, kind="directory", mode=0o700, owner="", group="", modified=0)
        missing = list(record.missing)
        if self._repository:
            end = (record.generation, record.offset)
            missing += saved_files.out_of_date(self._repository.history(), saved, end)
        manifest = Manifest(
            position=replace(record.queue, generation=record.generation, offset=record.offset),
            time=record.source_time,
            jobs=len(state.job_keys()),
            origin=saved.origin or record.origin,
            last_generation=record.generation,
            next_cluster=cluster_counter.stored(state),
            entries=list(with_parents(listed, Entry).values()),
        )
        gone = record.diverged.submitted if record.diverged else ()
        learn_from_ids(manifest, state, {*map(keys.of_job, gone)})
        warnings = list(filter(None, [*record.warnings, record.trouble if self._repository else _UNCLAIMED]))
        return SpoolImage(manifest, state, iter(()), missing, None, warnings, end_is_known=self._is_clean)

    def _publish(self, transaction: bytes, outside: Outside, report: PromoteReport) -> None:
        """Until the fence is lifted it is a standby, and a second attempt finishes the work."""
        spool = self._spool
        if self._repository:
            report.timeline = self._claim(self._repository, len(transaction))
        outside.copy()
        disk.append(spool.log, transaction)
        report.report_file = str(file := spool.unused_beside_log(dated("promoted")))
        disk.publish(file, [report.model_dump_json(indent=2).encode(), b"\n"], disk.Access.inside(spool.directory))
        for path in spool.runtime_files():  # of the schedds that the fence has turned away
            disk.discard(path)
        fence.lift(spool.version_file)
        with suppress(OSError, JobQueueError):
            disk.remove(record_file(spool))
            outside.clear_away()

    def _claim(self, repository: Repository, more_bytes: int) -> int:
        record, last = self._record, repository.timelines[-1]
        if last.owner.writer.mark == record.mark:
            return last.number
        with LogFile.open(self._spool.log) as log:
            owner = Owner(
                id=secrets.token_hex(16),
                birth=log.birth,
                queue=log.identity.queue,
                writer=Copy.of(self._spool, log),
                origin=origin_of(self._spool, log.status),
                time=time.time(),
                forked_from=(record.timeline, record.generation, record.offset),
                promoted_at=(log.generation, log.size + more_bytes),
            )
        return repository.start_timeline(last.number, owner).number
