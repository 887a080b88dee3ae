"""``doctor``: try each thing that a failover needs, on this host; or read what the hosts of some repositories found."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel

from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.model.replay import replay
from jobqueue.spool.layout import StrPath
from jobqueue.threads import in_order, started
from jobqueue_replay import protected
from jobqueue_replay.archive.encryption import chosen_key_file, using_key
from jobqueue_replay.protected import Protection
from jobqueue_replay.repository import hosts
from jobqueue_replay.repository.hosts import Check, Forecast, HostReport
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import absolute_location
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.mirroring.record import Record, read_record
from jobqueue_tools.protection import prerequisites
from jobqueue_tools.readiness import rehearsal
from jobqueue_tools.readiness.checks import host_of, judged
from jobqueue_tools.readiness.daemons import daemon_checks
from jobqueue_tools.readiness.in_repository import Hosts, backup_check, failure_to_open, room_check
from jobqueue_tools.readiness.setup import HostSetup
from jobqueue_tools.readiness.takeover import forecast_of, takeover_checks
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.other_copies import name_of_spool
from jobqueue_tools.transfer.promote import foresee_promotion


class DoctorReport(BaseModel):
    ok: bool
    role: Literal["primary", "standby", "unprotected"]
    repository: str | None = None
    checks: list[Check]
    forecast: Forecast | None = None


class AccessPoint(BaseModel):
    name: str
    repository: str
    ok: bool
    primary: str | None = None
    standbys: list[str] = []  # that are alive, and caught up
    problems: list[str]
    checks: list[Check]
    forecast: Forecast | None = None


def doctor(*, rehearse: bool = False) -> DoctorReport:
    """What it finds goes to the repository, for the other hosts. ``rehearse`` is for a standby."""
    if not (protection := protected.on_this_host()):
        check = judged("protected", "", "this host is not protected", "jobqueue protect REPO")
        return DoctorReport(ok=False, role="unprotected", checks=_on(os.uname().nodename, [check]))
    prerequisites.require_masters_account(Master(protection.spool))
    record = read_record(protection.spool)
    if rehearse:
        if not record:
            raise RefusedError("rehearse on the standby, whose schedd would take over", code="no-standby")
        rehearsal.require_sandbox()
    with using_key(chosen_key_file() or protection.key_file or ""):
        return _Examination(protection, record).run(rehearse=rehearse)


class _Examination:
    def __init__(self, protection: Protection, record: Record | None) -> None:
        self._protection, self._record, self._spool = protection, record, protection.spool
        self._name = name_of_spool(self._spool.directory)
        self._report = HostReport(spool=self._name, role="standby" if record else "primary", beat=0, checks=[])

    def run(self, *, rehearse: bool) -> DoctorReport:
        own, repository, known, others = self._report, None, None, list[Check]()
        try:
            known = Hosts(repository := Repository.open(self._protection.repository))
            own.checks += self._repository_checks(repository)
        except JobQueueError as error:
            own.checks.append(failure_to_open(error))
            known = None
        head = known.head if known and known.primary == self._name else None
        of_daemons = started(lambda: list(daemon_checks(self._protection, head, self._record)))
        if known and self._record:
            own.checks += self._standby_checks(known, self._record)
        elif known:
            own.checks += self._primary_checks(known)
        own.checks = _on(host_of(self._name), [*of_daemons.result(), *own.checks])
        if repository and known:
            own.beat = known.beat
            hosts.publish(repository.vault, own)
            others.append(backup_check(repository))
            if not self._record:
                others += _of_standbys(known)
                own.forecast = _forecast_in(known)
            elif theirs := known.report_of(known.primary):
                others += (check for check in theirs.checks if not check.ok)
            if rehearse:
                others.append(rehearsal.rehearse(self._spool, self._plan, self._planning_seconds))
        checks = [*own.checks, *_on(host_of(self._name), others)]
        is_ok = all(check.ok for check in checks)
        return DoctorReport(
            ok=is_ok, role=own.role, repository=self._protection.repository, checks=checks, forecast=own.forecast
        )

    def _repository_checks(self, repository: Repository) -> list[Check]:
        repository.storage.require_exclusive()
        key = repository.vault.key
        return [
            judged("repository", f"{repository.location} can be written", None, ""),
            judged("key", f"{key.file} opens it" if key else "it is not encrypted", None, ""),
            room_check(repository),
        ]

    def _primary_checks(self, known: Hosts) -> Iterator[Check]:
        fence = self._spool.fence
        fault = (
            fence.notice("this spool") if fence else known.primary != self._name and f"{known.primary} has the queue"
        )
        yield judged("queue", "this spool is the one that counts", fault, "see `jobqueue status`")
        stamp = protected.verified_file(self._spool)
        damage = stamp.exists() and stamp.stat().st_size and "the last daily check has found the repository damaged"
        fix = f"`jobqueue backups verify` names what to delete. Once it passes: rm {stamp}"
        yield judged("whole", "the daily check has found no damage", damage, fix)
        if self._spool.log.exists():
            with self._spool.open_log() as log:
                self._report.setup = HostSetup(self._spool, CopiedJobs(replay(log).state).unfinished).setup

    def _standby_checks(self, known: Hosts, record: Record) -> Iterator[Check]:
        began = time.monotonic()
        self._plan = plan = foresee_promotion(self._spool)
        self._planning_seconds, jobs = time.monotonic() - began, CopiedJobs(plan.queue)
        if (theirs := known.report_of(known.primary)) and theirs.setup:
            yield from HostSetup(self._spool, jobs.unfinished).compared_with(theirs.setup)
        else:
            fault = "the primary has not told how it is set up, so this host cannot be compared with it"
            command = "doctor" if known.head and known.head.has_agent else "protect REPO"
            yield judged("report", "", fault, f"run `jobqueue {command}` on {host_of(known.primary)}")
        yield from takeover_checks(plan, record, Master(self._spool))
        self._report.forecast = forecast_of(plan.outcomes, jobs, known.head.gated if known.head else ())


def access_points(repositories: Iterable[StrPath]) -> list[AccessPoint]:
    """It only reads, and works on any host."""
    return list(in_order(_access_point, (absolute_location(os.fspath(one)).rstrip("/") for one in repositories)))


def _access_point(location: str) -> AccessPoint:
    try:
        known = Hosts(repository := Repository.open(location))
        has_agent = known.head and known.head.has_agent and known.head.following
        of_primary = known.checks_of(known.primary)
        if not has_agent:
            of_primary = iter(
                [judged("agent", "", "none is at work", "start HTCondor there, or run `jobqueue protect`")]
            )
        checks = _on(host_of(known.primary), [backup_check(repository), *of_primary, *_of_standbys(known)])
        name = repository.current.owner.origin.settings.get("SCHEDD_NAME") or host_of(known.primary)
        about = {"primary": known.primary, "standbys": known.standbys, "forecast": _forecast_in(known)}
    except JobQueueError as error:
        name, checks, about = location, [failure_to_open(error)], {}
    problems = [f"{check.host} {check.name}: {check.detail}".strip() for check in checks if not check.ok]
    return AccessPoint.model_validate(
        {"name": name, "repository": location, "ok": not problems, "problems": problems, "checks": checks, **about}
    )


def _of_standbys(known: Hosts) -> list[Check]:
    return [known.standby_check(), *(check for spool in known.standbys for check in known.checks_of(spool))]


def _forecast_in(known: Hosts) -> Forecast | None:
    reports = filter(None, map(known.report_of, known.standbys))
    return next((report.forecast for report in reports), None)


def _on(host: str, checks: Iterable[Check]) -> list[Check]:
    return [check.model_copy(update={"host": check.host or host}) for check in checks]
