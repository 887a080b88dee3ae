"""Catching up with the ends of parents. A schedd that has had the queue has told no job of those."""

from jobqueue.errors import NoSuchJobError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, dependencies
from jobqueue.store import answers
from jobqueue.store.outcomes import Outcomes
from jobqueue.store.pending import CommittedState, PendingChanges
from jobqueue.store.transaction import Transaction


def catch_up(pending: PendingChanges, outcomes: Outcomes) -> None:
    for cluster, parent in ended_unseen(pending.committed):
        try:
            end = answers.finished(pending, outcomes, parent)
            failure = dependencies.failure_of(end) if end else None
        except NoSuchJobError:
            failure = f"job {parent.decode()} has left the queue, and the history does not say how"
        Transaction(pending)._note_end_of_parent(cluster, parent, failure)


def ended_unseen(committed: CommittedState) -> list[tuple[Key, Key]]:
    """Each cluster that waits for a job that has finished, with that job."""
    state = committed.state
    lists = ((child, state.job(child).string(dependencies.AFTER) or "") for child in committed.dependents)
    awaited = (
        (child, keys.make(cluster, proc))
        for child, after in lists
        for cluster, procs in dependencies.spans(after)
        for proc in procs
    )
    return [(child, job) for child, job in awaited if job not in state or state.job(job).status in codes.FINISHED]
