"""What the evidence shows: which jobs of a copy have moved on since it was made, and which it lacks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import cluster_counter, codes, kinds, lifecycle, review
from jobqueue.model.ad import Ad
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.review import Why
from jobqueue.model.state import State
from jobqueue_tools.safety import dags
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.evidence import Evidence, Since
from jobqueue_tools.safety.job_events import Shown, known_of, shown_by
from jobqueue_tools.users_files.event_logs import EventLog

# A user's log can say anything, and must not use up the queue's numbers.
_FARTHEST_CLUSTER = 10_000_000


@dataclass
class Findings:
    """Each job that has moved on has the evidence for that."""

    finished: dict[Key, str] = field(default_factory=dict)
    started: dict[Key, str] = field(default_factory=dict)
    held: dict[Key, str] = field(default_factory=dict)
    lost: dict[Key, str | None] = field(default_factory=dict)  # each with its owner's account, if that is known
    stayed: set[Key] = field(default_factory=set)  # a whole event log says so
    without_end: set[Key] = field(default_factory=set)  # runs of which it says that their schedd saw no end
    unseen_starts: dict[Key, int] = field(default_factory=dict)
    dags: dict[Key, str] = field(default_factory=dict)  # each with why it cannot go on

    @property
    def has_gone_on(self) -> bool:
        return bool(self.finished or self.started or self.held or self.lost)


def find(jobs: CopiedJobs, evidence: Evidence) -> Findings:
    found, later = Findings(), _Later(jobs.state)
    found.finished = {key: "the queue's later history has its end" for key in evidence.left if key in jobs.state}
    found.started = {key: "the queue's later log has its start" for key in evidence.started if key in jobs.state}
    if evidence.since is not Since.NOT_ASKED:  # or the queue lives on elsewhere, and has them
        found.lost = {key: owner for key, owner in evidence.submitted.items() if key not in jobs.state}
    if evidence.since.may_hold_news:
        _judge_by_event_logs(jobs, evidence, found)
        _drop_what_is_no_news(jobs, evidence, found)
        _judge_by_slots(jobs, evidence, later, found)
        # A DAG's manager starts again after any outage, so its nodes decide.
        for dag in dags.going_on(jobs, evidence):
            found.started.pop(dag.manager.key, None)
        made_again = gated_factories(jobs.state, evidence)
        for path, account in _logs_that_may_name_lost_jobs(jobs, evidence, found).items():
            for key in later.submitted_in(log := evidence.logs[path], evidence.copied_at):
                if keys.cluster_number(key) not in made_again or log.jobs[key].last != "submitted":
                    found.lost[key] = account
    elsewhere = evidence.left_behind | evidence.moved.keys()
    found.lost = {key: owner for key, owner in found.lost.items() if keys.cluster_number(key) not in elsewhere}
    if evidence.since is not Since.NOT_ASKED:
        moved_on = found.finished.keys() | found.started.keys() | found.lost.keys() | evidence.left
        for dag in dags.going_on(jobs, evidence):
            if not dags.has_whole_logs(dag, evidence):
                found.stayed.discard(dag.manager.key)
            if reason := dags.why_it_cannot_go_on(dag, jobs.state, evidence, moved_on):
                found.dags[dag.manager.key] = reason
    for faults in (dags.too_new_for_destination, dags.without_their_logs, dags.without_locks):
        found.dags = faults(jobs, evidence) | found.dags
    return found


def _drop_what_is_no_news(jobs: CopiedJobs, evidence: Evidence, found: Findings) -> None:
    """A job that waits for review in the copy may have been released since. Only what it did after that is news."""
    for key in jobs.under_review.difference(jobs.running.keys):
        why, counted = review.cause(job := jobs.state.job(key)), job.integer(review.UNSEEN_STARTS) or 0
        has_run_again = key in evidence.started or found.unseen_starts.get(key, 0) > counted
        if why is Why.MOVED or not has_run_again:
            found.started.pop(key, None)
        if why is Why.MOVED or (why is Why.FINISHED and not has_run_again):
            found.finished.pop(key, None)


def _judge_by_event_logs(jobs: CopiedJobs, evidence: Evidence, found: Findings) -> None:
    if not evidence.logs:
        return
    table = jobs.unfinished
    known, elsewhere = dict(zip(table.keys, known_of(table), strict=True)), set(kinds.running_elsewhere(table).keys)
    marks = zip(table.keys, *table.raw(review.WHY, "ReleaseReason"), strict=True)
    brought_back = {key for key, *values in marks if set(values) != {b"undefined"}}
    shown = dict[Key, tuple[Shown, str]]()
    for path in evidence.logs.keys() & jobs.event_logs.keys():
        log = evidence.logs[path]
        for key in jobs.event_logs[path].jobs:
            job = known[key]
            # A parallel job's events are all under its first id.
            logged_as = keys.make(keys.cluster_number(key), 0) if job.universe in kinds.PARALLEL_UNIVERSES else key
            if seen := log.jobs.get(logged_as):
                is_back = key in brought_back or (job.status == codes.HELD and seen.last == "aborted")
                one = shown_by(
                    seen, job, is_whole=log.is_whole, is_run_elsewhere=key in elsewhere, was_brought_back=is_back
                )
                shown[key] = max(shown.get(key, (one, path)), (one, path))
                if one > Shown.STAYED:
                    found.unseen_starts[key] = seen.starts - (job.starts or 0)
    by_kind = {Shown.FINISHED: found.finished, Shown.STARTED: found.started, Shown.HELD: found.held}
    for key, (one, path) in shown.items():
        if one in by_kind:
            by_kind[one][key] = f"see its event log, {path}"
        elif one is Shown.STAYED:
            found.stayed.add(key)
        elif one is Shown.NO_END:
            found.without_end.add(key)
    found.stayed -= jobs.claimed if found.stayed else set()


def gated_factories(state: State, evidence: Evidence) -> set[int]:
    """No job that one of these has made since can have started, so it can make them again."""
    unfinished = unfinished_factories(state) if evidence.gated else ()
    return {factory.cluster for factory in unfinished if factory.ad.integer("JobUniverse") in evidence.gated}


def _logs_that_may_name_lost_jobs(jobs: CopiedJobs, evidence: Evidence, found: Findings) -> dict[str, str | None]:
    logs = {path: writers.account for path, writers in jobs.event_logs.items()}
    for dag in jobs.dags:
        if dag.has_begun or dag.manager.key in found.started or dag.manager.key in found.finished:
            logs |= dict.fromkeys(evidence.logs_of(dag), dag.account)
    return {path: account for path, account in logs.items() if path in evidence.logs}


class _Later:
    """The ids that the copy has not given out."""

    def __init__(self, state: State) -> None:
        self._state, self._counter = state, cluster_counter.stored(state)
        self._highest = max(keys.cluster_numbers(state.cluster_keys()), default=0)
        self._made = {factory.cluster: factory.next_proc for factory in unfinished_factories(state)}

    def __contains__(self, key: Key) -> bool:
        cluster, proc = keys.numbers(key)
        is_new = self._counter <= cluster < self._counter + _FARTHEST_CLUSTER
        return key not in self._state and (is_new or proc >= self._made.get(cluster, proc + 1))

    def submitted_in(self, log: EventLog, copied_at: float) -> Iterator[Key]:
        """Other schedds, or an earlier queue, may have written there too. Ours wrote after its last known job."""
        if not (others := [key for key in log.jobs if key not in self._state]):
            return
        ours = (seen for key, seen in log.jobs.items() if key in self._state and not seen.is_mixed)
        last = max(ours, key=lambda seen: seen.order, default=None)
        for key in others:
            seen = log.jobs[key]
            if seen.submitted is None or (
                last and (seen.order < last.order or (last.order and seen.host != last.host))
            ):
                continue
            # Without a job of ours to go by, a day allows for any clock and zone.
            is_recent = (last and last.order) or seen.submitted >= copied_at - 86400
            # A schedd commits a cluster's number before its jobs.
            is_numbered = not seen.has_ended and keys.cluster_number(key) == self._counter - 1 > self._highest
            if is_recent and (key in self or (is_numbered and seen.submitted >= copied_at - 120)):
                yield key


def _judge_by_slots(jobs: CopiedJobs, evidence: Evidence, later: _Later, found: Findings) -> None:
    if not evidence.slots:
        return
    table = jobs.unfinished
    ours = {name: key for name, key in zip(table.strings("GlobalJobId")[0], table.keys, strict=True) if name}
    schedds, on_slots = {name.partition("#")[0] for name in ours}, defaultdict[Key, set[str]](set)
    for slot in (slot for slot in evidence.slots if slot.job.count("#") == 2):
        schedd, job_id, _ = slot.job.split("#")
        if slot.job in ours:
            on_slots[ours[slot.job]].add(slot.name)
        elif schedd in schedds and keys.is_id(job_id) and keys.of_job(job_id) in later:
            found.lost.setdefault(keys.of_job(job_id))
    # By machine, since a job that has a part of a slot can be recorded under the whole one.
    hosts = zip(jobs.running.keys, *jobs.running.strings("RemoteHost"), strict=True)
    machines = {key: (host or "").rpartition("@")[2] for key, host in hosts}
    for key, names in on_slots.items():
        is_where_it_was = any(name.rpartition("@")[2] == machines.get(key) for name in names)
        if not is_where_it_was and not _outwaits_its_process(jobs.state.job(key), evidence.now):
            found.started[key] = f"the collector shows it on {min(names)}"


def _outwaits_its_process(job: Ad, now: float) -> bool:
    """Then the copy knows of the process that runs on there."""
    return lifecycle.not_before(job) > now and not job.raw("RemoteHost")
