"""A program that prints, as JSON, the settings of each schedd in one HTCondor configuration.

It runs as a process of its own, because HTCondor's library ends the process on a broken configuration, and because a
configuration can run commands, which must have no more rights than the master that it belongs to. It imports nothing
of ours. Its request comes on standard input: ``environment``, ``account`` and ``knobs``.
"""

import ctypes
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_PREFIXED = r"\.(SPOOL|JOB_QUEUE_LOG)$"
_BETWEEN = "\x1f"


class _Library:
    """The ``htcondor`` package, for a host on which HTCondor's own tool is not found."""

    def __init__(self) -> None:
        # Importing reads a configuration, before the rights are dropped. With none, it waits a minute for a dead DNS.
        os.environ["CONDOR_CONFIG"] = "/bin/echo NETWORK_HOSTNAME=localhost |"
        import htcondor2

        self._htcondor, self._library = htcondor2, ctypes.CDLL(htcondor2.htcondor2_impl.__file__)

    def read(self, subsystem: str, local_name: str, environment: dict[str, str], names: list[str]) -> dict[str, str]:
        htcondor2, library = self._htcondor, self._library
        os.environ.clear()
        os.environ.update(environment)
        htcondor2.set_subsystem(subsystem, getattr(htcondor2.SubsystemType, subsystem.title()))
        if local_name:  # the bindings have no call for a daemon's -local-name, but the library under them has
            subsystem_info = library._Z15get_mySubSystemv
            subsystem_info.restype = ctypes.c_void_p
            library._ZN13SubsystemInfo12setLocalNameEPKc(ctypes.c_void_p(subsystem_info()), local_name.encode())
        htcondor2.reload_config()
        return {name: "" if (value := htcondor2.param.get(name)) is None else str(value) for name in names}

    def prefixed_names(self, _: dict[str, str]) -> list[str]:
        return [name for name in self._htcondor.param if re.search(_PREFIXED, name.upper())]


class _Tool:
    """The installed ``condor_config_val``, whose defaults and ``if version`` are those of the daemons."""

    def __init__(self, program: str) -> None:
        self._program = program

    def read(self, subsystem: str, local_name: str, environment: dict[str, str], names: list[str]) -> dict[str, str]:
        view = ["-subsystem", subsystem, *(["-local-name", local_name] if local_name else [])]
        macros = _BETWEEN.join(["", *(f"$({name})" for name in names), ""])
        found = self._ask([*view, "-macro", macros], environment).split(_BETWEEN)[1:-1]
        return dict(zip(names, map(str.strip, found), strict=True))

    def prefixed_names(self, environment: dict[str, str]) -> list[str]:
        return re.findall(r"(?m)^([\w.]+) =", self._ask(["-dump", _PREFIXED], environment))

    def _ask(self, words: list[str], environment: dict[str, str]) -> str:
        done = subprocess.run([self._program, *words], env=environment, stdout=subprocess.PIPE)
        if done.returncode:
            sys.exit(1)
        return os.fsdecode(done.stdout)


