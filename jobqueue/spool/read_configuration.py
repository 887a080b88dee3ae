"""A program that prints, as JSON, the settings of each schedd in one HTCondor configuration.

It runs as a process of its own, because HTCondor's library ends the process on a broken configuration, and because a
configuration can run commands, which must have no more rights than the master that it belongs to. It imports nothing
of ours. Its request comes on standard input: ``environment``, ``account`` and ``knobs``.
"""

import ctypes
import json
import os
import shlex
import sys
from collections.abc import Callable


def main() -> None:
    request, answer = json.load(sys.stdin), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the library prints some complaints there
    os.environ["CONDOR_CONFIG"] = os.devnull  # importing reads a configuration, and the rights are not yet dropped
    import classad2
    import htcondor2

    library = ctypes.CDLL(htcondor2.htcondor2_impl.__file__)
    if account := request["account"]:
        os.setgroups([])
        os.setgid(account[1])
        os.setuid(account[0])

    def read_as(subsystem: str, local_name: str, environment: dict[str, str]) -> None:
        os.environ.clear()
        os.environ.update(environment)
        htcondor2.set_subsystem(subsystem, getattr(htcondor2.SubsystemType, subsystem.title()))
        if local_name:  # the bindings have no call for a daemon's -local-name, but the library under them has
            subsystem_info = library._Z15get_mySubSystemv
            subsystem_info.restype = ctypes.c_void_p
            library._ZN13SubsystemInfo12setLocalNameEPKc(ctypes.c_void_p(subsystem_info()), local_name.encode())
        htcondor2.reload_config()

    def setting(name: str) -> str:
        value = htcondor2.param.get(name)
        if isinstance(value, str) and value and name.endswith(("_VALUE", "_INTERVAL")):
            value = classad2.ExprTree(value).eval()  # a number may be written as arithmetic
        return "" if value is None else str(value)

    read_as("MASTER", "", request["environment"])
    schedds, started = [], _daemon_names(setting)
    for daemon, arguments, variables in _schedds_of_master(setting):
        local_name = _option(arguments, "-local-name") or ("" if daemon == "SCHEDD" else daemon)
        read_as("SCHEDD", local_name, request["environment"] | variables)
        knobs = {name: setting(name) for name in request["knobs"]}
        name, host = _option(arguments, "-name") or knobs["SCHEDD_NAME"], setting("FULL_HOSTNAME")
        knobs["SCHEDD_NAME"] = name if "@" in name or name == host else f"{name}@{host}" if name else host
        schedds.append({"daemon": daemon, "local_name": local_name, "is_started": daemon in started, "knobs": knobs})
    json.dump(schedds, answer)
    answer.flush()


def _daemon_names(setting: Callable[[str], str]) -> list[str]:
    listed = f"{setting('DAEMON_LIST')} {setting('MASTER_HA_LIST')}"
    return listed.replace(",", " ").upper().split()


def _schedds_of_master(setting: Callable[[str], str]) -> list[tuple[str, list[str], dict[str, str]]]:
    """Each with its arguments and environment. The plain one counts even if it is off, since it may still have jobs."""
    found = []
    for daemon in dict.fromkeys(["SCHEDD", *_daemon_names(setting)]):
        program = setting(daemon)
        if program == setting("SCHEDD") or os.path.basename(program) == "condor_schedd" or daemon == "SCHEDD":
            variables = setting(f"{daemon}_ENVIRONMENT")
            pairs = _words(variables) if variables.startswith('"') else variables.split(";")
            environment = dict(pair.strip().split("=", 1) for pair in pairs if "=" in pair)
            found.append((daemon, _words(setting(f"{daemon}_ARGS")), environment))
    return found


def _words(text: str) -> list[str]:
    """HTCondor's newer syntax is enclosed in double quotes, and groups words with single ones."""
    return shlex.split(text[1:-1]) if text.startswith('"') else text.split()


def _option(arguments: list[str], flag: str) -> str:
    return arguments[arguments.index(flag) + 1] if flag in arguments[:-1] else ""


if __name__ == "__main__":
    main()
