"""Late-materialization factories: clusters that have jobs which are not yet in the queue."""

from typing import NamedTuple

from jobqueue.log import keys
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.state import State


class Factory(NamedTuple):
    cluster: int
    owner: str | None
    next_proc: int
    unmade: int | None  # None until the schedd has counted them
    paused: bool
    removed: bool
    digest: str
    items: str | None
    ad: Ad

    @property
    def remaining(self) -> int | None:
        """The jobs that are still to come."""
        return 0 if self.removed else self.unmade

    @property
    def unfinished(self) -> bool:
        return self.remaining != 0

    @property
    def is_making_jobs(self) -> bool:
        return self.unfinished and not self.paused


def factory_of(cluster: Ad | None) -> Factory | None:
    if cluster is None or not cluster.raw("JobMaterializeDigestFile"):
        return None
    if (digest := cluster.string("JobMaterializeDigestFile")) is None:
        return None
    total, next_proc = cluster.integer("TotalSubmitProcs"), cluster.integer("JobMaterializeNextProcId") or 0
    pause = cluster.integer("JobMaterializePaused")
    return Factory(
        cluster=keys.cluster_number(cluster.key),
        owner=cluster.string("Owner"),
        next_proc=next_proc,
        unmade=None if total is None else max(total - next_proc, 0),
        paused=bool(pause),
        removed=pause == codes.FACTORY_REMOVED,
        digest=digest,
        items=cluster.string("JobMaterializeItemsFile"),
        ad=cluster,
    )


def factories(state: State) -> list[Factory]:
    clusters = state.keys_setting("JobMaterializeDigestFile", state.cluster_keys())
    return sorted(filter(None, map(factory_of, map(state.ad, clusters))))


def unfinished_factories(state: State) -> list[Factory]:
    return [factory for factory in factories(state) if factory.unfinished]
