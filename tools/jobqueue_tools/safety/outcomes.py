"""May this job start from this copy? Every transfer asks here, and nothing here does I/O.

| The job | What is proved about the time since the copy        | It                                                |
|---------|-----------------------------------------------------|---------------------------------------------------|
| any     | nothing happened                                    | stays as it is                                    |
| any     | it started, finished, or was held, removed or moved | is held, with the evidence                        |
| waiting | it did not start                                    | stays as it is                                    |
| running | it did not finish (only a local job's log shows it) | restarts, as after any outage                     |
| running | nothing                                             | reconnects, or is held. It never starts by itself |
| waiting | nothing                                             | is held, and so is a DAG; a factory is paused     |
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from jobqueue.classad.types import Name, Value
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import kinds
from jobqueue.model.factories import factories
from jobqueue.model.review import Why
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue_replay.archive.later_changes import factories_that_made, first_cluster_after
from jobqueue_replay.schedd.exposure import Stake, exposed_jobs
from jobqueue_tools.naming import naming
from jobqueue_tools.safety import dags
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.evidence import Evidence, Purpose, Since
from jobqueue_tools.safety.findings import Findings, find, gated_factories
from jobqueue_tools.safety.missing_files import Lacks, lacks_of

_LEASE_TO_RECONNECT_SECONDS = 600

_FINISHED = "this job finished or left the queue after the backup, and would run again"
_STARTED = "this job started after the backup, and that run may still be going on"
_HELD = "this job was put on hold after the backup"
UNVERIFIED = "nothing tells whether this job ran after the backup"
_NO_IWD = "this job was running, and its Iwd is not on this host"
_NO_INPUT = "this job's input files had not arrived by the time of the backup"
NO_CREDENTIAL = "this job needs a stored credential that the copy lacks, so its owner must store it again: "
_NODES_RUN_ON = "this parallel job has lost its claims, and its nodes may run on until their leases end"
_OTHER_NODE = "another node of this parallel job is held"
_WENT_ON = "it went on after the backup, or may have, and would make some jobs again"
_NO_DIGEST = "its digest or items were not restored"

_WITHOUT_LEASE = "these running jobs have no lease left to reconnect by, and will start again: "
_PARALLEL = (
    "a parallel job's nodes often do not all reconnect, so these may start again, hang, or lose a node's output: "
)
_WITHOUT_DIRECTORY = "bring the Iwd of these jobs before the schedd starts, or they are killed: "


class Rules(NamedTuple):
    purpose: Purpose
    keeps_claims: bool = True
    is_here: bool = True  # the schedd will see this host's paths
    rerun_finished: bool = False
    hold_unverified: bool = True


class Hold(NamedTuple):
    why: Why
    reason: str


@dataclass(frozen=True)
class Outcomes:
    """What becomes of a copy's jobs. Any that is not named here stays as it is."""

    time: int  # that its holds carry
    held: Mapping[Key, Hold]
    ends: Mapping[Key, Mapping[Name, Value]]  # of the held jobs that have finished, where those are known
    unseen_starts: Mapping[Key, int]  # in the event logs of jobs that have moved on
    may_have_a_process: Set[Key]  # held jobs, one that the copy does not know of
    restarted: Set[Key]  # running jobs that lose their claims
    reconnecting: Mapping[Key, float]  # running jobs that keep them, each with the seconds left of its lease
    renewed: Set[Key]  # those of them whose lease may only seem to end, by an old copy or another clock
    held_unless_reconnected: Set[Key]
    recovering: Set[Key]  # held DAGs, which are told to go on without their lock files once they are released
    paused: Mapping[Key, str]  # factories, by their clusters
    making_again: Mapping[Key, int]  # those of them whose jobs from this number on may have a process already
    lacks: Lacks  # more holds and pauses
    rerun: Set[Key]  # jobs that have finished or left since
    unverified: Set[Key]
    lost: Mapping[Key, str | None]  # jobs that were submitted since, each with its owner if that is known
    age_s: int  # of the copy, roughly, since that takes two hosts' clocks
    has_window: bool  # in which its schedd may have done more than is known
    next_cluster: int  # no lower number may be given out
    warnings: Sequence[str]

    @property
    def all_held(self) -> set[Key]:
        return {*self.held, *self.lacks.held}


