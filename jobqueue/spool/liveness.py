"""Is a schedd using this spool, or about to? It takes no lock, so the evidence is in /proc."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.errors import InUseError
from jobqueue.spool.layout import Spool

_MORE_TRIES = 3


def require_stopped(spool: Spool, *, assume_stopped: bool = False) -> None:
    if holder := log_holder(spool):
        raise InUseError(f"{holder} has {spool.log} open. Stop it first", code="schedd-running")
    doubt = None
    for pid in (pid for pid, name in _processes() if name == "condor_master"):
        places = _places_of_master(pid, spool)
        for _ in range(_MORE_TRIES):  # one that is just starting or ending shows only half of itself
            if places is None:
                time.sleep(0.1)
                places = _places_of_master(pid, spool)
        if places is None:
            doubt = f"condor_master (pid {pid}) is running, and its configuration cannot be read from this account"
        elif places & {os.path.realpath(spool.log), os.path.realpath(spool.directory)}:
            raise InUseError(
                f"condor_master (pid {pid}) could start a schedd on {spool.directory} at any moment. "
                "Stop the master too, with `systemctl stop condor` or `condor_off -master`",
                code="master-running",
            )
    if os.path.lexists(spool.address_file):
        doubt = (
            f"{spool.address_file} is there, and no schedd is visible. It has crashed, "
            "or it runs on another host, or it takes root to see it"
        )
    if doubt and not assume_stopped:
        raise InUseError(
            f"{doubt}. If no schedd can be using this spool, give {argument('assume_stopped', True)}",
            code="maybe-running",
        )


def log_holder(spool: Spool) -> str | None:
    """A visible process that has the log open to write it. A store is left to its lock."""
    log, lock = os.path.realpath(spool.log), os.path.realpath(spool.beside_log("lock"))
    for pid, name in _processes():
        files = _open_files(pid)
        if lock in files.values():
            continue
        for descriptor, path in files.items():
            # A schedd in a container has another path for the same file.
            is_log = path.removesuffix(" (deleted)") == log or (name == "condor_schedd" and _same(descriptor, log))
            if is_log and (name == "condor_schedd" or _is_writable(descriptor)):
                return f"{name} (pid {pid})"
    return None


def _processes() -> Iterator[tuple[int, str]]:
    for entry in os.listdir("/proc"):
        if entry.isdigit():
            with suppress(OSError):
                name, _, rest = Path("/proc", entry, "stat").read_bytes().partition(b"(")[2].rpartition(b") ")
                if not rest.startswith((b"Z", b"X")):
                    yield int(entry), os.fsdecode(name)


def _open_files(pid: int) -> dict[str, str]:
    files = {}
    with suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                files[entry.path] = os.readlink(entry.path)
    return files


def _same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def _is_writable(descriptor: str) -> bool:
    try:
        return bool(os.lstat(descriptor).st_mode & 0o200)
    except OSError:
        return False


def _could_write(uid: int, spool: Spool) -> bool:
    try:
        directory = spool.log.parent.stat()
    except OSError:
        return True
    return uid in (0, directory.st_uid) or bool(directory.st_mode & 0o022)


def _places_of_master(pid: int, spool: Spool) -> set[str] | None:
    """The log and spool of the schedd, if any, that a master would start. None if that cannot be found out."""
    import subprocess

    tool, environment, account = "condor_config_val", None, {}
    try:
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
        uid, gid = (int(re.findall(rf"(?m)^{field}:\s+(\d+)", status)[0]) for field in ("Uid", "Gid"))
        if not _could_write(uid, spool):
            return set()
        # Its programs and configuration can run code, so they are used only with its own rights.
        if os.geteuid() in (0, uid):
            with suppress(PermissionError):
                pairs = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                environment = dict(pair.split(b"=", 1) for pair in pairs if pair.find(b"=") > 0)
                beside = Path(os.readlink(f"/proc/{pid}/exe")).parent.parent / "bin" / tool
                tool = str(beside) if beside.exists() else tool
                account = {"user": uid, "group": gid, "extra_groups": []} if os.geteuid() != uid else {}
        if environment is None and uid != 0:
            return None  # only the system's master can be taken to use the system's configuration
        question = [tool, "-subsystem", "SCHEDD", "DAEMON_LIST", "JOB_QUEUE_LOG", "SPOOL"]
        answer = subprocess.run(  # type: ignore[call-overload]
            question, env=environment, cwd="/", capture_output=True, timeout=20, check=True, **account
        )
        daemons, *places = map(os.fsdecode, answer.stdout.splitlines())
    except (OSError, ValueError, subprocess.SubprocessError):
        return None if (pid, "condor_master") in _processes() else set()
    return set(map(os.path.realpath, places)) if "SCHEDD" in daemons.upper() else set()
