"""The findings about jobs' sandboxes and factories' files."""

import os
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobqueue.errors import JobQueueError
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.model.factories import Factory, unfinished_factories
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.job_files import is_needed, sandboxed_jobs
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import may_be_running
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.reading import user_name
from jobqueue_tools.checking.findings import Finding

# A live log can trail the schedd's memory by 5 s, and its files do not.
LOG_LAG_SECONDS = 6.0
_QUEUE_LINE = re.compile(rb"(?mi)^Queue\b[ \t]*(\d{0,9})")
_ITEMS_IN_DIGEST = re.compile(rb"(?mi)^Queue .*?\bfrom (/.*?)\s*$")
_FROM_BACKUP = "jobqueue restore BACKUP SCRATCH, and copy the files from there"
# A schedd at work causes these for a moment whenever a job comes or goes.
_FLEETING = ("missing-sandbox", "orphaned-sandbox", "missing-factory-file", "short-factory-file")


class _Fault(NamedTuple):
    code: str
    key: Key  # of the job, or of the factory's cluster
    path: str


def findings(spool: Spool, state: State) -> Iterator[Finding]:
    faults = set(_faults(spool, state))
    if any(fault.code in _FLEETING for fault in faults) and may_be_running(spool):
        time.sleep(LOG_LAG_SECONDS)
        with suppress(JobQueueError), LogFile.open(spool.log) as log:
            faults.intersection_update(_faults(spool, replay(log).state))
    by_code = defaultdict(list)
    for fault in sorted(faults, key=lambda fault: (keys.numbers(fault.key), fault.path)):
        by_code[fault.code].append(fault)
    yield from _about_sandboxes(spool, by_code)
    yield from _about_factories(spool, by_code, {factory.ad.key: factory for factory in unfinished_factories(state)})


def _faults(spool: Spool, state: State) -> Iterator[_Fault]:
    condor, accounts = spool.directory.stat().st_uid, JobAccounts(state)
    for key, named in sandboxed_jobs(state).items():
        job, place = state.job(key), layout.sandbox_of(*keys.numbers(key))
        if _is_there(here := spool.directory / place):
            if os.path.realpath(named) != os.path.realpath(here):
                yield _Fault("sandbox-elsewhere", key, named)
            with suppress(OSError):
                if (uid := here.stat().st_uid) != condor and user_name(uid) != accounts.of(job):
                    yield _Fault("wrong-sandbox-owner", key, named)
        elif not _is_there(Path(named)) and is_needed(state, place, named):
            yield _Fault("missing-sandbox", key, named)
    for path, key in (spool.sandboxes() | spool.cluster_files()).items():
        if key not in state:
            yield _Fault("orphaned-sandbox", key, path)
    for factory in unfinished_factories(state):
        yield from _factory_faults(spool, factory)


def _factory_faults(spool: Spool, factory: Factory) -> Iterator[_Fault]:
    named, key = list(filter(None, (factory.digest, factory.items))), factory.ad.key
    with suppress(OSError):
        digest = spool.directory / layout.factory_file(factory.cluster, factory.digest)
        named += map(os.fsdecode, _ITEMS_IN_DIGEST.findall(digest.read_bytes()))
        if short := _short_file(digest, factory):
            yield _Fault("short-factory-file", key, str(short))
    for path in named:
        here = spool.directory / layout.factory_file(factory.cluster, path)
        if not _is_there(here) and not _is_there(Path(path)):
            yield _Fault("missing-factory-file", key, path)
        elif _is_there(here) and os.path.realpath(path) != os.path.realpath(here):
            yield _Fault("factory-elsewhere", key, path)


def _about_sandboxes(spool: Spool, by_code: defaultdict[str, list[_Fault]]) -> Iterator[Finding]:
    def jobs(faults: list[_Fault]) -> list[str]:
        return keys.ids(fault.key for fault in faults)

    if found := by_code["missing-sandbox"]:
        message = "the sandbox with these jobs' input and output is gone, so they will fail"
        yield Finding(code="missing-sandbox", severity="error", jobs=jobs(found), message=message, fix=_FROM_BACKUP)
    if found := by_code["sandbox-elsewhere"]:
        message = f"the spool is a copy: Iwd still points to {found[0].path}. "
        message += "A schedd started here would put these jobs on hold"
        yield Finding(
            code="sandbox-elsewhere", severity="warning", jobs=jobs(found), message=message, fix=_migrate(spool)
        )
    if found := by_code["wrong-sandbox-owner"]:
        message, fix = "these sandboxes belong neither to their job's account nor to condor", "chown -R OWNER SANDBOX"
        yield Finding(code="wrong-sandbox-owner", severity="warning", jobs=jobs(found), message=message, fix=fix)
    if found := by_code["orphaned-sandbox"]:
        yield Finding(
            code="orphaned-sandbox",
            severity="warning",
            message=f"no job in the queue owns {counted(len(found), 'path')}, and condor_preen will "
            f"delete them: {some_of(sorted(fault.path for fault in found), 3)}",
            fix=f"jobqueue undelete {shlex.quote(str(spool.directory))} JOB, if the jobs should be there",
        )


def _about_factories(
    spool: Spool, by_code: defaultdict[str, list[_Fault]], factories: dict[Key, Factory]
) -> Iterator[Finding]:
    def at_stake(fault: _Fault) -> str:
        factory = factories[fault.key]
        return f"the {factory.remaining or 'remaining'} jobs that factory {factory.cluster} has yet to make"

    for fault in by_code["short-factory-file"]:
        message = f"{fault.path} is cut short, which puts {at_stake(fault)} at risk"
        yield Finding(code="short-factory-file", severity="error", message=message, fix=_FROM_BACKUP)
    for fault in by_code["missing-factory-file"]:
        message = f"{fault.path} is gone, and with it {at_stake(fault)}"
        yield Finding(code="missing-factory-file", severity="error", message=message, fix=_FROM_BACKUP)
    for fault in by_code["factory-elsewhere"]:
        message = f"the spool is a copy: the factory still reads {fault.path}. "
        message += f"Without that, a schedd loses {at_stake(fault)}"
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
    return f"jobqueue migrate {shlex.quote(str(spool.directory))} NEW_SPOOL"
