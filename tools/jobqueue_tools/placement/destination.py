"""Where a spool is restored to: whether it may be, and publishing it there with the log last."""

import os
import shutil
from pathlib import Path

from jobqueue import disk
from jobqueue.arguments import argument
from jobqueue.errors import DamagedLogError, RefusedError
from jobqueue.log.file import LogFile
from jobqueue.model.factories import factories
from jobqueue.model.replay import ReplayResult, replay
from jobqueue.spool.host import locate
from jobqueue.spool.layout import LOG_NAME, Spool, StrPath
from jobqueue.spool.liveness import require_stopped
from jobqueue.spool.lock import lock_stopped_spool
from jobqueue.spool.settings import Configured, Settings, declared_with
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.manifest import Origin
from jobqueue_tools.placement.files import Accounts, Moves
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use
from jobqueue_tools.staging import dated

STAGING_NAME = f"{LOG_NAME}.staging"


class Destination:
    def __init__(self, where: StrPath, log: StrPath | None, *, assume_stopped: bool) -> None:
        self.path = Path(os.path.abspath(Path(where).expanduser()))
        log = os.path.abspath(Path(log).expanduser()) if log else None
        self.spool = Spool(self.path, Path(log or self.path / LOG_NAME))
        if not self.path.is_file():
            self.spool = locate(Configured(self.path, declared_with(where)), log)
        # Has the user or the schedd's configuration said where the log goes?
        self.is_log_placed = bool(log or self.spool.settings.text("JOB_QUEUE_LOG"))
        self._assume_stopped = assume_stopped
        self._old_log = _inode_of(self.spool.log)
        self.exists = os.path.lexists(self.path)
        self._arrives_whole = not self.exists and not self.spool.has_log_elsewhere
        # Inside one that exists, since it may be a mount point, and a rename cannot cross those.
        self.staging = (
            self.path.with_name(f".{self.path.name}.staging") if self._arrives_whole else self.path / STAGING_NAME
        )

    def settings_with(self, origin: Origin) -> Settings:
        """What is not known of the schedd here is taken to be as it was at the origin."""
        return Settings({**Settings(origin.settings).moved(origin.path, self.path).knobs, **self.spool.settings.knobs})

    def accounts(self, origin: Origin) -> Accounts:
        return Accounts(origin, self.path if self.exists else None)

    def queue(self) -> ReplayResult | None:
        log_path = self.spool.log
        if not log_path.parent.is_dir() or not log_path.exists() or not log_path.stat().st_size:
            return None
        with LogFile.open(log_path) as log:
            try:
                return replay(log)
            except DamagedLogError as error:
                raise RefusedError(
                    f"{log_path} is damaged at line {error.line}, and may hold newer jobs than the copy. Try `jobqueue "
                    f"repair --from` first. To restore over it, rename it to {log_path.name}.damaged",
                    code=error.code,
                ) from None

    def require_no_fence(self) -> None:
        ownership.require(Use.RESTORE_INTO, facts_of(self.spool))

    def require_stopped(self) -> None:
        require_stopped(self.spool, assume_stopped=self._assume_stopped)

    def require_no_jobs(self) -> None:
        if self.exists and not self.path.is_dir():
            raise _occupied(f"{self.path} is no directory")
        if queue := self.queue():
            jobs = len(queue.state.job_keys())
            if jobs or queue.cut_short or any(factory.unfinished for factory in factories(queue.state)):
                raise _occupied(
                    f"{self.spool.log} holds a queue with {counted(jobs, 'job') if jobs else 'work to come'}"
                )
        elif self.exists and not self.staging.exists():
            strangers = sorted(name for name in os.listdir(self.path) if not self.spool.is_of_htcondor(name))
            if strangers:
                raise _occupied(f"{self.path} is neither empty nor a spool: it holds {some_of(strangers, 3)}")

    def require_no_sandboxes(self) -> None:
        """Sandboxes without a log may belong to a queue that JOB_QUEUE_LOG keeps elsewhere."""
        if not self.spool.log.exists() and not self.staging.exists() and self.spool.sandboxes():
            raise _occupied(
                f"{self.path} holds jobs' sandboxes but no log, so it may be a spool whose log is elsewhere"
            )

    def staging_in(self, root: Path) -> Path:
        """``root`` is the spool, or another folder that files go to."""
        return self.staging if root == self.path else root / STAGING_NAME

    def require_room(self, root: Path, size: int) -> None:
        free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
        free += sum(path.lstat().st_size for path in self.staging_in(root).rglob("*"))
        if free < size:
            raise RefusedError(f"{root} has {free:,} bytes free, and {size:,} are needed", code="no-room")

    def has_new_log(self) -> bool:
        return _inode_of(self.spool.log) != self._old_log

    def create(self, origin: Origin) -> None:
        """Make a spool that is filled where it stands. A folder that is shared with others is not given away."""
        access = self.accounts(origin).of_spool
        for folder in (self.path, self.spool.log.parent):
            disk.ensure_directory(folder, 0o755)
            if folder.stat().st_uid == 0 and (folder == self.path or not os.listdir(folder)):
                disk.set_access(folder, access)
        self.exists, self._arrives_whole, self.staging = True, False, self.path / STAGING_NAME

    def prepare(self) -> None:
        self._old_log = _inode_of(self.spool.log)
        disk.ensure_directory(self.staging.parent, 0o755)
        if self.spool.has_log_elsewhere:
            disk.ensure_directory(self.spool.log.parent, 0o755)

    def publish(self, staged: Path, access: disk.Access) -> Path | None:
        """Returns the folder to which whatever was in the way has been moved, if anything was."""
        if self._arrives_whole:
            self.require_stopped()
            disk.rename(staged, self.path)
            disk.sync_directory(self.path.parent)
            return None
        with lock_stopped_spool(self.spool, assume_stopped=self._assume_stopped) as spool:
            self.require_no_fence()
            self.require_no_jobs()
            if spool.log != self.spool.log:
                raise _occupied(
                    f"{self.spool.log} is a link; give the file that it points to with {argument('new_log')}"
                )
            moves, folders = Moves(), dict[Path, Path]()
            try:
                self._move_in(staged, access, moves, folders)
            except BaseException:
                if not self.has_new_log():
                    moves.undo()
                    for folder in folders.values():  # all that is left there is a second name of the log
                        disk.discard(folder)
                raise
            return folders.get(self.path, next(iter(folders.values()), None))

    def _move_in(self, staged: Path, access: disk.Access, moves: Moves, folders: dict[Path, Path]) -> None:
        spool, names = self.spool, sorted(set(os.listdir(staged)) - {LOG_NAME})
        self._clear_the_way(names, moves, folders)
        for name in names:
            moves.rename(staged / name, self.path / name)
        for directory in (self.path, spool.log.parent):
            # A shared directory that happens to hold the log is not ours to give away.
            is_ours = directory == self.path or len(os.listdir(directory)) == 1
            if is_ours and directory.stat().st_uid == 0 and access.uid > 0:
                disk.set_access(directory, access)
        disk.set_access(spool.lock_file, access._replace(mode=0o600))
        disk.sync_directory(self.path)
        self._publish_log(staged / LOG_NAME)

    def _clear_the_way(self, names: list[str], moves: Moves, folders: dict[Path, Path]) -> None:
        """``folders`` gets a folder for each directory in which something is set aside."""
        spool = self.spool
        wanted = (*(self.path / name for name in names), *spool.generations().values(), *spool.runtime_files())
        for path in filter(os.path.lexists, (spool.log, *wanted)):
            if path.parent not in folders:  # a rename cannot cross file systems
                folders[path.parent] = Spool.at(path.parent).unused_beside_log(dated("replaced"))
                disk.make_directory(folders[path.parent], 0o700)
            # The log stays in its place until the new one replaces it in one step.
            put_aside = disk.link if path == spool.log else moves.rename
            put_aside(path, folders[path.parent] / path.name)
        for folder in folders.values():
            disk.sync_directory(folder)

    def _publish_log(self, staged: Path) -> None:
        if self.spool.has_log_elsewhere:
            with LogFile.open(staged) as log:
                lines, access = log.chunks(0, log.size), disk.Access.of(log.status)
                disk.publish(self.spool.log, lines, access, before_rename=lambda _: self.require_stopped())
        else:
            self.require_stopped()
            disk.rename(staged, self.spool.log)
            disk.sync_directory(self.path)


def _inode_of(path: Path) -> int | None:
    return path.stat().st_ino if os.path.exists(path) else None


def _occupied(reason: str) -> RefusedError:
    return RefusedError(f"{reason}. Choose a new or empty directory", code="destination-not-empty")
