"""``protect``: put the guard, the agent and the gate in force on this host, and take them away again."""

import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.settings import Configured
from jobqueue.text import to_bytes
from jobqueue_replay import protected
from jobqueue_replay.archive.encryption import chosen_key_file, using_key
from jobqueue_replay.protected import Protection
from jobqueue_replay.repository import hosts
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import absolute_location
from jobqueue_tools.backups.gate import Gate
from jobqueue_tools.backups.shipping import BackupReport, back_up_again, backup
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.protection import drop_in, ha_lock, prerequisites
from jobqueue_tools.protection.drop_in import Choices, File
from jobqueue_tools.protection.in_force import in_force
from jobqueue_tools.protection.standby import stand_by_for
from jobqueue_tools.protection.standby_setup import leave_standby
from jobqueue_tools.safety.other_copies import name_of_spool
from jobqueue_tools.waiting import comes_true

_STOPPING_SECONDS, _STARTING_SECONDS = 60, 120


class ProtectReport(BaseModel):
    dry_run: bool
    spool: str
    repository: str | None
    role: Literal["primary", "standby", "unprotected"]
    is_in_force: bool = False  # it is not while HTCondor is stopped
    has_gate: bool = False
    is_automatic: bool = False
    files: list[str] = []  # that are written, or taken away
    set_aside: str | None = None
    warnings: list[str] = []


def protect(
    repository: StrPath,
    *,
    standby: bool = False,
    relocation: Relocation | None = None,
    key_file: StrPath | None = None,
    encryption: bool = True,
    s3_keys: StrPath | None = None,
    automatic: StrPath | None = None,
    dry_run: bool = False,
) -> ProtectReport:
    """On a host that is protected already, the repository decides the role, and earlier choices stay."""
    spool = prerequisites.the_spool()
    master, before = Master(spool), Protection.of(spool)

    def chosen(path: StrPath | None, name: str) -> str | None:
        return os.path.abspath(path) if path else getattr(before, name, None)

    moves = json.dumps(asdict(relocation)) if relocation and relocation != Relocation() else None
    choices = Choices(
        absolute_location(os.fspath(repository)).rstrip("/"),
        key_file=chosen(key_file or chosen_key_file(), "key_file"),
        s3_keys=chosen(s3_keys, "s3_keys"),
        relocation=moves or (before.relocation if before else None),
        lock_folder=chosen(automatic, "lock_folder"),
    )
    is_standby = spool.is_standby or standby
    if before and is_standby and not spool.is_standby:  # it has been promoted since, or the first attempt was killed
        with using_key(choices.key_file or ""):
            is_standby = not prerequisites.is_primary(spool, choices.repository)
    needs_restart = bool(master.pid and choices.lock_folder and not (before and before.lock_folder))
    changed = drop_in.outdated(drop_in.files_for(choices, spool, master, drop_in.program()))
    report = ProtectReport(
        dry_run=dry_run,
        spool=str(spool.directory),
        repository=choices.repository,
        role="standby" if is_standby else "primary",
        is_automatic=bool(choices.lock_folder),
        files=list(map(str, changed)),
    )
    with using_key(choices.key_file or ""):
        prerequisites.require_all(
            choices, spool, master, encryption=encryption, is_standby=is_standby, needs_restart=needs_restart
        )
        if dry_run:
            return report
        with ExitStack() as undo:
            if not (before or is_standby):
                report.warnings += _notes_of(
                    backup(Configured(spool.directory, spool.settings.knobs), choices.repository)
                )
            if choices.lock_folder and not is_standby:
                ha_lock.mark_as_shared(choices.lock_folder, master)
            _write(changed, master, undo)
            if faults := in_force(master, drop_in.places(master)[1]).faults:
                raise RefusedError(f"{'; '.join(faults)}. Mend that, and run this again", code="bad-configuration")
            if is_standby and not (before and spool.is_standby):
                report.warnings += _become_standby(choices, spool, master, undo)
            gate = master.values("MASTER", ["JOBQUEUE_GATE"])["JOBQUEUE_GATE"]
            report.has_gate = protected.is_true(gate)
            if master.pid:
                began = time.time()
                if needs_restart:
                    undo.callback(_ignoring_errors, master.start_schedd)
                master.restart() if needs_restart else master.reconfigure()
                _wait_for_the_agent(choices.repository, spool, master, began, report)
                report.is_in_force = True
            undo.pop_all()
    return report


def _notes_of(done: BackupReport) -> list[str]:
    return [*done.warnings, *(f"missing: {one}" for one in done.missing)]


