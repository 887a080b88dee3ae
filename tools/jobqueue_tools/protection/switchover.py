"""``switchover``: the planned swap of a protected pair's roles. ``agent.handover`` is the primary's side."""

import json
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.spool.layout import Spool
from jobqueue.text import some_of
from jobqueue_replay import protected
from jobqueue_replay.repository.lock import RepositoryLock
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.switchover import ANSWER, REQUEST, Answer, Request
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.protection.promoting import with_schedd_started
from jobqueue_tools.safety.other_copies import name_of_spool
from jobqueue_tools.safety.ownership import Overrides
from jobqueue_tools.transfer.options import Inquiry
from jobqueue_tools.transfer.plan import require_all
from jobqueue_tools.transfer.promote import foresee_promotion, promote_with
from jobqueue_tools.transfer.report import PromoteReport
from jobqueue_tools.waiting import comes_true

_ANSWER_SECONDS, _STOPPING_SECONDS, _FILES_SECONDS = 90, 90, 3


def switchover(*, downtime: float = 300, accept_losses: bool = False, dry_run: bool = False) -> PromoteReport:
    """Run it on the standby. ``downtime`` is the pause, in seconds, that the running jobs must be able to outlast."""
    protection = protected.required()
    if not read_record(spool := protection.spool):
        raise RefusedError(
            f"{spool.directory} is no standby. Run this on the host that is to take over", code="no-standby"
        )
    if not Master(spool).pid:
        raise RefusedError("HTCondor is not running here, so no schedd would take over", code="schedd-stopped")
    repository = Repository.open(protection.repository)
    if not ((head := (last := repository.timelines[-1]).head) and head.has_agent and head.following):
        message = (
            f"no agent is at work on {last.owner.writer}. `jobqueue promote` takes over from a stopped or lost host"
        )
        raise RefusedError(message, code="source-unknown")
    foreseen = _foreseen(spool)
    require_all(foreseen.checks)
    if not accept_losses:
        _require_no_lacks(spool, foreseen)
    reports = _reports(spool)
    name = name_of_spool(spool.directory)
    request = Request(id=secrets.token_hex(8), standby=name, downtime=downtime, accept_losses=accept_losses)

    def take_over() -> PromoteReport:
        with _withdrawing_request(repository):
            repository.vault.put_document(REQUEST, request.model_copy(update={"is_confirmed": True}))
            if not comes_true(lambda: _has_stopped(repository, last.number), _STOPPING_SECONDS):
                raise RefusedError(
                    f"the schedd on {last.owner.writer} was not seen to stop, and goes on", code="source-running"
                )
            return _promoted(spool, reports)

    with RepositoryLock(repository.vault, "switchover").held(), _withdrawing_request(repository):
        _require_consent(repository, request, str(last.owner.writer))
        return foreseen if dry_run else with_schedd_started(spool, take_over, down_since=time.time())


@contextmanager
def _withdrawing_request(repository: Repository) -> Iterator[None]:
    """Once the request has gone, a primary that still has the queue starts its schedd again."""
    try:
        yield
    finally:
        with suppress(JobQueueError):
            repository.storage.delete(REQUEST)


def _foreseen(spool: Spool) -> PromoteReport:
    return PromoteReport.of(foresee_promotion(spool), dry_run=True)


def _require_no_lacks(spool: Spool, foreseen: PromoteReport) -> None:
    """A new job's files follow it by a moment, so only what is still lacking at a second look counts."""
    if not any((first := _lacks(foreseen)).values()):
        return
    time.sleep(_FILES_SECONDS)
    lasting = {what: [one for one in names if one in first[what]] for what, names in _lacks(_foreseen(spool)).items()}
    if told := "; ".join(f"{what}: {some_of(names)}" for what, names in lasting.items() if names):
        raise _jobs_at_risk(told)


def _jobs_at_risk(why: str) -> RefusedError:
    return RefusedError(f"{why}. To go on all the same, give {argument('accept_losses', True)}", code="jobs-at-risk")


def _lacks(report: PromoteReport) -> dict[str, Collection[str]]:
    return {
        "these jobs would be held here": dict.fromkeys(report.held),
        "these files would be missing": dict.fromkeys(one.path for one in report.missing),
        "these owners have no account here": report.missing_accounts,
    }


def _require_consent(repository: Repository, request: Request, primary: str) -> None:
    def answer() -> Answer | None:
        found = repository.vault.get_document(ANSWER, Answer)
        return found if found and found.id == request.id else None

    repository.vault.put_document(REQUEST, request)
    if not comes_true(answer, _ANSWER_SECONDS) or not (found := answer()):
        raise RefusedError(f"the agent on {primary} does not answer", code="source-unknown")
    if found.refusal:
        raise _jobs_at_risk(f"on {primary}, {found.refusal}")


def _has_stopped(repository: Repository, timeline: int) -> bool:
    head = repository.read_timeline(timeline).head
    return bool(head and head.heartbeat.is_final)


def _reports(spool: Spool) -> set[Path]:
    return set(spool.log.parent.glob(f"{spool.log.name}.promoted-*"))


def _promoted(spool: Spool, earlier: set[Path]) -> PromoteReport:
    """Under HTCondor's lock, the guard may get there first."""
    try:
        return promote_with(spool.directory, spool.log, Overrides(), Inquiry(), dry_run=False)
    except JobQueueError:
        if spool.fence or not (reports := _reports(spool) - earlier):
            raise
        return PromoteReport.model_validate(json.loads(max(reports).read_bytes()))