def judge(jobs: CopiedJobs, evidence: Evidence, rules: Rules) -> Outcomes:
    found = find(jobs, evidence)
    has_window = evidence.since is Since.UNKNOWN or (evidence.since is Since.UNWATCHED and found.has_gone_on)
    unverified = _unverified(jobs, found) - _kept_by_the_gate(jobs, evidence) if has_window else set()
    exposed = exposed_jobs(jobs.running, evidence.now, margin=0)
    leases = {job.key: job.tolerates for job in exposed if job.stake is Stake.LEASED and rules.keeps_claims}
    without_iwd = _without_iwd(jobs, leases, evidence) if rules.is_here else set()
    ending = {key for key, left in leases.items() if left < _LEASE_TO_RECONNECT_SECONDS}
    renewed = ending - without_iwd if has_window else set()
    able_to_reconnect = {key for key, left in leases.items() if left or key in renewed}
    parallel = {job.key for job in exposed if job.universe in kinds.PARALLEL_UNIVERSES}

    # An earlier transfer's doubt stands until the job has reconnected.
    doubted = (unverified if rules.hold_unverified else set()) | (jobs.under_review & set(jobs.running.keys))
    no_iwd = set() if rules.purpose is Purpose.MOVE else without_iwd & able_to_reconnect
    # Their input may have gone to the old schedd since, and then they would wait for ever.
    without_input = jobs.awaiting_input if has_window or evidence.since is Since.RECORDED else ()
    held = {  # of two causes, the later one here is given
        **dict.fromkeys(() if rules.keeps_claims else parallel, Hold(Why.PARALLEL, _NODES_RUN_ON)),
        **{key: Hold(Why.MISSING_FILES, NO_CREDENTIAL + path) for key, path in evidence.lacking_credentials.items()},
        **dict.fromkeys(doubted - able_to_reconnect, Hold(Why.UNVERIFIED, UNVERIFIED)),
        **dict.fromkeys(without_input, Hold(Why.MISSING_FILES, _NO_INPUT)),
        **dict.fromkeys(no_iwd, Hold(Why.MISSING_FILES, _NO_IWD)),
        **_shown_to_have_moved_on(jobs, evidence, found, rules),
    }
    missing = evidence.missing
    if evidence.since is Since.AT_WORK:  # what waits for review there loses nothing by coming here
        held = {key: hold for key, hold in held.items() if key not in jobs.under_review}
        missing = [one for one in missing if layout.owner_of(one.path) not in jobs.under_review]
    if held:
        nodes = kinds.with_all_nodes(jobs.everyone, set(held))
        held = {key: held.get(key) or Hold(Why.PARALLEL, _OTHER_NODE) for key in nodes}
    paused = _paused_factories(jobs, evidence, found, unverified if has_window else None, rules)
    lacks = lacks_of(jobs.state, missing, paused)

    running = set(jobs.running.keys) - held.keys()
    with_claims = running - lacks.held.keys() if rules.keeps_claims else set()
    reconnecting = {key: leases[key] for key in with_claims & able_to_reconnect}
    starting_again = with_claims - reconnecting.keys() - {job.key for job in exposed if job.stake is Stake.DAG}
    notes = {
        _WITHOUT_LEASE: starting_again - parallel,
        _PARALLEL: starting_again & parallel,
        _WITHOUT_DIRECTORY: without_iwd & reconnecting.keys(),
    }
    return Outcomes(
        time=int(evidence.now),
        held=held,
        ends={key: end for key, end in evidence.ends.items() if key in held and held[key].why is Why.FINISHED},
        unseen_starts=found.unseen_starts,
        may_have_a_process={key for key, hold in held.items() if hold.why is Why.STARTED},
        restarted=set() if rules.keeps_claims else running,
        reconnecting=reconnecting,
        renewed=renewed & reconnecting.keys(),
        held_unless_reconnected=doubted & reconnecting.keys(),
        recovering=set(dags.without_locks(jobs, evidence)),
        paused=paused,
        making_again={
            one.ad.key: one.next_proc
            for one in factories(jobs.state)
            if has_window and paused.get(one.ad.key) == _WENT_ON
        }
        if paused
        else {},
        lacks=lacks,
        rerun={key for key in found.finished if keys.cluster_number(key) not in evidence.moved},
        unverified=unverified,
        lost={**evidence.lost_earlier, **found.lost},
        age_s=max(math.ceil(abs(evidence.now - evidence.copied_at)), 1),
        has_window=has_window,
        next_cluster=max(evidence.next_cluster, first_cluster_after(set(found.lost))),
        warnings=[*dags.version_warnings(jobs, evidence), *(naming(note, ads) for note, ads in notes.items() if ads)],
    )


