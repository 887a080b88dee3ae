"""A DAG's files, found as DAGMan finds them, and looked at as their owner."""

import calendar
import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from typing import NamedTuple

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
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
_NEW_ID = "NEW-CLUSTER"
_MOST_BYTES = 1 << 20


class DagFiles(NamedTuple):
    nodes_log: str | None  # None if its name cannot be told
    lock: str | None
    lacks_lock: bool  # for certain. With that file DAGMan goes on from its nodes' log, and without it starts over
    has_lock: bool  # for certain
    recovers_anyway: bool
    ignores_rescue: str | None  # the option or knob by which DAGMan passes its last rescue file over
    has_events: bool = False  # in its nodes' log. Its ad can trail that by minutes
    sees_log: bool = False
    log_fault: str | None = None  # why DAGMan would certainly not find those events when it starts again

    def why_it_would_start_over(self, manager: Ad, *, has_nodes: bool) -> str | None:
        """At its next start, for a DAG that has begun, and was not removed."""
        has_made_progress = has_nodes or self.has_events or manager.integer("DAG_JobsSubmitted")
        if self.lacks_lock and not self.recovers_anyway and has_made_progress:
            return f"its lock file {self.lock} is missing"
        return self.log_fault if has_made_progress or self.has_lock else None


def files_of(
    managers: Collection[Ad],
    accounts: JobAccounts,
    settings: Settings,
    named_logs: Mapping[Key, str] = {},
    *,
    earlier: Settings | None = None,
    gets_new_id: bool = False,
) -> dict[Key, DagFiles]:
    """``named_logs`` has the logs that their nodes name. ``earlier`` are the settings that they ran with."""
    options, owners = {job.key: Options.of(job) for job in managers}, {job.key: accounts.of(job) for job in managers}
    configured = {key: one.path(name) for key, one in options.items() if (name := _own_configuration(one))}
    texts = look_at({path: owners[key] for key, path in configured.items()}, _start_of)
    locks = {key: lock for key, one in options.items() if (lock := _lock_of(one, named_logs.get(key)))}
    knobs, used, opened = dict[Key, dict[str, str]](), dict[Key, str | None](), dict[Key, str | None]()
    for job in managers:
        own, cluster = options[job.key], str(keys.cluster_number(job.key))
        text = to_text(texts.get(configured.get(job.key, ""), b""))
        knobs[job.key] = _knobs(own, settings, text)
        used[job.key] = named_logs.get(job.key) or _nodes_log(job, own, _knobs(own, earlier or settings, text), cluster)
        next_one = _nodes_log(job, own, knobs[job.key], _NEW_ID if gets_new_id else cluster)
        opened[job.key] = used[job.key] if own.is_wrapped else next_one
    paths = {path: owners[key] for some in (locks, used, opened) for key, path in some.items() if path}
    absent, present = absent_among(paths), look_at(paths, lambda path, _: os.stat(path))
    return {
        key: DagFiles(
            nodes_log=used[key],
            lock=locks.get(key),
            lacks_lock=locks.get(key) in absent,
            has_lock=locks.get(key) in present,
            recovers_anyway=options[key].has("-dorecov"),
            ignores_rescue=_ignores_rescue(options[key], knobs[key]),
            has_events=(log := present.get(used[key] or "")) is not None and log.st_size > 0,
            sees_log=log is not None,
            log_fault=_log_fault(used[key], opened[key], absent, present),
        )
        for key in options
    }


def logs_named_by_nodes(state: State) -> dict[Key, str]:
    """By their managers."""
    nodes = JobTable(state).having("DAGManJobId")
    rows = zip(*nodes.integers("DAGManJobId"), *nodes.strings("DAGManNodesLog"), strict=True)
    return {keys.make(manager, 0): log for manager, log in rows if manager and log}


def _log_fault(
    used: str | None, opened: str | None, absent: Set[str], present: Mapping[str, os.stat_result]
) -> str | None:
    if used in absent:
        return f"its nodes' log {used} is missing"
    if not (used and opened and used in present):
        return None
    if opened in absent or (opened in present and not os.path.samestat(present[used], present[opened])):
        return f"its nodes' log is {used}, and it would open {opened}, unless that is made a link to it"
    return None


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


def _nodes_log(manager: Ad, options: Options, knobs: Mapping[str, str], cluster: str) -> str | None:
    name = knobs.get("DAGMAN_DEFAULT_NODE_LOG") or _DEFAULT_NODES_LOG
    macros = {
        "CLUSTER": cluster,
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
