"""Telling what transactions did to jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from jobqueue.log import keys, records
from jobqueue.log.position import Position
from jobqueue.model import codes
from jobqueue.model.job import JobAd
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue_replay.events.event import BOOKKEEPING, Event, changed_values
from jobqueue_replay.sources.clock import Time

_RECORD = records.pattern(rb"\n(?:<set-or-delete> ([^ ]++) ([^ \n]++)|<new-or-destroy> ([^ \n]++))")
_INTO: dict[int | None, str] = {
    codes.HELD: "held",
    codes.REMOVED: "removed",
    codes.COMPLETED: "completed",
    codes.SUSPENDED: "suspended",
}


class TrackingState(State):
    """A state that can name a cluster's jobs, and remembers the last form of what a transaction destroyed."""

    def __init__(self, initial: dict[bytes, bytes] | None = None) -> None:
        super().__init__(initial)
        self.destroyed: dict[bytes, bytes] = {}
        self._members: defaultdict[bytes, set[bytes]] | None = None

    def prepare(self, touched: Iterable[bytes]) -> None:
        """These ads are about to be read and changed."""

    def jobs_of(self, cluster: bytes) -> Collection[bytes]:
        if self._members is None:
            self._members = defaultdict(set)
            for key in self.job_keys():
                self._members[keys.cluster_of(key)].add(key)
        return self._members.get(cluster, ())

    def joined(self, job: bytes) -> None:
        if self._members is not None:
            self._members[keys.cluster_of(job)].add(job)

    def destroy(self, key: bytes) -> None:
        if key in self.ads:
            self.destroyed[key] = self.ads[key]
        if self._members is not None and (members := self._members.get(cluster := keys.cluster_of(key))):
            members.discard(key)
            if not members:
                del self._members[cluster]
        super().destroy(key)


def build_events(state: TrackingState, committed: bytes, position: Position, time: Time | None) -> list[Event]:
    """Apply one commit, and say what it did."""
    touched: dict[bytes, list[bytes]] = {}
    for key, name, whole in _RECORD.findall(b"\n" + committed):
        if whole:
            touched.setdefault(whole, [])
        elif key in touched:
            touched[key].append(name)
        else:
            touched[key] = [name]
    state.prepare(touched)
    for key, names in list(touched.items()):
        if keys.is_cluster(key) and key in state.ads and (shared := [n for n in names if not _is_bookkeeping(n)]):
            for job in sorted(state.jobs_of(key), key=keys.numbers):
                touched.setdefault(job, []).extend(shared)
    table = state.ads
    before = {key: JobAd.of(state, key) if key in table else None for key in touched if keys.is_job(key)}
    state.destroyed.clear()
    state.apply(committed)
    events = []
    for key, old in before.items():
        own, cluster = table.get(key) or state.destroyed.get(key), keys.cluster_of(key)
        if own is None:
            continue
        new = JobAd(key, own, table.get(cluster) or state.destroyed.get(cluster, b""))
        if old is None:
            events.append(Event("submitted", position, time, None, new, None))
            if key in table:
                state.joined(key)
        elif names := list(dict.fromkeys(touched[key])):
            events.append(Event(_kind(old, new, names), position, time, old, new, names))
        if key not in table:
            events.append(Event("left", position, time, new))
    return events


def compare(old: State, new: State, position: Position, time: Time | None, *, closely: bool) -> Iterator[Event]:
    """What a new generation changed. A compaction changes nothing; after a gap, look at every attribute."""
    before, after = (
        dict(zip(table.keys, table.integers(b"jobstatus")[0], strict=True)) for table in map(JobTable, (old, new))
    )
    for key in sorted(before.keys() | after.keys(), key=keys.numbers):
        if key not in after:
            yield Event("left", position, time, JobAd.of(old, key))
        elif key not in before:
            yield Event("present", position, time, None, JobAd.of(new, key), None)
        elif closely or before[key] != after[key]:
            was, now = JobAd.of(old, key), JobAd.of(new, key)
            if (was.own, was.cluster) != (now.own, now.cluster) and (names := list(changed_values(was, now))):
                yield Event(_kind(was, now, names), position, time, was, now, names)


@lru_cache(maxsize=4096)
def _is_bookkeeping(name: bytes) -> bool:
    return BOOKKEEPING.fullmatch(name.lower()) is not None


def _kind(old: JobAd, new: JobAd, names: list[bytes]) -> str:
    lower = b" %s " % b" ".join(names).lower()
    if b" jobstatus " in lower and old.status != new.status:
        return _transition(old.status, new.status)
    if b" remotehost " in lower and new.raw(b"remotehost") not in (None, old.raw(b"remotehost")):
        return "placed"
    others = [name for name in names if not _is_bookkeeping(name)]
    # A running job's reports can hold any name, but always some of the usual ones too.
    if not others or (len(others) < len(names) and new.status in (*codes.WITH_PROCESS, *codes.FINISHED)):
        return "updated"
    return "edited" if changed_values(old, new, others) else "updated"


def _transition(old: int | None, new: int | None) -> str:
    if new in _INTO:
        return _INTO[new]
    if new in codes.WITH_PROCESS:
        return "resumed" if old == codes.SUSPENDED else "updated" if old in codes.WITH_PROCESS else "started"
    return "released" if old == codes.HELD else "evicted" if old in codes.WITH_PROCESS else "updated"
