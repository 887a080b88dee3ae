"""The schedds of this host, and finding the one that a path belongs to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.errors import RefusedError, UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.spool import configuration, processes
from jobqueue.spool.configuration import Described
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.settings import Configured, Settings, declared_with
from jobqueue.text import some_of


@dataclass
class Host:
    schedds: list[Described] = field(default_factory=list)
    problems: list[UnreadableError] = field(default_factory=list)  # each may hide a schedd

    def add(self, found: list[Described]) -> None:
        for schedd in found:
            if not any(_same(schedd.spool.log, other.spool.log) for other in self.schedds):
                self.schedds.append(schedd)

    def in_use(self) -> list[Described]:
        """One that no master would start counts only if it has a log, or if there is no other."""
        return [one for one in self.schedds if one.is_started or os.path.lexists(one.spool.log)] or self.schedds

    def require_whole(self) -> list[Described]:
        if self.problems:
            raise self.problems[0]
        if not self.schedds:
            message = "this host has no HTCondor configuration with a schedd in it; name a spool or a log"
            raise UnreadableError(message, code="no-configuration")
        return self.in_use()


def survey(*, for_spool: Spool | None = None) -> Host:
    """Every schedd that an installed configuration or a running master describes, or that is running by itself.

    With ``for_spool``, the masters of accounts that could not write there are passed over.
    """
    host = Host()
    for environment in configuration.installed():
        with _noting(host):
            host.add(configuration.schedds_in(environment))
    for pid in processes.named(processes.MASTER) if configuration.chosen_files() is None else ():
        if for_spool is None or could_write(pid, for_spool):
            with _noting(host, for_spool is None):
                host.add(configuration.schedds_of_master(pid))
    for pid in processes.named(processes.SCHEDD):
        with suppress(OSError):  # it has ended, or this account may not look
            _add_running(host, pid)
    return host


def _add_running(host: Host, pid: int) -> None:
    """A schedd keeps the log that it started with, whatever its configuration has come to say since."""
    logs = [log for log in _logs_open_in(pid) if not any(_same(log, one.spool.log) for one in host.schedds)]
    if not logs or not configuration.is_among_chosen(pid):
        return
    file, local_name = configuration.file_of(pid), processes.local_name_of(pid)
    for index, schedd in enumerate(host.schedds):
        if file and schedd.file and _same(file, schedd.file) and schedd.local_name.lower() == local_name.lower():
            problem = UnreadableError(
                f"the running schedd {schedd.spool.name} has {logs[0]} open, but its configuration now names "
                f"{schedd.spool.log}. At its next start it would not find its queue: move the log while it is stopped",
                code="bad-configuration",
            )
            host.schedds[index] = replace(
                schedd, spool=replace(schedd.spool, log=logs[0], configuration_problem=problem)
            )
            return
    host.add([Described(f"pid-{pid}", True, Spool.at(logs[0]))])


def pick(name: str) -> Configured:
    """A schedd by its name, with or without the host's part, or by its name in DAEMON_LIST."""
    host = survey()
    host.schedds = host.in_use()
    spellings = [(one.spool.name, one.spool.name.partition("@")[0], one.daemon) for one in host.schedds]
    for names in zip(*spellings, strict=True):
        if found := [schedd for schedd, one in zip(host.schedds, names, strict=True) if one.lower() == name.lower()]:
            return _only(found)
    known = some_of([schedd.spool.name for schedd in host.require_whole()])
    raise UnreadableError(f"this host has no schedd named {name}; it has {known}", code="no-such-schedd")


def neighbours_of(spool: Spool) -> Host:
    host = survey()
    return Host([one for one in host.in_use() if not _same(one.spool.log, spool.log)], host.problems)


def configuration_file_of(spool: Spool) -> str | None:
    return next((one.file for one in survey(for_spool=spool).schedds if _same(one.spool.log, spool.log)), None)


