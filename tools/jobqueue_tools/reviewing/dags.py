"""Whether a DAG that waits for review would go on from where it was, if it were released now."""

from jobqueue.log.keys import Key
from jobqueue.model import kinds
from jobqueue.model.review import Why
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.settings import Settings
from jobqueue_tools.dagman.files import files_of, logs_named_by_nodes
from jobqueue_tools.reviewing.waiting import Waiting
from jobqueue_tools.undeleting.dags import WOULD_REPEAT, submitted_again


def repeating_nodes(chosen: list[Waiting], state: State, settings: Settings) -> dict[Key, str]:
    """The DAGs among them that would run finished nodes again, each with why."""
    jobs = {one.ad.key: one for one in chosen if not (one.is_factory or one.is_removed or one.was_on_hold)}
    if not (managers := kinds.dag_managers(JobTable(state, list(jobs)))):
        return {}
    named, reasons = logs_named_by_nodes(state), dict[Key, str | None]()
    files = files_of(managers, JobAccounts(state), settings, named)
    for manager in managers:
        one, own = jobs[manager.key], files[manager.key]
        if one.why != Why.UNDELETED:
            has_run = manager.integer("JobCurrentStartDate") or one.why in (Why.STARTED, Why.FINISHED)
            reasons[manager.key] = (
                own.why_it_would_start_over(manager, has_nodes=manager.key in named) if has_run else None
            )
        elif own.has_lock:
            reasons[manager.key] = own.log_fault
        elif WOULD_REPEAT in one.evidence:  # only undelete could look at its removed sub-DAGs
            reasons[manager.key] = "it would not go on from a rescue file"
    undeleted = [manager for manager in managers if jobs[manager.key].why == Why.UNDELETED]
    reasons |= {
        key: f"its owner has submitted it again, as {new.decode()}"
        for key, new in submitted_again(undeleted, state).items()
    }
    return {key: reason for key, reason in reasons.items() if reason}
