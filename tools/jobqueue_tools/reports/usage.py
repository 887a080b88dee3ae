"""``usage``: who or what has filled a spool, and what can go."""

import glob
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.history_format.records import batches
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.log.scanner import require_log
from jobqueue.model import codes
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.alternate import alternate_spools
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import may_be_running
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_tools.checking.check import check_start
from jobqueue_tools.checking.log_checks import Examined
from jobqueue_tools.reports.disk_use import Measure, Size

Grouping = Literal["kind", "owner", "job"]
KINDS = ("logs", "history", "sandboxes", "orphans", "other")
_SETTLED_SECONDS = 600
_SET_ASIDE = re.compile(r"\.(?:damaged|diverged|replaced|retired|displaced|tail|moved)-.*(?<!\.json)")


@dataclass
class Row:
    name: str
    bytes: int = 0
    disk_bytes: int = 0


@dataclass
class Spare:
    """Something that the schedd does not need."""

    path: str
    bytes: int
    safe: bool
    reason: str


@dataclass
class UsageReport:
    spool: str
    by: Grouping
    total_bytes: int
    disk_bytes: int
    free_bytes: int
    rows: list[Row]
    deletable: list[Spare]
    outside: list[Row]  # the schedd's files elsewhere, which are not in the total
    unreadable: list[str]
    warnings: list[str]


class _Item(NamedTuple):
    path: str
    kind: str
    size: Size
    key: Key | None


class _Gone(NamedTuple):
    owner: str | None
    was_removed: bool


@dataclass
class _Queue:
    state: State = field(default_factory=State)
    why_unsure: str | None = None  # why a job may be the schedd's although it is not in the state


