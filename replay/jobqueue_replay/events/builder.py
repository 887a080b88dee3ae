"""Telling what transactions did to jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from jobqueue.classad.types import Name
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.log.records import Records
from jobqueue.model import codes, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.state import Observer, State
from jobqueue.model.table import JobTable
from jobqueue.text import to_text
from jobqueue_replay.events.event import ROUTINE_NAMES, Event, changed_values
from jobqueue_replay.sources.clock import Time

_RECORD = records.pattern(rb"\n(?:<set-or-delete> ([^ ]++) ([^ \n]++)|<new-or-destroy> ([^ \n]++))")
_as_name = lru_cache(maxsize=4096)(to_text)
_INTO: dict[int | None, str] = {
    codes.HELD: "held",
    codes.REMOVED: "removed",
    codes.COMPLETED: "completed",
    codes.SUSPENDED: "suspended",
}


class TrackingState(State, Observer):
    """A state that can name a cluster's jobs, and remembers the last form of what a commit destroyed."""

    def __init__(self, copy_of: State | None = None) -> None:
        super().__init__(copy_of)
        self._destroyed: dict[Key, Ad] = {}
        self._members: defaultdict[Key, set[Key]] | None = None

    def prepare(self, touched: Iterable[Key]) -> None:
        """These ads are about to be read and changed."""

    def apply_commit(self, committed: Records) -> None:
        self._destroyed.clear()
        self.apply(committed, self)

    def last_form(self, job: Key) -> Ad | None:
        """As it is now, or as it was when the last commit destroyed it."""
        if not self._destroyed:
            return self.job(job) if job in self else None
        own, cluster = self.ad(job) or self._destroyed.get(job), keys.cluster_of(job)
        return own.over(self.ad(cluster) or self._destroyed.get(cluster)) if own else None

    def jobs_of(self, cluster: Key) -> Collection[Key]:
        if self._members is None:
            self._members = defaultdict(set)
            for key in self.job_keys():
                self._members[keys.cluster_of(key)].add(key)
        return self._members.get(cluster, ())

    def joined(self, job: Key) -> None:
        if self._members is not None:
            self._members[keys.cluster_of(job)].add(job)

    def destroying(self, key: Key) -> None:
        if ad := self.ad(key):
            self._destroyed[key] = ad
        if self._members is not None and (members := self._members.get(cluster := keys.cluster_of(key))):
            members.discard(key)
            if not members:
                del self._members[cluster]


def build_events(state: TrackingState, committed: Records, position: Position, time: Time | None) -> list[Event]:
    """Apply one commit, and say what it did."""
    touched = _names_by_ad(committed)
    state.prepare(touched)
    for key, names in list(touched.items()):
        if keys.is_cluster(key) and key in state and (shared := [name for name in names if not is_routine(name)]):
            for job in sorted(state.jobs_of(key), key=keys.numbers):
                touched.setdefault(job, []).extend(shared)
    before = {key: state.job(key) if key in state else None for key in keys.jobs_among(touched)}
    state.apply_commit(committed)
    events = []
    for key, old in before.items():
        if (new := state.last_form(key)) is None:
            continue
        is_in_queue = key in state
        if old is None:
            events.append(Event("submitted", position, time, None, new, None))
            if is_in_queue:
                state.joined(key)
        elif names := list(dict.fromkeys(touched[key])):
            events.append(Event(_kind(old, new, names), position, time, old, new, names))
        if not is_in_queue:
            events.append(Event("left", position, time, new))
    return events


def _names_by_ad(committed: Records) -> dict[Key, list[Name]]:
    """Each ad that a commit names, with the attributes that it sets or deletes there."""
    touched: dict[Key, list[Name]] = {}
    for key, name, created_or_destroyed in _RECORD.findall(b"\n" + committed):
        if created_or_destroyed:
            touched.setdefault(created_or_destroyed, [])
        elif key in touched:
            touched[key].append(_as_name(name))
        else:
            touched[key] = [_as_name(name)]
    return touched


def compare(old: State, new: State, position: Position, time: Time | None, *, closely: bool) -> Iterator[Event]:
    """What a new generation changed. A compaction changes nothing; after a gap, look at every attribute."""
    before, after = (
        dict(zip(table.keys, table.integers("JobStatus")[0], strict=True)) for table in map(JobTable, (old, new))
    )
    for key in sorted(before.keys() | after.keys(), key=keys.numbers):
        if key not in after:
            yield Event("left", position, time, old.job(key))
        elif key not in before:
            yield Event("present", position, time, None, new.job(key), None)
        elif closely or before[key] != after[key]:
            was, now = old.job(key), new.job(key)
            if not was.has_same_records_as(now) and (names := list(changed_values(was, now))):
                yield Event(_kind(was, now, names), position, time, was, now, names)


@lru_cache(maxsize=4096)
def is_routine(name: Name) -> bool:
    return ROUTINE_NAMES.fullmatch(name.lower()) is not None


def _kind(old: Ad, new: Ad, names: list[Name]) -> str:
    lower = " ".join(names).lower().split(" ")  # one call for all names, since this runs for every event
    if "jobstatus" in lower and old.status != new.status:
        return _transition(old.status, new.status)
    if "remotehost" in lower and new.raw("RemoteHost") not in (None, old.raw("RemoteHost")):
        return "placed"
    others = [name for name in names if not is_routine(name)]
    # A running job's reports can hold any name, but always some of the usual ones too.
    is_report = len(others) < len(names) and new.status in (*codes.WITH_PROCESS, *codes.FINISHED)
    if lifecycle.LEASE_END in names:  # a worker's renewal
        others, is_report = [name for name in others if name != "JobLeaseDuration"], False
    if not others or is_report:
        return "updated"
    return "edited" if changed_values(old, new, others) else "updated"


def _transition(old: int | None, new: int | None) -> str:
    if new in _INTO:
        return _INTO[new]
    if new in codes.WITH_PROCESS:
        if old == codes.SUSPENDED:
            return "resumed"
        return "updated" if old in codes.WITH_PROCESS else "started"
    if old == codes.HELD:
        return "released"
    return "evicted" if old in codes.WITH_PROCESS else "updated"
