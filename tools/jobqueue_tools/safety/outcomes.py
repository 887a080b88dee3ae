"""May this job start from this copy? Every transfer asks here, and nothing here does I/O."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import kinds, lifecycle
from jobqueue.model.factories import factories
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue_replay.archive.later_changes import factories_that_made, first_cluster_after
from jobqueue_replay.schedd.exposure import Exposed, Stake, exposed_jobs
from jobqueue_tools.naming import naming
from jobqueue_tools.safety import dags
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.evidence import Evidence, Purpose, Since
from jobqueue_tools.safety.findings import Findings, find
from jobqueue_tools.safety.missing_files import Lacks, lacks_of

_LEASE_TO_RECONNECT_SECONDS = 600

_FINISHED = "this job finished or left the queue after the moment restored, and would run again"
_STARTED = "this job started after the moment restored, and that run may still be going on"
_HELD = "this job was put on hold after the moment restored"
_UNVERIFIED = "nothing tells whether this job ran after the moment restored"
_NO_IWD = "this job was running, and its Iwd is not on this host"
_OTHER_NODE = "another node of this parallel job is held"
_WENT_ON = "it went on after the moment restored, or may have, and would make some jobs again"
_NO_DIGEST = "its digest or items were not restored"

_WITHOUT_LEASE = "these running jobs have no lease left to reconnect by, and will start again: "
_PARALLEL = (
    "a parallel job's nodes often do not all reconnect, so these may start again, hang, or lose a node's output: "
)
_WITHOUT_DIRECTORY = "bring the Iwd of these jobs before the schedd starts, or they are killed: "
_UNSURE_FACTORIES = "nothing tells whether these factories went on, and would make jobs again: "


class Rules(NamedTuple):
    purpose: Purpose
    keeps_claims: bool
    is_here: bool = True  # the schedd will see this host's paths
    rerun_finished: bool = False
    hold_unverified: bool = False


@dataclass(frozen=True)
class Outcomes:
    """What becomes of a copy's jobs. Any that is not named here stays as it is."""

    time: int  # that its holds carry
    held: Mapping[Key, str]  # each with its reason
    started: Set[Key]  # held jobs that have a process that the copy does not know of
    restarted: Set[Key]  # running jobs that lose their claims
    reconnecting: Mapping[Key, float]  # running jobs that keep them, each with the seconds left of its lease
    renewed: Set[Key]  # those of them whose lease only seems to end, because the copy is old
    paused: Mapping[Key, str]  # factories, by their clusters
    lacks: Lacks  # more holds and pauses
    rerun: Set[Key]  # jobs that have finished or left since
    unverified: Set[Key]
    lost: Set[Key]  # jobs that were submitted since
    window_s: int | None  # since the copy, unless its schedd is known to have done nothing more
    next_cluster: int  # no lower number may be given out
    warnings: Sequence[str]

    @property
    def all_held(self) -> set[Key]:
        return {*self.held, *self.lacks.held}


def keeps_claims(purpose: Purpose, asked: bool | None, *, is_at_home: bool, is_source_shut: bool) -> bool:
    """May running jobs reconnect? Two schedds must not both reach for them.

    ``is_at_home`` on the copy's own host without a relocation; ``is_source_shut`` if that is fenced or will be.
    """
    by_default = {
        Purpose.RESTORE: is_at_home,
        Purpose.TRIAL: is_at_home,
        Purpose.PROMOTE: True,
        Purpose.MERGE: is_source_shut,
        Purpose.MOVE: is_source_shut,
    }
    return by_default[purpose] if asked is None else asked


