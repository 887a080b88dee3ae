"""What a merge keeps beside each log: while it is under way, and for good."""

import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.log.position import Position
from jobqueue.model.state import State
from jobqueue.spool.fence import Kind
from jobqueue.spool.layout import Spool
from jobqueue_replay.documents import parse_versioned, serialized
from jobqueue_replay.repository.transfers import Transfer
from jobqueue_tools.transfer.report import MergeReport

_KEPT_AS = {Kind.TAKING: "merged", Kind.GIVING: "moved"}


class EventLog(BaseModel):
    path: str
    account: str | None
    clusters: list[int]  # those that write to it
    is_of_a_dag: bool


class Journal(BaseModel):
    format: Literal["jobqueue-merge"] = "jobqueue-merge"
    version: Literal[1] = 1
    id: str
    source: Position
    submitted: dict[int, int]  # each cluster's QDate, by its old number
    destination: str
    retires_all: bool = False
    stand_ins: dict[str, str] = {}  # the ids of those that ``undelete --live`` made, by the removed jobs' marks
    event_logs: list[EventLog] = []
    placed: list[str] = []  # the sandboxes and files that it adds
    report: MergeReport | None = None
    arrival: Transfer | None = None  # for the repositories of the spool that takes the jobs

    def shares(self, source: Position, submitted: dict[int, int]) -> list[int]:
        """The clusters that are also among some of that queue."""
        is_same_queue = (self.source.birth, self.source.queue) == (source.birth, source.queue)
        return sorted(number for number, _ in self.submitted.items() & submitted.items()) if is_same_queue else []


def clusters_by_date(state: State) -> dict[int, int]:
    """A number and a QDate tell one cluster of a queue from any other."""
    return {keys.cluster_number(key): values.as_int(state.value(key, "QDate")) or 0 for key in state.cluster_keys()}


def new_id() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(2)}"


def under_way(spool: Spool, kind: Kind) -> Journal | None:
    """It counts only behind its fence."""
    return _read(spool.beside_log(kind)) if (fence := spool.fence) and fence.kind is kind else None


def note(spool: Spool, kind: Kind, journal: Journal) -> None:
    disk.publish(spool.beside_log(kind), [serialized(journal)], disk.Access.inside(spool.directory))


def kept_file(spool: Spool, kind: Kind, journal: Journal) -> Path:
    return spool.beside_log(f"{_KEPT_AS[kind]}-{journal.id}.json")


def keep(spool: Spool, kind: Kind, journal: Journal) -> None:
    disk.publish(kept_file(spool, kind, journal), [serialized(journal)], disk.Access.inside(spool.directory, 0o644))


def finished(spool: Spool, kind: Kind) -> Iterator[Journal]:
    start = spool.beside_log(f"{_KEPT_AS[kind]}-").name
    for path in sorted(spool.log.parent.iterdir()) if spool.log.parent.is_dir() else ():
        if path.name.startswith(start) and path.suffix == ".json":
            yield _read(path)


def _read(path: Path) -> Journal:
    return parse_versioned(Journal, path.read_bytes(), str(path))
