"""The findings about what lies around the log."""

import os
import shlex
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.layout import VERSION_TEXT, Spool
from jobqueue.spool.liveness import log_holder
from jobqueue.text import some_of
from jobqueue_replay.archive.reading import user_name
from jobqueue_replay.schedd import startup
from jobqueue_replay.times import LAST_SECOND, iso
from jobqueue_tools.checking.findings import Finding
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use


def beside_the_log(spool: Spool, log: LogFile, jobs: int) -> Iterator[Finding]:
    if spool.location_warning:
        yield Finding(code="log-in-doubt", severity="warning", message=spool.location_warning)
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


def obstacles_to_a_start(spool: Spool, jobs: JobTable) -> Iterator[Finding]:
    """An error here keeps a schedd from starting, whatever its log holds."""
    if ownership.why_not(Use.START, facts := facts_of(spool)) and (fence := facts.fence):
        fix = f"jobqueue {fence.lifted_by} {_quoted(spool.directory)}"
        fix += ", if the queue runs nowhere else"
        yield Finding(code="fenced", severity="error", message=fence.notice(spool.directory), fix=fix)
    elif spool.version_file.exists():
        if (needed := startup.needed_spool_version(spool.version_file.read_bytes())) is None:
            message = "spool_version is damaged, and a schedd refuses to start"
            yield Finding(code="bad-spool-version", severity="error", message=message, fix=_write_version(spool))
        elif needed > startup.KNOWN_SPOOL_VERSION:
            message = f"the spool needs version {needed}; HTCondor 23 and 25 know 1, and refuse to start"
            yield Finding(code="bad-spool-version", severity="error", message=message)
    if spool.settings.text("PER_JOB_HISTORY_DIR"):
        leftovers = {key: path for key in startup.cleared_away(jobs) if (path := spool.per_job_history_leftover(key))}
        if leftovers := {key: path for key, path in leftovers.items() if os.path.lexists(path)}:
            yield Finding(
                code="per-job-history-leftover",
                severity="error",
                jobs=keys.ids(leftovers),
                message="a schedd stopped while it wrote these finished jobs to PER_JOB_HISTORY_DIR. HTCondor 23 finds "
                "the half-written file, and aborts at each start",
                fix="rm " + " ".join(map(_quoted, sorted(leftovers.values()))),
            )


def in_the_spool(spool: Spool, log: LogFile, state: State) -> Iterator[Finding]:
    names = sorted(os.listdir(spool.directory))
    # Without a spool_version a schedd moves these to their places. With one, they are strays.
    flat = [] if spool.version_file.exists() else [name for name in names if layout.flat_owner_of(name)]
    if flat:
        message = "the spool has the old, flat layout. A schedd moves its sandboxes itself, so write no spool_version"
        yield Finding(code="flat-spool", severity="note", message=message)
    elif not spool.version_file.exists():
        message = "spool_version is missing; a schedd takes the spool for a very old one, and writes the file"
        yield Finding(code="missing-spool-version", severity="warning", message=message, fix=_write_version(spool))
    yield from _access(spool, log)
    yield from _ha_lock(spool)
    in_use = {name for name in flat if layout.flat_owner_of(name) in state.all_keys()}
    if strays := [name for name in names if name not in in_use and not spool.is_spared_by_preen(name)]:
        message = f"condor_preen would delete {some_of(strays)}, unless VALID_SPOOL_FILES names them"
        fix = "move them out of the spool, or add them to VALID_SPOOL_FILES"
        yield Finding(code="preen-would-delete", severity="warning", message=message, fix=fix)


def _write_version(spool: Spool) -> str:
    one_line = VERSION_TEXT.decode().replace("\n", "\\n")
    return f"printf {shlex.quote(one_line)} > {_quoted(spool.version_file)}"


def _ha_lock(spool: Spool) -> Iterator[Finding]:
    """The lock's time is when it runs out."""
    for lock in (path for path in spool.ha_locks() if path.suffix == ".lock"):
        with suppress(FileNotFoundError):
            if (until := lock.lstat().st_mtime) > time.time() and not log_holder(spool):
                message = (
                    f"{lock.name} is a master's lock for high availability, and no schedd is visible here. Until "
                    f"{iso(int(min(until, LAST_SECOND)))}, it keeps any other master from starting the schedd"
                )
                fix = f"rm {_quoted(lock)}, if no other host runs this schedd"
                yield Finding(code="stale-ha-lock", severity="warning", message=message, fix=fix)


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


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
