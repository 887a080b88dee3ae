"""The jobs that ``review`` names although the queue lacks them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.history_format.records import Warn, blocks, readable, records_in
from jobqueue.history_format.table import HistoryTable
from jobqueue.log.keys import Key
from jobqueue.model import review
from jobqueue.model.ad import Ad
from jobqueue.spool import provenance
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
    jobs: list[
        str
    ]  # the marks of removed jobs that were taken as finished, and the ids of lost ones that are made again


def note_lost(spool: Path, jobs: Mapping[Key, str | None], access: disk.Access | None = None) -> None:
    if jobs:
        _note(spool, "lost", _Lost(jobs={key.decode(): owner for key, owner in jobs.items()}), access)


def lost_in(spool: Path) -> dict[str, str | None]:
    documents = (parse_versioned(_Lost, path.read_bytes(), path) for path in _files(spool, "lost"))
    settled = settled_in(spool)
    return {job: owner for one in documents for job, owner in one.jobs.items() if job not in settled}


def note_settled(spool: Path, marks: list[str]) -> None:
    if marks:
        _note(spool, "settled", _Settled(jobs=marks), None)


def settled_in(spool: Path) -> set[str]:
    return {
        mark for path in _files(spool, "settled") for mark in parse_versioned(_Settled, path.read_bytes(), path).jobs
    }


def taken_by_the_site(marked: list[Ad], spool: Spool, warn: Warn) -> list[Ad]:
    """Only a job's last record counts, and none that has come back or been settled."""
    last = {provenance.mark_of(job): job for job in (*_marked_in_history(spool, warn), *marked)}
    done = settled_in(spool.directory) | {job.string(provenance.UNDELETED_FROM) for job in last.values()}
    return [job for mark, job in last.items() if mark not in done and review.was_taken_by_the_site(job)]


def _marked_in_history(spool: Spool, warn: Warn) -> Iterator[Ad]:
    mark = b"\n%s = " % review.WAITS.encode()
    with ExitStack() as held:
        for file in list(map(held.enter_context, spool.open_history("HISTORY"))):
            for block in (block for block in blocks(file, forwards=True) if mark in block.data):
                found = [record for record in records_in(block, warn) if mark in record.text]
                yield from HistoryTable(readable(found, file, warn), with_secrets=False)


def _note(spool: Path, kind: str, document: BaseModel, access: disk.Access | None) -> None:
    file = Spool(spool, spool / LOG_NAME).unused_beside_log(dated(kind))
    disk.publish(file, [serialized(document)], access or disk.Access.inside(spool))


def _files(spool: Path, kind: str) -> list[Path]:
    return [path for path in sorted(spool.glob(f"{LOG_NAME}.{kind}-*")) if path.suffix != ".tmp"]
