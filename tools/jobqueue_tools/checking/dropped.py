"""The jobs that a schedd dropped when it started. Only an old generation of the log still has them."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from jobqueue.errors import UnreadableError
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.scanner import base_end
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.text import counted
from jobqueue_replay.salvage.deleted_ads import DeletedAds
from jobqueue_replay.salvage.job_inventory import take_inventory
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.schedd import startup
from jobqueue_replay.sources.source import Source
from jobqueue_tools.checking.findings import Finding

CODE = "dropped-at-start"
# The newest old generation is always read, and those before it while they fit in this much.
_OLDER_BYTES = 256 << 20


def dropped_at_start(source: Source, current: Salvage) -> Iterator[Finding]:
    logs = _recent_logs(source)
    yield from _deleted_as_unloadable(source, logs[-1], current.deleted_unfinished, [], current.state)
    for index, (older, newer) in enumerate(pairwise(logs)):
        with suppress(UnreadableError):
            read, later = Salvage(older).read(), logs[index + 1 :]
            yield from _deleted_as_unloadable(source, older, read.deleted_unfinished, later, current.state)
            if (read.damage or read.editor_marks) and newer.generation == older.generation + 1:
                yield from _left_unread(source, read, later, current.state)


def _recent_logs(source: Source) -> list[LogFile]:
    logs, room = [source.current], _OLDER_BYTES
    for number in reversed(source.numbers()[:-1]):
        log = source.generation(number).log
        if len(logs) > 1 and (room := room - log.size) < 0:
            break
        logs.insert(0, log)
    return logs


def _left_unread(source: Source, read: Salvage, later: list[LogFile], today: State) -> Iterator[Finding]:
    """A schedd stopped reading at damage, and compacted what it had by then."""
    had, loaded = take_inventory(read, source.settings.numbering).jobs, _opening_state(later[0])
    waiting = had.only(set(had.keys) - startup.cleared_away(had))
    if lost := _still_gone([job for job in waiting if job.key not in loaded], later, today):
        yield _finding(source, read.log, lost, "it could not read the log to its end")
    # A job that it did load may have lost its later changes, and then runs although it was finished, removed or held.
    stale = [
        key
        for key in JobTable(loaded).with_status(codes.IDLE, *codes.WITH_PROCESS).keys
        if (
            key in read.destroyed or (key in read.state and read.state.job(key).status in (codes.HELD, *codes.FINISHED))
        )
        and key in today
        and today.job(key).status not in (codes.HELD, *codes.FINISHED)
    ]
    if stale:
        message = (
            f"a schedd could not read {read.log.name} to its end when it started, and so does not know that these jobs "
            "had finished or been removed or held. They may run again"
        )
        fix = "condor_hold them, and ask their owners"
        yield Finding(code="revived-at-start", severity="warning", jobs=keys.ids(stale), message=message, fix=fix)


def _deleted_as_unloadable(
    source: Source, log: LogFile, deleted: dict[Key, Ad], later: list[LogFile], today: State
) -> Iterator[Finding]:
    if lost := _still_gone(list(deleted.values()), later, today):
        yield _finding(source, log, lost, "their ads were not whole")


def _opening_state(log: LogFile) -> State:
    return replay(log, base_end(log)).state


def _still_gone(jobs: list[Ad], later: list[LogFile], today: State) -> list[Key]:
    """Without those that were brought back. A schedd that dropped jobs may have given their ids to new ones."""
    gone = {job.key: job for job in jobs}

    def is_back(ad: Ad | None) -> bool:
        return ad is not None and ad.raw("GlobalJobId") == gone[ad.key].raw("GlobalJobId")

    gone = {key: job for key, job in gone.items() if not is_back(today.ad(key))}
    for log in later:
        if gone:
            read = DeletedAds(log, gone.__contains__).read()
            gone = {
                key: job
                for key, job in gone.items()
                if key in read.deleted_unfinished or not is_back(read.deleted.get(key))
            }
    return list(gone)


def _finding(source: Source, log: LogFile, jobs: list[Key], cause: str) -> Finding:
    clusters = sorted(keys.cluster_numbers(jobs))
    named = " ".join(map(str, clusters)) if len(clusters) <= 20 else "CLUSTER..."
    spool = shlex.join(source.command_words())
    return Finding(
        code=CODE,
        severity="error",
        jobs=keys.ids(jobs),
        message=f"a schedd dropped {counted(len(jobs), 'job')} when it started, because {cause}. {log.name} still has "
        "them, but the schedd's next compactions delete that file, and stopping it is one",
        fix=f"cp -p {shlex.quote(log.name)} ~/evidence.log; only then stop the schedd, and run: "
        f"jobqueue undelete {spool} {named} --from ~/evidence.log",
    )
