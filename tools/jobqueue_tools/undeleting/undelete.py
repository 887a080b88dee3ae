"""``undelete``: bring removed jobs back into today's queue, on hold."""

import time
from collections.abc import Iterable
from contextlib import ExitStack

from jobqueue.arguments import argument
from jobqueue.errors import InUseError
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.model import cluster_counter, lifecycle
from jobqueue.model.table import JobTable
from jobqueue.spool.host import locate
from jobqueue.spool.layout import StrPath
from jobqueue.spool.liveness import may_be_running
from jobqueue.store.pending import PendingChanges
from jobqueue.text import some_of
from jobqueue_replay.schedd import startup
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import parse_moment
from jobqueue_tools.editing.target import Target, changing
from jobqueue_tools.repairing.fallback_copies import require_same_queue
from jobqueue_tools.undeleting import live as beside_a_schedd
from jobqueue_tools.undeleting.choosing import Selection
from jobqueue_tools.undeleting.past import completing
from jobqueue_tools.undeleting.report import UndeleteReport, outcomes
from jobqueue_tools.undeleting.returning import Returning, plan_return

_SAVE_FIRST = (
    "Before you stop the schedd, save its old generations with `jobqueue backup SPOOL REPO`: stopping it can rotate "
    "away the only copy of the removed jobs. Then use `jobqueue undelete --from REPO`"
)
_REASON = "jobqueue undelete: this job was removed, and has been brought back"


def undelete(
    spool: StrPath,
    jobs: Iterable[str] = (),
    *,
    constraint: str | None = None,
    since: str | None = None,
    until: str | None = None,
    release: bool = False,
    reviewed: bool = False,
    live: bool = False,
    backup: StrPath | None = None,
    log: StrPath | None = None,
    assume_stopped: bool = False,
    dry_run: bool = False,
) -> UndeleteReport:
    """``jobs`` are like ``"3"`` or ``"3.1"``, or owners. ``backup`` is a repository, snapshot or other copy.

    ``release`` leaves the jobs on hold that were so before, unless they have been ``reviewed``.
    """
    selection = Selection(
        keys.selection(jobs), constraint, *(None if one is None else parse_moment(one) for one in (since, until))
    )
    report, target = UndeleteReport(dry_run=dry_run), Target(locate(spool, log), assume_stopped, dry_run)
    selection.require_valid()
    with ExitStack() as held:
        pending = None if live else _begin(target, held, report, has_backup=backup is not None)
        if live:
            held.enter_context(beside_a_schedd.in_charge(target.spool, dry_run=dry_run))
        sources: list[Source] = [held.enter_context(open_source(spool, log))]
        if backup is not None:
            sources.append(held.enter_context(open_source(backup)))
            require_same_queue(sources[0].current, sources[1])
        today = pending.committed.state if pending else sources[0].replay()[0].state
        returning = plan_return(sources, today, selection, target.spool, report, is_live=live)
        if reviewed:
            returning.was_held.clear()
        if pending:
            _bring_back(pending, returning, report, release=release)
        else:
            beside_a_schedd.submit_again(returning, today, target.spool, report, release=release)
        back = returning.chosen.jobs | (set() if live else returning.chosen.factories)
        for key in sorted(returning.unsafe.keys() & back, key=keys.numbers):
            report.kept_on_hold += outcomes([key], returning.unsafe[key])
    return report


def _begin(target: Target, held: ExitStack, report: UndeleteReport, *, has_backup: bool) -> PendingChanges:
    first = "Stop the schedd, and run this again" if has_backup else _SAVE_FIRST
    advice = f"{first}. With {argument('live', True)} it needs no stop, and the jobs get new ids"
    try:
        pending = held.enter_context(changing(target, report.warnings))
    except InUseError as error:
        raise InUseError(f"{error}.\n{advice}", code=error.code) from None
    if target.dry_run and may_be_running(target.spool) and not target.assume_stopped:
        report.warnings.append(advice)
    return pending


def _bring_back(pending: PendingChanges, returning: Returning, report: UndeleteReport, *, release: bool) -> None:
    """The files come first, so that no job is ever in the queue without its sandbox."""
    chosen, now = returning.chosen, int(time.time())
    clusters = {*chosen.factories, *keys.clusters_of(chosen.jobs)}
    report.files_restored = returning.files.absent(chosen.jobs | clusters)
    if not report.dry_run:
        returning.files.bring({path: path for path in report.files_restored})
    for key in sorted(clusters, key=keys.numbers):
        is_safe = key not in returning.unsafe and key not in returning.was_held
        _add_cluster(pending, returning, key, release=release and is_safe)
    released = returning.releasable() if release else set()
    for key in sorted(chosen.jobs, key=keys.numbers):
        _add_job(pending, returning, key, now, release=key in released)
    report.jobs, report.released = keys.ids(chosen.jobs), keys.ids(released)
    report.factories = sorted(keys.cluster_numbers(chosen.factories))
    highest, numbering = max(keys.cluster_numbers(clusters), default=0), pending.committed.numbering
    if not numbering.last and 0 < cluster_counter.stored(pending.committed.state) <= highest:
        pending.add(keys.HEADER, cluster_counter.raising_to(numbering.after(highest), pending))
    if faults := startup.unloadable(JobTable(pending.as_state(), list(chosen.jobs))):
        report.warnings.append(
            f"the ads of {some_of(keys.ids(faults))} are not whole, and a schedd would delete them again. "
            "Run `jobqueue repair` before you start it"
        )


def _add_cluster(pending: PendingChanges, returning: Returning, key: Key, *, release: bool) -> None:
    is_new = key not in pending
    for ad in filter(None, map(returning.state.ad, (key, keys.of_private_ad(keys.cluster_number(key))))):
        if ad.key not in pending:
            pending.add(ad.key, ad.as_records())
        elif keys.is_cluster(ad.key) and (present := pending.ad(ad.key)):
            pending.add(ad.key, completing(present, ad))
    if key in returning.chosen.factories:
        pending.add(
            key, records.changes(key, lifecycle.resume_factory() if release else lifecycle.pause_factory(_REASON))
        )
    elif is_new and (cluster := pending.ad(key)) and cluster.raw("JobMaterializeDigestFile"):
        pending.add(key, records.changes(key, lifecycle.remove_factory()))


def _add_job(pending: PendingChanges, returning: Returning, key: Key, now: int, *, release: bool) -> None:
    if key not in pending and (own := returning.state.ad(key)):
        pending.add(key, own.as_records())
    if job := pending.job(key):
        risk = f", but is not safe to release: {returning.unsafe[key]}" if key in returning.unsafe else ""
        pending.add(key, records.changes(key, lifecycle.bring_back(job, now, _REASON + risk)))
    if release and (job := pending.job(key)):
        pending.add(key, records.changes(key, lifecycle.release(job, now, "via jobqueue undelete")))
