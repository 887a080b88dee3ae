"""Which jobs of a copy have moved on since it was made, and which it lacks."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import cluster_counter, codes, kinds
from jobqueue.model.ad import Ad
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.job_files import may_be_a_directory
from jobqueue_tools.safety.witnesses import Seen, Slot, read_event_logs

_CLOCK_SLACK = 120  # between this host, the lost one and a file server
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


@dataclass
class _Dag:
    job: Ad
    nodes: list[Key]
    logs: set[str]
    is_guessed: bool  # no node is there to name its log


def find(state: State, copied: float, now: float, slots: list[Slot] | None, left: set[Key]) -> Findings:
    """``left`` are the jobs that are known in another way to have finished or left."""
    table, found, later = JobTable(state).without_status(*codes.FINISHED), Findings(), _Later(state)
    jobs_of, owners = _event_logs(table)
    dags = list(_dags(table))
    is_quiet = {path: _is_quiet_since(path, copied - _CLOCK_SLACK) for path in owners}
    changed = {path: owners[path] for path, quiet in is_quiet.items() if quiet is False}
    logs, whole = read_event_logs(changed | _nodes_logs(dags, state))
    told = {key for path, jobs in jobs_of.items() if is_quiet[path] for key in jobs}
    for path, seen in logs.items():
        judged = {key for key in seen.keys() & jobs_of.get(path, ()) if _judge(state.job(key), seen[key], found)}
        told |= judged if path in whole else set()
        found.lost.update(key for key, one in seen.items() if later.was_submitted(key, one, copied))
    found.started -= {dag.job.key for dag in dags}  # their nodes decide
    for seen in read_event_logs(_logs_of_dags_begun(found.started | found.finished, state))[0].values():
        found.lost.update(key for key, one in seen.items() if later.was_submitted(key, one, copied))
    found.unverified = set(table.without_status(codes.HELD).keys) - told
    if slots is not None:
        _judge_by_slots(table, slots, later, now, found)
    found.started -= found.finished
    # A factory makes a job when another starts or leaves, and the new one may write to a log of its own.
    gone_on = keys.cluster_numbers(found.started | found.finished | found.evicted)
    found.factories = {factory.cluster for factory in unfinished_factories(state) if factory.cluster in gone_on}
    _judge_dags(dags, state, logs, left, found)
    return found


def find_stale_dags(state: State) -> Findings:
    """For a copy after which nothing has happened."""
    dags, found = _unfinished_dags(state), Findings()
    _judge_dags(dags, state, read_event_logs(_nodes_logs(dags, state))[0], set(), found)
    return found


def find_dags_with_ads_as_notes(state: State) -> dict[Key, str]:
    """Each with its nodes' log. An older DAGMan does not know its nodes in such a log, and runs them all again."""
    dags = _unfinished_dags(state)
    logs = read_event_logs(_nodes_logs(dags, state))[0]
    new = {path for path, seen in logs.items() if any(one.has_ad_as_notes for one in seen.values())}
    return {dag.job.key: min(dag.logs & new) for dag in dags if dag.logs & new}


def _unfinished_dags(state: State) -> list[_Dag]:
    table = JobTable(state)
    table.raw("JobStatus", "JobUniverse", "DAGManJobId")  # one pass over the ads
    return list(_dags(table.without_status(*codes.FINISHED)))


def _nodes_logs(dags: list[_Dag], state: State) -> dict[str, str | None]:
    accounts = JobAccounts(state)
    return {path: accounts.of(dag.job) for dag in dags for path in dag.logs}


def _logs_of_dags_begun(jobs: set[Key], state: State) -> dict[str, str | None]:
    """The copy has no node that names them."""
    accounts, managers = JobAccounts(state), map(state.job, jobs)
    return {path: accounts.of(job) for job in managers if kinds.is_dag(job) for path in kinds.default_nodes_logs(job)}


