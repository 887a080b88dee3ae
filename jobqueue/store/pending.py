"""A writer's committed state, and the records that a transaction has not committed yet."""

from collections import Counter
from functools import cached_property

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.model.job import JobAd
from jobqueue.model.state import State


class CommittedState:
    """The committed state, and what a writer must know about it without looking at every ad."""

    def __init__(self, state: State, uid_domain: str | None = None) -> None:
        self.state = state
        self.uid_domain = uid_domain or values.as_str(state.value(keys.HEADER, b"uiddomain"))

    @cached_property
    def next_cluster(self) -> int:
        return self.state.next_cluster()

    @cached_property
    def cluster_sizes(self) -> Counter[bytes]:
        return Counter(map(keys.cluster_of, self.state.job_keys()))


class PendingChanges:
    """Records that are not committed yet, and the ads as they would leave them."""

    __slots__ = ("_changed", "_deferred", "_touched", "committed", "growth", "leaving", "next_cluster", "records")

    def __init__(self, committed: CommittedState) -> None:
        self.committed = committed
        self.records: list[bytes] = []
        self.leaving: list[JobAd] = []
        self.growth: dict[bytes, int] = {}
        self.next_cluster = 0
        self._changed = committed.state.draft()
        self._touched: set[bytes] = set()
        self._deferred: list[bytes] = []  # the keys of the last records, which are not applied yet

    def has(self, key: bytes) -> bool:
        return key in (self._changed if key in self._touched else self.committed.state).ads

    def ad(self, key: bytes) -> bytes | None:
        self._catch_up()
        return (self._changed if key in self._touched else self.committed.state).ads.get(key)

    def add(self, key: bytes, lines: bytes) -> None:
        self.amend(key, lines)
        self._catch_up()

    def amend(self, key: bytes, lines: bytes) -> None:
        """Add records that neither create nor destroy. Unless they are read, they are applied only at the commit."""
        self._deferred.append(key)
        self.records.append(lines)

    def grow(self, cluster: bytes, jobs: int) -> int:
        """Count jobs that join or leave a cluster. Returns how many it has now."""
        self.growth[cluster] = self.growth.get(cluster, 0) + jobs
        return self.committed.cluster_sizes[cluster] + self.growth[cluster]

    def lay_over(self, table: dict[bytes, bytes]) -> dict[bytes, bytes]:
        self._catch_up()
        table.update(self._changed.ads)
        for key in self._touched.difference(self._changed.ads):
            table.pop(key, None)
        return table

    def commit(self) -> None:
        """Make the pending the committed state."""
        for cluster, jobs in self.growth.items():
            self.committed.cluster_sizes[cluster] += jobs
            if not self.committed.cluster_sizes[cluster]:
                del self.committed.cluster_sizes[cluster]
        if self.next_cluster:
            self.committed.next_cluster = self.next_cluster
        if self._touched:
            self.lay_over(self.committed.state.ads)
        else:
            self.committed.state.apply(b"".join(self.records))

    def _catch_up(self) -> None:
        if not self._deferred:
            return
        for key in self._deferred:
            if key not in self._touched:
                self._touched.add(key)
                if (committed := self.committed.state.ads.get(key)) is not None:
                    self._changed.ads[key] = committed
        self._changed.apply(b"".join(self.records[-len(self._deferred) :]))
        self._deferred = []
