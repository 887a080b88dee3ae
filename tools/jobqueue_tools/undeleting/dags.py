"""Removed DAGs. A DAG's manager submits its own nodes again, so a node that came back beside it would run twice."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import provenance
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.settings import Settings
from jobqueue.text import some_of
from jobqueue_tools.dagman.files import DagFiles, files_of, with_own_rescue
from jobqueue_tools.dagman.options import Options, dag_files
from jobqueue_tools.undeleting.choosing import Chosen
from jobqueue_tools.undeleting.report import UndeleteReport, outcomes
from jobqueue_tools.users_files.event_logs import read_event_logs

WOULD_REPEAT = "finished nodes would run again"


def choose_whole_dags(
    chosen: Chosen,
    past: State,
    today: State,
    stood_for: Collection[str],
    settings: Settings,
    report: UndeleteReport,
    *,
    is_live: bool,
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
    superseded = submitted_again(outermost, past)
    chosen.jobs -= superseded.keys()
    for key, later in superseded.items():
        passed_over[f"its DAG has been submitted again since, as {later.decode()}"].add(key)
    files = files_of(_managers(past, chosen.jobs | nodes), JobAccounts(past), settings, gets_new_id=is_live)
    recovering = {
        job.key
        for job in _managers(past, chosen.jobs)
        if files[job.key].has_lock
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
    return _starting_over(chosen.jobs, files, past)


def _managers(state: State, among: Iterable[Key]) -> list[Ad]:
    return kinds.dag_managers(JobTable(state, list(among)))


def _with_its_managers(job: Ad, state: State) -> Iterator[Ad]:
    """The managers come from the innermost to the outermost, which is the oldest."""
    yield job
    number = job.integer("DAGManJobId") or 0
    if 0 < number < keys.cluster_number(job.key) and keys.make(number, 0) in state:
        yield from _with_its_managers(state.job(keys.make(number, 0)), state)


def submitted_again(managers: list[Ad], past: State) -> dict[Key, Key]:
    """A later manager of the same files, in this queue or, by the event log that both write, in any."""
    if not managers:
        return {}
    table, accounts, later = JobTable(past), JobAccounts(past), {}
    in_order = sorted(kinds.dag_managers(table), key=lambda job: (job.integer("QDate") or 0, keys.numbers(job.key)))
    newest = {tuple(dag_files(job)): job.key for job in in_order}
    paths = {job.key: os.path.join(job.string("Iwd") or "", job.string("UserLog") or "") for job in managers}
    logs = read_event_logs({paths[job.key]: accounts.of(job) for job in managers})
    for job in managers:
        if not (files := dag_files(job)):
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


def _starting_over(back: set[Key], files: Mapping[Key, DagFiles], past: State) -> dict[Key, str]:
    """A DAG submits its removed sub-DAGs again, so it is not safe to release unless each of those would go on too."""
    begun = [job for job in map(past.job, files) if job.integer("JobCurrentStartDate")]
    rescued, unsafe = with_own_rescue(begun, JobAccounts(past)), dict[Key, str]()
    for job in begun:
        own, parents = files[job.key], list(_with_its_managers(job, past))[1:]
        if job.key not in back and parents and Options.of(parents[0]).has("-force"):
            risk = "was submitted with -force, which deletes its rescue files"
        elif own.has_lock and own.log_fault:
            risk = f"would go on from its lock file, but {own.log_fault}"
        elif own.has_lock:
            continue
        elif job.key not in rescued:
            risk = "left neither a rescue file nor a lock file here"
        elif own.ignores_rescue:
            risk = f"ignores its last rescue file, because of {own.ignores_rescue}"
        else:
            continue
        unsafe[job.key] = f"this DAG {risk}, so its {WOULD_REPEAT}"
        for parent in parents:
            unsafe.setdefault(parent.key, f"its sub-DAG {job.key.decode()} {risk}, so {WOULD_REPEAT}")
    return {key: risk for key, risk in unsafe.items() if key in back}
