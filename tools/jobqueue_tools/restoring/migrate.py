"""``migrate``: move a stopped spool to another path, host or domain."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from jobqueue import disk
from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.model.factories import unfinished_factories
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
from jobqueue_tools.restoring.options import RestoreOptions, RestoreReport, require_all, run_check
from jobqueue_tools.restoring.relocation import Relocation, is_digest
from jobqueue_tools.restoring.remote import parse_remote, restore_there
from jobqueue_tools.restoring.restore import restore_image
from jobqueue_tools.staging import dated, require_unchanged


def migrate(
    spool: StrPath,
    destination: StrPath,
    *,
    relocation: Relocation | None = None,
    keep_claims: bool = False,
    retire_source: bool = False,
    include: Iterable[StrPath] = (),
    new_log: StrPath | None = None,
    rsh: str = "ssh",
    remote_jobqueue: str = "jobqueue",
    log: StrPath | None = None,
    assume_stopped: bool = False,
    allow_missing_accounts: bool = False,
    dry_run: bool = False,
) -> RestoreReport:
    """``destination`` is a directory or ``HOST:DIRECTORY``. A dry run reports failed checks without raising."""
    remote, origin = parse_remote(os.fspath(destination)), locate(spool, log)
    options = RestoreOptions(
        relocation or Relocation(),
        keep_claims,
        assume_stopped=assume_stopped,
        dry_run=dry_run,
        is_move=True,
        allow_missing_accounts=allow_missing_accounts,
        new_log=new_log,
    )
    _require_apart(origin, None if remote else Path(destination))
    with ExitStack() as held:
        source = held.enter_context(open_source(spool, log))
        if not source.live_spool:
            raise RefusedError(f"{source.name} is not a spool's current log; `jobqueue restore` takes such a source")

        def require_no_writer() -> None:
            require_stopped(origin, assume_stopped=assume_stopped)
            # Where there is no lock file there is no writer, and making one would change a source that is to stay.
            lock = origin.beside_log("lock")
            if not _is_read_only(origin) and (lock.exists() or (retire_source and not dry_run)):
                with write_errors(lock):
                    held.enter_context(locked(lock))

        def require_still_stopped() -> None:
            require_stopped(origin, assume_stopped=assume_stopped)
            require_unchanged(origin.log, source.current)

        checks = [
            run_check("the source's schedd is stopped", require_no_writer),
            run_check("the log is sound", lambda: _require_sound(source)),
        ]
        if retire_source:
            checks.append(run_check("the source can be retired", lambda: _require_writable(origin)))
        if not dry_run or not checks[1].ok:
            require_all(checks)
        image = _image_to_move(source, paths_to_include(include), dry_run)
        if remote:
            snapshot = packed(image, None if dry_run else require_still_stopped)
            report = restore_there(remote, snapshot, options, rsh, remote_jobqueue)
            report.destination = f"{remote.host}:{report.destination}"
            report.warnings[:0] = image.warnings
        else:
            report = restore_image(image, destination, options, require_still_stopped)
        report.checks[:0] = checks
        if not retire_source and (report.jobs or unfinished_factories(image.state)):
            report.warnings.append(
                "the source still has these jobs. If a schedd starts on it too, they run twice; "
                f"see {argument('retire_source', True)}"
            )
        if retire_source and not dry_run:
            try:
                require_still_stopped()
                report.retired = str(_retire(origin))
            except JobQueueError as error:  # the move has been made, so this is no refusal
                report.not_retired = str(error)
        return report


def _require_apart(spool: Spool, destination: Path | None) -> None:
    if not spool.log.exists() and (retired := sorted(spool.log.parent.glob(f"{spool.log.name}.retired-*"))):
        raise RefusedError(f"{spool.directory} has been moved already; its log is now {retired[-1]}", code="retired")
    if destination and destination.resolve().is_relative_to(spool.directory.resolve()):
        raise RefusedError(f"{destination} is the spool itself, or lies inside it", code="destination-not-empty")


def _is_read_only(spool: Spool) -> bool:
    return bool(os.statvfs(spool.log.parent).f_flag & os.ST_RDONLY)


def _require_writable(spool: Spool) -> None:
    if not os.access(spool.log.parent, os.W_OK):
        raise RefusedError(
            f"{spool.log.parent} cannot be written to, so the source cannot be retired. Leave "
            f"{argument('retire_source', True)} out, and see to it that no schedd starts there",
            code="read-only",
        )


def _require_sound(source: Source) -> None:
    for finding in check_start(source).report.findings:
        if finding.severity == "error":
            where = f", at line {finding.line}" if finding.line else ""
            raise RefusedError(
                f"the log is not sound{where}: {finding.message}. See `jobqueue check`", code="damaged-log"
            )


def _image_to_move(source: Source, included: list[str], dry_run: bool) -> SpoolImage:
    image = source.read_image(ImageRequest(included=included))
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
