"""A backup repository: its marker, its timelines, and the history that they make. docs/formats.md describes it."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel

from jobqueue.errors import InUseError, RefusedError, UnreadableError
from jobqueue.spool.liveness import Activity
from jobqueue_replay import protected
from jobqueue_replay.archive.encryption import AGE_MAGIC, SecretKey, chosen_key, require_fit
from jobqueue_replay.documents import parse_versioned, serialized
from jobqueue_replay.repository import REPOSITORY_MARKER, TIMELINES, transfers, version1
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.lock import RepositoryLock, lock_of_timeline
from jobqueue_replay.repository.storage import Storage, Unchanged, absolute_location, storage_at
from jobqueue_replay.repository.timeline import (
    HEAD,
    OWNER,
    Owner,
    Timeline,
    first_unused_number,
    folder_of,
    numbers_in,
)
from jobqueue_replay.repository.transfers import Transfer
from jobqueue_replay.repository.vault import BadPieceError, Vault


class Marker(BaseModel):
    format: Literal["jobqueue-repository"] = "jobqueue-repository"
    version: Literal[1, 2, 3] = 3  # 3 once it records a transfer, which an older reader would pass over
    encrypted: bool = False


class Repository:
    def __init__(self, storage: Storage, marker: bytes | None) -> None:
        self.storage, self.location = storage, storage.location
        self._old_marker: version1.Marker | None = None
        self.marker_fault: UnreadableError | None = None
        self.last_timeline: int | None = None  # if the user has named one
        self.vault = Vault(storage, chosen_key())
        is_encrypted = self._read_marker(marker)
        protection = (
            protected.with_repository(absolute_location(self.location)) if is_encrypted and not self.vault.key else None
        )
        if protection and protection.key_file:
            self.vault = Vault(storage, SecretKey(protection.key_file))
        require_fit(self.vault.key, f"the repository {self.location}", is_encrypted=is_encrypted)

    @classmethod
    def open(cls, location: str, *, dry_run: bool = False) -> Self:
        """``LOCATION@N`` is the repository as far as its timeline N."""
        storage, named = storage_at(location), re.fullmatch(r"(.+)@(\d{1,6})", location)
        if (marker := storage.get(REPOSITORY_MARKER)) is not None or _documents_in(storage):
            return cls(Unchanged(storage) if dry_run else storage, marker)
        if not named:
            raise UnreadableError(f"there is no backup repository at {location}", code="missing-repository")
        repository = cls.open(named[1], dry_run=dry_run)
        repository.last_timeline = int(named[2])
        if repository.last_timeline not in [timeline.number for timeline in repository.timelines]:
            raise UnreadableError(f"{named[1]} has no timeline {named[2]}", code="history-gap")
        return repository

    @classmethod
    def open_or_create(cls, location: str, *, dry_run: bool = False) -> Self:
        storage = Unchanged(storage_at(location)) if dry_run else storage_at(location)
        if (marker := storage.get(REPOSITORY_MARKER)) is None and not _documents_in(storage):
            if set(storage.names()) - {REPOSITORY_MARKER}:
                raise RefusedError(f"{location} is neither empty nor a backup repository", code="destination-not-empty")
            marker = serialized(Marker(version=2, encrypted=chosen_key() is not None))
            storage.create()
            if not storage.put_new(REPOSITORY_MARKER, marker):
                marker = storage.get(REPOSITORY_MARKER)
        return cls(storage, marker)

    def write_marker(self, *, has_transfers: bool = False) -> None:
        marker = Marker(
            version=3 if has_transfers or self.storage.names(transfers.FOLDER) else 2,
            encrypted=self.vault.key is not None,
        )
        self.storage.put(REPOSITORY_MARKER, serialized(marker))
        self._old_marker = self.marker_fault = None

    @cached_property
    def timelines(self) -> list[Timeline]:
        """Oldest first, as far as the one that the user has named."""
        return self._read_timelines(self.last_timeline)

    @cached_property
    def all_timelines(self) -> list[Timeline]:
        """The timelines after the one that the user named too, unless their records are lost."""
        with suppress(BadPieceError):
            return self._read_timelines(None) if self.last_timeline else self.timelines
        return self.timelines

    def _read_timelines(self, last: int | None) -> list[Timeline]:
        if self._old_marker:
            return [version1.timeline_of(self.vault, self._old_marker)]
        numbers = numbers_in(self.vault)
        try:
            timelines = [self.read_timeline(one) for one in numbers if one <= (last or one)]
        except BadPieceError:
            self._require_right_key()
            raise
        for timeline in timelines:
            timeline.is_superseded = timeline.number < numbers[-1]
        return timelines

    def read_timeline(self, number: int) -> Timeline:
        """Read a timeline afresh."""
        return version1.adapted(Timeline.read(self.vault, number))

    @property
    def is_version_1(self) -> bool:
        """Then it can be read and pruned, but a backup must ``upgrade`` it first."""
        return self._old_marker is not None

    def upgrade(self, owner: Owner) -> Timeline:
        with RepositoryLock(self.vault, "upgrade").held():
            if not Repository.open(self.location).is_version_1:
                raise InUseError(f"another jobqueue has just upgraded {self.location}", code="locked")
            timeline = version1.upgrade(self.timelines[0], owner)
            self.write_marker()
        return timeline

    def start_timeline(self, after: int, owner: Owner) -> Timeline:
        """Of two that try this at once, only one succeeds."""
        self.storage.require_exclusive()
        number = first_unused_number(self.vault, after)
        if not self.vault.put_new_document(folder_of(number) + OWNER, owner):
            raise InUseError(f"another jobqueue has just started timeline {number} of {self.location}", code="locked")
        return Timeline(self.vault, number, owner, None, [])

    def withdraw_timeline(self, timeline: Timeline) -> None:
        """Take back one that has just been started, for a copy that was never published."""
        self.storage.delete(timeline.folder + OWNER)

    def transfers(self) -> list[Transfer]:
        names = self.storage.names(transfers.FOLDER)
        return list(filter(None, (self.vault.get_document(name, Transfer) for name in names)))

    def record(self, transfer: Transfer) -> None:
        self.write_marker(has_transfers=True)
        self.vault.put_document(f"{transfers.FOLDER}/{transfer.name}", transfer)

    def withdraw_record(self, transfer: Transfer) -> None:
        self.storage.delete(f"{transfers.FOLDER}/{transfer.name}")

    def clear_clean_stop(self) -> None:
        """Call this before a schedd may start or the log may change. A follower on this host does it by itself."""
        last = self.all_timelines[-1]
        holder = lock_of_timeline(self.vault, last.number).holder()
        if (head := last.head) and head.is_final and not (holder and holder.is_here):
            head.is_final, head.schedd = False, Activity.UNKNOWN
            self.vault.put_document(last.folder + HEAD, head)

    def chains(self) -> list[Chain]:
        """The chains of all timelines, oldest first."""
        return [chain for timeline in self.timelines for chain in timeline.chains.values()]

    @cached_property
    def current(self) -> Timeline:
        """The timeline that a reader gets. One whose first backup has not caught up would show an older queue."""
        for timeline in reversed(self.timelines):
            if timeline.chains and (timeline.has_caught_up or timeline is self.timelines[0]):
                return timeline
        raise UnreadableError(f"{self.location} holds no backup yet", code="empty-repository")

    def history(self) -> dict[int, Chain]:
        """The current timeline's chains, after the older ones of the timelines before it, by generation."""
        chains = dict(self.current.chains)
        for timeline in reversed(self.timelines[: self.timelines.index(self.current)]):
            first = min(chains)
            chains |= {number: chain for number, chain in timeline.chains.items() if number < first}
        return dict(sorted(chains.items()))

    def _read_marker(self, text: bytes | None) -> bool:
        """Is the repository encrypted? Version 2 can do without its marker, since its files tell as much."""
        name = f"{self.location}/{REPOSITORY_MARKER}"
        try:
            if text is None:
                raise self.vault.lost(REPOSITORY_MARKER)
            marker = parse_versioned(Marker, text, name)
            if marker.version == 1:
                self._old_marker = parse_versioned(version1.Marker, text, name)
            elif text != serialized(marker):
                raise self.vault.altered(REPOSITORY_MARKER)
            return marker.encrypted
        except UnreadableError as error:
            if error.code == "newer-format" or not (documents := _documents_in(self.storage)):
                raise
            self.marker_fault = error
            return (self.storage.get(documents[0]) or b"").startswith(AGE_MAGIC)

    def _require_right_key(self) -> None:
        stored = (self.storage.get(name) or b"" for name in _documents_in(self.storage))
        if (key := self.vault.key) and not any(map(key.decrypt, stored)):
            raise key.does_not_open(f"the repository {self.location}") from None


def _documents_in(storage: Storage) -> list[str]:
    return [f"{TIMELINES}/{name}" for name in sorted(storage.children(TIMELINES)) if name.endswith((OWNER, HEAD))]
