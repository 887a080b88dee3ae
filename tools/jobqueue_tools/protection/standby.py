"""``standby``: keep a fenced spool in sync with a repository."""

import json
import logging
import os
import threading
import time
from contextlib import suppress

from pydantic import BaseModel

from jobqueue import disk, repository_links
from jobqueue.disk import write_errors
from jobqueue.errors import DamagedLogError, InvalidValueError, JobQueueError, RefusedError, UnreadableError, WriteError
from jobqueue.repository_links import Link
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.lock import locked
from jobqueue.spool.settings import Configured
from jobqueue_replay.archive.encryption import chosen_key_file, using_key
from jobqueue_replay.archive.manifest import Missing
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import RepositoryUnavailableError, absolute_location
from jobqueue_tools.follow import Follower, log
from jobqueue_tools.mirroring.log_mirror import PAUSE_SECONDS
from jobqueue_tools.mirroring.mirror import Mirror
from jobqueue_tools.mirroring.record import Diverged, Record, read_record, record_file, write_record
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.protection.standby_setup import become_standby, plan_standby, relocation_for

_PASSING = (RepositoryUnavailableError, UnreadableError, DamagedLogError, WriteError)
_LASTING = ("missing-key", "wrong-key", "bad-key", "not-encrypted", "missing-extra", "newer-format")


class StandbyReport(BaseModel):
    dry_run: bool
    spool: str
    timeline: int = 0
    position: dict[str, int] = {}
    jobs: int = 0
    missing: list[Missing] = []
    diverged: Diverged | None = None
    promoted: bool = False
    warnings: list[str] = []

    @property
    def needs_review(self) -> bool:
        return bool(self.missing or self.warnings or (self.diverged and self.diverged.needs_review))


def standby(
    repository: StrPath,
    spool: StrPath,
    *,
    relocation: Relocation | None = None,
    once: bool = False,
    key_file: StrPath | None = None,
    new_log: StrPath | None = None,
    stop: threading.Event | None = None,
    dry_run: bool = False,
) -> StandbyReport:
    """Go on until the spool is promoted or ``stop`` is set, unless ``once``.

    The logger ``jobqueue`` gets what happens.
    """
    location = absolute_location(os.fspath(repository))
    destination = Destination(spool, new_log, assume_stopped=False)
    if destination.path.resolve().is_relative_to(os.path.realpath(location)):
        raise RefusedError(f"{destination.path} is {location}, or lies inside it", code="destination-not-empty")
    with using_key(key_file):
        runner = _Standby(location, destination, relocation or Relocation(), stop, once=once)
        runner.report.dry_run = dry_run
        if dry_run:
            runner.plan()
        else:
            runner.run()
    return runner.report


def stand_by_for(
    repository: str, spool: Spool, given: str | None, *, once: bool, stop: threading.Event | None = None
) -> StandbyReport:
    """On a protected host. ``given`` is the administrator's part of the relocation, as JSON."""
    origin = Repository.open(repository).current.owner.origin
    relocation = relocation_for(origin, spool, Relocation(**json.loads(given or "{}")))
    return standby(
        repository, Configured(spool.directory, spool.settings.knobs), relocation=relocation, once=once, stop=stop
    )


class _Standby(Follower):
    pause = PAUSE_SECONDS

    def __init__(
        self,
        location: str,
        destination: Destination,
        relocation: Relocation,
        stop: threading.Event | None,
        *,
        once: bool,
    ) -> None:
        super().__init__(stop)
        self._location, self._destination, self._relocation, self._once = location, destination, relocation, once
        self._spool: Spool = destination.spool
        self._mirror: Mirror | None = None
        self._is_set_up = self._is_writing = False
        self._told: set[str] = set()
        self.report = StandbyReport(dry_run=False, spool=str(destination.path))

    def plan(self) -> Record:
        repository = Repository.open(self._location)
        if repository.last_timeline:
            raise InvalidValueError("a standby follows the newest timeline; leave the number out")
        if repository.is_version_1:
            message = f"{self._location} has version 1, which knows no timelines. Run `jobqueue backup` on it first"
            raise RefusedError(message)
        record = plan_standby(repository, self._destination, self._relocation)
        self.report.diverged = record.diverged
        return record

    def step(self) -> None:
        with write_errors(self._spool.directory):
            self._round()
        self.is_done = self._once or self.report.promoted

    def recover(self, error: JobQueueError) -> None:
        if self._once or not isinstance(error, _PASSING) or error.code in _LASTING:
            raise error
        # While the repository cannot even be opened, there is no need to read the log again and again.
        if self._is_writing:
            self._mirror, self._is_writing = None, False
        if not (earlier := self.troubles.of(self)) or earlier.code != error.code:
            self._note(error)

    def _round(self) -> None:
        """Between two rounds the lock is free, for a promotion."""
        if not self._is_set_up and not read_record(self._spool):
            become_standby(self._destination, self.plan())
        if self._has_ended():
            return
        with locked(self._spool.lock_file, wait=True):
            if self._has_ended():
                return
            if not (record := read_record(self._spool)):
                raise RefusedError(f"{record_file(self._spool)} has gone; run this again", code="no-standby")
            if not self._mirror or record != self._mirror.stored:
                self._mirror = Mirror(self._spool, self._as_asked(record))
            self._is_set_up, mirror, began = True, self._mirror, time.time()
            repository = mirror.open_repository()
            self._is_writing = True
            mirror.catch_up(repository, began)
            self._is_writing = False
            self._fill_in(mirror)

    def _has_ended(self) -> bool:
        """A spool that has vanished has no fence either."""
        self.report.promoted = self._spool.log.exists() and not self._spool.fence
        return self.report.promoted

    def _as_asked(self, record: Record) -> Record:
        key_file = chosen_key_file()
        if self._is_set_up and (record.repository, record.relocation) != (self._location, self._relocation):
            raise RefusedError(f"another jobqueue keeps {self._spool.directory} as a standby now", code="locked")
        if record.relocation != self._relocation:
            record.relocation, record.log_size, record.listings = self._relocation, 0, None
        if record.repository != self._location:
            disk.discard(repository_links.file_of(self._spool.directory, record.repository))
        record.repository, record.key_file = self._location, os.path.abspath(key_file) if key_file else None
        # So that a snapshot or a copy of this standby knows where the queue's life is recorded.
        repository_links.note(self._spool.directory, Link(record.repository, record.key_file))
        return record

    def _note(self, trouble: JobQueueError) -> None:
        with suppress(OSError, JobQueueError), locked(self._spool.lock_file):
            if record := read_record(self._spool):
                record.trouble = str(trouble)
                write_record(self._spool, record)

    def _fill_in(self, mirror: Mirror) -> None:
        record, report = mirror.record, self.report
        position = {"generation": record.generation, "offset": record.offset}
        if position != report.position:
            report.jobs = len(mirror.log.state.job_keys())
        report.timeline, report.position, report.missing = record.timeline, position, record.missing
        report.warnings = list(filter(None, [*record.warnings, record.trouble]))
        news = [f"warning: missing: {one}" for one in record.missing[:40]] + [
            f"warning: {one}" for one in report.warnings
        ]
        news += [f"in sync with timeline {record.timeline} of {self._location}"]
        for line in (*(report.diverged.told() if report.diverged else ()), *news):
            if line not in self._told:
                self._told.add(line)
                log.log(
                    logging.WARNING if line.startswith("warning: ") else logging.INFO,
                    "%s",
                    line.removeprefix("warning: "),
                )
