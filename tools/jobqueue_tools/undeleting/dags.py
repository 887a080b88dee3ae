"""Removed DAGs. A DAG's manager submits its own nodes again, so a node that came back beside it would run twice."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import provenance
from jobqueue.spool.accounts import JobAccounts
from jobqueue.text import some_of
from jobqueue_tools.undeleting.choosing import Chosen
from jobqueue_tools.undeleting.report import UndeleteReport, outcomes
from jobqueue_tools.users_files.event_logs import read_event_logs

_NOT_THE_LAST_RESCUE = re.compile(r"(?i)(?<!\S)-(?:AutoRescue\s+(?:0|false)\b|DoRescueFrom\s+0*[1-9]\d*|RescueFile\b)")


def choose_whole_dags(
    chosen: Chosen, past: State, today: State, stood_for: Collection[str], report: UndeleteReport
) -> dict[Key, str]:
    """Adds the managers of chosen nodes, and leaves out the nodes that none awaits. Returns the unsafe managers.

    ``stood_for`` has the marks of the jobs that we have submitted again ourselves.
    """
    table = JobTable(past).having("DAGManJobId")
    manager_of = {
        key: keys.make(number, 0)
        for key, number in zip(table.keys, *table.integers("DAGManJobId"), strict=True)
        if number
    }
    removed = {
        key for key in {*manager_of, *manager_of.values()} if key in past and past.job(key).status == codes.REMOVED
    }
    selected, unvisited = set(chosen.jobs), list(chosen.jobs & manager_of.keys())
    while unvisited:
        if (manager := manager_of.get(unvisited.pop())) in removed and manager and manager not in chosen.jobs:
            chosen.jobs.add(manager)
            unvisited.append(manager)
    nodes = {
        key for key, manager in manager_of.items() if key in chosen.jobs or (key in removed and manager in chosen.jobs)
    }
    awaited = _not_known_to_have_ended(nodes, past)
    passed_over = defaultdict[str, set[Key]](set)
    outermost = [job for job in _managers(past, chosen.jobs - nodes) if provenance.mark_of(job) not in stood_for]
    superseded = _submitted_again(outermost, past)
    chosen.jobs -= superseded.keys()
    for key, later in superseded.items():
        passed_over[f"its DAG has been submitted again since, as {later.decode()}"].add(key)
    recovering = {
        job.key
        for job in _managers(past, chosen.jobs)
        if _has_lock_file(job)
        and not any(provenance.mark_of(one) in stood_for for one in _with_its_managers(job, past))
    }
    failed = set[Key]()
    for key in sorted(nodes, key=keys.numbers):  # a manager is older than its nodes
        manager = manager_of[key]
        goes_on = manager in chosen.jobs or (manager in today and today.job(manager).status not in codes.FINISHED)
        if key in awaited and goes_on:
            chosen.jobs.add(key)
            continue
        chosen.jobs.discard(key)
        if manager in superseded:
            superseded[key] = superseded[manager]
            passed_over["it is a node of a DAG that has been submitted again since"].add(key)
        elif manager in recovering and manager in chosen.jobs:
            failed.add(key)
        elif manager in chosen.jobs or (manager in nodes and manager in removed):
            passed_over["it is a node of a DAG, which submits it again by itself"].add(key)
        else:
            passed_over[
                "its DAG has seen it go. Submit the DAG again once that has ended, and it takes the node up"
            ].add(key)
    for reason, jobs in passed_over.items():
        report.passed_over += outcomes(jobs & selected, reason)
    why = "its DAG was not running when it went, and will count it as failed. Submit the DAG again once that has ended"
    report.not_back += outcomes(failed, why)
    chosen.factories -= {
        key
        for key in chosen.factories
        if past.value(key, "DAGManJobId") and keys.make(keys.cluster_number(key), 0) not in awaited
    }
    if more := chosen.jobs - selected:
        report.warnings.append(f"a DAG comes back whole, so the selection is widened by {some_of(keys.ids(more))}")
    return {job.key: risk for job in _managers(past, chosen.jobs) if (risk := _why_nodes_would_run_again(job))}


def _managers(state: State, among: Iterable[Key]) -> list[Ad]:
    return [job for job in map(state.job, among) if kinds.is_dag(job)]


def _with_its_managers(job: Ad, state: State) -> Iterator[Ad]:
    """The managers come from the innermost to the outermost, which is the oldest."""
    yield job
    number = job.integer("DAGManJobId") or 0
    if 0 < number < keys.cluster_number(job.key) and keys.make(number, 0) in state:
        yield from _with_its_managers(state.job(keys.make(number, 0)), state)


def _submitted_again(managers: list[Ad], past: State) -> dict[Key, Key]:
    """A later manager of the same files, in this queue or, by the event log that both write, in any."""
    if not managers:
        return {}
    table, accounts, later = JobTable(past), JobAccounts(past), {}
    local = kinds.of_scheduler_universe(table)
    in_order = sorted(_managers(past, local.keys), key=lambda job: (job.integer("QDate") or 0, keys.numbers(job.key)))
    newest = {tuple(kinds.dag_files(job)): job.key for job in in_order}
    paths = {job.key: os.path.join(job.string("Iwd") or "", job.string("UserLog") or "") for job in managers}
    logs = read_event_logs({paths[job.key]: accounts.of(job) for job in managers})
    for job in managers:
        if not (files := kinds.dag_files(job)):
            continue
        # Only the default name is sure to be of this DAG alone.
        is_own_log = os.path.normpath(paths[job.key]) == f"{files[0]}.dagman.log"
        runs = logs[paths[job.key]].jobs if is_own_log and paths[job.key] in logs else {}
        since = (
            key for key, seen in runs.items() if key != job.key and (seen.submitted or 0) > (job.integer("QDate") or 0)
        )
        if (other := next(since, newest[tuple(files)])) != job.key:
            later[job.key] = other
    return later


def _not_known_to_have_ended(nodes: set[Key], past: State) -> set[Key]:
    """A schedd writes a removal to the nodes' log. After an offline one, the manager still waits for the node."""
    accounts = JobAccounts(past)
    paths = {key: path for key in nodes if (path := past.job(key).string("DAGManNodesLog"))}
    logs = read_event_logs({path: accounts.of(past.job(key)) for key, path in paths.items()})
    return {
        key for key, path in paths.items() if path in logs and (seen := logs[path].jobs.get(key)) and not seen.has_ended
    }


def _why_nodes_would_run_again(manager: Ad) -> str | None:
    if not manager.integer("JobCurrentStartDate") or not (files := kinds.dag_files(manager)) or _has_lock_file(manager):
        return None
    rescues = glob.glob(f"{glob.escape(files[0])}{'_multi' if files[1:] else ''}.rescue[0-9][0-9][0-9]")
    if not any(os.lstat(path).st_mtime >= (manager.integer("QDate") or 0) for path in rescues):
        return "this DAG left neither a rescue file nor a lock file here, so its finished nodes would run again"
    if flag := _NOT_THE_LAST_RESCUE.search(manager.string("Arguments") or manager.string("Args") or ""):
        return f"with {flag[0]} this DAG ignores its last rescue file, so its finished nodes would run again"
    return None


def _has_lock_file(manager: Ad) -> bool:
    """DAGMan then recovers from its nodes' log."""
    return any(os.path.lexists(f"{first}.lock") for first in kinds.dag_files(manager)[:1])
