"""``backup``: a spool's new transactions and files, sent to a repository."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from jobqueue import repository_links
from jobqueue.errors import InUseError, RefusedError
from jobqueue.log.scanner import require_log
from jobqueue.repository_links import Link
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay.archive.encryption import chosen_key_file, using_key
from jobqueue_replay.archive.files import credential_folders, origin_of, paths_to_include
from jobqueue_replay.archive.manifest import Missing
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import absolute_location, directory_of
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_replay.sources.tailer import LiveTailer
from jobqueue_tools.backups import consolidation, lineage
from jobqueue_tools.backups.file_shipping import FileShipper
from jobqueue_tools.backups.history_tail import HistoryTail
from jobqueue_tools.backups.log_shipping import LogShipper
from jobqueue_tools.backups.watching.beside_follower import saved_by_follower
from jobqueue_tools.backups.writer import TimelineWriter
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Overrides, Use


class BackupReport(BaseModel):
    dry_run: bool
    timeline: int
    position: dict[str, int]
    log_bytes: int
    file_bytes: int
    files: int
    missing: list[Missing]
    warnings: list[str]
    by_follower: bool = False  # which was running, and has sent it all


def backup(
    spool: StrPath,
    repository: StrPath,
    *,
    include: Iterable[StrPath] = (),
    key_file: StrPath | None = None,
    supersede: bool = False,
    log: StrPath | None = None,
    dry_run: bool = False,
) -> BackupReport:
    """Safe beside a live schedd. Files that cannot be saved are in ``missing``, and the rest is saved."""
    found, location, included = locate(spool, log), os.fspath(repository), paths_to_include(include)
    with using_key(key_file):
        try:
            shipper = Shipper(found, location, include=included, supersede=supersede, dry_run=dry_run)
        except InUseError:
            timeline = None if supersede else saved_by_follower(found, location)
            if not (
                timeline
                and timeline.head
                and timeline.head.position
                and {*included} <= {*timeline.owner.origin.included}
            ):
                raise
            return BackupReport(
                dry_run=False,
                timeline=timeline.number,
                position=dict(zip(("generation", "offset"), timeline.head.position, strict=True)),
                log_bytes=0,
                file_bytes=0,
                files=0,
                missing=timeline.head.missing,
                warnings=found.notices,
                by_follower=True,
            )
        with shipper:
            return shipper.ship()


def back_up_again(spool: Spool, location: str, *, is_guarded: bool = False) -> BackupReport:
    """To a repository that must be there. A new one under the mount point of a server that is away would be lost."""
    with Shipper(spool, location, may_create=False) as shipper:
        shipper.writer.head.has_agent = is_guarded
        return shipper.ship()


class Shipper:
    def __init__(
        self,
        spool: Spool,
        location: str,
        *,
        include: Iterable[StrPath] = (),
        supersede: bool = False,
        following: bool = False,
        may_create: bool = True,
        dry_run: bool = False,
    ) -> None:
        included, credentials, self._dry_run = paths_to_include(include), credential_folders(spool), dry_run
        _require_apart(location, spool, [*included, *credentials])
        self.warnings = spool.notices
        ownership.require(Use.BACK_UP, facts_of(spool), Overrides(supersede=supersede))  # before a repository is made
        with ExitStack() as held:
            source = held.enter_context(SpoolSource(spool))
            require_log(log := source.current)
            repository = (Repository.open_or_create if may_create else Repository.open)(location, dry_run=dry_run)
            if directory_of(location) or repository.vault.key:  # users' tokens go to no other server in the clear
                included = paths_to_include([*included, *credentials])
            origin = origin_of(spool, log.status, included)
            timeline, warning = lineage.timeline_for(repository, source, spool, origin, supersede=supersede)
            self.warnings += filter(None, [warning])
            is_known = not dry_run and _linked(spool, location, self.warnings)
            self.writer = TimelineWriter(spool, repository, timeline, dry_run=dry_run)
            held.enter_context(self.writer.in_charge(following=following, is_known_to_spool=is_known))
            tailer, history = held.enter_context(LiveTailer(source)), HistoryTail(spool.history if following else None)
            held.callback(history.close)
            self.log = LogShipper(spool, self.writer, tailer, history, self.warnings.append)
            self.files = FileShipper(spool, self.writer, included, log.status)
            held.callback(self.files.close)
            self._held = held.pop_all()
        self._consolidated = max(self.writer.newest, 1)  # the generations before this one need no more of it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._held.__exit__(*failure)

    def ship(self) -> BackupReport:
        """One round of everything. A follower does these side by side."""
        chain, _ = self.log.ship()
        self.files.ship(chain, chain.end, None)
        self.writer.beat()
        if not self._dry_run:
            self.consolidate(chain)
        return BackupReport(
            dry_run=self._dry_run,
            timeline=chain.timeline,
            position={"generation": chain.generation, "offset": chain.end},
            log_bytes=self.log.sent_bytes,
            file_bytes=self.files.sent_bytes,
            files=self.files.sent_files,
            missing=self.files.missing,
            warnings=self.warnings + self.files.warnings,
        )

    def consolidate(self, newest: Chain) -> None:
        if self._consolidated < newest.generation:
            for generation, chain in self.writer.timeline.again().chains.items():
                if self._consolidated <= generation < newest.generation:
                    consolidation.consolidate(chain, is_growing=False)
            self._consolidated = newest.generation
        consolidation.consolidate(newest, is_growing=True)


def _linked(spool: Spool, location: str, warnings: list[str]) -> bool:
    """Let the spool know its repository. One that cannot be written to, or is full, is backed up all the same."""
    key_file = chosen_key_file()
    try:
        repository_links.note(
            spool.directory, Link(absolute_location(location), os.path.abspath(key_file) if key_file else None)
        )
    except (OSError, InUseError) as error:
        warnings.append(f"the spool cannot note this repository, and so would not tell it of a move: {error}")
        return False
    return True


def _require_apart(location: str, spool: Spool, included: list[str]) -> None:
    if (folder := directory_of(location)) is None:
        return
    if folder.resolve().is_relative_to(spool.directory.resolve()):
        raise RefusedError(f"{location} lies inside the spool, where condor_preen would delete it")
    for path in included:
        if folder.resolve().is_relative_to(Path(path).resolve()):
            raise RefusedError(f"{location} lies inside {path}, which would be backed up into itself")
