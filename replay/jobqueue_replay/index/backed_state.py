"""The indexed state, of which only the ads that are needed are in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model import stored
from jobqueue.model.state import State
from jobqueue_replay.events.builder import TrackingState
from jobqueue_replay.events.event import changed_values
from jobqueue_replay.index.tables import Tables

_KEY = records.pattern(rb"\n<any-change> (\d{1,11}\.-?\d{1,10})\b")


class IndexBackedState(TrackingState):
    def __init__(self, tables: Tables) -> None:
        super().__init__()
        self._tables = tables
        self._asked, self._touched = set[Key](), set[Key]()
        self._indexed = State()  # the clusters' ads, as the index has them
        self._indexed_jobs: dict[Key, list[Key]] = {}

    def read_ahead(self, log: LogFile, start: int) -> None:
        """Ask a server for many ads at once. Whatever this misses is fetched when it is needed."""
        named = {key for block in log.blocks(start, log.size) for key in _KEY.findall(b"\n" + block)}
        self._load(named)
        self._look_up_jobs([key for key in keys.clusters_among(named) if key not in self])

    def prepare(self, touched: Iterable[Key]) -> None:
        self._touched.update(wanted := set(touched))
        self._load(wanted)

    def apply_in_bulk(self, committed: Records) -> None:
        self.prepare(_KEY.findall(b"\n" + committed))
        super().apply_in_bulk(committed)

    def jobs_of(self, cluster: Key) -> Collection[Key]:
        self._look_up_jobs([cluster])
        self._load(jobs := self._indexed_jobs[cluster])
        for key in filter(self.__contains__, jobs):
            self.joined(key)
        return super().jobs_of(cluster)

    def changed(self) -> set[Key]:
        """The ads whose rows may differ now. A job's row has values of its cluster's."""
        for cluster in keys.clusters_among(self._touched):
            names = changed_values(self._indexed.ad(cluster), self.ad(cluster))
            # A factory counts in its cluster's ad with every job that it makes.
            if not all(name.lower().startswith("jobmaterialize") for name in names):
                self._touched.update(self.jobs_of(cluster))
        return self._touched

    def _look_up_jobs(self, clusters: list[Key]) -> None:
        if new := {cluster for cluster in clusters if cluster not in self._indexed_jobs}:
            found = defaultdict(list)
            for job in self._tables.jobs_of(keys.cluster_numbers(new)):
                found[keys.cluster_of(job)].append(job)
            self._indexed_jobs.update((cluster, found[cluster]) for cluster in new)

    def _load(self, wanted: Collection[Key]) -> None:
        if new := keys.with_clusters(wanted) - self._asked:
            self._asked |= new
            stored.load_into(self, ads := list(self._tables.ads(new)))
            stored.load_into(self._indexed, (ad for ad in ads if keys.is_cluster(ad[0])))
