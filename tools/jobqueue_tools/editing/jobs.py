"""Holding, releasing, removing and editing the jobs that a user names."""

from collections.abc import Callable

from jobqueue.arguments import argument
from jobqueue.classad import syntax
from jobqueue.classad.values import Expr
from jobqueue.errors import InvalidValueError, NoSuchJobError
from jobqueue.log import keys
from jobqueue.log.keys import parse_job_or_cluster
from jobqueue.model import codes, lifecycle, submission
from jobqueue.model.factories import factories
from jobqueue.model.lifecycle import Step
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.store.transaction import Transaction
from jobqueue.text import some_of
from jobqueue_tools.editing.target import Outcome, Target, changing


def hold(target: Target, jobs: list[str], constraint: str | None, reason: str) -> Outcome:
    return _for_each(
        target,
        jobs,
        constraint,
        step=Step.HOLD,
        to_job=lambda tx, job: tx.hold(job, reason),
        to_factory=lambda tx, cluster: tx.pause_factory(cluster, reason),
        if_paused=False,
    )


def release(target: Target, jobs: list[str], constraint: str | None, reason: str) -> Outcome:
    return _for_each(
        target,
        jobs,
        constraint,
        step=Step.RELEASE,
        to_job=lambda tx, job: tx.release(job, reason),
        to_factory=Transaction.resume_factory,
        if_paused=True,
    )


def remove(target: Target, jobs: list[str], constraint: str | None, reason: str) -> Outcome:
    dag_jobs = []

    def to_job(tx: Transaction, job: str) -> None:
        if "DAGManJobId" in tx.job(job) or "OtherJobRemoveRequirements" in tx.job(job):
            dag_jobs.append(job)
        tx.remove(job, reason)

    outcome = _for_each(
        target,
        jobs,
        constraint,
        step=Step.REMOVE,
        to_job=to_job,
        to_factory=Transaction.remove_factory,
    )
    if dag_jobs:
        outcome.warnings.append(
            f"no job event log is written, so the rest of a DAG will not learn that {some_of(dag_jobs)} left. "
            "It is better to hold such jobs here, and use condor_rm once the schedd runs"
        )
    return outcome


def edit(
    target: Target, jobs: list[str], constraint: str | None, changes: dict[str, Expr], deletions: list[str]
) -> Outcome:
    for name, expression in changes.items():
        submission.checked(name, expression)

    def to_job(tx: Transaction, job: str) -> None:
        for name, expression in changes.items():
            tx.set(job, name, expression)
        for name in deletions:
            tx.delete(job, name)

    return _for_each(target, jobs, constraint, step=None, to_job=to_job)


def _for_each(
    target: Target,
    jobs: list[str],
    constraint: str | None,
    *,
    step: Step | None,  # None for an edit, which any job allows
    to_job: Callable[[Transaction, str], None],
    to_factory: Callable[[Transaction, int], None] | None = None,
    if_paused: bool | None = None,  # which factories that is for; None means all
) -> Outcome:
    """A job named by its id must allow the change. Of a cluster or a constraint, those that do not are passed over."""
    if not jobs and constraint is None:
        raise InvalidValueError(f"name jobs (12.0), clusters (12), or a {argument('constraint')}")
    named, outcome = [parse_job_or_cluster(job) for job in jobs], Outcome()
    expression = None if constraint is None else syntax.expression(constraint)
    by_id = {keys.make(cluster, proc) for cluster, proc in named if proc is not None}
    clusters = {keys.of_cluster(cluster) for cluster, proc in named if proc is None}
    with changing(target, outcome.warnings) as pending:
        state, transaction = pending.committed.state, Transaction(pending)
        if absent := [job for job, (c, p) in zip(jobs, named, strict=True) if not _is_in(state, c, p)]:
            raise NoSuchJobError(f"there is no job or cluster {some_of(absent)}; nothing was changed")
        table = JobTable(state)
        if named:
            table = table.kept(key in by_id or keys.cluster_of(key) in clusters for key in table.keys)
        table = (table if expression is None else table.where(expression)).sorted()
        for factory in factories(state) if to_factory and expression is None else ():
            is_named = factory.unfinished and keys.of_cluster(factory.cluster) in clusters
            if to_factory and is_named and if_paused in (None, factory.paused):
                to_factory(transaction, factory.cluster)
                outcome.factories.append(factory.cluster)
        for job in table:
            if job.key in by_id or step is None or (job.status != codes.REMOVED and not lifecycle.why_not(step, job)):
                to_job(transaction, job.key.decode())
                outcome.jobs.append(job.key.decode())
        if not outcome.jobs and not outcome.factories:
            raise NoSuchJobError("no job matches that this applies to; nothing was changed")
    return outcome


def _is_in(state: State, cluster: int, proc: int | None) -> bool:
    if proc is not None:
        return cluster > 0 and keys.make(cluster, proc) in state
    return keys.of_cluster(cluster) in state or cluster in keys.cluster_numbers(state.job_keys())
