"""A timeline: the part of a repository that one copy of the queue writes."""

import os
import re
import secrets
import time
from dataclasses import replace
from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from jobqueue.log.file import LogFile
from jobqueue.log.position import Position
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import Activity
from jobqueue_replay.archive.manifest import Missing, Origin
from jobqueue_replay.heartbeat import Heartbeat
from jobqueue_replay.repository import TIMELINES
from jobqueue_replay.repository.chain import DROPPED, END, Chain
from jobqueue_replay.repository.vault import BadPieceError, Vault

OWNER, HEAD = ".claim", ".head"
_MOST_SPANS = 20
_IN_TIMELINE = re.compile(r"(\d{10})(\.end|\.dropped)?")


class Copy(BaseModel):
    """One copy of a queue, known by the mark that a restore gave it and by where it lies."""

    mark: str
    host: str
    path: str
    inode: int

    @classmethod
    def of(cls, spool: Spool, log: LogFile) -> Self:
        path = os.path.realpath(spool.directory)
        return cls(mark=log.identity.copy, host=os.uname().nodename, path=path, inode=os.stat(path).st_ino)

    def is_in_place_of(self, other: "Copy") -> bool:
        return (self.mark, self.host, self.path) == (other.mark, other.host, other.path)

    def could_be(self, other: "Copy") -> bool:
        """A copy is still recognized after its folder or its host was renamed."""
        if other.mark and not other.inode:  # its timeline was started for it before it was there
            return self.mark == other.mark
        agreeing = (self.host == other.host, self.path == other.path, self.inode == other.inode)
        return self.mark == other.mark and sum(agreeing) >= 2

    def __str__(self) -> str:
        return f"{self.host}:{self.path}"


class Owner(BaseModel):
    """The copy of the queue that writes a timeline, and how it came to."""

    format: Literal["jobqueue-timeline"] = "jobqueue-timeline"
    version: Literal[1] = 1
    id: str
    birth: int
    queue: str
    writer: Copy
    origin: Origin
    time: float
    # After a merge, no copy has the queue: its jobs have gone to ``writer``.
    began_with: Literal["backup", "promotion", "transfer", "merge"] = "backup"
    upgraded: bool = False  # it goes on from the chains of version 1
    superseding: bool = False  # it shut another copy out, and may know less than that did
    # Of a promotion: the timeline, generation and offset that it had reached, and where its own log then ended.
    forked_from: tuple[int, int, int] | None = None
    promoted_at: tuple[int, int] | None = None

    @classmethod
    def of(cls, spool: Spool, log: LogFile, origin: Origin) -> Self:
        """The owner of a timeline that begins now."""
        writer, queue = Copy.of(spool, log), log.identity.queue
        return cls(
            id=secrets.token_hex(16), birth=log.birth, queue=queue, writer=writer, origin=origin, time=time.time()
        )

    @property
    def start(self) -> Position:
        return Position(self.birth, 0, 0, self.queue)


class GateSpan(BaseModel):
    """A stretch of a timeline in which no job of these universes started before the repository had its claim."""

    since: tuple[int, int]
    until: tuple[int, int] | None = None
    universes: list[int]


class Head(BaseModel):
    """The writer's heartbeat. It repeats the owner, so that either can be lost."""

    model_config = ConfigDict(populate_by_name=True)

    format: Literal["jobqueue-head"] = "jobqueue-head"
    version: Literal[1] = 1
    owner: Owner = Field(validation_alias="claim", serialization_alias="claim")
    position: tuple[int, int] | None = None  # None until a backup has first caught up with the log
    time: float = 0  # at which everything that was committed had been sent
    log_modified: float = 0
    files_time: float = 0  # at which all files were last looked at
    missing: list[Missing] = []  # the first of them
    missing_count: int = 0
    following: bool = False
    trouble: str | None = None
    beat: float = 0  # when this was written
    schedd: Activity = Activity.UNKNOWN
    address: str | None = None  # at which the schedd last listened
    is_final: bool = False  # the schedd has stopped, and its log and files have been saved since
    is_known_to_spool: bool = False  # which then clears ``is_final`` when it is unfenced or edited
    gate: list[GateSpan] = []  # the latest ones
    has_agent: bool = False  # which has seen that the schedd starts only through the guard

    @property
    def gated(self) -> list[int]:
        """The universes for which the gate is in force."""
        return self.gate[-1].universes if self.gate and not self.gate[-1].until else []

    def set_gated(self, universes: list[int]) -> None:
        """From its position on."""
        if universes != self.gated and self.position:
            if self.gated:
                self.gate[-1].until = self.position
            opened = [GateSpan(since=self.position, universes=universes)] if universes else []
            self.gate = [*self.gate, *opened][-_MOST_SPANS:]

    @property
    def heartbeat(self) -> Heartbeat:
        is_final = self.is_final and not self.trouble
        return Heartbeat(
            self.beat, self.schedd, is_final, self.is_known_to_spool, self.has_agent and self.is_known_to_spool
        )


