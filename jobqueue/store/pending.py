"""A writer's committed state, and the changes that a transaction has not committed yet."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

from jobqueue.classad import values
from jobqueue.classad.types import Name, Value
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model import cluster_counter, codes, dependencies, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.factories import factory_of
from jobqueue.model.overlay import Overlay
from jobqueue.model.state import State
from jobqueue.spool.settings import Settings
from jobqueue.store.dependents import Dependents
from jobqueue.store.indexes import SUBMIT_KEY, Indexes

_KEY = records.pattern(rb"\n<any-change> ([^ \n]++)")
_DESTROYED = records.pattern(rb"\n<destroy> ([^ \n]++)")


class Departed(NamedTuple):
    """A job that has left the state, and that the log keeps as completed until ``history`` has it."""

    job: Ad
    end: int  # of the commit that completed it
    ads: list[Key]  # its own, and its cluster's if it was the last
    submit_key: Value | None


class CommittedState:
    """The committed state, and what a writer must know about it without looking at every ad.

    Whoever changes it, or reads it outside a transaction, holds ``lock``.
    """

    def __init__(
        self,
        state: State,
        settings: Settings,
        uid_domain: str | None = None,
        declared: Collection[Name] = (),
        lock: AbstractContextManager[Any] | None = None,
    ) -> None:
        self.state, self.numbering = state, settings.numbering
        self.uid_domain = (
            uid_domain or values.as_str(state.value(keys.HEADER, "UidDomain")) or settings.text("UID_DOMAIN")
        )
        self.declared, self.lock = declared, lock or threading.Lock()
        self.departed: dict[Key, Departed] = {}
        self.dependents = Dependents()
        self.dependents.update(state, state.only(state.cluster_keys()).keys_mentioning(dependencies.AFTER.encode()))
        self._indexes: Indexes | None = None
        self._building = threading.Lock()
        self._changed_meanwhile: set[Key] | None = None

    @cached_property
    def next_cluster(self) -> int:
        return cluster_counter.next_unused(self.state, self.numbering)

    @cached_property
    def cluster_sizes(self) -> Counter[Key]:
        return Counter(keys.clusters_of(self.state.job_keys()))

    def indexes(self) -> Indexes:
        """They are built when first needed, from a copy, so that commits go on meanwhile. Call it without the lock."""
        if self._indexes is None:
            with self._building:
                self._indexes = self._indexes or self._build_indexes()
        return self._indexes

    def departed_with(self, submit_key: Value) -> Ad | None:
        return next((one.job for one in self.departed.values() if one.submit_key == submit_key), None)

    def take_in(self, committed: Records) -> None:
        """What another process has committed."""
        state, text = self.state, b"\n" + committed
        changed = set(_KEY.findall(text))
        jobs = keys.jobs_among(changed)
        for key in filter(state.__contains__, jobs):
            self._resize(keys.cluster_of(key), -1)
        sizes = self.cluster_sizes  # counted before the change, if this is their first use
        state.apply(committed)
        sizes.update(keys.clusters_of(filter(state.__contains__, jobs)))
        if keys.HEADER in changed:
            self.next_cluster = cluster_counter.stored(state)
        for key in _DESTROYED.findall(text) if self.departed else ():
            self.departed.pop(key, None)
        self.note(changed, sorted(jobs, key=keys.numbers) if lifecycle.LEAVING.encode() in text else (), 0)

    def note(self, changed: set[Key], perhaps_leaving: Iterable[Key], end: int) -> None:
        """Call this after a commit has been applied."""
        for key in perhaps_leaving:
            if (
                key in self.state
                and (job := self.state.job(key)).status == codes.COMPLETED
                and job.own(lifecycle.LEAVING)
            ):
                changed.update(self._depart(job, end))
        self.dependents.update(self.state, changed)
        if self._changed_meanwhile is not None:
            self._changed_meanwhile |= changed
        elif self._indexes:
            self._indexes.update(changed, time.time())

    def _depart(self, job: Ad, end: int) -> list[Key]:
        cluster, ads = keys.cluster_of(job.key), [job.key]
        if not self._resize(cluster, -1):
            ads += spent_ads(cluster, self.state)
        self.state.apply(records.joined(map(records.destroy, ads)))
        self.departed[job.key] = Departed(job, end, ads, job.inherited(SUBMIT_KEY))
        return ads

    def _resize(self, cluster: Key, jobs: int) -> int:
        if size := self.cluster_sizes.pop(cluster, 0) + jobs:
            self.cluster_sizes[cluster] = size
        return size

    def _build_indexes(self) -> Indexes:
        with self.lock:
            copy, self._changed_meanwhile = State(self.state), set()
        try:
            built = Indexes(copy, self.declared)
            with self.lock:
                built.state = self.state
                built.update(self._changed_meanwhile, time.time())
                self._indexes, self._changed_meanwhile = built, None
        finally:
            self._changed_meanwhile = None
        return built


class PendingChanges(Overlay):
    def __init__(self, committed: CommittedState) -> None:
        super().__init__(committed.state)
        self.committed = committed
        self.leaving: list[Ad] = []  # the jobs that go to the history file
        self.departing: list[Key] = []  # those that will, after the commit
        self.claiming: dict[Key, float] = {}  # if that is all that it does: the jobs, with the ends of their leases
        self.claimed: list[Ad] = []  # those jobs, as the commit has left them
        self.new_dependents: Dependents | None = None
        self.next_cluster = 0  # if a cluster has been added
        self._growth: dict[Key, int] = {}
        self._departures: dict[Key, int] = {}  # by cluster

    def grow(self, cluster: Key, jobs: int) -> int:
        """Count jobs that join or leave a cluster. Returns how many it has now."""
        self._growth[cluster] = self._growth.get(cluster, 0) + jobs
        return self.committed.cluster_sizes[cluster] + self._growth[cluster]

    def free_cluster(self) -> int:
        """The number that the next submission gets."""
        return self.committed.numbering.free_from(self.next_cluster or self.committed.next_cluster, self)

    def depart(self, job: Key) -> None:
        self.departing.append(job)
        cluster = keys.cluster_of(job)
        self._departures[cluster] = self._departures.get(cluster, 0) + 1

    def staying_in(self, cluster: Key) -> int:
        return self.grow(cluster, 0) - self._departures.get(cluster, 0)

    def dependents_of(self, job: Key) -> list[Key]:
        if not (self.committed.dependents or self.new_dependents):
            return []
        return sorted(self.committed.dependents.of(job) | (self.new_dependents or Dependents()).of(job))

    def members(self, cluster: Ad) -> list[Ad]:
        number, size = keys.cluster_number(cluster.key), cluster.integer("TotalSubmitProcs") or 1
        return list(filter(None, (self.job(keys.make(number, proc)) for proc in range(size))))

    def commit(self, end: int = 0) -> None:
        """Make these changes part of the committed state. ``end`` is their place in the log."""
        for cluster, jobs in self._growth.items():
            self.committed._resize(cluster, jobs)
        if self.next_cluster:
            self.committed.next_cluster = self.next_cluster
        super().commit()
        for key, lease_end in self.claiming.items():
            self.committed.indexes().note_claim(key, lease_end)
            self.claimed.append(self.committed.state.job(key))
        if not self.claiming:
            self.committed.note(self.changed_keys(), self.departing, end)


def spent_ads(cluster: Key, present: State | Overlay) -> list[Key]:
    """What goes with a cluster's last job: nothing, if it is a factory that has more to make."""
    if (factory := factory_of(present.ad(cluster))) and factory.unfinished:
        return []
    return [key for key in (cluster, keys.of_private_ad(keys.cluster_number(cluster))) if key in present]
