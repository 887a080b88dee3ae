"""``repair``: write a log that a schedd loads whole, and say what became of every job."""

import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from jobqueue import disk, repository_links, second_core
from jobqueue.arguments import argument
from jobqueue.classad import values
from jobqueue.classad.jsonform import json_value
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.model.table import JobTable
from jobqueue.repository_links import Link
from jobqueue.spool import fence
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.generations import publish_generation
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import require_stopped
from jobqueue.spool.lock import lock_stopped_spool
from jobqueue.store.recovery import ensure_version_file
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_tools.editing.target import tell_of_an_edit, would_be_refused
from jobqueue_tools.orphans import orphan_warnings
from jobqueue_tools.repairing.plan import RepairPlan, plan_repair
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.other_copies import name_of_spool
from jobqueue_tools.safety.ownership import Use
from jobqueue_tools.staging import dated, require_unchanged

_EMPTY = (
    "the log is empty, and a schedd would start on it with no jobs. If there were any, `jobqueue restore` gets them "
    "from a backup, or from the newest job_queue.log.N"
)


_UNCOUNTED = (
    "whole jobs may have been in the unreadable part. Those that neither this log nor an older copy names are not "
    "counted as lost: compare with `jobqueue diff` against a backup, or with the owners' own records"
)


class DamageReport(BaseModel):
    code: str
    line: int
    offset: int
    message: str
    gap: bool = False  # it may hide changes that nothing else tells of


class JobOutcome(BaseModel):
    job: str
    reason: str
    attributes: dict[str, Any] = {}


class Recovered(BaseModel):
    ad: str
    attributes: list[str]
    source: str


class RepairReport(BaseModel):
    changed: bool
    dry_run: bool
    kept: int  # the held ones too
    held: list[str]
    lost: list[str]
    owners: dict[str, dict[str, int]]
    damage: list[DamageReport]
    held_jobs: list[JobOutcome]
    lost_jobs: list[JobOutcome]
    never_queued: list[JobOutcome]
    recovered: list[Recovered]
    paused_factories: list[int]
    next_cluster: int | None
    log: str
    original: str | None = None
    lives_at: str | None = None  # the queue does, so the output is fenced
    warnings: list[str] = []


@second_core.keeping_helpers()
def repair(
    spool: StrPath,
    *,
    output: StrPath | None = None,
    backup: StrPath | None = None,
    log: StrPath | None = None,
    assume_stopped: bool = False,
    dry_run: bool = False,
) -> RepairReport:
    """Repair in place, or into the directory ``output``. ``backup`` may supply what the log has lost."""
    with ExitStack() as held:
        source = held.enter_context(open_source(spool, log))
        target = Spool.at(output) if output is not None else source.live_spool
        if target is None:
            raise RefusedError(
                f"{source.name} is not a spool's current log; repair it with {argument('output')}", code="read-only"
            )
        if output is not None and target.log.exists():
            raise RefusedError(f"{target.log} exists, and is not overwritten", code="destination-not-empty")
        if not dry_run:
            ownership.require(Use.EDIT, facts_of(target))
            require_stopped(target, assume_stopped=assume_stopped)
        plan = plan_repair(source, held.enter_context(open_source(backup)) if backup is not None else None)
        report = _report(plan, target, dry_run)
        report.lives_at = _home_of(source) if output is not None else None
        report.warnings += source.live_spool.notices if source.live_spool else []
        if dry_run:
            report.warnings += would_be_refused(target, assume_stopped=assume_stopped)
        elif plan.needed or output is not None:
            with write_errors(target.log):
                disk.ensure_directory(target.directory, 0o755)
                target = held.enter_context(lock_stopped_spool(target, assume_stopped=assume_stopped))
                ownership.require(Use.EDIT, facts_of(target))  # again, since the plan took time
                if output is None:
                    tell_of_an_edit(target)
                    report.original = str(_replace(target, source.current, plan, assume_stopped))
                else:
                    _write_copy(target, source.current, plan, _home_of(source), source.repositories())
        return report


def _replace(spool: Spool, log: LogFile, plan: RepairPlan, assume_stopped: bool) -> Path:
    original = spool.unused_beside_log(dated("damaged"))

    def require_free() -> None:
        require_stopped(spool, assume_stopped=assume_stopped)
        require_unchanged(spool.log, log)

    birth = log.birth or int(time.time())
    publish_generation(spool, plan.state, log.generation + 1, birth, require_free=require_free, keep_old_as=original)
    return original


def _home_of(source: Source) -> str:
    spool = source.live_spool
    return name_of_spool(spool.directory) if spool else source.name


def _write_copy(spool: Spool, log: LogFile, plan: RepairPlan, lives_at: str, links: list[Link]) -> None:
    ensure_version_file(spool)
    fence.put_up(
        spool.version_file, Fence(Kind.COPY, f"it is a mended copy of the queue that lives at {lives_at}", lives_at)
    )
    for link in links:
        repository_links.note(spool.directory, link)
    if plan.needed:
        publish_generation(spool, plan.state, log.generation + 1, log.birth or int(time.time()))
    else:
        disk.publish(spool.log, log.chunks(0, log.size), disk.Access.inside(spool.directory))


def _report(plan: RepairPlan, target: Spool, dry_run: bool) -> RepairReport:
    salvage, table = plan.salvage, JobTable(plan.state)
    owners = defaultdict[str, Counter[str]](lambda: Counter(kept=0, held=0, lost=0))
    for key, owner in zip(table.keys, table.values("Owner")[0], strict=True):
        counts = owners[values.as_str(owner) or "(unknown)"]
        counts["kept"] += 1
        counts["held"] += key in plan.held
    if plan.lost:
        owners["(unknown)"]["lost"] = len(plan.lost)
    damage = [(damage.offset, damage.code, damage.reason, damage.may_hide_records) for damage in salvage.damage]
    damage += [(seen.offset, "editor-marks", mark, False) for mark, seen in salvage.editor_marks.items()]
    lost = [
        JobOutcome(
            job=key.decode(),
            reason=reason,
            attributes={name: json_value(value) for name, value in job.attributes().values()},
        )
        for key, (reason, job) in sorted(plan.lost.items(), key=lambda item: keys.numbers(item[0]))
    ]
    return RepairReport(
        changed=plan.needed,
        dry_run=dry_run,
        kept=len(table),
        held=keys.ids(plan.held),
        lost=keys.ids(plan.lost),
        owners={owner: dict(owners[owner]) for owner in sorted(owners)},
        damage=[
            DamageReport(code=code, line=salvage.log.line_at(offset), offset=offset, message=message, gap=gap)
            for offset, code, message, gap in sorted(damage)
        ],
        held_jobs=[JobOutcome(job=key.decode(), reason=reason) for key, reason in plan.held.items()],
        lost_jobs=lost,
        never_queued=[
            JobOutcome(job=job, reason=plan.inventory.ignored[keys.of_job(job)])
            for job in keys.ids(plan.inventory.ignored)
        ],
        recovered=[Recovered(ad=key.decode(), attributes=names, source=name) for key, names, name in plan.recovered],
        paused_factories=plan.paused,
        next_cluster=plan.next_cluster,
        log=str(target.log),
        warnings=_warnings(salvage) + orphan_warnings(map(plan.state.job, plan.held)),
    )


def _warnings(salvage: Salvage) -> list[str]:
    if not salvage.log.size:
        return [_EMPTY]
    return [_UNCOUNTED] if any(damage.may_hide_records for damage in salvage.damage) else []
