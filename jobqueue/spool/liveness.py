"""Is a schedd using this spool, or about to? It takes no lock, so the evidence is in /proc."""

import os
from enum import StrEnum

from jobqueue.arguments import argument
from jobqueue.errors import InUseError, UnreadableError
from jobqueue.spool import configuration, host, processes
from jobqueue.spool.fence import Kind
from jobqueue.spool.layout import Spool


def require_stopped(spool: Spool, *, assume_stopped: bool = False) -> None:
    if holder := log_holder(spool):
        raise InUseError(f"{holder} has {spool.log} open. Stop it first", code="schedd-running")
    reason, ours = None, set(map(os.path.realpath, (spool.log, spool.directory)))
    for pid in () if spool.fence else processes.named(processes.MASTER):
        try:
            schedds = configuration.schedds_of_master(pid) if host.could_write(pid, spool) else []
        except UnreadableError as error:
            if not configuration.is_among_chosen(pid):
                continue
            if os.path.lexists(spool.address_file) and pid in map(
                processes.parent_of, processes.named(processes.SCHEDD)
            ):
                message = f"{error}. It runs a schedd, and {spool.address_file} is there. Stop it first"
                raise InUseError(message, code="schedd-running") from None
            reason = str(error)
            continue
        theirs = {path for one in schedds if one.is_started for path in (one.spool.log, one.spool.directory)}
        if ours.intersection(map(os.path.realpath, theirs)):
            raise InUseError(
                f"condor_master (pid {pid}) could start a schedd on {spool.directory} at any moment. "
                "Stop the master too, with `systemctl stop condor` or `condor_off -master`",
                code="master-running",
            )
    if os.path.lexists(spool.address_file):
        reason = (
            f"{spool.address_file} is there, and no schedd is visible. It has crashed, "
            "or it runs on another host, or it takes root to see it"
        )
    if reason and not assume_stopped:
        way_out = f"If no schedd can be using this spool, give {argument('assume_stopped', True)}"
        raise InUseError(f"{reason}. {way_out}", code="maybe-running")


def may_be_running(spool: Spool) -> bool:
    """This is also true after a crash, since this account may not be able to see the schedd."""
    return os.path.lexists(spool.address_file) or log_holder(spool) is not None


class Activity(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"  # in good order
    FENCED = "fenced"  # stopped, and an administrator has seen to it that it stays so
    UNKNOWN = "unknown"

    @property
    def is_stopped(self) -> bool:
        return self in (Activity.STOPPED, Activity.FENCED)


def activity_on(spool: Spool) -> Activity:
    """What a schedd, or a program that has the spool as its store, is doing."""
    if schedds_on(spool) or processes.lockers_of(spool.lock_file):
        return Activity.RUNNING
    if os.path.lexists(spool.address_file) and not sees_every_schedd():
        return Activity.RUNNING  # as far as this account can tell
    try:
        if spool.may_be_of_a_live_schedd:
            return Activity.UNKNOWN
        if fence := spool.fence:
            return Activity.FENCED if fence.kind is Kind.MANUAL else Activity.UNKNOWN
    except UnreadableError:
        return Activity.UNKNOWN
    return Activity.STOPPED


def has_only_a_store(spool: Spool) -> bool:
    """Unlike a schedd, that stops by itself behind a fence."""
    has_a_schedd = os.path.lexists(spool.address_file) or schedds_on(spool)
    return bool(processes.lockers_of(spool.lock_file)) and not has_a_schedd


def sees_every_schedd() -> bool:
    """May this account look at the open files of each?"""
    return all(map(processes.open_files, processes.named(processes.SCHEDD)))


def schedds_on(spool: Spool) -> list[int]:
    """The ids of the visible schedds that have its log open."""
    log = os.path.realpath(spool.log)
    return [
        pid
        for pid in processes.named(processes.SCHEDD)
        if any(
            path.removesuffix(" (deleted)") == log or _is_same_file(link, log)
            for link, path in processes.open_files(pid).items()
        )
    ]


def log_holder(spool: Spool) -> str | None:
    """A visible process that has the log open to write it. A store is left to its lock."""
    log, lock = os.path.realpath(spool.log), os.path.realpath(spool.lock_file)
    for pid, name in processes.running():
        files, is_schedd = processes.open_files(pid), name == processes.SCHEDD
        if lock in files.values():
            continue
        for link, path in files.items():
            # A schedd in a container has another path for the same file.
            is_log = path.removesuffix(" (deleted)") == log or (is_schedd and _is_same_file(link, log))
            if is_log and (is_schedd or _is_writing_unlocked(pid, link, lock)):
                return f"{name} (pid {pid})"
    return None


def _is_writing_unlocked(pid: int, link: str, lock: str) -> bool:
    """A store that was just opening its files, when they were listed, has the lock by now."""
    return lock not in processes.open_files(pid).values() and processes.is_open_to_write(link)


def _is_same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False
