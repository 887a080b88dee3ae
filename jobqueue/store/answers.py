"""Answering from the indexes, for the committed state or for a transaction's view of it."""

from itertools import count

from jobqueue.errors import NoSuchJobError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, dependencies
from jobqueue.model.ad import Ad
from jobqueue.model.factories import factory_of
from jobqueue.model.table import JobTable
from jobqueue.model.totals import Totals, count_by_key, totals_from_counts
from jobqueue.query import Query
from jobqueue.store.interrupts import uninterrupted
from jobqueue.store.outcomes import Outcomes
from jobqueue.store.pending import CommittedState, PendingChanges


@uninterrupted
def answer(view: PendingChanges, query: Query) -> JobTable:
    """Only picking the candidates holds the lock. They are judged on a copy."""
    committed, changed = view.committed, set(keys.jobs_among(view.changed_keys()))
    names = {"jobstatus", *(name.lower() for name in committed.declared)}
    is_narrow = query.limit is not None or any(name in names for name, _ in query.equalities())
    indexes = committed.indexes() if is_narrow else None
    for attempt in count():
        with committed.lock:
            some = indexes.candidates(query, ((query.limit or 0) + len(changed) + 1) * 4**attempt) if indexes else None
            state = view.only(keys.with_clusters({*some[0], *changed})) if some else view.as_state()
        found = query.matching(JobTable(state, with_secrets=True))
        if not some or some[1] or len(set(found.keys) - changed) >= (query.limit or 0):
            break
    return query.in_order(found)


@uninterrupted
def totals(view: PendingChanges) -> Totals:
    indexes, changed = view.committed.indexes(), view.changed_keys()
    with view.committed.lock:
        counts = indexes.counts(without=changed)
        clusters = [view.ad(key) for key in {*indexes.factories, *keys.clusters_among(changed)}]
    if changed:
        counts += count_by_key(JobTable(view.only(keys.with_clusters(keys.jobs_among(changed)))))
    return totals_from_counts(counts, list(filter(None, map(factory_of, clusters))))


@uninterrupted
def finished(view: PendingChanges, outcomes: Outcomes | None, key: Key) -> Ad | None:
    """The job as it completed or was removed. None while it has done neither."""
    with view.committed.lock:
        present, departed = view.job(key) if keys.is_job(key) else None, view.committed.departed.get(key)
    if present:
        return present if present.status in codes.FINISHED else None
    last = departed.job if departed else next((job for job in view.leaving if job.key == key), None)
    if last := last or (outcomes.last_record(key) if outcomes else None):
        return last
    raise NoSuchJobError(f"there is no job {key.decode()}, in the queue or in its history")


def ended_unseen(committed: CommittedState) -> list[tuple[Key, Key]]:
    """Each cluster that still waits for a finished job, as a schedd leaves it, with that job."""
    state = committed.state
    lists = ((child, state.job(child).string(dependencies.AFTER) or "") for child in committed.dependents)
    awaited = (
        (child, keys.make(cluster, proc))
        for child, after in lists
        for cluster, procs in dependencies.spans(after)
        for proc in procs
    )
    return [(child, job) for child, job in awaited if job not in state or state.job(job).status in codes.FINISHED]


def failure_of(view: PendingChanges, outcomes: Outcomes, parent: Key) -> str | None:
    try:
        return dependencies.failure_of(end) if (end := finished(view, outcomes, parent)) else None
    except NoSuchJobError:
        return f"job {parent.decode()} has left the queue, and the history does not say how"
