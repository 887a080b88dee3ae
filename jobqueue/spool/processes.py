"""What /proc shows of HTCondor's daemons on this host."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MASTER, SCHEDD = "condor_master", "condor_schedd"


def running() -> Iterator[tuple[int, str]]:
    """Each process, with its name."""
    for entry in os.listdir("/proc"):
        if entry.isdigit():
            with suppress(OSError):
                name, _, rest = Path("/proc", entry, "stat").read_bytes().partition(b"(")[2].rpartition(b") ")
                if not rest.startswith((b"Z", b"X")):
                    yield int(entry), os.fsdecode(name)


def named(wanted: str) -> list[int]:
    return [pid for pid, name in running() if name == wanted]


def account_of(pid: int) -> tuple[int, int]:
    """The real user and group, which a daemon that was started as root keeps while it acts as condor."""
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    uid, gid = (int(re.findall(rf"(?m)^{field}:\s+(\d+)", status)[0]) for field in ("Uid", "Gid"))
    return uid, gid


def parent_of(pid: int) -> int | None:
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1])
    return None


def start_of(pid: int) -> int | None:
    """A process's start in clock ticks, which tells it from a later one with its id. It is None after its end."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
        return None if fields[0] in (b"Z", b"X") else int(fields[19])
    return None


def is_listed(pid: int) -> bool:
    """It is, until its parent has learnt of its end."""
    return os.path.exists(f"/proc/{pid}")


def words_of(pid: int) -> list[str]:
    return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")


def local_name_of(pid: int) -> str:
    words = words_of(pid)
    return words[words.index("-local-name") + 1] if "-local-name" in words[:-1] else ""


def environment_of(pid: int) -> dict[str, str]:
    pairs = (os.fsdecode(pair).partition("=") for pair in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def open_files(pid: int) -> dict[str, str]:
    """The paths that a process has open, by the links to them. Empty if this account may not look."""
    files = {}
    with suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                files[entry.path] = os.readlink(entry.path)
    return files


def is_open_to_write(link: str) -> bool:
    try:
        return bool(os.lstat(link).st_mode & 0o200)
    except OSError:
        return False


def is_stopped(pid: int) -> bool:
    """Ctrl-Z or a debugger may have stopped it."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith((b"T", b"t"))
    return False


def lockers_of(path: Path) -> list[int]:
    """Found out without taking the lock, which would make its rightful taker fail."""
    with suppress(OSError):
        held = rf"(?m)^\d+: \w+ +\w+ +\w+ +(-?\d+) {_name_in_locks(path)} "
        return list(map(int, re.findall(held, Path("/proc/locks").read_text())))
    return []


def _name_in_locks(path: Path) -> str:
    """It has the device of the mount. On overlayfs and btrfs, ``stat`` gives another."""
    descriptor = os.open(path, os.O_PATH)
    try:
        (mount,) = re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text())
        inode = os.fstat(descriptor).st_ino
    finally:
        os.close(descriptor)
    device = re.search(rb"(?m)^%s \d+ (\d+):(\d+) " % mount.encode(), Path("/proc/self/mountinfo").read_bytes())
    # Inside a chroot, the mount of its root is not listed.
    return f"{int(device[1]):02x}:{int(device[2]):02x}:{inode}" if device else rf"\w+:\w+:{inode}"


def kill_with_descendants(pid: int) -> None:
    """All are stopped first, so that none reacts to another's death."""
    doomed, found = set[int](), {pid}
    while found:
        _signal(found, signal.SIGSTOP)
        doomed |= found
        found = {other for other, _ in running() if parent_of(other) in doomed} - doomed - {os.getpid()}
    _signal(doomed, signal.SIGKILL)


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
