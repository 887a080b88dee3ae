"""The findings that take the schedd's own host: other logs that its configuration names, and its users' folders."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from jobqueue.errors import JobQueueError
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.model import codes
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.host import neighbours_of
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import OTHER_LOGS
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.later_changes import staying
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_tools.checking.findings import Finding
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import has_left
from jobqueue_tools.users_files.looking import absent_among

STRANDED = "stranded-jobs"


def other_logs(spool: Spool, log: LogFile) -> Iterator[Finding]:
    """A log that no schedd uses looks healthy, and so does the queue without its jobs."""
    named = [spool.directory / layout.LOG_NAME, *map(Path, (spool.settings.text(OTHER_LOGS) or "").splitlines())]
    found = {path.resolve(): path for path in named if os.path.lexists(path) and path.resolve() != spool.log.resolve()}
    in_use = {one.spool.log.resolve() for one in neighbours_of(spool).schedds} if found else set()
    for path in (path for real, path in found.items() if real not in in_use and not has_left(facts_of(Spool.at(path)))):
        try:
            left = _left_in(path, log)
        except JobQueueError as error:
            left = f"what cannot be read ({error})"
        if left:
            message = f"{path} holds {left}, and no schedd of this host's configuration uses that log"
            fix = (
                f"stop the schedd, and bring them in with `jobqueue merge` from a copy of it. If they are not wanted: "
                f"mv {shlex.quote(str(path))} {shlex.quote(f'{path}.unused')}"
            )
            yield Finding(code=STRANDED, severity="warning", message=message, fix=fix)
        elif path.parent == spool.directory:
            message = (
                f"{path} is not the log that the schedd uses. If JOB_QUEUE_LOG were lost, it would start from that"
            )
            yield Finding(code="unused-log", severity="note", message=message)


def _left_in(path: Path, current: LogFile) -> str | None:
    with LogFile.open(path) as log:
        # It was copied to its new place, and the queue has gone on from there.
        if log.is_of_queue(current.position(0)) and (log.generation, log.size) <= (current.generation, current.size):
            return None
        state = Salvage(log).read().state
    jobs = staying(state)
    return f"{counted(len(jobs), 'job')} ({some_of(keys.ids(jobs))})" if jobs or unfinished_factories(state) else None


def missing_folders(jobs: JobTable) -> Iterator[Finding]:
    """A sandbox has a finding of its own."""
    waiting, accounts = jobs.without_status(*codes.FINISHED), JobAccounts(jobs.state)
    rows = list(zip(*waiting.strings("Iwd", "User", "Owner"), strict=True))
    owners = {path: accounts.named(*owner) for path, *owner in set(rows) if path and not layout.sandbox_in(path)}
    if absent := absent_among(owners, directories=True):
        yield Finding(
            code="missing-iwd",
            severity="warning",
            jobs=keys.ids(waiting.kept(row[0] in absent for row in rows).keys),
            message=f"these jobs' Iwd is not on this host, so a schedd holds them when they are to start, and HTCondor "
            f"23 kills them as they reconnect: {some_of(sorted(absent), 3)}",
            fix="mount or make those folders",
        )
