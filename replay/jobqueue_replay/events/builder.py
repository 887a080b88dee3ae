"""Telling what transactions did to jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from jobqueue.classad.types import Name
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.log.records import Records
from jobqueue.log.scanner import Commit
from jobqueue.memo import Memo
from jobqueue.model import codes, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.state import Observer, State
from jobqueue.model.table import JobTable
from jobqueue.text import in_any_case, to_text
from jobqueue_replay.events.event import KINDS, ROUTINE_NAMES, Event, changed_values
from jobqueue_replay.sources.clock import Time

_RECORD = records.pattern(rb"\n(?:<set-or-delete> ([^ ]++) ([^ \n]++)|<new-or-destroy> ([^ \n]++))")
_ONE_JOB = rb"([1-9]\d*+\.\d++)"
_OF_ONE_JOB = records.pattern(
    rb"(?:<begin> \n)?<set-or-delete> %s .*+\n(?:<set-or-delete> \1 .*+\n)*+(?:<commit> .*+\n)?" % _ONE_JOB
)
_ONE_JOB_LEAVES = records.pattern(rb"(?:<begin> \n)?<destroy> %s\n(?:<commit> .*+\n)?" % _ONE_JOB)
_COMES_OR_GOES = records.pattern(rb"\n<new-or-destroy> ")
_OF_STATUS = records.pattern(rb"\n(?:<set-or-delete> [^ ]++ %s\b|<new-or-destroy> ).*+" % in_any_case(b"JobStatus"))
CHANGED_NAME = records.pattern(rb"\n<set-or-delete> [^ ]++ ([^ \n]++)")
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

    def what_counts(self, committed: Records) -> Records:
        """The part of some records that is to be applied."""
        return committed

    def apply_commit(self, committed: Records) -> None:
        self._destroyed.clear()
        self.apply(committed, self)

    def apply_in_bulk(self, committed: Records) -> None:
        """Commits of which no event is made."""
        self.apply(self.what_counts(committed))
        if self._members is not None and _COMES_OR_GOES.search(b"\n" + committed):
            self._members = None

    def last_form(self, job: Key) -> Ad | None:
        """The ad as it is now, or as it was when the last commit destroyed it."""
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


class StatusState(TrackingState):
    """It is given only the records of statuses, which makes it small and quick."""

    def what_counts(self, committed: Records) -> Records:
        return Records(b"".join([*_OF_STATUS.findall(b"\n" + committed), b"\n"])[1:])


class Change(NamedTuple):
    """What the names alone tell of the attributes that a commit changes in one ad."""

    names: list[Name]
    has_status: bool
    has_host: bool
    notable: list[Name]  # those that are not routine
    may_be_report: bool  # a running job's reports can hold any name, but always some of the usual ones too
    kinds: frozenset[str]  # of which its event can be

    @classmethod
    def of(cls, given: Iterable[Name]) -> "Change":
        names = list(dict.fromkeys(given))
        lower, notable = {name.lower() for name in names}, [name for name in names if not is_routine(name)]
        may_be_report = len(notable) < len(names)
        if lifecycle.LEASE_END in names:  # a worker's renewal
            notable, may_be_report = [name for name in notable if name != "JobLeaseDuration"], False
        has_status, has_host = "jobstatus" in lower, "remotehost" in lower
        kinds = set(KINDS) if has_status else {"updated"}
        if has_host:
            kinds.add("placed")
        if notable:
            kinds.add("edited")
        return cls(names, has_status, has_host, notable, may_be_report, frozenset(kinds))


_CHANGES = Memo[tuple[bytes, ...], Change](lambda names: Change.of(map(to_text, names)), most=1024)


def build_events(
    state: TrackingState, commit: Commit, log: LogFile, time: Time | None, kinds: frozenset[str]
) -> list[Event]:
    """Apply one commit, and say what it did. Events that cannot be of these ``kinds`` may be left out."""
    committed = state.what_counts(commit.records)
    # Most commits only change some attributes of one job.
    if one := _OF_ONE_JOB.fullmatch(committed):
        change, key = _CHANGES[tuple(CHANGED_NAME.findall(b"\n" + committed))], Key(one[1])
        state.prepare((key,))
        if change.kinds.isdisjoint(kinds) or key not in state:
            state.apply(committed)
            return []
        was, now = state.around(key, committed)
        return [Event(_kind(was, now, change), log.position(commit.end), time, was, now, change.names)]
    if one := _ONE_JOB_LEAVES.fullmatch(committed):
        state.prepare((key := Key(one[1]),))
        left = [Event("left", log.position(commit.end), time, state.job(key))] if key in state else []
        state.apply_commit(committed)
        return left
    touched, position = _names_by_ad(committed), log.position(commit.end)
    state.prepare(touched)
    for key in keys.clusters_among(touched):
        shared = tuple(name for name in touched[key] if not is_routine(to_text(name))) if key in state else ()
        if shared and not _CHANGES[shared].kinds.isdisjoint(kinds):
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
        elif names := touched[key]:
            change = _CHANGES[tuple(names)]
            events.append(Event(_kind(old, new, change), position, time, old, new, change.names))
        if not is_in_queue:
            events.append(Event("left", position, time, new))
    return events


def _names_by_ad(committed: Records) -> dict[Key, list[bytes]]:
    """Each ad that a commit names, with the attributes that it sets or deletes there."""
    touched: dict[Key, list[bytes]] = {}
    for key, name, created_or_destroyed in _RECORD.findall(b"\n" + committed):
        if created_or_destroyed:
            touched.setdefault(created_or_destroyed, [])
        elif key in touched:
            touched[key].append(name)
        else:
            touched[key] = [name]
    return touched


def compare(old: State, new: State, position: Position, time: Time | None, *, closely: bool) -> Iterator[Event]:
    """What a new generation changed. A compaction changes nothing; after a gap, look at every attribute."""
    had, has = old.job_keys(), new.job_keys()
    both = [key for key in has if key in old] if had else []
    statuses = (JobTable(state, both).integers("JobStatus")[0] for state in (old, new))
    moved = set(both) if closely else {key for key, one, other in zip(both, *statuses, strict=True) if one != other}
    gone, come = [key for key in had if key not in new], [key for key in has if key not in old] if had else has
    for key in sorted([*gone, *come, *moved], key=keys.numbers):
        if key not in new:
            yield Event("left", position, time, old.job(key))
        elif key not in old:
            yield Event("present", position, time, None, new.job(key), None)
        else:
            was, now = old.job(key), new.job(key)
            if not was.has_same_records_as(now) and (names := list(changed_values(was, now))):
                yield Event(_kind(was, now, Change.of(names)), position, time, was, now, names)


def is_routine(name: Name) -> bool:
    return ROUTINE_NAMES.fullmatch(name.lower()) is not None


def _kind(old: Ad, new: Ad, change: Change) -> str:
    if change.has_status and old.status != new.status:
        return _transition(old.status, new.status)
    if change.has_host and (host := new.raw("RemoteHost")) and host != old.raw("RemoteHost"):
        return "placed"
    if not change.notable or (change.may_be_report and new.status in (*codes.WITH_PROCESS, *codes.FINISHED)):
        return "updated"
    return "edited" if changed_values(old, new, change.notable) else "updated"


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
