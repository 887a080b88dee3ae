"""HTCondor's configurations on this host, and the schedds that each describes."""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from jobqueue.errors import UnreadableError
from jobqueue.spool import processes
from jobqueue.spool.layout import LOG_NAME, Spool
from jobqueue.spool.settings import KNOBS, OTHER_LOGS, Settings

_SYSTEM_FILES = ("/etc/condor/condor_config", "/usr/local/etc/condor_config", "~condor/condor_config")
_CE_FILE = "/etc/condor-ce/condor_config"
_TIMEOUT_SECONDS = 30
_TRIES_FOR_A_MASTER = 4

_remembered: ContextVar[dict[str, object] | None] = ContextVar("remembered", default=None)


@dataclass(frozen=True)
class Described:
    """A schedd, as a configuration describes it."""

    daemon: str  # its name in DAEMON_LIST
    is_started: bool  # by that configuration's master
    spool: Spool
    file: str | None = None  # the first one of its configuration
    local_name: str = ""


@contextmanager
def reading_each_once() -> Iterator[None]:
    """A command may ask for a configuration several times, and each reading takes a quarter of a second."""
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def installed() -> list[dict[str, str]]:
    """The environments that lead HTCondor to each configuration that is installed here, the caller's own first."""
    own = {name: value for name, value in os.environ.items() if name != "CONDOR_CONFIG"}
    if (chosen := chosen_files()) is not None:
        return [own | {"CONDOR_CONFIG": _absolute(file)} for file in chosen]
    files = [os.environ.get("CONDOR_CONFIG"), _system_file(), _CE_FILE if os.path.lexists(_CE_FILE) else None]
    return [own | {"CONDOR_CONFIG": _absolute(file)} for file in dict.fromkeys(filter(None, files))]


def _absolute(file: str) -> str:
    return os.path.abspath(file) if os.path.exists(file) else file


def file_of(pid: int) -> str | None:
    """The configuration that a running daemon was started with."""
    if given := processes.environment_of(pid).get("CONDOR_CONFIG"):
        return given
    return _system_file()


def _system_file() -> str | None:
    return next(filter(os.path.lexists, map(os.path.expanduser, _SYSTEM_FILES)), None)


def chosen_files() -> list[str] | None:
    """If the administrator has listed the host's configurations, no others are looked for."""
    listed = os.environ.get("JOBQUEUE_CONFIGS")
    return None if listed is None else list(filter(None, listed.split(":")))


def is_among_chosen(pid: int) -> bool:
    """Does a running daemon have one of the listed configurations? True if there is no list, or no telling."""
    try:
        chosen, file = chosen_files(), file_of(pid)
    except OSError:
        return True
    return chosen is None or (file is not None and os.path.realpath(file) in map(os.path.realpath, chosen))


def schedds_of_master(pid: int) -> list[Described]:
    """The schedds of a running master, as its own account reads them. There are none if it has ended meanwhile."""
    for tries_left in reversed(range(_TRIES_FOR_A_MASTER)):
        try:
            return _schedds_of_master(pid)
        except (OSError, IndexError, UnreadableError) as error:
            if pid not in processes.named(processes.MASTER):
                return []
            if not tries_left or isinstance(error, PermissionError | UnreadableError):
                cause = "this account may not see it" if isinstance(error, OSError) else error
                message = f"condor_master (pid {pid}) is running, and its configuration cannot be read: {cause}"
                raise UnreadableError(message, code="bad-configuration") from None
            time.sleep(0.1)  # one that is just starting or ending shows only half of itself
    return []


def _schedds_of_master(pid: int) -> list[Described]:
    uid, gid = processes.account_of(pid)
    try:
        environment = processes.environment_of(pid)
    except PermissionError:
        if uid != 0 or not installed():
            raise
        # Only the system's masters can be taken to use the system's configurations.
        return [schedd for environment in installed() for schedd in schedds_in(environment)]
    if not environment:
        raise ProcessLookupError
    if (given := environment.get("CONDOR_CONFIG")) and given != "ONLY_ENV":
        environment["CONDOR_CONFIG"] = os.path.join(os.readlink(f"/proc/{pid}/cwd"), given)
    return schedds_in(environment, None if uid == os.geteuid() else (uid, gid))


def schedds_in(environment: Mapping[str, str], account: tuple[int, int] | None = None) -> list[Described]:
    request = json.dumps({"environment": dict(environment), "account": account, "knobs": KNOBS})
    memory = _remembered.get()
    memory = {} if memory is None else memory
    if request not in memory:
        memory[request] = _ask(request)
    answer, file = memory[request], environment.get("CONDOR_CONFIG") or _system_file()
    if not isinstance(answer, list):
        message = f"HTCondor cannot read its configuration {file or 'on this host'}: {answer}"
        raise UnreadableError(message, code="bad-configuration")
    return [
        Described(one["daemon"], one["is_started"], _spool_of(one["knobs"], one["other_logs"]), file, one["local_name"])
        for one in answer
        # Without a configuration, HTCondor's answer is /spool and not an error.
        if one["knobs"]["SPOOL"] not in ("", "/spool") or os.path.isdir("/spool")
    ]


def _spool_of(knobs: dict[str, str], other_logs: list[str]) -> Spool:
    directory, settings = Path(knobs["SPOOL"]), Settings(knobs | {OTHER_LOGS: "\n".join(other_logs)})
    return Spool(directory, settings.path("JOB_QUEUE_LOG") or directory / LOG_NAME, settings=settings)


def _ask(request: str) -> object:
    """The reader's answer, or else why it gave none."""
    import subprocess

    command = [sys.executable, "-P", str(Path(__file__).with_name("read_configuration.py"))]
    try:
        done = subprocess.run(command, input=request.encode(), capture_output=True, cwd="/", timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"reading it takes longer than {_TIMEOUT_SECONDS} s"
    if done.returncode or not done.stdout:
        complaints = os.fsdecode(done.stderr).split("Traceback (most recent call last)")
        return " ".join((complaints[0] or complaints[-1].strip().rpartition("\n")[2]).split())[:600]
    return json.loads(done.stdout)
