"""Where a repository's files are kept: a directory, or anything that fsspec can reach."""

import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from jobqueue import disk
from jobqueue.errors import InUseError, JobQueueError, RefusedError, UnreadableError
from jobqueue.threads import in_order
from jobqueue_replay import protected
from jobqueue_replay.repository import REPOSITORY_MARKER

_ABANDONED_SECONDS = 24 * 3600
# Two tries of a request, or one upload, fail within 20 s. A follower then tries again by itself.
_S3_CLIENT = {"connect_timeout": 4, "read_timeout": 7, "retries": {"total_max_attempts": 2}, "max_pool_connections": 32}
# Since 1.36 botocore sends checksum trailers, which older servers reject or store. Each file has a digest anyway.
_S3_CLIENT |= {"request_checksum_calculation": "when_required", "response_checksum_validation": "when_required"}
_UPLOAD_SECONDS, _SLOWEST_BYTES_A_SECOND = 15, 2 << 20
_PART_BYTES = 8 << 20


class RepositoryUnavailableError(JobQueueError):
    """The repository cannot be reached or written just now."""

    code = "repository-unavailable"


class Storage(ABC):
    """Names are relative, with slashes. A file is there whole or not at all. Several threads may use one storage."""

    def __init__(self, location: str) -> None:
        self.location = location

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """The files under a folder, at any depth."""

    @abstractmethod
    def children(self, folder: str = "") -> list[str]:
        """The last parts of the names of the files and folders in a folder."""

    @abstractmethod
    def get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def put(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def put_new(self, name: str, data: bytes) -> bool:
        """Returns False if the name is taken. Of two at once, one wins."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def delete_all(self, names: list[str]) -> None:
        for _ in in_order(self.delete, names):
            pass

    def delete_folder(self, folder: str) -> None:
        """The deletion is durable before anything that is done next."""
        self.delete_all(self.names(folder))

    def require_exclusive(self) -> None:
        """Some S3 servers ignore If-None-Match, and on those two promotions would both win."""
        name = f"probe-{secrets.token_hex(8)}.tmp"
        is_exclusive = self.put_new(name, b"first\n") and not self.put_new(name, b"second\n")
        is_exclusive = is_exclusive and self.get(name) == b"first\n"
        self.delete(name)
        if not is_exclusive:
            raise RefusedError(
                f"{self.location} lets a file be overwritten that was to be created only if there is none, so two "
                "copies of a queue could both take over. Use a folder, or an S3 server that obeys If-None-Match",
                code="unsafe-storage",
            )

    def create(self) -> None:
        """Make the place itself, where that takes a step of its own."""

    def tidy(self) -> None:
        """Remove what killed writers have left half written."""

    @contextmanager
    def _reaching(self, errors: type[Exception] | tuple[type[Exception], ...]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            cause = str(error) or "it does not answer"
            raise RepositoryUnavailableError(f"cannot use the repository {self.location}: {cause}") from error


class Directory(Storage):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._root = Path(location)

    def names(self, folder: str = "") -> list[str]:
        found = (name for name in self._walk(folder) if not name.endswith(".tmp"))
        return [name for name in found if name != "lock"]

    def children(self, folder: str = "") -> list[str]:
        with self._reaching(OSError), suppress(FileNotFoundError):
            return [name for name in os.listdir(self._root / folder) if not name.endswith(".tmp")]
        return []

    def get(self, name: str) -> bytes | None:
        with self._reaching(OSError), suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._reaching((OSError, InUseError)):
            disk.publish(self._prepared(name), [data], disk.Access.inside(self._root))

    def put_new(self, name: str, data: bytes) -> bool:
        with self._reaching(OSError):
            path, staged = self._prepared(name), self._root / f"{name}.{secrets.token_hex(8)}.tmp"
            disk.write_file(staged, [data], disk.Access.inside(self._root))
            try:
                disk.link(staged, path)
            except FileExistsError:
                # Over NFS, a link whose answer was lost is sent again, and then finds itself.
                if staged.stat().st_nlink < 2:
                    return False
            finally:
                with suppress(OSError):
                    disk.remove(staged)
            disk.sync_directory(path.parent)
        return True

    def delete(self, name: str) -> None:
        with self._reaching(OSError), suppress(FileNotFoundError):
            disk.remove(self._root / name)

    def delete_all(self, names: list[str]) -> None:
        for name in names:
            self.delete(name)

    def delete_folder(self, folder: str) -> None:
        with self._reaching(OSError), suppress(FileNotFoundError):
            disk.discard(self._root / folder)
            disk.sync_directory((self._root / folder).parent)

    def create(self) -> None:
        with self._reaching(OSError), suppress(FileExistsError):
            disk.ensure_directory(self._root, 0o700)
            disk.set_access(self._root, disk.Access(0o700))

    def tidy(self) -> None:
        for name in (name for name in self._walk("") if name.endswith(".tmp")):
            with suppress(RepositoryUnavailableError):  # it was finished meanwhile
                if (self._root / name).stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    self.delete(name)

    def _prepared(self, name: str) -> Path:
        # An unmounted repository must not be started afresh on the disk beneath it.
        if name != REPOSITORY_MARKER and not (self._root / REPOSITORY_MARKER).exists():
            raise FileNotFoundError("it is not there")
        with suppress(FileExistsError):
            disk.ensure_directory((self._root / name).parent, 0o700, disk.Access.inside(self._root, 0o700))
        return self._root / name

    def _walk(self, folder: str) -> list[str]:
        def unless_missing(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        found = []
        with self._reaching(OSError):
            for directory, _, names in os.walk(self._root / folder, onerror=unless_missing):
                start = os.path.relpath(directory, self._root) + "/"
                found += [start.removeprefix("./") + name for name in names]
        return found


class Remote(Storage):
    """Each backend has errors of its own, so any error counts as being away."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._is_s3 = location.startswith("s3://")
        # Without max_concurrency, s3fs asks for each object's size before it reads it.
        options = {"config_kwargs": _S3_CLIENT, "max_concurrency": 1} if self._is_s3 else {}
        _use_this_hosts_keys(location)
        try:
            import fsspec

            self._system, root = fsspec.url_to_fs(location, use_listings_cache=False, **options)
        except ImportError as error:
            message = f"{location} needs a package that is missing. For S3, install jobqueue with its extra `s3`"
            raise UnreadableError(message, code="missing-extra") from error
        except ValueError as error:
            raise UnreadableError(f"cannot use {location}: {error}") from error
        self._root = root.rstrip("/")
        if self._is_s3:
            self._system.retries = 1  # on top of the client's own

    def names(self, folder: str = "") -> list[str]:
        with self._reaching(Exception), suppress(FileNotFoundError):
            found = self._system.find(self._path(folder), detail=True)
            # A console's "create folder" makes an empty object, and no file of ours is empty.
            return [path[len(self._root) + 1 :] for path, about in found.items() if about["size"]]
        return []

    def children(self, folder: str = "") -> list[str]:
        with self._reaching(Exception), suppress(FileNotFoundError):
            paths = (path.rstrip("/") for path in self._system.ls(self._path(folder), detail=False))
            return [path.rpartition("/")[2] for path in paths if path != self._path(folder)]
        return []

    def get(self, name: str) -> bytes | None:
        with self._reaching(Exception), suppress(FileNotFoundError):
            return bytes(self._system.cat_file(self._path(name)))
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._reaching(Exception):
            self._system.pipe_file(self._path(name), data, **self._upload_options(data))

    def put_new(self, name: str, data: bytes) -> bool:
        with self._reaching(Exception):
            try:
                self._system.pipe_file(self._path(name), data, mode="create", **self._upload_options(data))
                return True
            except OSError:  # s3fs makes a FileExistsError only of Amazon's own wording
                if not self._system.isfile(self._path(name)):
                    raise
        return self.get(name) == data  # the client may have sent it twice

    def delete(self, name: str) -> None:
        with self._reaching(Exception), suppress(FileNotFoundError):
            self._system.rm_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _upload_options(self, data: bytes) -> dict[str, Any]:
        if not self._is_s3:
            return {}
        # The client's own limits do not cover a server that stops taking a request's body.
        limit = _UPLOAD_SECONDS + len(data) / _SLOWEST_BYTES_A_SECOND
        return {"chunksize": _PART_BYTES, "max_concurrency": 4, "timeout": limit}


class Unchanged(Storage):
    """A storage for a dry run. It reads another, and forgets whatever is written."""

    def __init__(self, real: Storage) -> None:
        super().__init__(real.location)
        self._real = real

    def names(self, folder: str = "") -> list[str]:
        return self._real.names(folder)

    def children(self, folder: str = "") -> list[str]:
        return self._real.children(folder)

    def get(self, name: str) -> bytes | None:
        return self._real.get(name)

    def require_exclusive(self) -> None:
        pass

    def put(self, name: str, data: bytes) -> None:
        pass

    def put_new(self, name: str, data: bytes) -> bool:
        return True

    def delete(self, name: str) -> None:
        pass


@cache
def _use_this_hosts_keys(location: str) -> None:
    if (protection := protected.with_repository(location)) and protection.s3_keys:
        protected.use_s3_keys(protection.s3_keys)


def storage_at(location: str) -> Storage:
    return Directory(location.removeprefix("file://")) if directory_of(location) else Remote(location)


def directory_of(location: str) -> Path | None:
    """Returns None if the location is no directory of this host."""
    path = location.removeprefix("file://")
    return None if "://" in path else Path(path)


def absolute_location(location: str) -> str:
    return os.path.abspath(folder) if (folder := directory_of(location)) else location
