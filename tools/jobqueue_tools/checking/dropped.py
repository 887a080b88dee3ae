"""The jobs that a schedd dropped when it started. Only an old generation of the log still has them."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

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
from jobqueue.text import counted, some_of
from jobqueue_replay.events.builder import is_routine
from jobqueue_replay.events.event import changed_values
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
    logs, today = _recent_logs(source), current.state
    lost = _still_gone(list(current.deleted_unfinished.values()), [], today)
    for index, (older, newer) in enumerate(pairwise(logs)):
        with suppress(UnreadableError):
            read, later = Salvage(older).read(), logs[index + 1 :]
            lost |= _still_gone(list(read.deleted_unfinished.values()), later, today)
            # A schedd stopped reading at damage, and compacted what it had by then.
            if (read.damage or read.editor_marks) and newer.generation == older.generation + 1:
                had = take_inventory(read, source.settings.numbering).jobs
                waiting, loaded = (
                    had.only(set(had.keys) - startup.cleared_away(had)),
                    replay(newer, base_end(newer)).state,
                )
                lost |= _still_gone([job for job in waiting if job.key not in loaded], later, today)
                yield from _set_back(read, loaded, today)
    if lost:
        yield _finding(source, lost, today)


def _recent_logs(source: Source) -> list[LogFile]:
    logs, room = [source.current], _OLDER_BYTES
    for number in reversed(source.numbers()[:-1]):
        log = source.generation(number).log
        if len(logs) > 1 and (room := room - log.size) < 0:
            break
        logs.insert(0, log)
    return logs


def _set_back(read: Salvage, loaded: State, today: State) -> Iterator[Finding]:
    """The jobs that it did load, but without their later changes or the rest of their ads."""

    def has_lost_something(job: Ad) -> bool:
        if job.key not in read.state:
            return job.key in read.destroyed
        real = read.state.job(job.key)
        if real.status != job.status and real.status in (codes.HELD, *codes.FINISHED):
            return True
        return not job.has_same_records_as(real) and not all(map(is_routine, changed_values(job, real)))

    waiting = JobTable(today, [key for key in loaded.job_keys() if key in today]).without_status(*codes.FINISHED)
    if stale := [key for key in waiting.keys if has_lost_something(loaded.job(key))]:
        message = (
            f"a schedd could not read {read.log.name} to its end when it started, and so has an earlier form of these "
            "jobs. It may run again one that had finished, or been removed or held"
        )
        fix = f"hold them, and see what happened to each with: jobqueue q {shlex.quote(read.log.name)} --salvage -long"
        yield Finding(code="revived-at-start", severity="warning", jobs=keys.ids(stale), message=message, fix=fix)


def _still_gone(jobs: list[Ad], later: list[LogFile], today: State) -> set[Key]:
    """Leave out the jobs that were brought back. A schedd that dropped jobs may have given their ids to new ones."""
    gone = {job.key: job for job in jobs}

    def is_back(ad: Ad | None) -> bool:
        if ad is None:
            return False
        was = gone[ad.key]  # the damage may have cut its ad before either name
        names = [name for name in ("GlobalJobId", "QDate") if was.raw(name)]
        return not names or was.raw(names[0]) == ad.raw(names[0])

    gone = {key: job for key, job in gone.items() if not is_back(today.job(key) if key in today else None)}
    for log in later:
        if gone:
            read = DeletedAds(log, keys.with_clusters(gone).__contains__).read()
            left = (ad.over(read.last_known(keys.cluster_of(key))) for key, ad in read.deleted.items() if key in gone)
            finished = [ad.key for ad in left if is_back(ad) and ad.key not in read.deleted_unfinished]
            gone = {key: gone[key] for key in gone.keys() - finished}
    return set(gone)


def _finding(source: Source, jobs: set[Key], today: State) -> Finding:
    log, spool = Path(source.current.name), shlex.join(source.command_words())
    taken = keys.cluster_numbers(key for key in jobs if key in today)
    free = sorted(keys.cluster_numbers(jobs) - taken)
    message = (
        f"a schedd dropped {counted(len(jobs), 'job')} when it started, because its log was damaged. Only the old "
        f"generations of {log} still have them. The schedd's next compactions delete those, and a stop is one"
    )
    fix = f"mkdir ~/evidence && cp -a {shlex.quote(str(log))}* ~/evidence"
    if free:
        named = " ".join(map(str, free)) if len(free) <= 20 else "CLUSTER..."
        command = f"jobqueue undelete {spool} {named} --from ~/evidence/{shlex.quote(log.name)}"
        fix += f"; only then stop the schedd, and run: {command}"
    if taken:
        message += f". New jobs have taken the numbers of cluster {some_of(list(map(str, sorted(taken))))}"
        fix += ". For a number that is taken, `jobqueue q OLD_LOG CLUSTER --salvage -long` prints ads to submit anew"
    return Finding(code=CODE, severity="error", jobs=keys.ids(jobs), message=message, fix=fix)
