"""``review``: list the jobs that wait for a person's word, settle them, and write to their owners."""

from collections.abc import Iterable
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.errors import InvalidValueError, NoSuchJobError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.spool.host import locate
from jobqueue.spool.layout import StrPath
from jobqueue.text import some_of
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_tools.editing.target import Target
from jobqueue_tools.reviewing import settling
from jobqueue_tools.reviewing.advice import ADVICE
from jobqueue_tools.reviewing.letters import write_letters
from jobqueue_tools.reviewing.report import ReviewReport
from jobqueue_tools.reviewing.waiting import Waiting, selected, waiting_in
from jobqueue_tools.safety.lost_jobs import lost_in
from jobqueue_tools.undeleting.report import outcomes


def review(
    spool: StrPath,
    jobs: Iterable[str] = (),
    *,
    constraint: str | None = None,
    why: Iterable[str] = (),
    all: bool = False,
    rerun: bool = False,
    finished: bool = False,
    letters: StrPath | None = None,
    assume_stopped: bool = False,
    log: StrPath | None = None,
    dry_run: bool = False,
) -> ReviewReport:
    """``jobs`` are clusters, jobs and owners. ``rerun`` and ``finished`` need a selection, or ``all``."""
    names, causes = keys.selection(jobs), set(keys.selection(why))
    _require_valid(causes, is_selected=bool(names or causes or constraint), all=all, rerun=rerun, finished=finished)
    target, report = Target(locate(spool, log), assume_stopped, dry_run), ReviewReport(dry_run=dry_run)
    settled = set[Key]()
    if rerun or finished:
        with settling.opened(target, report.warnings) as (state, queue):
            waiting, reconnecting = waiting_in(state, target.spool, report.warnings.append)
            chosen = _to_be_settled(waiting, names, constraint, causes)
            if rerun:
                failed = settling.why_not_to_rerun(chosen, names, state, target.spool, report.warnings)
            else:
                failed = settling.why_not_to_finish(chosen, names, state)
            allowed = [one for one in chosen if one.ad.key not in failed]
            if rerun:
                failed |= settling.release(allowed, queue, report)
            else:
                failed |= settling.finish(allowed, state, queue, target.spool, report)
        if rerun:
            failed |= settling.bring_back(allowed, target, report)
        if rerun and not dry_run:
            resumed = [one.ad for one in allowed if one.is_factory and one.ad.key not in failed]
            settling.note_made_again(resumed, target.spool)
        settled = _note_outcome(chosen, failed, report, was_rerun=rerun)
    else:
        with SpoolSource(target.spool) as source:
            read = source.replay()[0]
        report.warnings += read.warnings
        waiting, reconnecting = waiting_in(read.state, target.spool, report.warnings.append)
        chosen = selected(waiting, names, constraint, causes)

    left = [one for one in chosen if one.ad.key not in settled]
    report.jobs, report.waiting = [one.case() for one in left], len(waiting) - len(settled)
    report.reconnecting = keys.ids(reconnecting)
    if not causes and constraint is None:
        _note_lost(lost_in(target.spool.directory), names, report)
    if letters is not None:
        report.letters = write_letters(Path(letters), left, report.lost_owners, dry_run=dry_run)
        if unknown := [job for job in report.lost if job not in report.lost_owners]:
            report.warnings.append(f"no letter names these lost jobs, whose owners are not known: {some_of(unknown)}")
    return report


def _require_valid(causes: set[str], *, is_selected: bool, all: bool, rerun: bool, finished: bool) -> None:
    if unknown := sorted(causes - ADVICE.keys()):
        raise InvalidValueError(f"{unknown[0]!r} is no cause. There are: {', '.join(ADVICE)}")
    if rerun and finished:
        raise InvalidValueError(f"{argument('rerun', True)} and {argument('finished', True)} cannot go together")
    if (rerun or finished) and is_selected == all:
        raise InvalidValueError(f"either select jobs, or give {argument('all', True)}")


def _to_be_settled(waiting: list[Waiting], names: list[str], constraint: str | None, causes: set[str]) -> list[Waiting]:
    numbers = {keys.numbers(one.ad.key) for one in waiting}
    known = numbers | {(cluster, None) for cluster, _ in numbers}
    if absent := [name for name in names if (named := keys.job_or_cluster(name)) and named not in known]:
        raise NoSuchJobError(f"nothing of {some_of(absent)} waits for review; nothing was changed")
    chosen = selected(waiting, names, constraint, causes)
    if not chosen and (names or constraint):
        raise NoSuchJobError("no job that waits for review matches; nothing was changed")
    return chosen


def _note_outcome(chosen: list[Waiting], failed: dict[Key, str], report: ReviewReport, *, was_rerun: bool) -> set[Key]:
    done = [one for one in chosen if one.ad.key not in failed]
    for one in done:
        (report.finished if not was_rerun else report.held_as_before if one.was_on_hold else report.released).append(
            one.id
        )
    for key in sorted(failed, key=keys.numbers):
        report.not_settled += outcomes([key], failed[key])
    return {one.ad.key for one in done}


def _note_lost(lost: dict[str, str | None], names: list[str], report: ReviewReport) -> None:
    wanted = {name.lower() for name in names}
    report.lost = keys.ids(
        keys.of_job(job)
        for job, owner in lost.items()
        if not names or wanted & {job, job.partition(".")[0], (owner or "").lower()}
    )
    report.lost_owners = {job: owner for job in report.lost if (owner := lost[job])}
