"""Where a spool is restored to: whether it may be, and publishing it there with the log last."""

import os
import shutil
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import RefusedError
from jobqueue.factories import factories
from jobqueue.liveness import require_stopped
from jobqueue.lock import taken_over
from jobqueue.log.file import LogFile
from jobqueue.reading import Reading, replay
from jobqueue.spool import LOG_NAME, Spool
from jobqueue.text import counted, some_of
from jobqueue_tools.checking.spool_checks import SPARED_BY_PREEN
from jobqueue_tools.staging import dated

STAGING_NAME = f"{LOG_NAME}.staging"


class Destination:
    def __init__(self, path: Path, *, assume_stopped: bool) -> None:
        self.path = Path(os.path.abspath(path.expanduser()))
        self.spool, self._assume_stopped = Spool(self.path, self.path / LOG_NAME), assume_stopped
        self.exists = os.path.lexists(self.path)
        # Inside one that exists, since it may be a mount point, and a rename cannot cross those.
        self.staging = self.path / STAGING_NAME if self.exists else self.path.with_name(f".{self.path.name}.staging")

    def queue(self) -> Reading | None:
        if not self.path.is_dir() or not self.spool.log.exists() or not self.spool.log.stat().st_size:
            return None
        with LogFile.open(self.spool.log) as log:
            return replay(log)

    def require_stopped(self) -> None:
        require_stopped(self.spool, assume_stopped=self._assume_stopped)

    def require_no_jobs(self) -> None:
        if self.exists and not self.path.is_dir():
            raise _occupied(f"{self.path} is no directory")
        if queue := self.queue():
            jobs = len(queue.state.job_keys())
            if jobs or queue.cut_short or any(factory.unfinished for factory in factories(queue.state)):
                raise _occupied(f"{self.path} holds a queue with {counted(jobs, 'job') if jobs else 'work to come'}")
        elif self.exists and not self.staging.exists():
            strangers = sorted(name for name in os.listdir(self.path) if not SPARED_BY_PREEN.fullmatch(name))
            if strangers:
                raise _occupied(f"{self.path} is neither empty nor a spool: it holds {some_of(strangers, 3)}")

    def require_room(self, size: int) -> None:
        free = shutil.disk_usage(next(path for path in (self.path, *self.path.parents) if path.exists())).free
        free += sum(path.lstat().st_size for path in self.staging.rglob("*"))
        if free < size:
            raise RefusedError(f"{self.path} has {free:,} bytes free, and {size:,} are needed", code="no-room")

    def publish(self, staged: Path, access: disk.Access) -> Path | None:
        """Returns the folder to which whatever was in the way has been moved, if anything was."""
        if not self.exists:
            disk.set_access(staged, access)
            disk.sync_directory(staged)
            self.require_stopped()
            disk.rename(staged, self.path)
            disk.sync_directory(self.path.parent)
            return None
        with taken_over(self.spool, assume_stopped=self._assume_stopped) as spool:
            self.require_no_jobs()
            if spool.log != self.spool.log:
                raise _occupied(f"{self.spool.log} is a link; restore to the directory that it points into")
            names = sorted(set(os.listdir(staged)) - {LOG_NAME})
            stale = [*spool.generations().values(), *self.path.glob(".schedd_*")]
            in_the_way = [path for path in (*(self.path / name for name in names), *stale) if os.path.lexists(path)]
            aside = spool.unused_beside_log(dated("replaced")) if in_the_way or spool.log.exists() else None
            if aside:
                disk.make_directory(aside, 0o700)
                for path in in_the_way:
                    disk.rename(path, aside / path.name)
                if spool.log.exists():
                    disk.link(spool.log, aside / LOG_NAME)
                disk.sync_directory(aside)
            for name in names:
                disk.rename(staged / name, self.path / name)
            if self.path.stat().st_uid == 0 and access.uid > 0:
                disk.set_access(self.path, access)
                disk.set_access(spool.beside_log("lock"), access._replace(mode=0o600))
            disk.sync_directory(self.path)
            self.require_stopped()
            disk.rename(staged / LOG_NAME, spool.log)
            disk.sync_directory(self.path)
            return aside


def _occupied(reason: str) -> RefusedError:
    return RefusedError(f"{reason}. Choose a new or empty directory", code="destination-not-empty")
