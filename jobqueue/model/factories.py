"""Late-materialization factories: clusters that have jobs which are not yet in the queue."""

from typing import NamedTuple

from jobqueue.log import keys
from jobqueue.model import codes
from jobqueue.model.job import JobAd
from jobqueue.model.state import State


class Factory(NamedTuple):
    cluster: int
    owner: str | None
    next_proc: int
    remaining: int | None  # None until the schedd has counted them
    paused: bool
    digest: str | None
    items: str | None

    @property
    def unfinished(self) -> bool:
        return self.remaining != 0


def factory_of(key: bytes, cluster_ad: bytes) -> Factory | None:
    if b"\njobmaterializedigestfile " not in cluster_ad.lower():
        return None
    ad = JobAd(key, cluster_ad, b"")
    if (digest := ad.string(b"jobmaterializedigestfile")) is None:
        return None
    total, next_proc = ad.integer(b"totalsubmitprocs"), ad.integer(b"jobmaterializenextprocid") or 0
    pause = ad.integer(b"jobmaterializepaused")
    remaining = 0 if pause == codes.FACTORY_REMOVED else None if total is None else max(total - next_proc, 0)
    items = ad.string(b"jobmaterializeitemsfile")
    return Factory(keys.numbers(key)[0], ad.string(b"owner"), next_proc, remaining, bool(pause), digest, items)


def factories(state: State) -> list[Factory]:
    return sorted(filter(None, (factory_of(key, state.ads[key]) for key in state.cluster_keys())))
