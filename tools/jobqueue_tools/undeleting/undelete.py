"""``undelete``: bring removed jobs back into today's queue, on hold."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.arguments import argument
from jobqueue.classad import values
from jobqueue.disk import write_errors
from jobqueue.errors import InUseError, NoSuchJobError, RefusedError
from jobqueue.log import keys, records
from jobqueue.log.keys import Key, parse_job_or_cluster
from jobqueue.model import cluster_counter, codes, kinds, lifecycle
from jobqueue.model.factories import factory_of
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.history_file import departures
from jobqueue.spool.host import locate
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.store.pending import PendingChanges
from jobqueue.text import some_of
from jobqueue_replay.schedd import startup
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_tools.editing.target import Target, changing
from jobqueue_tools.repairing.fallback_copies import require_same_queue
from jobqueue_tools.restoring.destination import STAGING_NAME
from jobqueue_tools.restoring.placing import Accounts, place, staging_area
from jobqueue_tools.restoring.relocation import Changes, Relocation, Relocator, uid_domains
from jobqueue_tools.undeleting.past import Past, completing, is_another_cluster, last_forms

SAVE_FIRST = (
    "Before you stop the schedd, save its old generations with `jobqueue backup SPOOL REPO`: stopping it can rotate "
    "away the only copy of the removed jobs. Then use `jobqueue undelete --from REPO`"
)
_REASON = "jobqueue undelete: this job was removed, and has been brought back"


class UndeleteReport(BaseModel):
    dry_run: bool
    jobs: list[str] = []
    factories: list[int] = []
    completed: list[str] = []  # passed over
    files_restored: list[str] = []
    files_missing: list[str] = []
    warnings: list[str] = []


def undelete(
    spool: StrPath,
    jobs: list[str],
    *,
    backup: StrPath | None = None,
    log: StrPath | None = None,
    assume_stopped: bool = False,
    dry_run: bool = False,
) -> UndeleteReport:
    """``jobs`` are like ``"3"`` or ``"3.1"``. ``backup`` is a repository, snapshot or other copy of the queue."""
    named, report = [parse_job_or_cluster(job) for job in jobs], UndeleteReport(dry_run=dry_run)
    target = Target(locate(spool, log), assume_stopped, dry_run)
    with ExitStack() as held:
        try:
            pending = held.enter_context(changing(target, report.warnings))
        except InUseError as error:
            raise InUseError(f"{error}.\n{SAVE_FIRST}", code=error.code) from None
        if report.warnings:  # a dry run beside a live schedd
            report.warnings.append(SAVE_FIRST)
        sources = [held.enter_context(open_source(spool, log))]
        if backup is not None:
            sources.append(held.enter_context(open_source(backup)))
            require_same_queue(sources[0].current, sources[1])
        past = last_forms(sources, {cluster for cluster, _ in named})
        report.warnings += past.warnings
        back = _choose(past, pending.committed.state, named, target.spool, report)
        private = [keys.of_private_ad(keys.cluster_number(key)) for key in back if keys.is_cluster(key)]
        returning = past.state.only([*back, *private])
        _bring_files(returning, pending.committed.state, target, sources[1] if backup is not None else None, report)
        _bring_back(pending, returning, back, report)
    return report


def _choose(
    found: Past, today: State, named: list[tuple[int, int | None]], spool: Spool, report: UndeleteReport
) -> list[Key]:
    """The job and cluster ads to bring back."""
    ended: dict[Key, int | None] | None = None
    past, back = found.state, []
    for cluster, proc in named:
        jobs = [
            key
            for key in past.job_keys()
            if keys.cluster_number(key) == cluster and proc in (None, keys.numbers(key)[1])
        ]
        chosen = []
        for key in sorted(kinds.with_all_nodes(JobTable(past), set(jobs)), key=keys.numbers):
            status = past.job(key).status
            if key not in today and status not in codes.FINISHED:
                # The record of its leaving is gone, but the history file may know.
                ended = {gone.key: gone.status for gone in departures(spool)} if ended is None else ended
                status = ended.get(key) or codes.REMOVED
            if status == codes.REMOVED:
                chosen.append(key)
            elif status == codes.COMPLETED:
                report.completed.append(key.decode())
        cluster_key = keys.of_cluster(cluster)
        was_factory = proc is None and _was_removed_factory(past, today, cluster_key)
        if is_another_cluster(today.ad(cluster_key), past.ad(cluster_key)):
            raise RefusedError(_taken(cluster), code="other-queue")
        if cluster in found.reused and not (chosen or was_factory):
            raise NoSuchJobError(_taken(cluster))
        if cluster in found.reused:
            report.warnings.append(f"two clusters have had the number {cluster}; only the later one is brought back")
        if cluster_key not in past or not (chosen or was_factory):
            name = f"cluster {cluster}" if proc is None else f"job {cluster}.{proc}"
            why = (
                "it completed, or is still in the queue"
                if jobs
                else f"no generation has it; try {argument('backup')} with a backup"
            )
            raise NoSuchJobError(f"nothing of {name} can be brought back: {why}")
        back += [cluster_key, *chosen]
    return list(dict.fromkeys(back))


def _taken(cluster: int) -> str:
    return (
        f"the number {cluster} has been given to another cluster since, so its old jobs cannot come back under it. "
        f"Leave it out here, and submit them anew: `jobqueue q OLD_LOG {cluster} --salvage -long` prints their ads"
    )


def _was_removed_factory(past: State, today: State, key: Key) -> bool:
    is_removed = key not in today or values.as_int(today.value(key, "JobMaterializePaused")) == codes.FACTORY_REMOVED
    factory = factory_of(past.ad(key))
    return is_removed and factory is not None and factory.unmade != 0


def _bring_back(pending: PendingChanges, past: State, back: list[Key], report: UndeleteReport) -> None:
    now = int(time.time())
    for key in back:
        was_factory = keys.is_cluster(key) and _was_removed_factory(past, pending.committed.state, key)
        private = [keys.of_private_ad(keys.cluster_number(key))] if keys.is_cluster(key) else []
        for ad in filter(None, map(past.ad, (key, *private))):
            if ad.key not in pending:
                pending.add(ad.key, ad.as_records())
            elif keys.is_cluster(ad.key) and (present := pending.ad(ad.key)):
                pending.add(ad.key, completing(present, ad))
        if was_factory:
            pending.add(key, records.changes(key, lifecycle.pause_factory(_REASON)))
            report.factories.append(keys.cluster_number(key))
        if keys.is_job(key) and (job := pending.job(key)):
            pending.add(key, records.changes(key, lifecycle.bring_back(job, now, _REASON)))
    highest = max(map(keys.cluster_number, back))
    if not pending.committed.numbering.last and 0 < cluster_counter.stored(pending.committed.state) <= highest:
        pending.add(keys.HEADER, cluster_counter.raising_to(highest + 1, pending))
    report.jobs = keys.ids(filter(keys.is_job, back))
    if faults := startup.unloadable(JobTable(pending.as_state(), keys.jobs_among(back))):
        report.warnings.append(
            f"the ads of {some_of(keys.ids(faults))} are not whole, and a schedd would delete them again. "
            "Run `jobqueue repair` before you start it"
        )
    again = [job for job in report.jobs if past.job(keys.of_job(job)).is_true("PeriodicRemove")]
    if again:
        report.warnings.append(
            f"PeriodicRemove is true for {some_of(again)}: edit it, or the schedd removes them again"
        )


def _bring_files(back: State, today: State, target: Target, backup: Source | None, report: UndeleteReport) -> None:
    """Before the jobs are committed, so that none is ever in the queue without its sandbox. Their ads are relocated."""
    directory = target.spool.directory
    files = backup.last_files_of(set(back.all_keys())) if backup else None
    listed = [entry.path for entry in files.entries] if files else []
    groups = report.files_restored = [path for path in listed if _is_group(path) and not (directory / path).exists()]
    here = {where for where in spooled_paths(back) if where in groups or (directory / where).exists()}
    relocator = _relocator(back, today, directory, here)
    relocator.rewrite_log()
    if files and groups and not target.dry_run:
        with write_errors(directory), staging_area(directory / STAGING_NAME) as staged:
            accounts = Accounts(files.origin, directory)
            place({staged: files.entries}, lambda entry: staged / entry.path, files, accounts, relocator.rewrite_file)
            for group in groups:
                _move_in(staged, directory, Path(group))
    report.files_missing = [
        path for where, path in spooled_paths(back).items() if where not in here and not os.path.exists(path)
    ]
    lacking = (one for one in files.missing if (owner := layout.owner_of(one.path)) and owner in back) if files else ()
    report.files_missing += [str(directory / one.path) for one in lacking]


def _relocator(back: State, today: State, directory: Path, here: set[str]) -> Relocator:
    """The queue may have been moved since the removal. Today's jobs know the spool's path best: it may be mounted."""
    known = (
        path.removesuffix("/" + where)
        for where, path in spooled_paths(today).items()
        if (directory / where).exists() and path.endswith("/" + where)
    )
    spool = next(known, os.path.abspath(directory))
    old, new = uid_domains(back), uid_domains(today)
    options = Relocation(old_uid_domain=old[0], uid_domain=new[0]) if len(old) == len(new) == 1 else Relocation()
    return Relocator(options, back, spool, here, spool, Changes())


def _is_group(path: str) -> bool:
    return layout.owner_of(path) is not None and layout.owner_of(path.rpartition("/")[0]) is None


def _move_in(staged: Path, directory: Path, group: Path) -> None:
    """Move the highest part of a path that the spool lacks."""
    lacking = next((part for part in (*reversed(group.parents), group) if not os.path.lexists(directory / part)), None)
    if lacking:
        disk.rename(staged / lacking, directory / lacking)
        disk.sync_directory((directory / lacking).parent)
