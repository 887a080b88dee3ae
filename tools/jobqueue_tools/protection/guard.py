"""``guard``: whether a schedd may start on a spool."""

import os
import signal
from dataclasses import replace
from typing import NoReturn

from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.spool import fence, processes
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay.protected import Protection
from jobqueue_replay.repository.storage import RepositoryUnavailableError, absolute_location
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.protection import ha_lock
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.ownership import Overrides, ShutOutError, Use
from jobqueue_tools.safety.repository_facts import (
    facts_for_a_start,
)
from jobqueue_tools.transfer.options import Inquiry
from jobqueue_tools.transfer.promote import promote_with
from jobqueue_tools.transfer.report import PromoteReport

# The starts of the variables' names that hold our settings, and the keys of repositories and indexes.
_OF_STORAGE = ("AWS_", "BOTO_", "FSSPEC_", "S3FS_", "AZURE_", "GCSFS_", "GOOGLE_")
_OF_POSTGRESQL = ("PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGPASS", "PGSERVICE", "PGSSL", "PGOPTIONS")
_OUR_VARIABLES = ("JOBQUEUE_", *_OF_STORAGE, *_OF_POSTGRESQL)


def execute_schedd(path: str, words: list[str]) -> NoReturn:
    """A schedd hands its environment down to processes that run as jobs' owners, so nothing of ours may be in it."""
    inherited = processes.environment_of(os.getpid())  # without what Python and its libraries have set since
    environment = {name: value for name, value in inherited.items() if not name.startswith(_OUR_VARIABLES)}
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(path, words, environment)


def promote_if_standby(
    where: StrPath, log: StrPath | None, location: str, inquiry: Inquiry, *, dry_run: bool
) -> PromoteReport | None:
    """Whoever runs this has decided that the primary is down. A collector that is down too does not stop it."""
    if not (record := read_record(spool := locate(where, log))):
        return None
    folder = protection.lock_folder if (protection := Protection.of(spool)) else None
    if folder and (fault := ha_lock.why_not_in_force(folder, Master(spool))):
        raise RefusedError(
            f"{fault}. So this master's lock does not show that the primary is down", code="source-unknown"
        )
    if record.repository.rstrip("/") != absolute_location(location).rstrip("/"):
        raise RefusedError(f"{where} is a standby of {record.repository}, not of {location}", code="other-queue")
    overrides = Overrides(assume_source_down=True, is_automatic=True)
    try:
        return promote_with(where, log, overrides, inquiry, dry_run=dry_run)
    except RepositoryUnavailableError as error:
        advice = "The guard promotes no standby without its repository; that takes `jobqueue promote`"
        raise RepositoryUnavailableError(f"{error.__cause__ or error}. {advice}") from error


def require_current_timeline(spool: Spool, location: str, *, allow_unreachable: bool, dry_run: bool) -> list[str]:
    """A spool that does not have the repository's last timeline is fenced. Returns warnings."""
    facts, repository = facts_for_a_start(spool, location)
    try:
        ownership.require(Use.START, facts, Overrides(allow_unreachable=allow_unreachable))
    except ShutOutError as error:
        if dry_run:
            raise RefusedError(f"{spool.directory} would be fenced: {error.fence.reason}", code=error.code) from None
        with write_errors(spool.version_file):
            fence.put_up(spool.version_file, error.fence)
        raise
    if repository and not dry_run:
        try:
            repository.clear_clean_stop()
        except RepositoryUnavailableError as error:
            facts = replace(facts, unreachable=error)
            ownership.require(Use.START, facts, Overrides(allow_unreachable=allow_unreachable))
    if facts.unreachable:
        return [f"{facts.unreachable}. The schedd starts although another spool may have taken over"]
    return []
