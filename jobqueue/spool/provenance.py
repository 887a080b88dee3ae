"""Attributes of ours that say which spool a cluster came from, or went to. docs/formats.md describes them."""

import hashlib
import time
from collections.abc import Collection

from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.errors import RefusedError
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable

FORMER_CLUSTER, FORMER_SCHEDD = "JobQueueFormerCluster", "JobQueueFormerSchedd"
MOVED_TO, MOVED_TO_CLUSTER = "JobQueueMovedTo", "JobQueueMovedToCluster"
UNDELETED_FROM = "JobQueueUndeletedFrom"
LAST_MERGE = "JobQueueLastMerge"  # in the header, as are the next three
MOVED_KEYS, MOVED_KEYS_AT, MOVED_KEYS_TO = (f"JobQueueMovedKeys{part}" for part in ("", "At", "To"))
_MOVED_KEYS_SECONDS = 30 * 86400


def renumbered_from(state: State, former: Collection[int]) -> dict[int, int]:
    """The clusters that a merge has brought from one of these numbers to another, each with its former number."""
    clusters = keys.clusters_among(state.keys_mentioning(FORMER_CLUSTER.encode())) if former else ()
    pairs = ((keys.cluster_number(key), values.as_int(state.value(key, FORMER_CLUSTER))) for key in clusters)
    return {now: was for now, was in pairs if was is not None and was in former and was != now}


def mark_of(job: Ad) -> str:
    """The mark by which a job that was submitted again names the one that it stands for."""
    return f"{job.key.decode()}#{job.integer('QDate')}"


def stand_ins(state: State) -> dict[str, Key]:
    """The jobs that stand for removed ones, by those ones' marks."""
    if not state.keys_mentioning(UNDELETED_FROM.encode()):
        return {}
    table = JobTable(state).having(UNDELETED_FROM).sorted()
    return {mark: key for mark, key in zip(*table.strings(UNDELETED_FROM), table.keys, strict=True) if mark}


def note_moved_keys(state: State, moved: Collection[Value], destination: str, now: int) -> Records:
    """A client that submits under one of them again must not get a second job."""
    header = state.job(keys.HEADER)
    is_recent = now - (header.integer(MOVED_KEYS_AT) or 0) < _MOVED_KEYS_SECONDS
    earlier = (header.string(MOVED_KEYS) or "").split() if is_recent else []
    noted = {MOVED_KEYS: " ".join(sorted({*earlier, *map(_digest, moved)})), MOVED_KEYS_AT: now}
    changes = {name: values.encode(value) for name, value in (noted | {MOVED_KEYS_TO: destination}).items()}
    return records.changes(keys.HEADER, changes if moved else {})


def require_key_not_moved(state: State, key: Value, remembered_seconds: float) -> None:
    if not (when := values.as_int(state.value(keys.HEADER, MOVED_KEYS_AT))) or when + remembered_seconds < time.time():
        return
    if _digest(key).encode() in (state.value(keys.HEADER, MOVED_KEYS) or b""):
        last = values.as_str(state.value(keys.HEADER, MOVED_KEYS_TO))
        raise RefusedError(
            f"the jobs of this key have moved to another spool. The last split was to {last}", code="moved"
        )


def _digest(key: Value) -> str:
    return hashlib.sha256(key).hexdigest()[:16]