def default_schedd() -> Configured:
    """As for condor_q, that of ``CONDOR_CONFIG``; or else the only one."""
    if os.environ.get("CONDOR_CONFIG") and configuration.chosen_files() is None:
        for schedd in Host(configuration.schedds_in(configuration.installed()[0])).in_use():
            if schedd.daemon == "SCHEDD":
                return as_source(schedd)
    return _only(survey().require_whole())


def local_sources() -> dict[str, StrPath]:
    """The schedds by their names.

    Two configurations can give theirs the same one, and then the log tells them apart.
    """
    found: dict[str, StrPath] = {}
    for schedd in survey().require_whole():
        name = schedd.spool.name
        found[f"{name} ({schedd.spool.log})" if name in found else name] = as_source(schedd)
    return found


def as_source(schedd: Described) -> Configured:
    spool = schedd.spool
    if spool.named_by_log:  # nothing says where its spool is
        return Configured(spool.log, {})
    knobs = {**spool.settings.knobs, "SPOOL": str(spool.directory), "JOB_QUEUE_LOG": str(spool.log)}
    return Configured(spool.directory, knobs)


def locate(where: StrPath, log: StrPath | None = None) -> Spool:
    """The spool that a user has named, with what the user or a configuration on this host says about it."""
    given, declared = Spool.at(where, log), Settings().updated(declared_with(where), Path(where))
    if log is None and not given.named_by_log and (declared_log := declared.path("JOB_QUEUE_LOG")):
        given, log = replace(given, log=declared_log), declared_log
    host, is_log_named = survey(for_spool=given), log is not None or given.named_by_log
    known = [schedd for schedd in host.schedds if _same(schedd.spool.log, given.log)] if is_log_named else []
    known = known or Host([one for one in host.schedds if _same(one.spool.directory, given.directory)]).in_use()
    if not known:
        if log is not None or not host.problems:
            return replace(given, settings=declared)
        problem = UnreadableError(
            f"{host.problems[0]}\nSo it is not known whether {given.log} is the log that the schedd uses. "
            f"If it is, name the spool, and the log with {argument('log')}",
            code="bad-configuration",
        )
        return replace(given, settings=declared, configuration_problem=problem)
    if len(known) > 1 and not is_log_named:
        _only(known)
    theirs = known[0].spool
    settings = Settings({**theirs.settings.knobs, **declared.knobs})
    spool = replace(given, settings=settings, configuration_problem=theirs.configuration_problem)
    if _same(theirs.log, given.log):
        is_elsewhere = given.named_by_log and not _same(theirs.directory, given.directory)
        return replace(spool, directory=theirs.directory) if is_elsewhere else spool
    return replace(spool, real_log=theirs.log) if is_log_named else replace(spool, log=theirs.log)


def could_write(pid: int, spool: Spool) -> bool:
    """Could a process's account have a schedd on this spool?"""
    try:
        uid, folders = processes.account_of(pid)[0], [spool.log.parent.stat(), spool.directory.stat()]
    except (OSError, IndexError):
        return True
    return any(uid in (0, folder.st_uid) or folder.st_mode & 0o022 for folder in folders)


def _only(schedds: list[Described]) -> Configured:
    if len(schedds) > 1:
        choices = some_of([f"{one.spool.name} ({one.spool.log})" for one in schedds])
        message = f"that could be any of several schedds: {choices}. Name one of them, or its log"
        raise RefusedError(message, code="ambiguous-schedd")
    return as_source(schedds[0])


def _logs_open_in(pid: int) -> Iterator[Path]:
    for link, path in processes.open_files(pid).items():
        if os.path.isfile(path) and processes.is_open_to_write(link):
            with suppress(UnreadableError), LogFile.open(Path(path)) as log:
                if log.has_header and not Spool.at(path).is_rotated:
                    yield Path(path)


@contextmanager
def _noting(host: Host, is_problem: bool = True) -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        if is_problem:
            host.problems.append(error)


def _same(one: StrPath, other: StrPath) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
