"""Carrying out a person's word on jobs that wait for review."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from jobqueue.errors import NoSuchJobError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import dependencies, kinds, lifecycle, review
from jobqueue.model.ad import Ad
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.spool import provenance
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import may_be_running, schedds_on, sees_every_schedd
from jobqueue.spool.settings import Configured
from jobqueue_replay.times import iso
from jobqueue_tools.daemons.site_tools import SiteTools
from jobqueue_tools.editing.target import Target, changing
from jobqueue_tools.orphans import orphan_warnings
from jobqueue_tools.reviewing.dags import repeating_nodes
from jobqueue_tools.reviewing.ends import write_ends
from jobqueue_tools.reviewing.queues import Queue, RunningQueue, StoppedQueue
from jobqueue_tools.reviewing.report import ReviewReport
from jobqueue_tools.reviewing.waiting import Waiting
from jobqueue_tools.safety.lost_jobs import lost_in, note_settled
from jobqueue_tools.undeleting.undelete import undelete

_MOVED = "another spool has it, so it would run twice. Name it by its id if that spool is lost"
_UNMADE = "the jobs that a factory has yet to make are given up only by condor_rm, or jobqueue rm"
_NODES_LEFT = "this DAG is not known to have ended, and its other nodes would never run. If it has, name it by its id"
_END_UNKNOWN = "other jobs wait for it to succeed, and that is not known. If it did, name it by its id"


def has_schedd(target: Target) -> bool:
    is_unseen = may_be_running(target.spool) and not sees_every_schedd() and not target.assume_stopped
    return bool(schedds_on(target.spool)) or is_unseen


@contextmanager
def opened(target: Target, warnings: list[str]) -> Iterator[tuple[State, Queue]]:
    if has_schedd(target):
        with target.spool.open_log() as log:
            state = replay(log).state
        yield state, RunningQueue(SiteTools(target.spool), dry_run=target.dry_run)
    else:
        with changing(target, warnings) as pending:
            yield pending.committed.state, StoppedQueue(pending)


def why_not_to_rerun(
    chosen: list[Waiting], names: list[str], state: State, spool: Spool, warnings: list[str]
) -> dict[Key, str]:
    named, now, reasons = set(keys.ids_among(names)), time.time(), {}
    repeating = repeating_nodes(chosen, state, spool.settings)
    for one in chosen:
        if (reason := repeating.get(one.ad.key)) and one.is_among(named):
            warnings.append(f"the DAG {one.id} runs finished nodes again, since {reason}")
        elif reason:
            reasons[one.ad.key] = (
                f"this DAG would run finished nodes again, since {reason}. If it should, name it by its id"
            )
        elif one.why == review.Why.MOVED and not one.is_among(named):
            reasons[one.ad.key] = _MOVED
        elif kinds.is_parallel(one.ad) and (until := lifecycle.not_before(one.ad)) > now:
            # The dedicated scheduler takes no notice of a cool-down.
            reasons[one.ad.key] = (
                f"its old nodes may run until {iso(until)}. If they have ended, set its {review.NOT_BEFORE} to 0"
            )
    return reasons


def why_not_to_finish(chosen: list[Waiting], names: list[str], state: State) -> dict[Key, str]:
    named, reasons = set(keys.ids_among(names)), {one.ad.key: _UNMADE for one in chosen if one.is_factory}
    parents = {parent for _, parent in dependencies.awaited(state)}
    for one in chosen:
        has_ended_here = one.why in (review.Why.FINISHED, review.Why.MOVED) or one.is_removed
        if not (one.is_factory or has_ended_here or one.is_among(named)) and kinds.is_dag(one.ad):
            reasons[one.ad.key] = _NODES_LEFT
        if keys.cluster_number(one.ad.key) in parents and not (one.is_among(named) or review.known_ends([one.ad])):
            reasons[one.ad.key] = _END_UNKNOWN
    return reasons


def note_made_again(factories: list[Ad], spool: Spool) -> None:
    """The lost jobs of factories that go on are no longer lost."""
    owners = {keys.cluster_number(factory.key): factory.string("Owner") for factory in factories}
    lost = ((job, keys.cluster_number(keys.of_job(job)), owner) for job, owner in lost_in(spool.directory).items())
    note_settled(
        spool.directory, [job for job, cluster, owner in lost if cluster in owners and owner in (None, owners[cluster])]
    )


def release(chosen: list[Waiting], queue: Queue, report: ReviewReport) -> dict[Key, str]:
    """A DAG's nodes are released before it is. Returns the failures."""
    jobs = [one.ad for one in chosen if not (one.is_factory or one.is_removed or one.was_on_hold)]
    failed = queue.hold_as_before([one.ad for one in chosen if one.was_on_hold])
    failed |= queue.release([job for job in jobs if not kinds.is_dag(job)])
    failed |= queue.release(list(filter(kinds.is_dag, jobs)))
    report.warnings += orphan_warnings(
        job for job in jobs if job.key not in failed and job.integer("HoldReasonSubCode") == review.HOLD_SUBCODE
    )
    return failed | queue.resume([one.ad for one in chosen if one.is_factory])


def bring_back(chosen: list[Waiting], target: Target, report: ReviewReport) -> dict[Key, str]:
    """Those that the site's policy has removed. Returns the failures."""
    if not (jobs := [one.ad.key for one in chosen if one.is_removed]):
        return {}
    spool = target.spool
    try:
        done = undelete(
            Configured(spool.directory, spool.settings.knobs),
            keys.ids(jobs),
            release=True,
            reviewed=True,
            live=has_schedd(target),
            log=spool.log,
            assume_stopped=target.assume_stopped,
            dry_run=target.dry_run,
        )
    except NoSuchJobError as error:
        return dict.fromkeys(jobs, str(error))
    report.new_ids |= done.new_ids
    reasons = {one.job: one.reason for one in (*done.passed_over, *done.not_back, *done.kept_on_hold)}
    return {
        key: reasons.get(key.decode(), "it could not be brought back")
        for key in set(jobs).difference(map(keys.of_job, done.released))
    }


def finish(chosen: list[Waiting], state: State, queue: Queue, spool: Spool, report: ReviewReport) -> dict[Key, str]:
    """The event logs come first, so that no DAG waits for a node that has gone. Returns the failures."""
    # The event logs of a job that has moved are those of its other copy, which may still run.
    own = [one.ad for one in chosen if not one.is_removed and one.why != review.Why.MOVED]
    exit_codes, failed = write_ends(own, JobAccounts(state), report.warnings, dry_run=report.dry_run)
    by_exit_code = defaultdict[int | None, list[Ad]](list)
    for one in (one for one in chosen if one.ad.key not in failed and not one.is_removed):
        by_exit_code[exit_codes.get(one.ad.key, 0)].append(one.ad)
    for exit_code, jobs in by_exit_code.items():
        failed |= queue.finish(jobs, exit_code)
    if not report.dry_run:
        note_settled(spool.directory, [provenance.mark_of(one.ad) for one in chosen if one.is_removed])
    return failed