def main() -> None:
    request, answer = json.load(sys.stdin), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the library prints some complaints there
    import classad2

    library, environment = _Library(), request["environment"]
    if account := request["account"]:
        os.setgroups([])
        os.setgid(account[1])
        os.setuid(account[0])
    reader = _installed_tool(library, environment) or library

    def settings_of(local_name: str, variables: dict[str, str]) -> dict[str, str]:
        knobs = reader.read("SCHEDD", local_name, environment | variables, request["knobs"])
        numbers = (name for name, value in knobs.items() if value and name.endswith(("_VALUE", "_INTERVAL")))
        return knobs | {name: str(classad2.ExprTree(knobs[name]).eval()) for name in numbers}  # they may be arithmetic

    lists = reader.read("MASTER", "", environment, ["DAEMON_LIST", "MASTER_HA_LIST"])
    started = " ".join(lists.values()).replace(",", " ").upper().split()
    daemons = list(dict.fromkeys(["SCHEDD", *started]))
    about = [daemon + ending for daemon in daemons for ending in ("", "_ARGS", "_ENVIRONMENT")]
    master = reader.read("MASTER", "", environment, ["SPOOL", *about])
    prefixes = {name.split(".")[0].upper() for name in reader.prefixed_names(environment)}
    schedds, others = list[dict[str, Any]](), [f"{master['SPOOL']}/job_queue.log"]
    for daemon, arguments, variables in _daemons_of_master(daemons, master):
        local_name = _option(arguments, "-local-name") or ("" if daemon == "SCHEDD" else daemon)
        # The plain schedd counts even if it is off, since it may still have jobs.
        if master[daemon] == master["SCHEDD"] or _starts_a_schedd(master[daemon]):
            knobs = settings_of(local_name, variables) | {"SCHEDD": master[daemon]}
            name, host = _option(arguments, "-name") or knobs["SCHEDD_NAME"], knobs["FULL_HOSTNAME"]
            knobs["SCHEDD_NAME"] = name if "@" in name or name == host else f"{name}@{host}" if name else host
            schedds.append(
                {"daemon": daemon, "local_name": local_name, "is_started": daemon in started, "knobs": knobs}
            )
            prefixes -= {local_name.upper() or "SCHEDD"}
        elif variables:
            others.append(_log_in(settings_of(local_name, variables)))
    others += [_log_in(settings_of(prefix, {})) for prefix in sorted(prefixes)]
    unfollowed = set(others) - {_log_in(schedd["knobs"]) for schedd in schedds}
    json.dump([schedd | {"other_logs": sorted(unfollowed)} for schedd in schedds], answer)
    answer.flush()


def _installed_tool(library: _Library, environment: dict[str, str]) -> _Tool | None:
    """The library finds the configuration's BIN. One that it cannot read may suit the system's own HTCondor."""
    readable, writable = os.pipe()
    if not (pid := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.dup2(2, 1)
        try:
            os.write(writable, os.fsencode(library.read("MASTER", "", environment, ["BIN"])["BIN"]))
        finally:
            os._exit(0)
    os.close(writable)
    folder = os.fsdecode(os.read(readable, 4096))
    os.waitpid(pid, 0)
    program = shutil.which("condor_config_val", path=folder or environment.get("PATH", os.defpath))
    return _Tool(program) if program else None


def _starts_a_schedd(program: str) -> bool:
    """Itself, or as a script, such as one that calls the guard first."""
    with suppress(OSError), open(program, "rb") as file:
        if (start := file.read(64 << 10)).startswith(b"#!"):
            return bool(re.search(rb"(?m)^[^#\n]*/condor_schedd\b", start)) or program.endswith("/condor_schedd")
    return os.path.basename(program) == "condor_schedd"


def _log_in(knobs: dict[str, str]) -> str:
    return knobs["JOB_QUEUE_LOG"] or f"{knobs['SPOOL']}/job_queue.log"


def _daemons_of_master(daemons: list[str], knobs: dict[str, str]) -> Iterator[tuple[str, list[str], dict[str, str]]]:
    """Each with its arguments and environment."""
    for daemon in daemons:
        variables = knobs[f"{daemon}_ENVIRONMENT"]
        pairs = _words(variables) if variables.startswith('"') else variables.split(";")
        yield daemon, _words(knobs[f"{daemon}_ARGS"]), dict(pair.strip().split("=", 1) for pair in pairs if "=" in pair)


def _words(text: str) -> list[str]:
    """HTCondor's newer syntax is enclosed in double quotes, and groups words with single ones."""
    return shlex.split(text[1:-1]) if text.startswith('"') else text.split()


def _option(arguments: list[str], flag: str) -> str:
    return arguments[arguments.index(flag) + 1] if flag in arguments[:-1] else ""


if __name__ == "__main__":
    main()
