"""Changing the jobs in a stopped spool. Each command is one transaction."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby

from jobqueue import codes, keys, lifecycle, recovery, submission, syntax, values
from jobqueue.draft import Draft, Ledger
from jobqueue.errors import InUseError, InvalidValueError, NoSuchJobError
from jobqueue.factories import factories
from jobqueue.liveness import require_stopped
from jobqueue.log.file import LogFile
from jobqueue.spool import Spool
from jobqueue.state import State
from jobqueue.store import KEEP_GENERATIONS, Store, drafting, require_current
from jobqueue.table import JobTable
from jobqueue.text import some_of
from jobqueue.transaction import Transaction
from jobqueue_replay.chronicle import parse_jobs
from jobqueue_tools.adfile import Ad

# What a dump of another queue says about a job's life there.
_OF_ANOTHER_LIFE = {
    *submission.IDS,
    *map(bytes.lower, lifecycle.CLAIM_ATTRIBUTES),
    *b"totalsubmitprocs currenthosts servertime autoclusterid autoclusterattrs jobsetid".split(),
    *b"jobfinishedhookdone enteredcurrentstatus lastjobstatus qdate".split(),
}


@dataclass(frozen=True)
class Target:
    spool: Spool
    assume_stopped: bool = False
    dry_run: bool = False


@dataclass
class Outcome:
    jobs: list[str] = field(default_factory=list)
    factories: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Compaction:
    generation: int
    bytes_before: int
    bytes_after: int
    dropped: list[int]
    warnings: list[str]


@contextmanager
def changing(target: Target, warnings: list[str], *, create: bool = False) -> Iterator[Draft]:
    """A draft that is committed when the block ends, or, in a dry run, thrown away."""
    spool = target.spool
    if not target.dry_run:
        # No compaction by itself: that would rotate away history which the administrator may be about to need.
        with _open_store(target, create=create) as store, drafting(store) as draft:
            yield draft
        return
    require_current(spool)
    try:
        require_stopped(spool, assume_stopped=target.assume_stopped)
    except InUseError as error:
        warnings.append(f"without --dry-run this would be refused: {error}")
    state = State()
    if not create or spool.log.exists():
        with LogFile.open(spool.log) as log:
            state = recovery.load_for_writing(log)[0]
    yield Draft(Ledger(state))


def _open_store(target: Target, *, create: bool = False, keep: int = KEEP_GENERATIONS) -> Store:
    require_current(target.spool)
    return Store.open(
        target.spool.directory,
        log=target.spool.log,
        create=create,
        assume_stopped=target.assume_stopped,
        compact_above=None,
        keep_generations=keep,
    )


def compact(target: Target, keep: int) -> Compaction:
    spool, warnings = target.spool, list[str]()
    with LogFile.open(spool.log) as log:
        generation, old = log.generation + 1, [*spool.generations(), log.generation]
    if target.dry_run:
        with changing(target, warnings) as draft:
            size = sum(map(len, draft.ledger.state.compacted(generation, log.birth)))
    else:
        with _open_store(target, keep=keep) as store:
            store.compact()
            generation, size = store.position.generation, store.position.offset
    return Compaction(generation, log.size, size, [number for number in old if number < generation - keep], warnings)


def submit(target: Target, ads: list[Ad], *, create: bool) -> Outcome:
    """Neighbouring ads with one ``ClusterId`` become one new cluster; any other ad is a cluster of its own."""
    outcome = Outcome()
    clusters = [
        [_as_new(ad) for _, ad in group]
        for _, group in groupby(enumerate(ads), lambda item: _get(item[1], "clusterid") or item[0])
    ]
    for procs in clusters if create and not target.dry_run else ():  # a bad ad must not leave a new, empty spool
        Transaction(Draft(Ledger(State()))).submit(procs[0], procs=procs)
    with changing(target, outcome.warnings, create=create) as draft:
        for procs in clusters:
            shared = {name: value for name, value in procs[0].items() if all(_has(ad, name, value) for ad in procs)}
            own = [{name: value for name, value in ad.items() if name not in shared} for ad in procs]
            outcome.jobs += map(str, Transaction(draft).submit(shared, procs=own))
    return outcome


def hold(target: Target, jobs: list[str], constraint: str | None, reason: str) -> Outcome:
    return _for_each(
        target,
        jobs,
        constraint,
        applies=lambda status: status not in (codes.HELD, *codes.FINISHED),
        to_job=lambda tx, job: tx.hold(job, reason),
        to_factory=lambda tx, cluster: tx.pause_factory(cluster, reason),
        if_paused=False,
    )


def release(target: Target, jobs: list[str], constraint: str | None, reason: str) -> Outcome:
    return _for_each(
        target,
        jobs,
        constraint,
        applies=lambda status: status == codes.HELD,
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
        applies=lambda status: status != codes.REMOVED,
        to_job=to_job,
        to_factory=Transaction.remove_factory,
    )
    if dag_jobs:
        outcome.warnings.append(
            f"no job event log is written, so the rest of a DAG will not learn that {some_of(dag_jobs)} left. "
            "It is better to hold such jobs here, and use condor_rm once the schedd runs"
        )
    return outcome


def edit(target: Target, jobs: list[str], constraint: str | None, settings: list[str], deletions: list[str]) -> Outcome:
    if not settings and not deletions:
        raise InvalidValueError("say what to change, with --set NAME=VALUE or --delete NAME")
    changes = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise InvalidValueError(f"--set takes NAME=VALUE, not {setting!r}")
        changes[name.strip()] = values.Expr(value)
        submission.checked(name.strip(), changes[name.strip()])

    def to_job(tx: Transaction, job: str) -> None:
        for name, expression in changes.items():
            tx.set(job, name, expression)
        for name in deletions:
            tx.delete(job, name)

    return _for_each(target, jobs, constraint, applies=lambda _: True, to_job=to_job)


def _for_each(
    target: Target,
    jobs: list[str],
    constraint: str | None,
    *,
    applies: Callable[[int | None], bool],
    to_job: Callable[[Transaction, str], None],
    to_factory: Callable[[Transaction, int], None] | None = None,
    if_paused: bool | None = None,  # which factories that is for; None means all
) -> Outcome:
    """A job named by its id must allow the change. Of a cluster or a constraint, those that do not are passed over."""
    if not jobs and constraint is None:
        raise InvalidValueError("name jobs (12.0), clusters (12), or a --constraint")
    named, outcome = [parse_jobs(job) for job in jobs], Outcome()
    expression = None if constraint is None else syntax.expression(constraint)
    by_id = {keys.make(cluster, proc) for cluster, proc in named if proc is not None}
    clusters = {keys.make(cluster, -1) for cluster, proc in named if proc is None}
    with changing(target, outcome.warnings) as draft:
        state, transaction = draft.ledger.state, Transaction(draft)
        if absent := [job for job, (c, p) in zip(jobs, named, strict=True) if not _is_in(state, c, p)]:
            raise NoSuchJobError(f"there is no job or cluster {some_of(absent)}; nothing was changed")
        table = JobTable(state)
        if named:
            table = table.kept(key in by_id or keys.cluster_of(key) in clusters for key in table.keys)
        table = (table if expression is None else table.where(expression)).sorted()
        for factory in factories(state) if to_factory and expression is None else ():
            is_named = factory.unfinished and keys.make(factory.cluster, -1) in clusters
            if to_factory and is_named and if_paused in (None, factory.paused):
                to_factory(transaction, factory.cluster)
                outcome.factories.append(factory.cluster)
        for key, status in zip(table.keys, table.integers(b"jobstatus")[0], strict=True):
            if key in by_id or applies(status):
                to_job(transaction, key.decode())
                outcome.jobs.append(key.decode())
        if not outcome.jobs and not outcome.factories:
            raise NoSuchJobError("no job matches that this applies to; nothing was changed")
    return outcome


def _is_in(state: State, cluster: int, proc: int | None) -> bool:
    if proc is not None:
        return cluster > 0 and keys.make(cluster, proc) in state.ads
    return keys.make(cluster, -1) in state.ads or any(key.startswith(b"%d." % cluster) for key in state.job_keys())


def _get(ad: Ad, lower: str) -> bytes | None:
    return next((values.encode(value) for name, value in ad.items() if name.lower() == lower), None)


def _has(ad: Ad, name: str, value: object) -> bool:
    return name in ad and repr(ad[name]) == repr(value)


def _as_new(ad: Ad) -> Ad:
    """A job that was running or finished where it was dumped starts afresh."""
    dropped = _OF_ANOTHER_LIFE | (set() if _get(ad, "jobstatus") == b"%d" % codes.HELD else {b"jobstatus"})
    return {
        name: value
        for name, value in ad.items()
        if (lower := values.encode_name(name).lower()) not in dropped and not lower.startswith(b"jobmaterialize")
    }
