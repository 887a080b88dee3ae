"""Attributes of ours that say which spool a cluster came from, or went to. docs/formats.md describes them."""

from collections.abc import Collection

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable

FORMER_CLUSTER, FORMER_SCHEDD = "JobQueueFormerCluster", "JobQueueFormerSchedd"
MOVED_TO, MOVED_TO_CLUSTER = "JobQueueMovedTo", "JobQueueMovedToCluster"
UNDELETED_FROM = "JobQueueUndeletedFrom"
LAST_MERGE = "JobQueueLastMerge"  # in the header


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
