"""``fence`` and ``unfence``."""

import os
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from jobqueue.disk import write_errors
from jobqueue.errors import InvalidValueError, RefusedError
from jobqueue.spool import fence as fences
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import Activity, activity_on, has_only_a_store
from jobqueue.spool.lock import locked
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.option_groups import with_keywords
from jobqueue_tools.protection.taking_back import has_lost_its_queue, has_not_arrived, take_back, withdraw
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.safety.telling import tell_repositories
from jobqueue_tools.transfer.journal import finished, under_way
from jobqueue_tools.transfer.merging.taking import finish_or_take_back
from jobqueue_tools.transfer.options import Inquiry
from jobqueue_tools.transfer.report import RestoreReport

_MAX_REASON = 2000


class FenceReport(BaseModel):
    dry_run: bool
    spool: str
    changed: bool
    fence: dict[str, object] | None  # the one that stands, or that was lifted
    running: bool = False  # a fence does not stop a schedd that has started
    takeover: RestoreReport | None = None  # if it has taken the queue back from another spool
    warnings: list[str] = []


def fence(
    spool: StrPath, *, reason: str | None = None, log: StrPath | None = None, dry_run: bool = False
) -> FenceReport:
    """A fence that jobqueue has put up for a reason of its own stays as it is."""
    if reason and len(reason) > _MAX_REASON:
        raise InvalidValueError(f"a reason can have at most {_MAX_REASON:,} characters")
    found = _spool_at(spool, log)
    standing = earlier = found.fence
    if not earlier or (reason and not ownership.is_given_up(facts_of(found))):
        standing = Fence(Kind.MANUAL, reason or "an administrator has fenced it")
    assert standing
    if standing is not earlier and not dry_run:
        with write_errors(found.version_file):
            fences.put_up(found.version_file, standing)
    return FenceReport(
        dry_run=dry_run,
        spool=str(found.directory),
        changed=standing is not earlier,
        fence=standing.to_json(),
        running=activity_on(found) is Activity.RUNNING and not has_only_a_store(found),
    )


@with_keywords
def unfence(
    spool: StrPath,
    *,
    assume_source_down: bool = False,
    inquiry: Inquiry,
    allow_unreachable: bool = False,
    log: StrPath | None = None,
    dry_run: bool = False,
) -> FenceReport:
    """If another spool has had the queue since, that is shut out, and the jobs that may have run there are held."""
    found = _spool_at(spool, log)
    standing, overrides = found.fence, Overrides(False, assume_source_down, allow_unreachable)
    report = FenceReport(
        dry_run=dry_run,
        spool=str(found.directory),
        changed=bool(standing),
        fence=standing.to_json() if standing else None,
    )
    if not standing:
        return report
    ownership.require(Use.UNFENCE, facts := facts_of(found))
    if standing.kind is Kind.TAKING:
        if not dry_run:
            with write_errors(found.directory), locked(found.lock_file):
                outcome = "finished" if finish_or_take_back(found) else "taken back"
            report.warnings.append(f"the merge that was cut off is {outcome} here. Run it again for its source")
        return report
    # The log of a spool that was moved gets its name back, or a schedd would start empty.
    retired = _retired_log(found) if standing.kind is Kind.MOVED else None
    giving, log_file = under_way(found, Kind.GIVING), retired or found.log
    if not os.path.exists(log_file) or not log_file.stat().st_size:
        report.warnings.append(f"there is no {found.log}, so a schedd starts with no jobs, and gives out id 1")
    elif (
        not has_not_arrived(giving)
        if giving
        else (retired or not _gave_all(found)) and has_lost_its_queue(found, log_file)
    ):
        report.takeover = take_back(found, standing, retired, inquiry, overrides, dry_run=dry_run)
        return report
    unreachable = tell_repositories(found, (lambda _: None) if dry_run else Repository.clear_clean_stop)
    ownership.require(Use.UNFENCE, replace(facts, unreachable=unreachable), overrides)
    if not dry_run:
        with write_errors(found.version_file):
            if giving:
                withdraw(found, giving)
            fences.lift(found.version_file)
    return report


def _spool_at(where: StrPath, log: StrPath | None) -> Spool:
    spool = locate(where, log)
    if not spool.directory.is_dir():
        raise RefusedError(f"there is no spool at {spool.directory}", code="missing-log")
    if spool.named_by_log and spool.copy_warning:
        raise RefusedError(f"a fence goes into the spool directory: name that, and not {spool.log}")
    is_known = os.path.lexists(spool.log) or spool.version_file.exists() or spool.is_configured_here
    if not is_known and not all(map(spool.is_of_htcondor, os.listdir(spool.directory))):
        raise RefusedError(f"{spool.directory} is no spool", code="missing-log")
    return spool


def _retired_log(spool: Spool) -> Path | None:
    return None if os.path.lexists(spool.log) else spool.retired_log()


def _gave_all(spool: Spool) -> bool:
    """Then its log no longer has them."""
    return any(
        record.retires_all and record.destination == spool.fence.went_to
        for record in finished(spool, Kind.GIVING)
        if spool.fence
    )
