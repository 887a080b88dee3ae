"""The files of a protected host: one in HTCondor's configuration, and the three scripts that it names."""

import os
import re
import shlex
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jobqueue.errors import InvalidValueError, RefusedError
from jobqueue.spool.layout import Spool
from jobqueue_replay import protected
from jobqueue_replay.protected import BOOT_FILE, CLOCK_FILE
from jobqueue_tools.daemons.master import Master

AGENT, KEYWORD, HOOK = "JOBQUEUE_AGENT", "JOBQUEUE", "_HOOK_SHADOW_PREPARE_JOB"
_NAME = "zz-jobqueue.conf"  # it sorts last, since it builds on the others
WITHOUT_US = {"JOBQUEUE_DROP_IN": "false"}
_DEFAULTS = {"JOBQUEUE_GATE": "true", "JOBQUEUE_KEEP": "7d", "JOBQUEUE_INDEX": ""}
_WRITTEN = "Written by `jobqueue protect`, and taken away by `jobqueue protect --off`."
_A_YEAR, _LONG_WAIT_SECONDS = 365 * 86400, 5

_GUARD = """#!/bin/sh
# {written}
# Exit 99 makes the master wait for condor_on, which the agent sends while the file below is there.
trap : HUP  # the master passes a reconfig on
rm -f {waiting}
if said=$({jobqueue} guard {arguments} -- true 2>&1); then code=0; else code=99; fi
[ -z "$said" ] || printf '%s guard: %s\\n' "$(date '+%m/%d/%y %T')" "$said" >> {log}
[ $code = 0 ] && exec {schedd} "$@"
set -C
true > {waiting}
exit $code
"""
_AGENT = """#!/bin/sh
# {written}
exec 2>> {log}
exec env {jobqueue} agent
"""
_GATE = """#!/bin/sh
# {written}
# A shadow runs this as the job's owner. It ends once the repository has every claim from before its start.
read -r boot < {boot}
tick() {{ read -r clock _ < {clock}; now=${{clock%.*}}${{clock#*.}}; }}
refuse() {{ printf 'HookStatusCode = 300\\nHookStatusMessage = "the job queue had no backup"\\n'; exit 0; }}
pass() {{
  tick; came=$now
  until {{ read -r of open_up_to < {gate} && [ "$of" = "$boot" ] && [ "$open_up_to" -gt "$came" ]; }} 2> /dev/null; do
    read -r _ _ _ parent _ < /proc/$$/stat
    [ "$parent" = "$PPID" ] || exit 1  # its shadow has gone
    if [ $((now - came)) -lt 100 ]; then /bin/sleep 0.02; tick; continue; fi
    # The wait counts against this limit, past which the job would be held.
    [ -n "${{ad+read}}" ] || {{
      ad=$(cat); limit=$(printf '%s\\n' "$ad" | sed -n 's/^AllowedJobDuration = \\([1-9][0-9]\\{{0,9\\}}\\)$/\\1/Ip')
    }}
    [ -z "$limit" ] || [ $((now - came)) -lt $((limit * 50)) ] || refuse
    /bin/sleep 0.5; tick
  done
}}
unset ad limit
pass
# A shadow that has waited long has a wrong time for the job's start, and may have missed a vacate. So the job gets a
# new one, unless the gate is slow every time.
if [ $((now - came)) -gt {long_wait} ]; then pass; [ $((now - came)) -gt {long_wait} ] || refuse; fi
"""
_SITES_HOOKS = """# The site's own hooks, chosen as the shadow would choose them.
[ -n "${{ad+read}}" ] || ad=$(cat)
case $(printf '%s\\n' "$ad" | sed -n 's/^HookKeyword = "\\(.*\\)"$/\\1/Ip' | tr a-z A-Z) in
{cases}
  *) exit 0 ;;
esac
printf '%s\\n' "$ad" | timeout "$@"
code=$?
[ $code != 124 ] && exit $code
echo 'HookStatusCode = 300'
"""


class File(NamedTuple):
    text: str
    mode: int


@dataclass(frozen=True)
class Choices:
    repository: str
    key_file: str | None
    s3_keys: str | None
    relocation: str | None
    lock_folder: str | None


def places(master: Master) -> tuple[Path, Path]:
    """The drop-in file, and the folder of the scripts."""
    folders = master.values("MASTER", ["LOCAL_CONFIG_DIR"])["LOCAL_CONFIG_DIR"].replace(",", " ").split()
    if not folders or not os.path.isdir(folders[-1]):
        raise RefusedError(
            "LOCAL_CONFIG_DIR names no folder, so there is no place for the configuration", code="bad-configuration"
        )
    return Path(folders[-1], _NAME), Path(folders[-1]).parent / "jobqueue"


