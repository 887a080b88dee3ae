"""``fence`` and ``unfence``."""

import os
from pathlib import Path

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.errors import InvalidValueError, RefusedError
from jobqueue.spool import fence as fences
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import Activity, activity_on
from jobqueue.spool.lock import locked
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use
from jobqueue_tools.transfer.merging.journal import finished
from jobqueue_tools.transfer.merging.taking import finish_or_take_back

_MAX_REASON = 2000


class FenceReport(BaseModel):
    dry_run: bool
    spool: str
    changed: bool
    fence: dict[str, object] | None  # the one that stands, or that was lifted
    running: bool = False  # a fence does not stop a schedd that has started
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
        running=activity_on(found) is Activity.RUNNING,
    )


def unfence(spool: StrPath, *, log: StrPath | None = None, dry_run: bool = False) -> FenceReport:
    """The log of a spool that was moved gets its name back, or a schedd would start empty."""
    found = _spool_at(spool, log)
    standing = found.fence
    report = FenceReport(
        dry_run=dry_run,
        spool=str(found.directory),
        changed=bool(standing),
        fence=standing.to_json() if standing else None,
    )
    if not standing:
        return report
    ownership.require(Use.UNFENCE, facts_of(found))
    if standing.kind is Kind.TAKING:
        if not dry_run:
            with write_errors(found.directory), locked(found.lock_file):
                outcome = "finished" if finish_or_take_back(found) else "taken back"
            report.warnings.append(f"the merge that was cut off is {outcome} here. Run it again for its source")
        return report
    if standing.went_to and not (standing.kind is Kind.MOVED and os.path.lexists(found.log) and _gave_all(found)):
        report.warnings.append(
            f"jobs of this queue went to {standing.went_to}. If a schedd starts on both, jobs run twice"
        )
    retired = _retired_log(found) if standing.kind is Kind.MOVED else None
    if not os.path.lexists(found.log) and not retired:
        report.warnings.append(f"there is no {found.log}, so a schedd starts with no jobs, and gives out id 1")
    if not dry_run:
        with write_errors(found.version_file):
            if retired:
                disk.rename(retired, found.log)
                disk.sync_directory(found.log.parent)
            fences.lift(found.version_file)
    return report


def _spool_at(where: StrPath, log: StrPath | None) -> Spool:
    spool = locate(where, log)
    if not spool.directory.is_dir():
        raise RefusedError(f"there is no spool at {spool.directory}", code="missing-log")
    if spool.named_by_log and spool.copy_warning:
        raise RefusedError(f"a fence goes into the spool directory: name that, and not {spool.log}")
    is_known = os.path.lexists(spool.log) or spool.version_file.exists() or spool.settings.text("SPOOL")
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
