"""Holding, releasing, removing and editing the jobs that a user names."""

from collections.abc import Callable
from dataclasses import dataclass

from jobqueue.arguments import argument
from jobqueue.classad import syntax
from jobqueue.classad.values import Expr
from jobqueue.errors import InvalidTransitionError, InvalidValueError, NoSuchJobError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.lifecycle import Step
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.store import submission
from jobqueue.store.transaction import Transaction
from jobqueue.text import some_of
from jobqueue_tools.editing.target import Outcome, Target, changing, is_shared
from jobqueue_tools.orphans import orphan_warnings


@dataclass(frozen=True)
class _Change:
    step: Step | None  # None for an edit, which any job allows
    to_job: Callable[[Transaction, str], None]
    to_factory: Callable[[Transaction, int], None] | None = None
    if_paused: bool | None = None  # which factories that is for; None means all
    status: int | None = None  # without a step, the only one that it applies to
    warnings_about: Callable[[list[Ad]], list[str]] = lambda _: []  # given the jobs as they were


def hold(target: Target, jobs: list[str], constraint: str | None, reason: str) -> Outcome:
    change = _Change(
        Step.HOLD,
        to_job=lambda tx, job: tx.hold(job, reason),
        to_factory=lambda tx, cluster: tx.pause_factory(cluster, reason),
        if_paused=False,
    )
    return _apply(change, target, jobs, constraint)


def release(target: Target, jobs: list[str], constraint: str | None, reason: str) -> Outcome:
    change = _Change(
        Step.RELEASE,
        to_job=lambda tx, job: tx.release(job, reason),
        to_factory=Transaction.resume_factory,
        if_paused=True,
        warnings_about=_warnings_about_release,
    )
    return _apply(change, target, jobs, constraint)


def remove(target: Target, jobs: list[str], constraint: str | None, reason: str) -> Outcome:
    change = _Change(
        Step.REMOVE,
        to_job=lambda tx, job: tx.remove(job, reason),
        to_factory=Transaction.remove_factory,
        warnings_about=_warnings_about_removal,
    )
    return _apply(change, target, jobs, constraint)


def remove_by_force(target: Target, jobs: list[str], constraint: str | None) -> Outcome:
    change = _Change(None, Transaction.remove_by_force, status=codes.REMOVED, warnings_about=_warnings_about_force)
    return _apply(change, target, jobs, constraint)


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

    return _apply(_Change(None, to_job), target, jobs, constraint)


def _apply(change: _Change, target: Target, jobs: list[str], constraint: str | None) -> Outcome:
    """A job named by its id must allow the change. Of a cluster or a constraint, those that do not are passed over."""
    if not jobs and constraint is None:
        raise InvalidValueError(f"name jobs (12.0), clusters (12), or a {argument('constraint')}")
    advice = f". For an owner's jobs, give {argument('constraint')} 'Owner == \"NAME\"'"
    named, outcome = [keys.parse_job_or_cluster(job, advice=advice) for job in jobs], Outcome()
    expression = None if constraint is None else syntax.expression(constraint)
    by_id = {keys.make(cluster, proc) for cluster, proc in named if proc is not None}
    clusters = {keys.of_cluster(cluster) for cluster, proc in named if proc is None}
    with changing(target, outcome.warnings) as pending:
        state, transaction = pending.committed.state, Transaction(pending, offline=not is_shared(target.spool))
        if absent := [job for job, numbers in zip(jobs, named, strict=True) if not _is_in(state, *numbers)]:
            raise NoSuchJobError(f"there is no job or cluster {some_of(absent)}; nothing was changed")
        table = everyone = JobTable(state, with_secrets=True)
        if named:
            table = table.kept(key in by_id or keys.cluster_of(key) in clusters for key in table.keys)
        if expression is not None:
            table = table.where(expression)
            outcome.warnings += table.warnings()
        elif change.to_factory:
            for factory in unfinished_factories(state):
                if factory.ad.key in clusters and change.if_paused in (None, factory.paused):
                    change.to_factory(transaction, factory.cluster)
                    outcome.factories.append(factory.cluster)
        changed = _change_jobs(change, transaction, everyone, set(table.keys), by_id)
        outcome.jobs = keys.ids(job.key for job in changed)
        if not outcome.jobs and not outcome.factories:
            raise NoSuchJobError(
                "\n".join(["no job matches that this applies to; nothing was changed", *table.warnings()])
            )
        outcome.warnings += change.warnings_about(changed)
        if change.step in (Step.HOLD, Step.RELEASE):
            outcome.warnings += orphan_warnings(filter(None, (pending.job(job.key) for job in changed)))
    return outcome


def _change_jobs(
    change: _Change, transaction: Transaction, everyone: JobTable, selected: set[Key], by_id: set[Key]
) -> list[Ad]:
    step = change.step
    if step is None:
        changed = [
            job for job in everyone.only(selected).sorted() if job.key in by_id or change.status in (None, job.status)
        ]
    else:
        if step is Step.HOLD:
            _require_unfinished(everyone.only(selected & by_id))
        changed = [
            job
            for job in everyone.only(kinds.with_all_nodes(everyone, selected)).sorted()
            if job.key in by_id or (job.status != codes.REMOVED and not lifecycle.why_not(step, job))
        ]
    done = set[Key]()  # the parallel clusters, each of which takes a step as a whole
    for job in changed:
        if (cluster := keys.cluster_of(job.key)) not in done:
            change.to_job(transaction, job.key.decode())
            if step is not None and kinds.is_parallel(job):
                done.add(cluster)
    return changed


def _require_unfinished(jobs: JobTable) -> None:
    for job in jobs.with_status(codes.COMPLETED):
        raise InvalidTransitionError(
            f"cannot hold job {job.key.decode()}: it is completed. To get it out of the queue, use `jobqueue rm`"
        )


def _warnings_about_release(jobs: list[Ad]) -> list[str]:
    removed = keys.ids(job.key for job in jobs if job.integer("JobStatusOnRelease") == codes.REMOVED)
    return [f"JobStatusOnRelease makes these jobs removed, not idle: {some_of(removed)}"] if removed else []


def _warnings_about_removal(jobs: list[Ad]) -> list[str]:
    warnings = []
    if dag_jobs := keys.ids(job.key for job in jobs if job.raw("DAGManJobId") or job.raw("OtherJobRemoveRequirements")):
        warnings.append(
            f"no job event log is written, so the rest of a DAG will not learn that {some_of(dag_jobs)} left. "
            "It is better to hold such jobs here, and use condor_rm once the schedd runs"
        )
    if remote := keys.ids(job.key for job in jobs if kinds.has_remote_job(job)):
        warnings.append(
            f"these stay in the queue as removed, until a schedd cancels their remote jobs: {some_of(remote)}"
        )
    return warnings


def _warnings_about_force(jobs: list[Ad]) -> list[str]:
    remote = keys.ids(job.key for job in jobs if kinds.has_remote_job(job))
    return [f"nobody will cancel the remote jobs of {some_of(remote)}"] if remote else []


def _is_in(state: State, cluster: int, proc: int | None) -> bool:
    if proc is not None:
        return cluster > 0 and keys.make(cluster, proc) in state
    return keys.of_cluster(cluster) in state or cluster in keys.cluster_numbers(state.job_keys())
