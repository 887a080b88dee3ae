"""A DAG's files, found as DAGMan finds them, and looked at as their owner."""

import calendar
import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.settings import Settings
from jobqueue.text import to_text
from jobqueue_tools.dagman.options import Options
from jobqueue_tools.users_files.event_logs import open_event_log
from jobqueue_tools.users_files.looking import absent_among, look_at

_DEFAULT_NODES_LOG = "@(DAG_DIR)/@(DAG_FILE).nodes.log"
_SETTING = re.compile(r"(?m)^[ \t]*(?:(?i:DAGMAN)\.)?(\w+)[ \t]*=[ \t]*(.*?)\s*$")
_MACRO = re.compile(r"\$\((\w+)\)")
_CREATED = re.compile(rb"# Created (\d+)/(\d+)/(\d{4}) (\d\d):(\d\d):(\d\d) UTC")
_MOST_BYTES = 1 << 20


class DagFiles(NamedTuple):
    nodes_log: str | None  # None if its name cannot be told
    lock: str | None
    lacks_lock: bool  # for certain. With that file DAGMan goes on from its nodes' log, and without it starts over
    has_lock: bool  # for certain
    recovers_anyway: bool
    ignores_rescue: str | None  # the option or knob by which DAGMan passes its last rescue file over


def files_of(
    managers: Collection[Ad], accounts: JobAccounts, settings: Settings, named_logs: Mapping[Key, str] = {}
) -> dict[Key, DagFiles]:
    """``named_logs`` has, by their managers, the logs that nodes in the queue name."""
    options, owners = {job.key: Options.of(job) for job in managers}, {job.key: accounts.of(job) for job in managers}
    configured = {key: one.path(name) for key, one in options.items() if (name := _own_configuration(one))}
    texts = look_at({path: owners[key] for key, path in configured.items()}, _start_of)
    locks = {key: lock for key, one in options.items() if (lock := _lock_of(one, named_logs.get(key)))}
    lock_owners = {lock: owners[key] for key, lock in locks.items()}
    absent, present = absent_among(lock_owners), look_at(lock_owners, lambda path, _: os.lstat(path))
    found = {}
    for job in managers:
        own, lock = options[job.key], locks.get(job.key)
        knobs = _knobs(own, settings, to_text(texts.get(configured.get(job.key, ""), b"")))
        found[job.key] = DagFiles(
            nodes_log=named_logs.get(job.key) or _nodes_log(job, own, knobs),
            lock=lock,
            lacks_lock=lock in absent,
            has_lock=lock in present,
            recovers_anyway=own.has("-dorecov"),
            ignores_rescue=_ignores_rescue(own, knobs),
        )
    return found


def with_own_rescue(managers: Iterable[Ad], accounts: JobAccounts) -> set[Key]:
    """The managers whose DAG's last rescue file was written after they started. The time in it is the same host's."""
    starts = {job: _rescue_name(Options.of(job)) for job in managers}
    written = look_at({name: accounts.of(job) for job, name in starts.items() if name}, _last_rescue_time)
    return {
        job.key
        for job, name in starts.items()
        if written.get(name, -1) >= (job.integer("JobCurrentStartDate") or job.integer("QDate") or 0)
    }


def _own_configuration(options: Options) -> str | None:
    return options.environment.get("_CONDOR_DAGMAN_CONFIG_FILE")


def _start_of(path: str, _: Callable[[], None]) -> bytes:
    with open(open_event_log(path, os.O_RDONLY), "rb") as file:
        return file.read(_MOST_BYTES)


def _knobs(options: Options, settings: Settings, own_configuration: str) -> dict[str, str]:
    """The DAG's own file overrules its environment, and that the host's configuration."""
    knobs = dict(settings.knobs)
    knobs |= {
        name.removeprefix("_CONDOR_"): value
        for name, value in options.environment.items()
        if name.startswith("_CONDOR_")
    }
    for name, value in _SETTING.findall(own_configuration):
        knobs[name.upper()] = _MACRO.sub(lambda macro: knobs.get(macro[1].upper(), macro[0]), value)
    return knobs


def _nodes_log(manager: Ad, options: Options, knobs: Mapping[str, str]) -> str | None:
    name = knobs.get("DAGMAN_DEFAULT_NODE_LOG") or _DEFAULT_NODES_LOG
    macros = {
        "CLUSTER": str(keys.cluster_number(manager.key)),
        "OWNER": manager.string("Owner") or "undef",
        "NODE_NAME": manager.string("DAGNodeName") or "undef",
    }
    for first in options.dag_files[:1]:
        macros |= {"DAG_DIR": os.path.dirname(first), "DAG_FILE": os.path.basename(first)}
    for macro, value in macros.items():
        name = name.replace(f"@({macro})", value)
    return None if "@(" in name or "$(" in name else options.path(name)


def _lock_of(options: Options, named_log: str | None) -> str | None:
    if name := options.value("-lockfile"):
        return options.path(name)
    if options.dag_files:
        return f"{options.dag_files[0]}.lock"
    return f"{named_log.removesuffix('.nodes.log')}.lock" if named_log and named_log.endswith(".nodes.log") else None


def _ignores_rescue(options: Options, knobs: Mapping[str, str]) -> str | None:
    if options.is_wrapped:
        return "options that its own program chooses"
    if flag := next(filter(options.has, ("-load_save", "-rescuefile")), None):
        return flag
    if (options.value("-dorescuefrom") or "0").strip("0"):
        return f"-DoRescueFrom {options.value('-dorescuefrom')}"
    is_off = (options.value("-autorescue") or knobs.get("DAGMAN_AUTO_RESCUE") or "1").lower() in ("0", "false", "f")
    return ("-AutoRescue 0" if options.has("-autorescue") else "DAGMAN_AUTO_RESCUE = false") if is_off else None


def _rescue_name(options: Options) -> str:
    files = options.dag_files
    return f"{files[0]}{'_multi' if files[1:] else ''}.rescue" if files else ""


def _last_rescue_time(name: str, go_on: Callable[[], None]) -> int:
    last = max(glob.glob(f"{glob.escape(name)}[0-9][0-9][0-9]"))
    if not (created := _CREATED.search(_start_of(last, go_on))):
        return -1
    month, day, year, *clock = map(int, created.groups())
    return calendar.timegm((year, month, day, *clock))
