"""Which removed jobs and factories a selection brings back."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from jobqueue.arguments import argument
from jobqueue.classad import syntax, values
from jobqueue.errors import NoSuchJobError, RefusedError, UnreadableError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.factories import factory_of
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import provenance
from jobqueue.spool.fence import Kind
from jobqueue.spool.history_file import ads_in
from jobqueue.spool.layout import Spool
from jobqueue.text import to_text
from jobqueue_replay.repository.transfers import Transfer, transfers_beside
from jobqueue_tools.safety.telling import tell_repositories
from jobqueue_tools.selection import selected, selects_cluster
from jobqueue_tools.transfer import journal
from jobqueue_tools.undeleting.past import Past, is_another_cluster
from jobqueue_tools.undeleting.report import UndeleteReport, outcomes


@dataclass(frozen=True)
class Selection:
    names: list[str]
    constraint: str | None = None
    since: float | None = None
    until: float | None = None

    @property
    def ids(self) -> list[tuple[int, int | None]]:
        return keys.ids_among(self.names)

    def require_valid(self) -> None:
        """A mistake should show before a long read."""
        for name in self.names:
            if name.partition(".")[0].isdigit():  # so it is not meant for an owner
                keys.parse_job_or_cluster(name)
        if self.constraint is not None:
            syntax.expression(self.constraint)

    def spans(self, removed: int | None) -> bool:
        when = removed or 0
        return (self.since is None or when >= int(self.since)) and (self.until is None or when <= self.until)


@dataclass
class Chosen:
    jobs: set[Key] = field(default_factory=set)
    factories: set[Key] = field(default_factory=set)


def choose(past: Past, today: State, selection: Selection, spool: Spool, report: UndeleteReport) -> Chosen:
    """A cluster or job that is named by its id must have something to bring back."""
    state, constraints = past.state, [] if selection.constraint is None else [syntax.expression(selection.constraint)]
    matching = selected(JobTable(state, with_secrets=True), selection.names, constraints, (), None)
    matching = matching.only(kinds.with_all_nodes(JobTable(state), set(matching.keys)))
    report.warnings += matching.warnings()
    named, chosen, unexplained = {cluster for cluster, _ in selection.ids}, Chosen(), set[Key]()
    for key, status, entered in zip(
        matching.keys, *matching.integers("JobStatus", "EnteredCurrentStatus"), strict=True
    ):
        if status == codes.COMPLETED and keys.cluster_number(key) in named:
            report.completed.append(key.decode())
        elif status == codes.REMOVED and selection.spans(entered) and keys.cluster_of(key) in state:
            chosen.jobs.add(key)
        elif status not in codes.FINISHED and key not in today and keys.cluster_of(key) in state:
            unexplained.add(key)
    with_jobs = {keys.cluster_of(key) for key in chosen.jobs}
    for key in state.cluster_keys():
        cluster = state.job(key)
        if _was_removed_factory(cluster, today) and selects_cluster(cluster, selection.names, constraints):
            # Only its jobs tell when it went.
            is_in_time = key in with_jobs or (selection.since is None and selection.until is None)
            chosen.factories |= {key} if is_in_time else set()
    gone = _moved_away(state, unexplained | chosen.jobs | chosen.factories, spool, report)
    unexplained -= gone
    by_id = {key for key in unexplained if keys.cluster_number(key) in named}
    if selection.since is None and selection.until is None:
        why = "no record says that it was removed, so it may have completed. Name its cluster to bring it back"
        report.passed_over += outcomes(unexplained - by_id, why)
    chosen = Chosen((chosen.jobs | by_id) - gone, chosen.factories - gone)
    _leave_out_taken_numbers(chosen, past, today, named, report)
    _require_each_named(chosen, state, past, selection, report)
    return chosen


def resubmitted_and_gone(spool: Spool) -> dict[str, Key]:
    start = f"{provenance.UNDELETED_FROM} = ".encode()
    marks = ((key, line) for key, lines in ads_in(spool, lambda _: True) for line in lines if line.startswith(start))
    finished = {to_text(line.removeprefix(start).strip(b'"\r\n')): key for key, line in marks}
    moved = (pair for record in journal.finished(spool, Kind.GIVING) for pair in record.stand_ins.items())
    return finished | {mark: keys.of_job(job) for mark, job in moved}


def _was_removed_factory(cluster: Ad, today: State) -> bool:
    key = cluster.key
    is_removed = key not in today or values.as_int(today.value(key, "JobMaterializePaused")) == codes.FACTORY_REMOVED
    return is_removed and (factory := factory_of(cluster)) is not None and factory.unmade != 0


def _moved_away(state: State, candidates: set[Key], spool: Spool, report: UndeleteReport) -> set[Key]:
    """A backup from before a split does not know of it, but the records of the spool and its repositories do."""
    places = {
        cluster: record.destination
        for record in journal.finished(spool, Kind.GIVING)
        for cluster in record.submitted.items()
    }
    recorded = list[Transfer]()
    with suppress(UnreadableError), spool.open_log() as log:
        recorded += transfers_beside(spool.log, log.birth)
    if trouble := tell_repositories(spool, lambda repository: recorded.extend(repository.transfers())):
        report.warnings.append(f"{trouble}. So it is not known whether it has recorded a move of these jobs")
    places |= {cluster: record.other for record in recorded for cluster in record.clusters.items()}
    moved = defaultdict[str, set[Key]](set)
    for key in candidates:
        number = keys.cluster_number(key)
        cluster = state.job(keys.of_cluster(number))
        if place := cluster.string(provenance.MOVED_TO) or places.get((number, cluster.integer("QDate") or 0)):
            moved[place].add(key)
    for place, ads in moved.items():
        report.passed_over += outcomes(ads, f"its cluster was moved to {place}")
    return set[Key]().union(*moved.values())


def _leave_out_taken_numbers(chosen: Chosen, past: Past, today: State, named: set[int], report: UndeleteReport) -> None:
    for number in sorted(keys.cluster_numbers(chosen.jobs | chosen.factories) | named):
        key = keys.of_cluster(number)
        if is_another_cluster(today.ad(key), past.state.ad(key)):
            if number in named:
                raise RefusedError(_taken(number), code="other-queue")
            own = {one for one in chosen.jobs | chosen.factories if keys.cluster_number(one) == number}
            chosen.jobs, chosen.factories = chosen.jobs - own, chosen.factories - own
            report.not_back += outcomes(own, _taken(number))
        elif number in past.reused:
            report.warnings.append(f"two clusters have had the number {number}; only the later one is brought back")


def _require_each_named(chosen: Chosen, state: State, past: Past, selection: Selection, report: UndeleteReport) -> None:
    clusters, known = keys.cluster_numbers(chosen.jobs | chosen.factories), keys.cluster_numbers(state.job_keys())
    for cluster, proc in selection.ids:
        if cluster in clusters if proc is None else keys.make(cluster, proc) in chosen.jobs:
            continue
        if cluster in past.reused:
            raise NoSuchJobError(_taken(cluster))
        name = f"cluster {cluster}" if proc is None else f"job {cluster}.{proc}"
        why = f"no generation has it; try {argument('backup')} with a backup"
        if cluster in known if proc is None else keys.make(cluster, proc) in state:
            told = (one.reason for one in report.passed_over if one.job.partition(".")[0] == str(cluster))
            why = next(told, "it completed, is still in the queue, or is not among those selected")
        raise NoSuchJobError(f"nothing of {name} can be brought back: {why}")


def _taken(cluster: int) -> str:
    return (
        f"the number {cluster} has been given to another cluster since, so its old jobs cannot come back under it. "
        f"`jobqueue merge OLD_LOG SPOOL {cluster}` brings them in under a new one"
    )


def pass_over_completed(chosen: Chosen, state: State, report: UndeleteReport, *, is_live: bool) -> None:
    """Jobs that were removed while their output waited for its owner come back only where they can wait again."""
    done = {
        key
        for key in chosen.jobs
        if lifecycle.had_completed(job := state.job(key)) and (is_live or not job.raw("LeaveJobInQueue"))
    }
    chosen.jobs -= done
    report.completed += keys.ids(done)
