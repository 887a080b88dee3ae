"""``migrate``: move a stopped spool to another path, host or domain."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from jobqueue import disk, second_core
from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.replay import ReplayResult, warnings_about
from jobqueue.spool import fence
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import require_stopped
from jobqueue.spool.lock import locked
from jobqueue_replay.archive.files import paths_to_include
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.snapshot import packed
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_tools.checking.check import check_start
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.relocation import Relocation, is_digest
from jobqueue_tools.staging import dated, require_unchanged
from jobqueue_tools.transfer.options import Precondition, RestoreOptions, RestoreReport, require_all, run_check
from jobqueue_tools.transfer.remote import MAY_HAVE_ARRIVED, parse_remote, run_there
from jobqueue_tools.transfer.restore import restore_image


@second_core.one_reader()
def migrate(
    spool: StrPath,
    destination: StrPath,
    *,
    relocation: Relocation | None = None,
    keep_claims: bool | None = None,
    retire_source: bool = False,
    include: Iterable[StrPath] = (),
    new_log: StrPath | None = None,
    rsh: str = "ssh",
    remote_jobqueue: str = "jobqueue",
    log: StrPath | None = None,
    assume_stopped: bool = False,
    allow_missing_accounts: bool = False,
    dry_run: bool = False,
    allow_overlap: bool = False,
) -> RestoreReport:
    """``destination`` is a directory or ``HOST:DIRECTORY``. A dry run reports failed checks without raising."""
    remote, origin = parse_remote(os.fspath(destination)), locate(spool, log)
    options = RestoreOptions(
        relocation or Relocation(),
        retire_source if keep_claims is None else keep_claims,
        assume_stopped=assume_stopped,
        dry_run=dry_run,
        is_move=True,
        allow_missing_accounts=allow_missing_accounts,
        new_log=new_log,
        allow_overlap=allow_overlap,
    )
    went_to = name_of(os.fspath(destination))
    moved = Fence(Kind.MOVED, f"the queue was moved to {went_to}", went_to)
    _require_apart(origin, None if remote else Path(destination))
    with ExitStack() as held:
        source = held.enter_context(open_source(spool, log))
        if not source.live_spool:
            raise RefusedError(f"{source.name} is not a spool's current log; `jobqueue restore` takes such a source")

        def require_no_writer() -> None:
            require_stopped(origin, assume_stopped=assume_stopped)
            # Where there is no lock file there is no writer, and making one would change a source that is to stay.
            lock = origin.lock_file
            if not _is_read_only(origin) and (lock.exists() or (retire_source and not dry_run)):
                with write_errors(lock):
                    held.enter_context(locked(lock))

        def require_still_stopped() -> None:
            require_stopped(origin, assume_stopped=assume_stopped)
            require_unchanged(origin.log, source.current)

        read: list[ReplayResult] = []  # for the first attempt, which changes it
        checks = [
            run_check("the source's schedd is stopped", require_no_writer),
            run_check("the log is sound", lambda: read.append(require_sound(source))),
        ]
        if (
            (earlier := origin.fence)
            and earlier.kind is not Kind.MANUAL
            and (earlier.kind, earlier.went_to) != (Kind.MOVED, went_to)
        ):
            checks.append(
                Precondition(
                    name="the source is the copy that counts",
                    ok=False,
                    code="fenced",
                    message=earlier.notice(origin.directory),
                )
            )
        if retire_source:
            checks.append(run_check("the source can be retired", lambda: require_writable(origin)))
        if not dry_run or not checks[1].ok:
            require_all(checks)
        included, retirement = paths_to_include(include), _Retirement(origin, moved)

        def before_publishing() -> None:
            require_still_stopped()
            if retire_source:  # first, so that at no moment would a schedd start on both
                retirement.fence()

        def move(options: RestoreOptions) -> tuple[SpoolImage, RestoreReport]:
            image = _image_to_move(source, read.pop() if read else None, included, dry_run)
            with retirement.undone_if_refused(
                None if remote else Destination(destination, new_log, assume_stopped=False)
            ):
                if not remote:
                    return image, restore_image(image, destination, options, before_publishing)
                snapshot = packed(image, None if dry_run else before_publishing)
                words = ["restore", "--for-migrate"]
                report = run_there(remote, words, snapshot, options, rsh, remote_jobqueue, RestoreReport)
            report.destination = f"{remote.host}:{report.destination}"
            report.warnings[:0] = image.warnings
            return image, report

        try:
            image, report = move(options)
        except JobQueueError as error:
            if error.code != "destination-not-empty" or not retire_source or keep_claims is not None:
                raise
            # The queue may be there from a move that did not retire its source, and so dropped the claims.
            image, report = move(replace(options, keep_claims=False))
        report.checks[:0] = checks
        if not retire_source and (report.jobs or unfinished_factories(image.state)):
            report.warnings.append(
                "the source still has these jobs. If a schedd starts on it too, they run twice; "
                f"see {argument('retire_source', True)}"
            )
        if retire_source and not dry_run:
            try:
                before_publishing()
                report.retired = str(_retire(origin))
            except JobQueueError as error:  # the move has been made, so this is no refusal
                report.not_retired = str(error)
        return report


def name_of(destination: str) -> str:
    return destination if parse_remote(destination) else f"{os.uname().nodename}:{os.path.abspath(destination)}"


class _Retirement:
    def __init__(self, origin: Spool, moved: Fence) -> None:
        self._origin, self._moved, self._earlier = origin, moved, origin.fence
        self._is_fenced = False

    def fence(self) -> None:
        if not self._is_fenced:
            with write_errors(self._origin.version_file):
                fence.put_up(self._origin.version_file, self._moved)
            self._is_fenced = True

    @contextmanager
    def undone_if_refused(self, local: Destination | None) -> Iterator[None]:
        """The fence stays wherever the queue may have arrived."""
        try:
            yield
        except BaseException as error:
            is_refusal = isinstance(error, JobQueueError) and error.code not in MAY_HAVE_ARRIVED
            if self._is_fenced and (not local.has_new_log() if local else is_refusal):
                self._is_fenced = False
                with write_errors(file := self._origin.version_file):
                    if self._earlier:
                        fence.put_up(file, self._earlier)
                    else:
                        fence.lift(file)
            raise


def _require_apart(spool: Spool, destination: Path | None) -> None:
    if not spool.log.exists() and (retired := spool.retired_log()):
        fenced = f". {spool.fence.notice('It')}" if spool.fence else ""
        raise RefusedError(
            f"{spool.directory} has been moved already; its log is now {retired}{fenced}", code="retired"
        )
    if destination and destination.resolve().is_relative_to(spool.directory.resolve()):
        raise RefusedError(f"{destination} is the spool itself, or lies inside it", code="destination-not-empty")


def _is_read_only(spool: Spool) -> bool:
    return bool(os.statvfs(spool.log.parent).f_flag & os.ST_RDONLY)


def require_writable(spool: Spool) -> None:
    for folder in (folder for folder in (spool.log.parent, spool.directory) if not os.access(folder, os.W_OK)):
        raise RefusedError(
            f"{folder} cannot be written to, so the source cannot be retired. Leave "
            f"{argument('retire_source', True)} out, and see to it that no schedd starts there",
            code="read-only",
        )


def require_sound(source: Source) -> ReplayResult:
    examined, log = check_start(source), source.current
    for finding in examined.report.findings:
        if finding.severity == "error" and finding.code != "fenced":
            where = f", at line {finding.line}" if finding.line else ""
            raise RefusedError(
                f"the log is not sound{where}: {finding.message}. See `jobqueue check`", code="damaged-log"
            )
    salvage = examined.salvage
    warnings = warnings_about(log.name, set(salvage.editor_marks), cut_short=False)
    warnings += source.warnings(lambda: len(examined.jobs))
    return ReplayResult(salvage.state, log.position(salvage.end), log.modified, warnings)


def _image_to_move(source: Source, queue: ReplayResult | None, included: list[str], dry_run: bool) -> SpoolImage:
    image = source.read_image(ImageRequest(included=included, queue=queue))
    image.manifest.time = source.current.modified
    if dry_run:  # the plan needs no other file's content
        image.contents = ((entry, content) for entry, content in image.contents if is_digest(entry))
    return image


def _retire(spool: Spool) -> Path:
    retired = spool.unused_beside_log(dated("retired"))
    with write_errors(spool.log):
        disk.rename(spool.log, retired)
        disk.sync_directory(retired.parent)
    return retired