def judge(jobs: CopiedJobs, evidence: Evidence, rules: Rules) -> Outcomes:
    found, has_window = find(jobs, evidence), evidence.since is Since.UNKNOWN
    rerun = {key for key in found.finished | evidence.left if key in jobs.state}
    exposed = exposed_jobs(jobs.running, evidence.now, margin=0)
    leases = _leases(jobs, exposed)
    without_iwd = _without_iwd(jobs, leases, evidence) if rules.is_here and rules.keeps_claims else set()

    # Of two reasons, the later one here is given.
    held = {
        **dict.fromkeys(found.unverified if rules.hold_unverified and has_window else (), _UNVERIFIED),
        **{key: _NO_IWD for key in without_iwd if leases[key] and rules.purpose is not Purpose.MOVE},
        **{key: f"this DAG cannot go on by itself: {reason}" for key, reason in found.dags.items()},
        **dict.fromkeys(found.held, _HELD),
        **dict.fromkeys(() if rules.rerun_finished else rerun, _FINISHED),
        **dict.fromkeys(found.started, _STARTED),
    }
    if held:
        held = {key: held.get(key, _OTHER_NODE) for key in kinds.with_all_nodes(jobs.everyone, set(held))}
    unsure = _unsure_factories(jobs, found) if has_window else set()
    paused = _paused_factories(jobs, evidence, found, unsure if rules.hold_unverified else set(), rules)
    lacks = lacks_of(jobs.state, evidence.missing, paused)

    running = set(jobs.running.keys) - held.keys()
    with_claims = running - lacks.held.keys() if rules.keeps_claims else set()
    ending = {key for key in with_claims & leases.keys() if leases[key] < _LEASE_TO_RECONNECT_SECONDS}
    renewed = ending - without_iwd if rules.is_here and has_window else set()
    reconnecting = {key: leases[key] for key in with_claims & leases.keys() if leases[key] or key in renewed}
    starting_again = with_claims - reconnecting.keys() - {job.key for job in exposed if job.stake is Stake.DAG}
    parallel = {job.key for job in exposed if job.universe in kinds.PARALLEL_UNIVERSES}
    notes = {
        _UNSURE_FACTORIES: set() if rules.hold_unverified else set(map(keys.of_cluster, unsure)),
        _WITHOUT_LEASE: starting_again - parallel,
        _PARALLEL: starting_again & parallel,
        _WITHOUT_DIRECTORY: without_iwd & reconnecting.keys(),
    }
    return Outcomes(
        # A move's plan must come out the same each time, or a second attempt could not know its own work.
        time=int(evidence.copied_at if rules.purpose is Purpose.MOVE else evidence.now),
        held=held,
        started=found.started,
        restarted=set() if rules.keeps_claims else running,
        reconnecting=reconnecting,
        renewed=renewed,
        paused=paused,
        lacks=lacks,
        rerun=rerun,
        unverified=found.unverified - evidence.left if has_window else set(),
        lost=found.lost,
        window_s=max(math.ceil(evidence.now - evidence.copied_at), 1) if has_window else None,
        next_cluster=max(evidence.next_cluster, first_cluster_after(found.lost)),
        warnings=[*dags.version_warnings(jobs, evidence), *(naming(note, ads) for note, ads in notes.items() if ads)],
    )


def _leases(jobs: CopiedJobs, exposed: list[Exposed]) -> dict[Key, float]:
    """The seconds that each job on a slot has left. A schedd cannot reconnect to a job that a store's worker has."""
    of_workers = {job.key for job in jobs.running.having(lifecycle.CLAIM) if lifecycle.claim_on(job)}
    return {job.key: job.tolerates for job in exposed if job.stake is Stake.LEASED and job.key not in of_workers}


def _without_iwd(jobs: CopiedJobs, leases: Mapping[Key, float], evidence: Evidence) -> set[Key]:
    """HTCondor 23 would kill them as they reconnect."""
    directories = zip(jobs.running.keys, *jobs.running.strings("Iwd"), strict=True)
    return {
        key
        for key, directory in directories
        if key in leases and directory and directory in evidence.absent_directories
    }


def _unsure_factories(jobs: CopiedJobs, found: Findings) -> set[int]:
    """A factory that has been quiet shows that by its jobs in the copy."""
    unsure = {one.cluster for one in factories(jobs.state) if one.is_making_jobs} - found.factories
    if unsure:
        unsure -= keys.cluster_numbers(jobs.everyone.keys) - keys.cluster_numbers(found.unverified)
    return unsure


def _paused_factories(
    jobs: CopiedJobs, evidence: Evidence, found: Findings, unsure: set[int], rules: Rules
) -> dict[Key, str]:
    if not (active := [one for one in factories(jobs.state) if not one.paused]):
        return {}
    went_on = unsure | evidence.factories_advanced | factories_that_made(jobs.state, found.lost)
    went_on |= found.factories if evidence.since is Since.UNKNOWN else set()
    without_files = set(map(layout.owner_of, spooled_paths(jobs.state).keys() - evidence.carried))
    return {
        **{one.ad.key: _WENT_ON for one in active if one.cluster in went_on and not rules.rerun_finished},
        **{one.ad.key: _NO_DIGEST for one in active if one.ad.key in without_files},
    }
