"""``guard``: whether a schedd may start on a spool."""

import os
import signal
from contextlib import suppress
from functools import partial
from typing import NoReturn

from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import InUseError, RefusedError, UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.spool import fence, processes
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import Activity
from jobqueue_replay.repository.lock import lock_of_timeline
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import RepositoryUnavailableError, absolute_location
from jobqueue_replay.repository.timeline import HEAD, Copy, Timeline
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_tools.backups.lineage import SupersededError, continues
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.transfer.promote import PromoteReport, promote

# The starts of the variables' names that hold our settings, and the keys of repositories and indexes.
_OUR_VARIABLES = ("JOBQUEUE_", "AWS_", "BOTO_", "FSSPEC_", "S3FS_", "AZURE_STORAGE_", "GOOGLE_APPLICATION_", "PG")


def execute_schedd(path: str, words: list[str]) -> NoReturn:
    """A schedd hands its environment down to processes that run as jobs' owners, so nothing of ours may be in it."""
    inherited = processes.environment_of(os.getpid())  # without what Python and its libraries have set since
    environment = {name: value for name, value in inherited.items() if not name.startswith(_OUR_VARIABLES)}
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(path, words, environment)


def promote_if_standby(
    where: StrPath, log: StrPath | None, location: str, pool: str | None, *, hold_unverified: bool, dry_run: bool
) -> PromoteReport | None:
    """Whoever runs this has decided that the primary is down. A collector that is down too does not stop it."""
    if not (record := read_record(locate(where, log))):
        return None
    if record.repository.rstrip("/") != absolute_location(location).rstrip("/"):
        raise RefusedError(f"{where} is a standby of {record.repository}, not of {location}", code="other-queue")
    attempt = partial(
        promote, where, assume_source_down=True, hold_unverified=hold_unverified, log=log, dry_run=dry_run
    )
    try:
        return attempt(pool=pool)
    except RepositoryUnavailableError as error:
        advice = "The guard promotes no standby without its repository; that takes `jobqueue promote`"
        raise RepositoryUnavailableError(f"{error.__cause__ or error}. {advice}") from error
    except UnreadableError as error:
        if error.code != "collector-unavailable":
            raise
        report = attempt()
        report.warnings.append(str(error))
        return report


def require_current_timeline(spool: Spool, location: str, *, allow_unreachable: bool, dry_run: bool) -> list[str]:
    """A spool that does not have it is fenced. Returns warnings."""
    if standing := spool.fence:
        raise standing.refusal(spool.directory)
    try:
        if not (reason := _why_not_current(spool, repository := Repository.open(location))) and not dry_run:
            _take_clean_stop_back(repository)
    except (RepositoryUnavailableError, UnreadableError) as error:
        if not isinstance(error, RepositoryUnavailableError) and error.code not in (
            "missing-repository",
            "empty-repository",
        ):
            raise
        if not allow_unreachable:
            raise RepositoryUnavailableError(
                f"{error}. So it is not known whether another spool has taken over; "
                f"{argument('allow_unreachable', True)} starts the schedd all the same"
            ) from error
        return [f"{error}. The schedd starts although another spool may have taken over"]
    if reason and dry_run:
        raise RefusedError(f"{spool.directory} would be fenced: {reason.reason}", code="fenced")
    if reason:
        with write_errors(spool.version_file):
            fence.put_up(spool.version_file, reason)
        raise reason.refusal(spool.directory)
    return []


def _take_clean_stop_back(repository: Repository) -> None:
    """Or a promotion would need no flag while this schedd runs. A follower, if there is one, does that itself."""
    last = repository.all_timelines[-1]
    if last.head and last.head.is_final:
        with suppress(InUseError), lock_of_timeline(repository.vault, last.number).held():
            if head := Timeline.read(repository.vault, last.number).head:
                head.is_final, head.schedd = False, Activity.UNKNOWN
                repository.vault.put_document(last.folder + HEAD, head)


def _why_not_current(spool: Spool, repository: Repository) -> Fence | None:
    if not repository.all_timelines:
        raise UnreadableError(f"{repository.location} holds no backup yet", code="empty-repository")
    last = repository.all_timelines[-1]
    if not os.path.exists(spool.log) or not spool.log.stat().st_size:
        return Fence(Kind.MANUAL, f"it has no log, and {repository.location} has a queue. Restore that")
    with LogFile.open(spool.log) as log:
        copy, is_same_queue = Copy.of(spool, log), log.is_of_queue(last.owner.start)
        copied_at = log.identity.copied_at
    if not is_same_queue:
        return Fence(Kind.MANUAL, f"it holds another queue than {repository.location}")
    is_unknown = all(copy.mark != timeline.owner.writer.mark for timeline in repository.all_timelines)
    if is_unknown and copy.mark and copied_at > last.owner.time:
        reason = (
            f"it is a newer copy of the queue than {last.owner.writer}, which had timeline {last.number} of "
            f"{repository.location} when this fence was put up. It had no backup yet, or the repository was put back. "
            "If this is the copy that counts, back it up and unfence it"
        )
        return Fence(Kind.MANUAL, reason)
    if not copy.could_be(last.owner.writer):
        return SupersededError(repository, last).fence
    with SpoolSource(spool) as source:
        if continues(source, last) is False:
            return Fence(Kind.MANUAL, f"its log is older than the one in {repository.location}, or differs from it")
    return None