class Timeline:
    def __init__(self, vault: Vault, number: int, owner: Owner, head: Head | None, faults: list[BadPieceError]) -> None:
        self.number, self.owner, self.head, self.faults = number, owner, head, faults
        self.top, self.vault = vault, replace(vault, scope=owner.id)
        self.folder = folder_of(number)
        self.is_superseded = False
        self.packs_folder = f"{self.folder}/packs"

    @classmethod
    def read(cls, vault: Vault, number: int) -> Self:
        faults, owner, head = list[BadPieceError](), None, None
        try:
            owner = vault.get_document(folder_of(number) + OWNER, Owner)
            if not owner:
                faults.append(vault.lost(folder_of(number) + OWNER))
        except BadPieceError as error:
            faults.append(error)
        try:
            head = vault.get_document(folder_of(number) + HEAD, Head)
        except BadPieceError as error:
            faults.append(error)
        if owner and head and owner.id != head.owner.id:
            raise BadPieceError(f"{vault.storage.location}/{folder_of(number)}: its owner and head do not go together")
        if head:
            return cls(vault, number, head.owner, head, faults)
        if not owner:
            raise faults[0]
        timeline = cls(vault, number, owner, None, faults)
        if not faults and timeline.chains:  # with none, its writer was cut off just after it began
            faults.append(vault.lost(timeline.folder + HEAD))
        return timeline

    @property
    def has_caught_up(self) -> bool:
        return self.head.position is not None if self.head else bool(self.chains)

    @cached_property
    def chains(self) -> dict[int, Chain]:
        """The chains by their generations, oldest first."""
        suffixes = self._suffixes()
        last = self.head.position[0] if self.head and self.head.position else 0
        # Only a later chain lets `prune` drop the one that the head names.
        if not self.is_superseded and last > max(suffixes, default=0):
            suffixes[last] = {END}
        chains = {}
        for generation, found in sorted(suffixes.items()):
            chain = self.chain(generation, has_ends=END in found or generation <= last)
            # An empty folder is what a kill leaves, and some S3 servers after a deletion.
            if DROPPED not in found and (END in found or chain.names()):
                chains[generation] = chain
        return chains

    @property
    def newest(self) -> Chain:
        return self.chains[max(self.chains)]

    def chain(self, generation: int, *, has_ends: bool = False) -> Chain:
        return Chain(self.vault, self.number, generation, has_ends=has_ends)

    def without_ends(self) -> list[Chain]:
        suffixes = self._suffixes()
        return [chain for generation, chain in self.chains.items() if END not in suffixes.get(generation, ())]

    def half_dropped(self) -> list[Chain]:
        return [self.chain(generation) for generation, found in self._suffixes().items() if DROPPED in found]

    def holders(self) -> list[str]:
        """The files that hold nothing but content."""
        return self.packs()

    def packs(self) -> list[str]:
        return self.vault.storage.names(self.packs_folder)

    def again(self) -> "Timeline":
        """Its chains as they are now."""
        again = type(self)(self.top, self.number, self.owner, self.head, self.faults)
        again.is_superseded = self.is_superseded
        return again

    def _names(self) -> list[str]:
        return self.vault.storage.children(self.folder)

    def _suffixes(self) -> dict[int, set[str]]:
        suffixes: dict[int, set[str]] = {}
        for found in filter(None, map(_IN_TIMELINE.fullmatch, self._names())):
            suffixes.setdefault(int(found[1]), set()).add(found[2] or "")
        return suffixes


def folder_of(number: int) -> str:
    return f"{TIMELINES}/{number:06}"


def numbers_in(vault: Vault) -> list[int]:
    names = (name.partition(".") for name in vault.storage.children(TIMELINES))
    return sorted({int(number) for number, dot, kind in names if number.isdigit() and dot + kind in (OWNER, HEAD)})


def first_unused_number(vault: Vault, after: int) -> int:
    """It passes over pieces that have no owner, as a follower leaves in a repository that was put back."""
    number = after + 1
    while vault.storage.names(folder_of(number)) and number not in numbers_in(vault):
        number += 1
    return number
