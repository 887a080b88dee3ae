"""The findings about what lies around the log."""

import os
import re
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.model import codes, lifecycle
from jobqueue.model.factories import Factory, factories
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue.spool.job_files import sandboxed_jobs
from jobqueue.spool.layout import VERSION_TEXT, Spool, sandbox_of
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.files import user_name
from jobqueue_replay.schedd import startup
from jobqueue_tools.checking.findings import Finding

REFUSED_VERSION = "bad-spool-version"
_QUEUE_LINE = re.compile(rb"(?mi)^Queue\b[ \t]*(\d{0,9})")
_ITEMS_IN_DIGEST = re.compile(rb"(?mi)^Queue .*?\bfrom (/.*?)\s*$")


def beside_the_log(spool: Spool, log: LogFile, jobs: int) -> Iterator[Finding]:
    if os.path.lexists(leftover := spool.beside_log("tmp")):
        message = f"{leftover} is from a compaction that is under way or never finished. The log does not need it"
        yield Finding(code="leftover-tmp", severity="warning", message=message, fix=f"rm {_quoted(leftover)}")
    numbers = [number for number in spool.generations() if number < log.generation]
    gaps = [(low + 1, high - 1) for low, high in zip(numbers, [*numbers[1:], log.generation], strict=False)]
    if missing := [str(low) if low == high else f"{low} to {high}" for low, high in gaps if low <= high]:
        message = f"generation {some_of(missing)} is missing, so history cannot be replayed across it"
        yield Finding(code="generation-gap", severity="warning", message=message)
    if newer := [path.name for number, path in spool.generations().items() if number > log.generation]:
        message = f"{some_of(newer)} is newer than the log (generation {log.generation}), which may be an old copy"
        yield Finding(code="newer-generation", severity="warning", message=message)
    if warning := spool.missing_jobs_warning(jobs):
        yield Finding(code="fewer-jobs-than-advertised", severity="warning", message=warning)


def in_the_spool(spool: Spool, log: LogFile, state: State) -> Iterator[Finding]:
    yield from _version(spool)
    yield from _access(spool, log)
    yield from _sandboxes(spool, state)
    for factory in factories(state):
        if factory.unfinished:
            yield from _factory(spool, factory)
    names = sorted(os.listdir(spool.directory))
    if strays := [
        name for name in names if not layout.is_spared_by_preen(name) and not name.startswith(spool.log.name)
    ]:
        message = f"condor_preen would delete {some_of(strays)}, unless VALID_SPOOL_FILES names them"
        yield Finding(code="preen-would-delete", severity="warning", message=message, fix="move them out of the spool")


def _version(spool: Spool) -> Iterator[Finding]:
    one_line = VERSION_TEXT.decode().replace("\n", "\\n")
    fix = f"printf {shlex.quote(one_line)} > {_quoted(spool.version_file)}"
    if not spool.version_file.exists():
        message = "spool_version is missing; a schedd takes the spool for a very old one, and writes the file"
        yield Finding(code="missing-spool-version", severity="warning", message=message, fix=fix)
    elif (needed := startup.needed_spool_version(spool.version_file.read_bytes())) is None:
        message = "spool_version is damaged, and a schedd refuses to start"
        yield Finding(code=REFUSED_VERSION, severity="error", message=message, fix=fix)
    elif needed > startup.KNOWN_SPOOL_VERSION:
        message = f"the spool needs version {needed}; HTCondor 23 and 25 know 1, and refuse to start"
        yield Finding(code=REFUSED_VERSION, severity="error", message=message)


def _access(spool: Spool, log: LogFile) -> Iterator[Finding]:
    if (mode := stat.S_IMODE(log.status.st_mode)) != 0o600:
        message = f"the log's mode is {mode:04o}, not 0600. It holds claim ids, and the schedd must write it"
        yield Finding(code="wrong-mode", severity="warning", message=message, fix=f"chmod 600 {_quoted(spool.log)}")
    if log.status.st_uid != (account := spool.directory.stat().st_uid):
        yield Finding(
            code="wrong-owner",
            severity="warning",
            message=f"the log belongs to {user_name(log.status.st_uid)} and the spool to {user_name(account)}. "
            "Both must belong to the condor account, or the schedd cannot start",
            fix=f"chown condor: {_quoted(spool.directory)} {_quoted(spool.log)}",
        )


