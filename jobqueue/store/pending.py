"""A writer's committed state, and the changes that a transaction has not committed yet."""

from collections import Counter
from functools import cached_property

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import cluster_counter
from jobqueue.model.ad import Ad
from jobqueue.model.overlay import Overlay
from jobqueue.model.state import State
from jobqueue.spool.settings import Settings


class CommittedState:
    """The committed state, and what a writer must know about it without looking at every ad."""

    def __init__(self, state: State, settings: Settings, uid_domain: str | None = None) -> None:
        self.state, self.numbering = state, settings.numbering
        self.uid_domain = (
            uid_domain or values.as_str(state.value(keys.HEADER, "UidDomain")) or settings.text("UID_DOMAIN")
        )

    @cached_property
    def next_cluster(self) -> int:
        return cluster_counter.next_unused(self.state, self.numbering)

    @cached_property
    def cluster_sizes(self) -> Counter[Key]:
        return Counter(keys.clusters_of(self.state.job_keys()))


class PendingChanges(Overlay):
    def __init__(self, committed: CommittedState) -> None:
        super().__init__(committed.state)
        self.committed = committed
        self.leaving: list[Ad] = []  # the jobs that go to the history file
        self.next_cluster = 0  # if a cluster has been added
        self._growth: dict[Key, int] = {}

    def grow(self, cluster: Key, jobs: int) -> int:
        """Count jobs that join or leave a cluster. Returns how many it has now."""
        self._growth[cluster] = self._growth.get(cluster, 0) + jobs
        return self.committed.cluster_sizes[cluster] + self._growth[cluster]

    def commit(self) -> None:
        """Make these changes part of the committed state."""
        for cluster, jobs in self._growth.items():
            self.committed.cluster_sizes[cluster] += jobs
            if not self.committed.cluster_sizes[cluster]:
                del self.committed.cluster_sizes[cluster]
        if self.next_cluster:
            self.committed.next_cluster = self.next_cluster
        super().commit()
