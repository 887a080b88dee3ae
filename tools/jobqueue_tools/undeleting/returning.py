"""What is to come back, whichever way it does: the ads, with their files, and which may be released."""

import time
from collections import defaultdict
from dataclasses import dataclass

from jobqueue.errors import NoSuchJobError
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.model import codes, lifecycle, review
from jobqueue.model.ad import Ad
from jobqueue.model.factories import factory_of
from jobqueue.model.state import State
from jobqueue.spool import layout, provenance
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue_replay.sources.source import Source
from jobqueue_tools.undeleting import choosing, policy
from jobqueue_tools.undeleting.choosing import Chosen, Selection
from jobqueue_tools.undeleting.dags import choose_whole_dags
from jobqueue_tools.undeleting.factories import catch_up
from jobqueue_tools.undeleting.files import Files
from jobqueue_tools.undeleting.past import complete_from_history, last_forms
from jobqueue_tools.undeleting.report import Outcome, UndeleteReport, outcomes


@dataclass
class Returning:
    state: State  # the last forms
    chosen: Chosen
    files: Files
    unsafe: dict[Key, str]  # why each must not be released
    was_held: set[Key]
    stand_ins: dict[Key, Key]  # the jobs that were submitted in the place of removed ones

    def releasable(self) -> set[Key]:
        is_done = lifecycle.had_completed
        return {
            key for key in self.chosen.jobs - self.unsafe.keys() - self.was_held if not is_done(self.state.job(key))
        }


def plan_return(
    sources: list[Source], today: State, selection: Selection, spool: Spool, report: UndeleteReport, *, is_live: bool
) -> Returning:
    """The first source is the spool, and a second one a backup."""
    past = last_forms(sources)
    complete_from_history(past, today, spool)
    report.warnings += past.warnings
    chosen = choosing.choose(past, today, selection, spool, report)
    choosing.pass_over_completed(chosen, past.state, report, is_live=is_live)
    marks = provenance.stand_ins(past.state) | choosing.resubmitted_and_gone(spool)
    unsafe = choose_whole_dags(chosen, past.state, today, marks.keys(), spool.settings, report, is_live=is_live)
    unsafe |= catch_up(chosen, past, today, spool, report)
    stand_ins = (
        {key: new for key in chosen.jobs if (new := marks.get(provenance.mark_of(past.state.job(key))))}
        if marks
        else {}
    )
    chosen.jobs -= stand_ins.keys()
    report.passed_over += [
        Outcome(job=old.decode(), reason=f"it was submitted again, as {new.decode()}") for old, new in stand_ins.items()
    ]
    if not (chosen.jobs or chosen.factories or report.not_back or (is_live and stand_ins)):
        told = "".join(f"; {one.job}: {one.reason}" for one in report.passed_over[:3])
        raise NoSuchJobError(f"no removed job is there to bring back{told}")
    clusters = keys.cluster_numbers({*chosen.jobs, *chosen.factories, *stand_ins})
    back = past.state.only(
        [
            *map(keys.of_cluster, sorted(clusters)),
            *map(keys.of_private_ad, clusters),
            *sorted({*chosen.jobs, *stand_ins}, key=keys.numbers),
        ]
    )
    files = Files(back, _needed(back, chosen), today, spool.directory, sources[1] if sources[1:] else None)
    _leave_out_those_without_files(chosen, files, report)
    now = int(time.time())
    was_held = {
        key for key in chosen.jobs if codes.HELD in (back.job(key).status, back.job(key).integer("LastJobStatus"))
    }
    was_held |= {key for key in chosen.jobs if review.cause_before_removal(back.job(key))}
    was_held |= {key for key in chosen.factories if _was_paused(back.job(key))}
    for key in chosen.jobs:
        if reason := policy.why_not_to_release(_as_released(back, key, now).job(key), now):
            unsafe.setdefault(key, reason)
    return Returning(back, chosen, files, unsafe, was_held, stand_ins)


def _was_paused(cluster: Ad) -> bool:
    """An offline removal leaves only the reason."""
    return cluster.integer("JobMaterializePaused") == codes.FACTORY_PAUSED or bool(
        cluster.raw("JobMaterializePauseReason")
    )


def _needed(back: State, chosen: Chosen) -> dict[str, str]:
    needed = spooled_paths(back)
    for factory in filter(None, map(factory_of, map(back.ad, chosen.factories))):
        needed |= {layout.factory_file(factory.cluster, path): path for path in (factory.digest, factory.items) if path}
    return {
        where: path
        for where, path in needed.items()
        if not layout.is_factory_file(where) or layout.owner_of(where) in chosen.factories
    }


def _leave_out_those_without_files(chosen: Chosen, files: Files, report: UndeleteReport) -> None:
    needing = defaultdict[Key | None, set[Key]](set)
    for job in chosen.jobs:
        needing[job].add(job)
        needing[keys.cluster_of(job)].add(job)  # its executable
    owners = set[Key]()
    for path, owner in files.lacking.items():
        affected = chosen.factories & {owner}
        if not layout.is_factory_file(path):
            affected |= needing[owner]
        if affected:
            report.files_missing.append(path)
            owners |= affected
    report.not_back += outcomes(owners & chosen.jobs, "its sandbox or its executable is gone, and no backup has it")
    report.not_back += outcomes(owners & chosen.factories, "this factory's files are gone, and no backup has them")
    chosen.jobs -= owners
    chosen.factories -= owners


def _as_released(back: State, key: Key, now: int) -> State:
    state = back.only([keys.cluster_of(key), key])
    if (job := state.job(key)).raw("PeriodicRemove") or job.raw("TimerRemove"):
        state.apply(records.changes(key, lifecycle.bring_back(job, now, "")))
        if not lifecycle.why_not(lifecycle.Step.RELEASE, job := state.job(key)):
            state.apply(records.changes(key, lifecycle.release(job, now, "")))
    return state
