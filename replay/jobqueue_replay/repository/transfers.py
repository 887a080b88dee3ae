"""The records of jobs that have left a queue, or come into it, other than through its log.

A repository keeps them, and so do files beside a log or a snapshot.
"""

import hashlib
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from jobqueue import disk
from jobqueue_replay.documents import parse_versioned, serialized

FOLDER = "transfers"


class Transfer(BaseModel):
    format: Literal["jobqueue-transfer-record"] = "jobqueue-transfer-record"
    version: Literal[1] = 1
    kind: Literal["moved", "gave", "took"]  # the whole queue went, some clusters went, or some came
    other: str  # the other spool
    birth: int  # of the queue
    position: tuple[int, int] = (0, 0)  # that was moved; or, of jobs that came, the first that has them
    mark: str = ""  # of the copy that a move made
    clusters: dict[int, int] = {}  # that went, each with its QDate
    jobs: dict[str, str | None] = {}  # that came, each with its owner

    @property
    def name(self) -> str:
        """A second attempt gives the same record the same name."""
        return hashlib.sha256(serialized(self)).hexdigest()[:16]


def file_beside(file: Path, record: Transfer) -> Path:
    return file.with_name(f"{file.name}.transfer-{record.name}.json")


def note_beside(file: Path, record: Transfer) -> None:
    disk.publish(file_beside(file, record), [serialized(record)], disk.Access.inside(file.parent, 0o644))


def transfers_beside(file: Path, birth: int) -> list[Transfer]:
    """Those of other files in its folder count too, since these may be other snapshots of the queue."""
    paths = sorted(file.parent.glob("*.transfer-*.json")) if os.path.isdir(file.parent) else []
    # Anyone can leave a file in a folder such as /tmp.
    trusted = (path for path in paths if path.name.startswith(file.name) or path.lstat().st_uid in (0, os.geteuid()))
    records = (parse_versioned(Transfer, path.read_bytes(), path) for path in trusted)
    return [record for record in records if record.birth == birth]
