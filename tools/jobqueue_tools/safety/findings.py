"""What the evidence shows: which jobs of a copy have moved on since it was made, and which it lacks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import cluster_counter, codes, kinds
from jobqueue.model.ad import Ad
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue_tools.safety import dags
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.evidence import CLOCK_SLACK, Evidence, Since
from jobqueue_tools.safety.witnesses import Seen, Slot

_ZONE_STEP, _ZONE_SLACK = 900, 86400
_COLLECTOR_SLACK = 600  # a slot's ad can be this old
# A user's log can say anything, and must not use up the queue's numbers.
_FARTHEST_CLUSTER = 10_000_000


@dataclass
class Findings:
    finished: set[Key] = field(default_factory=set)
    started: set[Key] = field(default_factory=set)  # they have a process that the copy does not know of
    held: set[Key] = field(default_factory=set)
    evicted: set[Key] = field(default_factory=set)  # they are waiting again, after a run that the copy does not know of
    lost: set[Key] = field(default_factory=set)
    factories: set[int] = field(default_factory=set)  # they may have gone on
    dags: dict[Key, str] = field(default_factory=dict)  # each with why it cannot go on
    unverified: set[Key] = field(default_factory=set)  # nothing tells what became of them


def find(jobs: CopiedJobs, evidence: Evidence) -> Findings:
    found = Findings()
    if evidence.since in (Since.RECORDED, Since.UNKNOWN):
        later = _Later(jobs.state)
        _judge_by_event_logs(jobs, evidence, later, found)
        if evidence.slots is not None:
            _judge_by_slots(jobs.unfinished, evidence.slots, later, evidence.now, found)
        found.started -= found.finished
        # A factory makes a job when another starts or leaves, and the new one may write to a log of its own.
        gone_on = keys.cluster_numbers(found.started | found.finished | found.evicted)
        found.factories = {one.cluster for one in unfinished_factories(jobs.state) if one.cluster in gone_on}
    if evidence.since is not Since.NOT_ASKED:
        moved_on = found.finished | found.started | found.lost | evidence.left
        for dag in dags.going_on(jobs, evidence):
            if not dag.nodes and not dag.logs <= evidence.logs.keys():
                found.unverified.add(dag.manager.key)  # it may keep its log under another name
            elif reason := dags.why_it_cannot_go_on(dag, jobs.state, evidence, moved_on):
                found.dags[dag.manager.key] = reason
    found.dags = dags.too_new_for_destination(jobs, evidence) | found.dags
    return found


def _judge_by_event_logs(jobs: CopiedJobs, evidence: Evidence, later: "_Later", found: Findings) -> None:
    told = {key for path in evidence.quiet_logs for key in jobs.event_logs[path].jobs}
    named = evidence.logs.keys() & jobs.event_logs.keys()
    for path in named:
        seen = evidence.logs[path]
        judged = {
            key for key in seen.keys() & jobs.event_logs[path].jobs if _judge(jobs.state.job(key), seen[key], found)
        }
        told |= judged if path in evidence.whole_logs else set()
    found.unverified = set(jobs.unfinished.without_status(codes.HELD).keys) - told
    found.started -= {dag.manager.key for dag in dags.going_on(jobs, evidence)}  # their nodes decide
    gone_on = found.started | found.finished
    named |= {path for dag in jobs.dags if dag.has_begun or dag.manager.key in gone_on for path in dag.logs}
    for path in named & evidence.logs.keys():
        found.lost.update(
            key for key, one in evidence.logs[path].items() if later.was_submitted(key, one, evidence.copied_at)
        )


def _judge(job: Ad, seen: Seen, found: Findings) -> bool:
    """Returns False if the events may be another job's."""
    if seen.is_mixed or (shift := _zone_shift(job, seen)) is None:
        return False
    is_later = seen.time - shift >= (job.integer("EnteredCurrentStatus") or 0)
    # Without the submission, the log's zone is not known, and counts must back the times up.
    counted_starts = 0 if seen.submitted else seen.starts
    has_process = kinds.has_process(job.status, job.integer("CurrentHosts"))
    if not has_process and seen.last != "started" and is_later and seen.starts > (job.integer("NumJobStarts") or 0):
        found.evicted.add(job.key)
    if seen.last == "ended":
        was_brought_back = not is_later and (job.status == codes.HELD or job.raw("ReleaseReason"))
        if not was_brought_back:
            found.finished.add(job.key)
    elif seen.last == "held" and is_later and job.status != codes.HELD:
        found.held.add(job.key)
    elif seen.last == "started" and not kinds.is_run_elsewhere(job):
        if has_process and job.integer("JobUniverse") == codes.SCHEDULER:
            pass  # it ended with its schedd, and starts again in any case
        elif has_process:
            began = job.integer("JobCurrentStartDate")
            if (began and seen.stopped - shift > began) or counted_starts > (
                job.integer("JobRunCount") or counted_starts
            ):
                found.started.add(job.key)
        elif is_later or counted_starts > (job.integer("NumJobStarts") or 0):
            found.started.add(job.key)
    return True


def _zone_shift(job: Ad, seen: Seen) -> int | None:
    """How far the log's times are ahead, by the submission. None if no zone explains that."""
    if not seen.submitted or not (submitted := job.integer("JobMaterializeDate") or job.integer("QDate")):
        return 0
    shift = round((seen.submitted - submitted) / _ZONE_STEP) * _ZONE_STEP
    return shift if abs(shift) < _ZONE_SLACK and abs(seen.submitted - submitted - shift) <= CLOCK_SLACK else None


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

    def was_submitted(self, key: Key, seen: Seen, copied: float) -> bool:
        if seen.submitted is None or key in self._state:
            return False
        if key in self:
            return seen.submitted >= copied - _ZONE_SLACK
        # A schedd commits a cluster's number before its jobs.
        is_numbered = self._highest < keys.cluster_number(key) < self._counter
        return is_numbered and seen.last != "ended" and seen.submitted >= copied - CLOCK_SLACK


def _judge_by_slots(table: JobTable, slots: Sequence[Slot], later: _Later, now: float, found: Findings) -> None:
    ours = {name: key for name, key in zip(table.strings("GlobalJobId")[0], table.keys, strict=True) if name}
    schedds, on_slots = {name.partition("#")[0] for name in ours}, defaultdict[Key, set[str]](set)
    for slot in (slot for slot in slots if slot.job.count("#") == 2):
        schedd, job_id, _ = slot.job.split("#")
        if slot.job in ours:
            on_slots[ours[slot.job]].add(slot.name)
        elif schedd in schedds and keys.is_id(job_id) and keys.of_job(job_id) in later:
            found.lost.add(keys.of_job(job_id))
    running, machines = kinds.with_process_here(table), {slot.machine for slot in slots}
    found.started |= on_slots.keys() - set(running.keys)
    for job in running:
        # By machine, since a job that has a part of a slot can be recorded under the whole one.
        machine = (job.string("RemoteHost") or "").rpartition("@")[2]
        would_show = machine in machines and now - (job.integer("JobCurrentStartDate") or now) > _COLLECTOR_SLACK
        if job.key in on_slots:
            found.unverified.discard(job.key)
            if not any(name.rpartition("@")[2] == machine for name in on_slots[job.key]):
                found.started.add(job.key)
        elif job.key in found.unverified and would_show:
            found.finished.add(job.key)  # or it was evicted; only its owner can tell
    found.unverified -= found.started | found.finished