def _sandboxes(spool: Spool, state: State) -> Iterator[Finding]:
    missing, elsewhere, foreign = [], {}, []
    account = spool.directory.stat().st_uid
    for key, named in sandboxed_jobs(state).items():
        job, here = state.job(key), spool.directory / sandbox_of(*keys.numbers(key))
        if _is_there(here):
            if os.path.realpath(named) != os.path.realpath(here):
                elsewhere[key] = named
            with suppress(OSError):
                if (uid := here.stat().st_uid) != account and user_name(uid) != job.string("Owner"):
                    foreign.append(key)
        elif not _is_there(Path(named)) and job.status != codes.REMOVED and not lifecycle.is_waiting_for_input(job):
            missing.append(key)
    if missing:
        message = "the sandbox with these jobs' input and output is gone, so they will fail"
        fix = "jobqueue restore BACKUP SCRATCH, and copy the sandboxes from there"
        yield Finding(code="missing-sandbox", severity="error", jobs=keys.ids(missing), message=message, fix=fix)
    if elsewhere:
        message = f"the spool is a copy: Iwd still points to {next(iter(elsewhere.values()))}. "
        message += "A schedd started here would put these jobs on hold"
        jobs, fix = keys.ids(elsewhere), _migrate(spool)
        yield Finding(code="sandbox-elsewhere", severity="warning", jobs=jobs, message=message, fix=fix)
    if foreign:
        message, fix = "these sandboxes belong neither to their job's owner nor to condor", "chown -R OWNER SANDBOX"
        yield Finding(code="wrong-sandbox-owner", severity="warning", jobs=keys.ids(foreign), message=message, fix=fix)
    if orphans := sorted(path for path, job in spool.sandboxes().items() if job not in state):
        yield Finding(
            code="orphaned-sandbox",
            severity="warning",
            message=f"no job in the queue owns {counted(len(orphans), 'sandbox folder')}, and condor_preen will "
            f"delete them: {some_of(orphans, 3)}",
            fix=f"jobqueue undelete {_quoted(spool.directory)} JOB, if the jobs should be there",
        )


def _factory(spool: Spool, factory: Factory) -> Iterator[Finding]:
    named = {path: None for path in (factory.digest, factory.items) if path}
    at_stake = f"the {factory.remaining or 'remaining'} jobs that factory {factory.cluster} has yet to make"
    fix = "jobqueue restore BACKUP SCRATCH, and copy it back"
    with suppress(OSError):
        digest = spool.directory / layout.factory_file(factory.cluster, factory.digest)
        named |= dict.fromkeys(map(os.fsdecode, _ITEMS_IN_DIGEST.findall(digest.read_bytes())))
        if short := _short_file(digest, factory):
            message = f"{short} is cut short, which puts {at_stake} at risk"
            yield Finding(code="short-factory-file", severity="error", message=message, fix=fix)
    for path in named:
        here = spool.directory / layout.factory_file(factory.cluster, path)
        if not _is_there(here) and not _is_there(Path(path)):
            message = f"{path} is gone, and with it {at_stake}"
            yield Finding(code="missing-factory-file", severity="error", message=message, fix=fix)
        elif _is_there(here) and os.path.realpath(path) != os.path.realpath(here):
            message = f"the spool is a copy: the factory still reads {path}. Without that, a schedd loses {at_stake}"
            yield Finding(code="factory-elsewhere", severity="warning", message=message, fix=_migrate(spool))


def _short_file(digest: Path, factory: Factory) -> Path | None:
    """A digest ends in its Queue line, and the items must be enough for all the jobs."""
    if not (queue := _QUEUE_LINE.search(digest.read_bytes())):
        return digest
    if not factory.items or factory.remaining is None:
        return None
    with (items := digest.with_name(os.path.basename(factory.items))).open("rb") as rows:
        return items if sum(1 for _ in rows) * int(queue[1] or 1) < factory.next_proc + factory.remaining else None


def _is_there(path: Path) -> bool:
    """What this account may not look at is not known to be missing."""
    try:
        return path.exists()
    except PermissionError:
        return True
    except OSError:
        return False


def _migrate(spool: Spool) -> str:
    return f"jobqueue migrate {_quoted(spool.directory)} NEW_SPOOL"


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