def files_for(choices: Choices, spool: Spool, master: Master, jobqueue: str) -> dict[Path, File]:
    """The drop-in file comes last."""
    (drop_in, scripts), quote = places(master), shlex.quote
    site = master.values("MASTER", ["SCHEDD", "SCHEDD_WATCH_FILE"], WITHOUT_US)
    words = {
        "written": _WRITTEN,
        "jobqueue": f"JOBQUEUE_CONFIGS={quote(master.configuration)} {quote(jobqueue)}",
        "log": quote(str(protected.log_file(spool))),
    }
    arguments = [str(spool.directory), choices.repository, *(["--promote"] if choices.lock_folder else [])]
    waiting = quote(str(protected.waiting_file(spool)))
    guard = _GUARD.format(**words, waiting=waiting, arguments=shlex.join(arguments), schedd=quote(site["SCHEDD"]))
    hook = gate_script(protected.gate_file(spool)) + _sites_hooks(master)
    lines = _lines(choices, scripts, site, drop_in.read_text() if drop_in.exists() else "")
    return {
        scripts / "guard": File(guard, 0o755),
        scripts / "agent": File(_AGENT.format(**words), 0o755),
        scripts / "gate": File(hook, 0o755),
        drop_in: File("".join(f"{line}\n" for line in lines), 0o644),
    }


def outdated(files: Mapping[Path, File]) -> dict[Path, File]:
    def is_current(path: Path, file: File) -> bool:
        return path.exists() and (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == file

    return {path: file for path, file in files.items() if not is_current(path, file)}


def program_in(scripts: Path) -> str:
    """The one that the scripts call, if that is there."""
    with suppress(OSError, ValueError, IndexError):
        if os.access(called := shlex.split((scripts / "agent").read_text(), comments=True)[-2], os.X_OK):
            return called
    return program()


def gate_script(gate_file: Path) -> str:
    return _GATE.format(
        written=_WRITTEN,
        boot=BOOT_FILE,
        clock=CLOCK_FILE,
        long_wait=100 * _LONG_WAIT_SECONDS,
        gate=shlex.quote(str(gate_file)),
    )


def program() -> str:
    """By the name that it was called by, which an upgrade keeps."""
    is_command = os.path.basename(sys.argv[0]) == "jobqueue"
    return os.path.abspath(sys.argv[0] if is_command else Path(sys.executable).with_name("jobqueue"))


def _lines(choices: Choices, scripts: Path, site: dict[str, str], earlier: str) -> Iterator[str]:
    yield f"# {_WRITTEN} Version 1."
    yield "# Running it again keeps your changes to the next three knobs, and takes up those to your own files."
    yield "if $ENV(JOBQUEUE_DROP_IN:true)"
    for knob, default in _DEFAULTS.items():
        kept = re.search(rf"(?m)^\s*{knob}\s*=.*", earlier)
        yield kept[0] if kept else f"{knob} = $({knob}:{default})"
    for name, value in vars(choices).items():
        if value and re.search(r"[$\n]|\\$", value):
            raise InvalidValueError(f"{value!r} cannot stand in HTCondor's configuration")
        yield f"JOBQUEUE_{name.upper()} = {value or ''}".rstrip()
    yield f"{AGENT} = {scripts}/agent"
    yield f"DAEMON_LIST = $(DAEMON_LIST) {AGENT}"
    yield f"SCHEDD = {scripts}/guard"
    # Or the master would take the script for a new schedd, and restart that.
    yield f"SCHEDD_WATCH_FILE = {site['SCHEDD_WATCH_FILE'] or site['SCHEDD']}"
    yield f"SHADOW_JOB_HOOK_KEYWORD = {KEYWORD}"
    yield f"{KEYWORD}{HOOK} = {scripts}/gate"
    yield f"{KEYWORD}{HOOK}_TIMEOUT = {_A_YEAR}"  # each timeout would count as a start that failed
    if choices.lock_folder:
        yield "MASTER_HA_LIST = $(MASTER_HA_LIST) SCHEDD"
        yield f"HA_SCHEDD_LOCK_URL = file:{choices.lock_folder}"
        yield "HA_SCHEDD_LOCK_HOLD_TIME = $(HA_SCHEDD_LOCK_HOLD_TIME:30)"
        yield "HA_SCHEDD_POLL_PERIOD = $(HA_SCHEDD_POLL_PERIOD:5)"
    yield "endif"


def _sites_hooks(master: Master) -> str:
    """Our keyword takes the place of the site's, and of any that a job names."""
    keywords = {
        name.upper().rpartition(".")[2].removesuffix(HOOK) for name in master.knobs_like(f"{HOOK}$", WITHOUT_US)
    }
    knobs = [f"{keyword}{HOOK}{end}" for keyword in keywords for end in ("", "_ARGS", "_TIMEOUT")]
    site = master.values("SHADOW", ["SHADOW_JOB_HOOK_KEYWORD", "SHADOW_DEFAULT_JOB_HOOK_KEYWORD", *knobs], WITHOUT_US)
    commands = {
        keyword: shlex.join(
            [site[f"{keyword}{HOOK}_TIMEOUT"] or "120", path, *shlex.split(site[f"{keyword}{HOOK}_ARGS"])]
        )
        for keyword in sorted(keywords)
        if (path := site[keyword + HOOK])
    }
    forced = site["SHADOW_JOB_HOOK_KEYWORD"].upper()
    otherwise = commands.get(forced or site["SHADOW_DEFAULT_JOB_HOOK_KEYWORD"].upper())
    cases = ({} if forced else commands) | ({"*": otherwise} if otherwise else {})
    return (
        _SITES_HOOKS.format(cases="\n".join(f"  {word}) set -- {line} ;;" for word, line in cases.items()))
        if cases
        else ""
    )