class Usage:
    """It works on a damaged log too, as a full disk leaves one."""

    def __init__(self, spool: Spool, examined: Examined | None = None) -> None:
        if not (os.path.lexists(spool.log) or spool.version_file.exists()):
            raise UnreadableError(f"{spool.directory} is no spool", code="missing-log")
        self._spool, self._measure, self._warnings = spool, Measure(), list(spool.notices)
        # The files first: one that is made meanwhile then cannot be taken for an orphan.
        sizes = self._measure.groups_in(str(spool.directory), _group_of)
        self._queue = self._read_queue(examined)
        self._items = [_Item(path, self._kind_of(path), size, layout.owner_of(path)) for path, size in sizes.items()]
        self._gone = self._departures({item.key for item in self._items if item.kind == "orphans" and item.key})

    def report(self, by: Grouping) -> UsageReport:
        rows = {name: Row(name) for name in KINDS} if by == "kind" else {}
        for item in self._items:
            row = rows.setdefault(name := self._name_of(item, by), Row(name))
            row.bytes, row.disk_bytes = row.bytes + item.size.bytes, row.disk_bytes + item.size.disk_bytes
        disk = os.statvfs(self._spool.directory)
        return UsageReport(
            spool=str(self._spool.directory),
            by=by,
            total_bytes=sum(row.bytes for row in rows.values()),
            disk_bytes=sum(row.disk_bytes for row in rows.values()),
            free_bytes=disk.f_bavail * disk.f_frsize,
            rows=sorted(rows.values(), key=lambda row: (-row.bytes, row.name)),
            deletable=sorted(filter(None, map(self._as_spare, self._items)), key=lambda one: (-one.bytes, one.path)),
            outside=list(self._outside()),
            unreadable=self._measure.unreadable,
            warnings=self._warnings,
        )

    def _read_queue(self, examined: Examined | None) -> _Queue:
        try:
            with SpoolSource(self._spool) as source:
                require_log(source.current)
                examined = examined or check_start(source)
                is_old = self._spool.is_rotated or self._spool.newer_than(source.current)
        except JobQueueError as error:
            self._warnings.append(f"{error}. So every sandbox counts as an orphan")
            return _Queue(why_unsure="the log cannot be read")
        state = examined.salvage.state
        errors = {finding.code for finding in examined.report.findings if finding.severity == "error"}
        if examined.salvage.damage or errors - {"fenced"}:  # that is among the notices
            self._warnings.append("`jobqueue check` finds errors, so a job that is lost counts as an orphan")
            return _Queue(state, "`jobqueue check` finds errors")
        return _Queue(state, "this may not be the log that counts" if is_old or self._spool.notices else None)

    @cached_property
    def _named_by(self) -> dict[Key, Key]:
        """The owners of the sandboxes and executables that any job in the queue names, each with such a job."""
        state = self._queue.state
        named = set(state.keys_mentioning(layout.SANDBOX_SUFFIX.encode()))
        table = JobTable(state)
        jobs = table.kept(
            key in named or cluster in named for key, cluster in zip(table.keys, table.clusters, strict=True)
        )
        return {
            owner: job.key
            for job in jobs
            for _, value in job.attributes().values()
            for owner in layout.owners_named_in(value)
        }

    def _kind_of(self, path: str) -> str:
        if key := layout.owner_of(path):
            return "sandboxes" if key in self._queue.state else "orphans"
        if path.startswith((layout.LOG_NAME, self._spool.log.name)):
            return "logs"
        names = (*layout.HISTORY_KNOBS.values(), *(one.name for one in self._history_paths()))
        return "history" if any(layout.is_history(path, name) for name in names) else "other"

    def _history_paths(self) -> list[Path]:
        return list(filter(None, map(self._spool.history_path, layout.HISTORY_KNOBS)))

    def _departures(self, wanted: set[Key]) -> dict[Key, _Gone]:
        """Each job's last record counts. A cluster counts as removed if any of its jobs was."""
        found = dict[Key, _Gone]()
        try:
            for file in self._spool.open_history("HISTORY") if wanted else ():
                for records in batches(file, self._warnings.append):
                    table = HistoryTable(records, with_secrets=False)
                    (owners,), (statuses,) = table.strings("Owner"), table.integers("JobStatus")
                    for key, cluster, owner, status in zip(table.keys, table.clusters, owners, statuses, strict=True):
                        for one in wanted & {key, cluster}:
                            is_shared = one == cluster and one in found and found[one].was_removed
                            found[one] = _Gone(owner, is_shared or status != codes.COMPLETED)
        except JobQueueError as error:
            self._warnings.append(f"it is not known whose the orphans were: {error}")
        return found

    def _name_of(self, item: _Item, by: Grouping) -> str:
        if by == "kind" or item.key is None:
            return item.kind if by == "kind" else f"({item.kind})"
        if by == "job":
            name = item.key.decode() if keys.is_job(item.key) else str(keys.cluster_number(item.key))
            return f"{name} (orphan)" if item.kind == "orphans" else name
        if item.kind == "sandboxes":
            return self._queue.state.job(item.key).string("Owner") or "(unknown)"
        return f"{gone.owner} (orphans)" if (gone := self._gone.get(item.key)) and gone.owner else "(orphans)"

    def _as_spare(self, item: _Item) -> Spare | None:
        path, suffix = str(self._spool.directory / item.path), item.path.removeprefix(self._spool.log.name)
        if item.kind == "orphans":
            return Spare(path, item.size.bytes, *self._orphan_outcome(item))
        if item.kind == "logs" and re.fullmatch(r"\.\d+(\.gz|\.zst)?", suffix):
            reason = "an old generation, which `undelete`, `repair`, `log` and a backup that trails can need"
        elif item.kind == "logs" and _SET_ASIDE.fullmatch(suffix):
            reason = "jobqueue has set this aside, and it may be the only copy"
        elif item.kind == "history" and re.search(r"\.2\d{7}T", item.path):
            reason = "a rotated history file, which may be the only record of its jobs"
        else:
            return None
        return Spare(path, item.size.bytes, False, reason)

    def _orphan_outcome(self, item: _Item) -> tuple[bool, str]:
        gone = self._gone.get(item.key) if item.key else None
        if self._queue.why_unsure:
            return False, f"its job is not in the queue, but {self._queue.why_unsure}"
        if item.key and (user := self._named_by.get(item.key)):
            return False, f"its job has left, but job {user.decode()} names a path in it"
        if item.size.changed > time.time() - _SETTLED_SECONDS and may_be_running(self._spool):
            return False, "it has just changed, so its job may be arriving or leaving"
        if not gone:
            return False, "its job is not in the queue, but history does not say that it left"
        if gone.was_removed:
            return False, "its job was removed, and `undelete` would need it"
        return True, "its job has completed and left the queue"

    def _outside(self) -> Iterator[Row]:
        spool = self._spool
        files = [spool.log, *self._history_paths()]
        roots = set(alternate_spools(self._queue.state, spool.settings).values())
        for path in (*files, *map(Path, sorted(roots))):
            if not path.resolve().is_relative_to(spool.directory.resolve()) and os.path.exists(path):
                total = self._size_of_sandboxes_in(path) if path.is_dir() else _size_with_older_parts(path)
                yield Row(str(path), total.bytes, total.disk_bytes)

    def _size_of_sandboxes_in(self, root: Path) -> Size:
        total = Size()
        for name, size in self._measure.groups_in(str(root), _group_of).items():
            if layout.owner_of(name):
                total.add(size)
        return total


def _size_with_older_parts(file: Path) -> Size:
    total = Size()
    for path in file.parent.glob(f"{glob.escape(file.name)}*"):
        with suppress(FileNotFoundError):  # a dangling link, or a rotation meanwhile
            status = path.stat()
            total.add(Size(status.st_size, status.st_blocks * 512))
    return total


def _group_of(path: str) -> str | None:
    """A sandbox, a cluster's file, or anything else outside the numbered folders."""
    return None if re.fullmatch(r"\d+(/\d+)?", path) else path
