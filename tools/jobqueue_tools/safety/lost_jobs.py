"""What ``review`` keeps in a spool about jobs that are not in its queue. docs/formats.md describes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.log.keys import Key
from jobqueue.spool.layout import LOG_NAME, Spool
from jobqueue_replay.documents import parse_versioned, serialized
from jobqueue_tools.staging import dated


class _Lost(BaseModel):
    format: Literal["jobqueue-lost"] = "jobqueue-lost"
    version: Literal[1] = 1
    jobs: dict[str, str | None]  # each with its owner, if that is known


class _Settled(BaseModel):
    format: Literal["jobqueue-settled"] = "jobqueue-settled"
    version: Literal[1] = 1
    jobs: list[str]  # that the site's policy has removed, and a person has taken as finished; each by its mark


def note_lost(spool: Path, jobs: Mapping[Key, str | None], access: disk.Access | None = None) -> None:
    if jobs:
        _note(spool, "lost", _Lost(jobs={key.decode(): owner for key, owner in jobs.items()}), access)


def lost_in(spool: Path) -> dict[str, str | None]:
    documents = (parse_versioned(_Lost, path.read_bytes(), path) for path in _files(spool, "lost"))
    return {job: owner for one in documents for job, owner in one.jobs.items()}


def note_settled(spool: Path, marks: list[str]) -> None:
    if marks:
        _note(spool, "settled", _Settled(jobs=marks), None)


def settled_in(spool: Path) -> set[str]:
    return {
        mark for path in _files(spool, "settled") for mark in parse_versioned(_Settled, path.read_bytes(), path).jobs
    }


def _note(spool: Path, kind: str, document: BaseModel, access: disk.Access | None) -> None:
    file = Spool(spool, spool / LOG_NAME).unused_beside_log(dated(kind))
    disk.publish(file, [serialized(document)], access or disk.Access.inside(spool))


def _files(spool: Path, kind: str) -> list[Path]:
    return [path for path in sorted(spool.glob(f"{LOG_NAME}.{kind}-*")) if path.suffix != ".tmp"]
