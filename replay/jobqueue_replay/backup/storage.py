"""Where a repository's files are kept: a directory, or anything that fsspec can reach."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.spool.lock import locked
from jobqueue_replay.backup import REPOSITORY_MARKER


class RepositoryUnavailableError(JobQueueError):
    """The repository cannot be reached or written just now."""

    code = "repository-unavailable"


class Storage(ABC):
    """Names are relative, with slashes. A file is there whole or not at all."""

    def __init__(self, location: str) -> None:
        self.location = location

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """The files under a folder, at any depth."""

    @abstractmethod
    def get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def put(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def modified(self, name: str) -> float: ...

    def create(self) -> None:  # noqa: B027
        """Make the place itself, where that takes a step of its own."""

    def exclusively(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def _reaching(self, errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            raise RepositoryUnavailableError(f"cannot use the repository {self.location}: {error}") from error


class Directory(Storage):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._root = Path(location)

    def names(self, folder: str = "") -> list[str]:
        def unless_missing(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        with self._reaching(OSError):
            return [
                os.path.relpath(os.path.join(directory, name), self._root)
                for directory, _, names in os.walk(self._root / folder, onerror=unless_missing)
                for name in names
                if not name.endswith(".tmp") and name != "lock"
            ]

    def get(self, name: str) -> bytes | None:
        with self._reaching(OSError), suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._reaching(OSError):
            # An unmounted repository must not be started afresh on the disk beneath it.
            if "/" in name and not (self._root / REPOSITORY_MARKER).exists():
                raise FileNotFoundError("it is not there")
            disk.ensure_directory((self._root / name).parent, 0o700)
            disk.publish(self._root / name, [data], disk.Access.inside(self._root))

    def delete(self, name: str) -> None:
        with self._reaching(OSError):
            disk.discard(self._root / name)
        with suppress(OSError):
            disk.remove_directory((self._root / name).parent)

    def modified(self, name: str) -> float:
        with self._reaching(OSError):
            return (self._root / name).stat().st_mtime

    def create(self) -> None:
        with self._reaching(OSError):
            disk.ensure_directory(self._root, 0o700)
            self._root.chmod(0o700)

    def exclusively(self) -> AbstractContextManager[None]:
        return locked(self._root / "lock")


class Remote(Storage):
    """Each backend has errors of its own, so any error counts as being away."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        try:
            import fsspec

            self._system, root = fsspec.url_to_fs(location, use_listings_cache=False, **_options(location))
        except ImportError as error:
            message = f"{location} needs a package that is missing. For S3, install jobqueue with its extra `s3`"
            raise UnreadableError(message, code="missing-extra") from error
        except ValueError as error:
            raise UnreadableError(f"cannot use {location}: {error}") from error
        self._root = root.rstrip("/")

    def names(self, folder: str = "") -> list[str]:
        with self._reaching(Exception), suppress(FileNotFoundError):
            return [path[len(self._root) + 1 :] for path in self._system.find(f"{self._root}/{folder}".rstrip("/"))]
        return []

    def get(self, name: str) -> bytes | None:
        with self._reaching(Exception), suppress(FileNotFoundError):
            return bytes(self._system.cat_file(f"{self._root}/{name}"))
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._reaching(Exception):
            self._system.pipe_file(f"{self._root}/{name}", data)

    def delete(self, name: str) -> None:
        with self._reaching(Exception):
            self._system.rm_file(f"{self._root}/{name}")

    def modified(self, name: str) -> float:
        with self._reaching(Exception):
            return float(self._system.modified(f"{self._root}/{name}").timestamp())


def _options(location: str) -> dict[str, object]:
    # A follower tries again by itself, and must not miss a compaction while a client does so for minutes.
    quick = {"connect_timeout": 5, "retries": {"total_max_attempts": 2}}
    return {"config_kwargs": quick} if location.startswith("s3://") else {}


def storage_at(location: str) -> Storage:
    location = location.removeprefix("file://")
    return Remote(location) if "://" in location else Directory(location)
