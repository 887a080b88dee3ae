"""Attributes of ours that say which spool a cluster came from, or went to. docs/formats.md describes them."""

from collections.abc import Collection

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.model.state import State

FORMER_CLUSTER, FORMER_SCHEDD = "JobQueueFormerCluster", "JobQueueFormerSchedd"
MOVED_TO, MOVED_TO_CLUSTER = "JobQueueMovedTo", "JobQueueMovedToCluster"
UNDELETED_FROM = "JobQueueUndeletedFrom"
LAST_MERGE = "JobQueueLastMerge"  # in the header


def renumbered_from(state: State, former: Collection[int]) -> dict[int, int]:
    """The clusters that a merge has brought from one of these numbers to another, each with its former number."""
    clusters = keys.clusters_among(state.keys_mentioning(FORMER_CLUSTER.encode())) if former else ()
    pairs = ((keys.cluster_number(key), values.as_int(state.value(key, FORMER_CLUSTER))) for key in clusters)
    return {now: was for now, was in pairs if was is not None and was in former and was != now}
