"""Whether a DAG can go on from a copy. DAGMan picks its nodes up from their log, so that must agree with the queue."""

from collections.abc import Set

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue_tools.daemons.witnesses import version_in
from jobqueue_tools.naming import naming
from jobqueue_tools.safety.copied_jobs import CopiedJobs, Dag
from jobqueue_tools.safety.evidence import READS_ADS_AS_NOTES, Evidence, Since


def going_on(jobs: CopiedJobs, evidence: Evidence) -> list[Dag]:
    """The DAGs that have begun, and whose folder is here. Without that, DAGMan does not start."""
    return [
        dag
        for dag in jobs.dags
        if dag.has_begun and (dag.manager.string("Iwd") or "") not in evidence.absent_dag_folders
    ]


def has_whole_logs(dag: Dag, evidence: Evidence) -> bool:
    paths = evidence.logs_of(dag)
    return bool(paths) and all(path in evidence.logs and evidence.logs[path].is_whole for path in paths)


def without_locks(jobs: CopiedJobs, evidence: Evidence) -> dict[Key, str]:
    """The DAGs that would start over, since DAGMan goes on from its nodes' log only if it finds its lock file."""
    found, here = {}, {dag.manager.key for dag in going_on(jobs, evidence)}
    for dag in (dag for dag in jobs.dags if _has_made_progress(dag, evidence)):
        if not (files := evidence.dag_files.get(key := dag.manager.key)) or files.recovers_anyway or not files.lock:
            continue
        # A spooled DAG's folder comes with the copy.
        _, sandbox, inside = files.lock.partition(f"/{layout.sandbox_of(*keys.numbers(key))}/")
        if (sandbox[1:] + inside not in evidence.carried) if sandbox else (files.lacks_lock and key in here):
            found[key] = f"its lock file {files.lock} is missing, and without that it would start over"
    return found


def without_their_logs(jobs: CopiedJobs, evidence: Evidence) -> dict[Key, str]:
    """The DAGs that would start over, since DAGMan would open a new log."""
    return {
        dag.manager.key: f"{files.log_fault}, so it would start over"
        for dag in going_on(jobs, evidence)
        if (files := evidence.dag_files.get(dag.manager.key)) and files.log_fault
        if files.has_lock or _has_made_progress(dag, evidence)
    }


def _has_made_progress(dag: Dag, evidence: Evidence) -> bool:
    files = evidence.dag_files.get(dag.manager.key)
    return bool(dag.nodes or dag.manager.integer("DAG_JobsSubmitted") or (dag.has_begun and files and files.has_events))


def why_it_cannot_go_on(dag: Dag, state: State, evidence: Evidence, moved_on: Set[Key]) -> str | None:
    if not (paths := evidence.logs_of(dag)) or not paths <= evidence.logs.keys():
        name = min(paths - evidence.logs.keys(), default="its nodes' log")
        return (
            f"{name} cannot be read, and without it finished nodes would run again"
            if _has_made_progress(dag, evidence)
            else None
        )
    if evidence.since is Since.AT_WORK:  # its log is always ahead of the copy
        return None
    seen = {key: one for path in paths for key, one in evidence.logs[path].jobs.items()}
    if nodes := moved_on & {*seen, *dag.nodes}:
        return f"its node job {keys.ids(nodes)[0]} went on after the copy was made, so it would abort or repeat work"
    submits = sum(one.submits for one in seen.values())
    is_stale = not seen.keys() >= set(dag.nodes) or submits < (dag.manager.integer("DAG_JobsSubmitted") or 0)
    if is_stale:
        return f"{min(paths)} is older than the queue, so nodes would run again"
    if gone := [key for key, one in seen.items() if not one.has_ended and key not in state]:
        return f"its node job {keys.ids(gone)[0]} is not in the queue, and has no end in {min(paths)}"
    return None


def too_new_for_destination(jobs: CopiedJobs, evidence: Evidence) -> dict[Key, str]:
    """An older DAGMan does not know its nodes in a log that a newer HTCondor wrote, and runs them all again."""
    if not (there := evidence.version) or there >= READS_ADS_AS_NOTES:
        return {}
    new = {path for path, log in evidence.logs.items() if any(one.has_ad_as_notes for one in log.jobs.values())}
    reason = "HTCondor {}.{} cannot read what a newer one wrote to {}, so nodes would run again"
    return {
        dag.manager.key: reason.format(*there, min(evidence.logs_of(dag) & new))
        for dag in going_on(jobs, evidence)
        if evidence.logs_of(dag) & new
    }


def version_warnings(jobs: CopiedJobs, evidence: Evidence) -> list[str]:
    if not (there := evidence.version):
        return []
    newer = [
        dag.manager.key for dag in jobs.dags if (version_in(dag.manager.string("CondorVersion")) or there)[0] > there[0]
    ]
    message = f"HTCondor {there[0]} there is older than these DAGs', and may not know all that they use: "
    return [naming(message, newer)] if newer else []
