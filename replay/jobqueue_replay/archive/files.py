"""The files of a spool other than its logs: listing them and reading them, beside a live schedd too."""

import grp
import os
import pwd
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from jobqueue.errors import UnreadableError
from jobqueue.spool import layout
from jobqueue.spool.layout import LOG_NAME, Spool
from jobqueue_replay.archive.manifest import Entry, Origin, Ownership

CHUNK_BYTES = 4 << 20
_LEFT_BEHIND = (*layout.RUNTIME_NAMES, "lost+found")


class SpoolFiles:
    def __init__(self, spool: Spool, *, leave_out: Path | None = None) -> None:
        self._spool = spool
        self._left_out = {os.path.realpath(leave_out) + end for end in ("", ".tmp")} if leave_out else set()
        self._root = os.path.realpath(spool.directory)
        self.statuses: dict[str, os.stat_result] = {}
        self.warnings = not_copied(spool)

    def entries(self, top: Iterable[str] | None = None, meanwhile: Callable[[], None] = lambda: None) -> list[Entry]:
        """Everything under the given top-level names, or all. A directory comes before what it holds."""
        found: list[Entry] = []
        if self._spool.copy_warning:
            return found
        unvisited = sorted(self._names("") if top is None else top, reverse=True)
        unvisited = [
            name for name in unvisited if not name.startswith((*_LEFT_BEHIND, LOG_NAME, self._spool.log.name + "."))
        ]
        unvisited = [name for name in unvisited if not layout.is_ha_lock(name)]
        while unvisited:
            meanwhile()
            path = unvisited.pop()
            if path != self._spool.log.name and (entry := self._entry(path)):
                found.append(entry)
                if entry.kind == "directory":
                    unvisited += [f"{path}/{name}" for name in sorted(self._names(path), reverse=True)]
        return found

    def read(self, entry: Entry) -> tuple[Entry, Iterator[bytes]] | None:
        """A listed file as it is now, no longer than it was. None if it has gone."""
        path = f"{self._root}/{entry.path}"
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise _cannot_read(path, error) from error
        file = os.fdopen(descriptor, "rb", buffering=0)
        status, listed = os.fstat(descriptor), self.statuses[entry.path]
        # A sandbox's owner could have swapped in a way to someone else's file.
        if not stat.S_ISREG(status.st_mode) or status.st_uid != listed.st_uid:
            file.close()
            return None
        size = min(entry.size, status.st_size)

        def content() -> Iterator[bytes]:
            with file:
                for start in range(0, size, CHUNK_BYTES):
                    chunk = file.read(wanted := min(CHUNK_BYTES, size - start))
                    if len(chunk) < wanted:
                        raise UnreadableError(f"{path} shrank while it was read; try again", code="file-changed")
                    yield chunk

        return entry if size == entry.size else entry.model_copy(update={"size": size}), content()

    def _names(self, path: str) -> list[str]:
        try:
            return os.listdir(f"{self._root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise _cannot_read(f"{self._root}/{path}", error) from error

    def _entry(self, path: str) -> Entry | None:
        whole = f"{self._root}/{path}"
        try:
            status = os.lstat(whole)
            target = os.readlink(whole) if stat.S_ISLNK(status.st_mode) else ""
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise _cannot_read(whole, error) from error
        kind = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}.get(stat.S_IFMT(status.st_mode))
        if kind is None or whole in self._left_out:
            return None
        if target and not os.path.realpath(whole).startswith(self._root + "/"):
            self.warnings.append(f"{whole} is a link out of the spool; the link is copied, but not {target}")
        self.statuses[path] = status
        size = status.st_size if kind == "file" else 0
        described = {"path": path, "kind": kind, "size": size, "modified": status.st_mtime, "target": target}
        return Entry.model_validate(described | ownership(status).model_dump())


def not_copied(spool: Spool) -> list[str]:
    """Warnings about what a schedd keeps outside its spool directory."""
    found = [spool.copy_warning]
    if expression := spool.settings.text("ALTERNATE_JOB_SPOOL"):
        found.append(f"sandboxes under ALTERNATE_JOB_SPOOL ({expression}) are not copied")
    if (
        (history := spool.history)
        and history.exists()
        and not history.resolve().is_relative_to(spool.directory.resolve())
    ):
        found.append(f"the history file {history} lies outside the spool, and is not copied")
    return list(filter(None, found))


def ownership(status: os.stat_result) -> Ownership:
    return Ownership(mode=stat.S_IMODE(status.st_mode), owner=user_name(status.st_uid), group=_group(status.st_gid))


def origin_of(spool: Spool, log: os.stat_result) -> Origin:
    path, directory = os.path.abspath(spool.directory), ownership(spool.directory.stat())
    log_path = os.path.abspath(spool.log) if spool.has_log_elsewhere else None
    host, settings = os.uname().nodename, dict(spool.settings.knobs)
    return Origin(host=host, path=path, directory=directory, log=ownership(log), log_path=log_path, settings=settings)


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@cache
def _group(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _cannot_read(path: str, error: OSError) -> UnreadableError:
    if isinstance(error, PermissionError):
        message = f"cannot read {path}: permission denied. Sandboxes belong to their jobs' owners: run this as root"
        return UnreadableError(message, code="permission-denied")
    return UnreadableError(f"cannot read {path}: {error.strerror}")
