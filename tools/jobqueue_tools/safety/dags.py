"""Whether a DAG can go on from a copy. DAGMan picks its nodes up from their log, so that must agree with the queue."""

from collections.abc import Set

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.state import State
from jobqueue_tools.daemons.witnesses import version_in
from jobqueue_tools.naming import naming
from jobqueue_tools.safety.copied_jobs import CopiedJobs, Dag
from jobqueue_tools.safety.evidence import READS_ADS_AS_NOTES, Evidence


def going_on(jobs: CopiedJobs, evidence: Evidence) -> list[Dag]:
    """The DAGs that have begun, and whose folder is here. Without that, DAGMan does not start."""
    return [
        dag
        for dag in jobs.dags
        if dag.has_begun and (dag.manager.string("Iwd") or "") not in evidence.absent_dag_folders
    ]


def has_whole_logs(dag: Dag, evidence: Evidence) -> bool:
    return all(path in evidence.logs and evidence.logs[path].is_whole for path in dag.logs)


def why_it_cannot_go_on(dag: Dag, state: State, evidence: Evidence, moved_on: Set[Key]) -> str | None:
    if unread := sorted(dag.logs - evidence.logs.keys()):
        return f"{unread[0]} cannot be read, and without it finished nodes would run again"
    seen = {key: one for path in dag.logs for key, one in evidence.logs[path].jobs.items()}
    if nodes := moved_on & {*seen, *dag.nodes}:
        return f"its node job {keys.ids(nodes)[0]} went on after the copy was made, so it would abort or repeat work"
    submits = sum(one.submits for one in seen.values())
    is_stale = not seen.keys() >= set(dag.nodes) or submits < (dag.manager.integer("DAG_JobsSubmitted") or 0)
    if is_stale or any(not one.has_ended and key not in state for key, one in seen.items()):
        return f"{min(dag.logs)} is older than the queue, so nodes would run again"
    return None


def too_new_for_destination(jobs: CopiedJobs, evidence: Evidence) -> dict[Key, str]:
    """An older DAGMan does not know its nodes in a log that a newer HTCondor wrote, and runs them all again."""
    if not (there := evidence.version) or there >= READS_ADS_AS_NOTES:
        return {}
    new = {path for path, log in evidence.logs.items() if any(one.has_ad_as_notes for one in log.jobs.values())}
    reason = "HTCondor {}.{} cannot read what a newer one wrote to {}, so nodes would run again"
    return {
        dag.manager.key: reason.format(*there, min(dag.logs & new))
        for dag in going_on(jobs, evidence)
        if dag.logs & new
    }


def version_warnings(jobs: CopiedJobs, evidence: Evidence) -> list[str]:
    if not (there := evidence.version):
        return []
    newer = [
        dag.manager.key for dag in jobs.dags if (version_in(dag.manager.string("CondorVersion")) or there)[0] > there[0]
    ]
    message = f"HTCondor {there[0]} there is older than these DAGs', and may not know all that they use: "
    return [naming(message, newer)] if newer else []