def _write(files: Mapping[Path, File], master: Master, undo: ExitStack) -> None:
    drop_in_file, scripts = drop_in.places(master)
    if not drop_in_file.exists():
        undo.callback(_ignoring_errors, lambda: _take_away(master))
    with write_errors(scripts):
        disk.ensure_directory(scripts, 0o755)
        scripts.chmod(0o755)
    for path, file in files.items():
        if path.exists():
            undo.callback(disk.publish, path, [path.read_bytes()], disk.Access(file.mode))
        with write_errors(path):
            disk.publish(path, [to_bytes(file.text)], disk.Access(file.mode))


def _become_standby(choices: Choices, spool: Spool, master: Master, undo: ExitStack) -> list[str]:
    if master.pid:
        undo.callback(_ignoring_errors, master.start_schedd)
        master.stop_schedd_and_wait()
    if not spool.is_standby:
        undo.callback(_ignoring_errors, lambda: spool.is_standby and leave_standby(spool))
    done = stand_by_for(choices.repository, spool, choices.relocation, once=True)
    if master.pid:
        protected.note_waiting(spool)
    diverged = done.diverged.told() if done.diverged else []
    return [*done.warnings, *(line.removeprefix("warning: ") for line in diverged)]


def _wait_for_the_agent(location: str, spool: Spool, master: Master, began: float, report: ProtectReport) -> None:
    """All times here are this host's own."""
    wants_gate = report.has_gate and in_force(master, drop_in.places(master)[1]).universes

    def is_at_work() -> bool:
        if record := read_record(spool):
            report.role = "standby"
            return record.caught_up_at > began and not record.trouble
        head = Repository.open(location).timelines[-1].head
        is_ours = head and str(head.owner.writer) == name_of_spool(spool.directory) and head.beat > began
        return bool(
            head
            and is_ours
            and head.following
            and head.has_agent
            and head.files_time
            and bool(head.gated) == bool(wants_gate)
        )

    if not comes_true(is_at_work, _STARTING_SECONDS):
        log = protected.log_file(spool)
        said = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else "nothing"
        raise RefusedError(f"the agent has not come into force. The last line of {log} is: {said}", code="agent-failed")


def unprotect(*, allow_unreachable: bool = False, dry_run: bool = False) -> ProtectReport:
    """The repository stays as it is. A standby's copy is set aside, and its schedd starts on an empty queue."""
    spool = prerequisites.the_spool()
    report = ProtectReport(dry_run=dry_run, spool=str(spool.directory), repository=None, role="unprotected")
    master, protection = Master(spool), Protection.of(spool)
    drop_in_file, scripts = drop_in.places(master)
    report.files = [str(path) for path in (drop_in_file, scripts) if path.exists()]
    if not (protection and report.files):
        return report
    report.repository = protection.repository
    prerequisites.require_masters_account(master)
    if not (spool.is_standby or allow_unreachable):
        prerequisites.require_right_to_start(spool, protection.repository)
    if protection.lock_folder and master.pid:
        prerequisites.require_safe_restart(spool)
    if dry_run:
        return report
    was_waiting = protected.waiting_file(spool).exists()
    _take_away(master)
    with using_key(protection.key_file):
        _ignoring_errors(
            lambda: hosts.withdraw(Repository.open(protection.repository).vault, name_of_spool(spool.directory))
        )
        if spool.is_standby:
            with write_errors(spool.directory):
                report.set_aside = str(leave_standby(spool))
        elif not spool.fence:
            try:  # which records that nothing guards or gates this spool any more
                report.warnings += _notes_of(back_up_again(spool, protection.repository))
            except JobQueueError as error:
                report.warnings.append(
                    f"{error}. If it comes back, it still vouches for the gate, and a failover from it would start "
                    f"jobs twice. So run `jobqueue backup {spool.directory} {protection.repository}` then"
                )
    if master.pid and protection.lock_folder:
        master.restart()
    elif master.pid and (report.set_aside or was_waiting):
        master.start_schedd()
    return report


def _take_away(master: Master) -> None:
    drop_in_file, scripts = drop_in.places(master)
    with write_errors(drop_in_file):
        disk.discard(drop_in_file)
        if master.pid:
            master.reconfigure()
            comes_true(lambda: not master.agents(), _STOPPING_SECONDS)
            Gate(protected.gate_file(master.spool), is_on=False).open_for_good()  # for the jobs that wait there
            master.reconfigure_shadows(master.shadows())
            time.sleep(1)  # for them to read the configuration, which names the hook no more
        disk.discard(protected.waiting_file(master.spool))
        disk.discard(scripts)


def _ignoring_errors(step: Callable[[], object]) -> None:
    """The error that has led here is the one to tell."""
    with suppress(JobQueueError, OSError):
        step()
