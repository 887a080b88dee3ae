"""What only the schedd's own host can tell: the jobs in its slots, and what its DAGs are doing.

A recorded or copied spool may say "localhost" too, so none of this applies to one that no configuration here names.
"""

import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from math import inf

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.model.table import JobTable
from jobqueue.spool import configuration, processes
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import may_be_running, schedds_on, sees_every_schedd
from jobqueue_replay.nodes import node_of
from jobqueue_replay.schedd.exposure import SCRIPTS, Exposed, Stake
from jobqueue_tools.dagman.files import files_of, logs_named_by_nodes
from jobqueue_tools.shutdown.report import Outage

_OWN_SLOT = "in a slot of this host, whose startd kills it as the host goes down"
_SUBMITTERS = ("condor_submit", "condor_submit_dag"[:15])  # as /proc cuts a name
_ADDRESS = re.compile(r"<(?:\[([^\]]+)\]|([\d.]+)):")


def as_seen_here(exposed: list[Exposed], table: JobTable, spool: Spool, outage: Outage) -> list[Exposed]:
    if not spool.is_configured_here or outage.now is not None:
        return exposed
    leased = [job.key for job in exposed if job.stake is Stake.LEASED]
    in_own_slots = set() if outage.schedd_only else _in_own_slots(table.only(leased), spool)
    dags = _dags_now([job for job in exposed if job.stake is Stake.DAG], table, spool)
    return [job.doomed(_OWN_SLOT) if job.key in in_own_slots else dags.get(job.key, job) for job in exposed]


def starters() -> int:
    """How many jobs, of any schedd, run in this host's slots."""
    startds = _startds()
    return sum(processes.parent_of(pid) in startds and _has_a_job(pid) for pid in processes.named("condor_starter"))


def _has_a_job(starter: int) -> bool:
    """A startd that comes up or is reconfigured runs one only to ask what it can do."""
    try:
        words = processes.words_of(starter)
    except (FileNotFoundError, ProcessLookupError):
        return False
    return any(words) and "-classad" not in words


def _startds() -> set[int]:
    return set(filter(configuration.is_among_chosen, processes.named("condor_startd")))


def _in_own_slots(jobs: JobTable, spool: Spool) -> set[Key]:
    if not jobs or not ("STARTD" in map(str.upper, spool.settings.words("DAEMON_LIST")) or _startds()):
        return set()
    own = {node_of(name) for name in (spool.settings.text("FULL_HOSTNAME"), os.uname().nodename) if name}
    rows = list(zip(*jobs.strings("RemoteHost", "StartdIpAddr"), strict=True))
    addresses = [found and (found[1] or found[2]) for found in (_ADDRESS.match(address or "") for _, address in rows)]
    here = set(filter(_is_own_address, filter(None, set(addresses))))
    return {
        key
        for key, (slot, _), address in zip(jobs.keys, rows, addresses, strict=True)
        if (address in here if address else node_of(slot or "") in own)
    }


def _is_own_address(address: str) -> bool:
    with suppress(OSError), socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        return True
    return False


def _dags_now(dags: list[Exposed], table: JobTable, spool: Spool) -> dict[Key, Exposed]:
    """A manager's ad trails its scripts by minutes, so its processes count where they can be seen."""
    if not dags:
        return {}
    managers: list[Ad] = [table.state.job(dag.key) for dag in dags]
    named = logs_named_by_nodes(table.state)
    files = files_of(managers, JobAccounts(table.state), spool.settings, named)
    try:
        scripts = _scripts_running(schedds_on(spool)) if sees_every_schedd() else None
    except PermissionError:
        scripts = None
    found = {}
    for dag, manager in zip(dags, managers, strict=True):
        own, seen = files[dag.key], dag
        if scripts and dag.key in scripts:
            seen = dag.doomed(SCRIPTS) if scripts[dag.key] else dag._replace(tolerates=inf, cause=None)
        if reason := own.why_it_would_start_over(manager, has_nodes=dag.key in named):
            seen = dag.doomed(f"a DAG that would start over, since {reason}")
        elif seen.tolerates and scripts is None and may_be_running(spool):
            seen = dag.in_doubt("a DAG whose scripts this account cannot see. Run this as root")
        elif seen.tolerates and not (own.has_lock or own.lacks_lock or own.recovers_anyway):
            seen = dag.in_doubt(
                f"a DAG whose lock file {'cannot be looked at' if own.lock else 'has a name that is not known'}"
            )
        elif seen.tolerates and own.has_lock and not own.sees_log:
            seen = dag.in_doubt("a DAG whose nodes' log cannot be found or looked at")
        found[dag.key] = seen
    return found


def _scripts_running(schedds: Iterable[int]) -> dict[Key, bool]:
    """Whether each DAGMan under these schedds has a child, by its job."""
    names = dict(processes.running())
    parents, ours, found = {pid: processes.parent_of(pid) for pid in names}, set(schedds), dict[Key, bool]()
    for pid in (pid for pid, name in names.items() if name == "condor_dagman"):
        above: int | None = pid
        while above and above not in ours:
            above = parents.get(above)
        with suppress(FileNotFoundError, ProcessLookupError):  # it has ended
            if above and keys.is_id(job := processes.environment_of(pid).get("CONDOR_ID", "")):
                # Those that submit nodes are HTCondor's own, and end in a moment.
                children = (names[child] for child, parent in parents.items() if parent == pid)
                has_script = any(name not in _SUBMITTERS for name in children)
                found[keys.of_job(job)] = found.get(keys.of_job(job), False) or has_script
    return found