def _unverified(jobs: CopiedJobs, found: Findings) -> set[Key]:
    """A job that a grid site or a router has is found there again by its remote id, and a hold would cancel it."""
    elsewhere = kinds.running_elsewhere(jobs.able_to_run).keys
    return set(jobs.able_to_run.keys).difference(found.stayed, found.finished, found.started, found.held, elsewhere)


def _kept_by_the_gate(jobs: CopiedJobs, evidence: Evidence) -> set[Key]:
    if not evidence.gated:
        return set()
    table, claimed = jobs.able_to_run, set(jobs.running.keys) | jobs.claimed
    universes = zip(table.keys, *table.integers("JobUniverse"), strict=True)
    return {key for key, universe in universes if universe in evidence.gated and key not in claimed}


def _shown_to_have_moved_on(jobs: CopiedJobs, evidence: Evidence, found: Findings, rules: Rules) -> dict[Key, Hold]:
    """Of two causes, the later one here is given."""
    held = {key: Hold(Why.DAG, f"this DAG cannot go on by itself: {reason}") for key, reason in found.dags.items()}
    for why, reason, shown in (
        (Why.HELD, _HELD, found.held),
        (Why.STARTED, _STARTED, {key: sign for key, sign in found.started.items() if key not in found.finished}),
        (Why.FINISHED, _FINISHED, {} if rules.rerun_finished else found.finished),
    ):
        held |= {key: Hold(why, f"{reason}: {sign}") for key, sign in shown.items()}
    for key in jobs.unfinished.keys if evidence.moved else ():
        if place := evidence.moved.get(keys.cluster_number(key)):
            held[key] = Hold(Why.MOVED, f"this job was given to {place}, and would run twice")
    return held


def _without_iwd(jobs: CopiedJobs, leases: Mapping[Key, float], evidence: Evidence) -> set[Key]:
    """HTCondor 23 would kill them as they reconnect."""
    directories = zip(jobs.running.keys, *jobs.running.strings("Iwd"), strict=True)
    return {key for key, directory in directories if key in leases and directory in evidence.absent_iwds}


def _paused_factories(
    jobs: CopiedJobs, evidence: Evidence, found: Findings, unverified: set[Key] | None, rules: Rules
) -> dict[Key, str]:
    """``unverified`` is None if there is no lost window."""
    if not (active := [one for one in factories(jobs.state) if not one.paused]):
        return {}
    went_on = (
        set()
        if rules.rerun_finished
        else evidence.factories_advanced | factories_that_made(jobs.state, set(found.lost))
    )
    if unverified is not None:
        # A factory makes a job when another starts or leaves, so only its jobs in the copy show that it has been quiet.
        making = {one.cluster for one in active if one.is_making_jobs} - gated_factories(jobs.state, evidence)
        went_on |= set() if rules.rerun_finished else making & keys.cluster_numbers([*found.started, *found.finished])
        quiet = keys.cluster_numbers(jobs.everyone.keys) - keys.cluster_numbers(unverified - found.without_end)
        went_on |= making - quiet if rules.hold_unverified else set()
    without_files = set(map(layout.owner_of, spooled_paths(jobs.state).keys() - evidence.carried))
    moved = {one.ad.key: evidence.moved[one.cluster] for one in active if one.cluster in evidence.moved}
    return {
        **{one.ad.key: _WENT_ON for one in active if one.cluster in went_on},
        **{one.ad.key: _NO_DIGEST for one in active if one.ad.key in without_files},
        **{cluster: f"it was given to {place}" for cluster, place in moved.items()},
    }