def _judge_dags(
    dags: list[_Dag], state: State, logs: dict[str, dict[Key, Seen]], left: set[Key], found: Findings
) -> None:
    moved_on = left | found.finished | found.started | found.lost
    for dag in dags:
        if dag.is_guessed and not dag.logs <= logs.keys():
            found.unverified.add(dag.job.key)  # it may keep its log under another name
        elif reason := _why_it_cannot_go_on(dag, state, logs, moved_on):
            found.dags[dag.job.key] = reason


def _event_logs(table: JobTable) -> tuple[dict[str, list[Key]], dict[str, str | None]]:
    """The jobs that write to each, and the account that it belongs to."""
    jobs_of, owners, accounts = defaultdict[str, list[Key]](list), {}, JobAccounts(table.state)
    columns = table.strings("Iwd", "User", "Owner", "UserLog", "DAGManNodesLog")
    for key, directory, user, owner, *names in zip(table.keys, *columns, strict=True):
        for name in names:
            if name and name != os.devnull:
                path = name if name[0] == "/" else f"{directory}/{name}"
                if layout.sandbox_in(path):
                    continue  # it is part of the copy, and knows no more than that
                jobs_of[path].append(key)
                if path not in owners:
                    owners[path] = accounts.named(user, owner)
    return jobs_of, owners


def _is_quiet_since(path: str, time: float) -> bool | None:
    """None if it is not there."""
    try:
        return os.stat(path).st_mtime < time
    except PermissionError:
        return False  # its owner may be able to look
    except (OSError, ValueError):
        return None


def _judge(job: Ad, seen: Seen, found: Findings) -> bool:
    """False if the events may be another job's."""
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
    return shift if abs(shift) < _ZONE_SLACK and abs(seen.submitted - submitted - shift) <= _CLOCK_SLACK else None


class _Later:
    """Which ids the copy has not given out."""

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
        return is_numbered and seen.last != "ended" and seen.submitted >= copied - _CLOCK_SLACK


def _judge_by_slots(table: JobTable, slots: list[Slot], later: _Later, now: float, found: Findings) -> None:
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


def _dags(table: JobTable) -> Iterator[_Dag]:
    """Those that have begun, and whose folder is here. Without that, DAGMan does not start."""
    local = kinds.of_scheduler_universe(table)
    if not (managers := [job for job in local if kinds.is_dag(job)]):
        return
    nodes = defaultdict[int | None, list[Ad]](list)
    for node in table.having("DAGManJobId"):
        nodes[node.integer("DAGManJobId")].append(node)
    for job in managers:
        own = nodes[keys.cluster_number(job.key)]
        logs = set(filter(None, (node.string("DAGManNodesLog") for node in own)))
        if not own and job.integer("JobCurrentStartDate"):
            logs = set(kinds.default_nodes_logs(job))
        if logs and may_be_a_directory(job.string("Iwd") or ""):
            yield _Dag(job, [node.key for node in own], logs, not own)


def _why_it_cannot_go_on(dag: _Dag, state: State, logs: dict[str, dict[Key, Seen]], moved_on: set[Key]) -> str | None:
    """DAGMan picks its nodes up from their log, and goes wrong wherever that and the queue disagree."""
    if unread := sorted(dag.logs - logs.keys()):
        return f"{unread[0]} cannot be read, and without it finished nodes would run again"
    seen = {key: one for path in dag.logs for key, one in logs[path].items()}
    if nodes := moved_on & {*seen, *dag.nodes}:
        return f"its node job {keys.ids(nodes)[0]} went on after the copy was made, so it would abort or repeat work"
    submits = sum(one.submits for one in seen.values())
    is_stale = not seen.keys() >= set(dag.nodes) or submits < (dag.job.integer("DAG_JobsSubmitted") or 0)
    if is_stale or any(one.last != "ended" and key not in state for key, one in seen.items()):
        return f"{min(dag.logs)} is older than the queue, so nodes would run again"
    return None
