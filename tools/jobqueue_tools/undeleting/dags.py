"""Removed DAGs. A DAG's manager submits its own nodes again, so a node that came back beside it would run twice."""

import glob
import os
from collections import defaultdict

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.accounts import JobAccounts
from jobqueue.text import some_of
from jobqueue_tools.lost_window.evidence import read_event_logs
from jobqueue_tools.undeleting.choosing import Chosen
from jobqueue_tools.undeleting.report import UndeleteReport, outcomes


def settle_dags(chosen: Chosen, past: State, today: State, report: UndeleteReport) -> dict[Key, str]:
    """Adds the managers of chosen nodes, and leaves out the nodes that none awaits. Returns the unsafe managers."""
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
    for key in sorted(nodes, key=keys.numbers):  # a manager is older than its nodes
        manager = manager_of[key]
        goes_on = manager in chosen.jobs or (manager in today and today.job(manager).status not in codes.FINISHED)
        if key in awaited and goes_on:
            chosen.jobs.add(key)
            continue
        chosen.jobs.discard(key)
        if manager in chosen.jobs or (manager in nodes and manager in removed):
            passed_over["it is a node of a DAG, which submits it again by itself"].add(key)
        else:
            passed_over[
                "its DAG has seen it go. Submit the DAG again once that has ended, and it takes the node up"
            ].add(key)
    for reason, jobs in passed_over.items():
        report.passed_over += outcomes(jobs & selected, reason)
    chosen.factories -= {
        key
        for key in chosen.factories
        if past.value(key, "DAGManJobId") and keys.make(keys.cluster_number(key), 0) not in awaited
    }
    if more := chosen.jobs - selected:
        report.warnings.append(f"a DAG comes back whole, so the selection is widened by {some_of(keys.ids(more))}")
    managers = (
        job for job in map(past.job, chosen.jobs) if kinds.is_dagman(job.integer("JobUniverse"), job.string("Cmd"))
    )
    why = "this DAG left neither a rescue file nor a lock file here, so its finished nodes would run again"
    return {job.key: why for job in managers if _would_start_from_scratch(job)}


def _not_known_to_have_ended(nodes: set[Key], past: State) -> set[Key]:
    """A schedd writes a removal to the nodes' log. After an offline one, the manager still waits for the node."""
    accounts = JobAccounts(past)
    paths = {key: path for key in nodes if (path := past.job(key).string("DAGManNodesLog"))}
    logs, _ = read_event_logs({path: accounts.of(past.job(key)) for key, path in paths.items()})
    return {key for key, path in paths.items() if (seen := logs.get(path, {}).get(key)) and seen.last != "ended"}


def _would_start_from_scratch(manager: Ad) -> bool:
    if not manager.integer("JobCurrentStartDate") or not (files := kinds.dag_files(manager)):
        return False
    rescues = glob.glob(f"{glob.escape(files[0])}{'_multi' if files[1:] else ''}.rescue[0-9][0-9][0-9]")
    is_rescued = any(os.lstat(path).st_mtime >= (manager.integer("QDate") or 0) for path in rescues)
    return not (is_rescued or os.path.lexists(f"{files[0]}.lock"))
