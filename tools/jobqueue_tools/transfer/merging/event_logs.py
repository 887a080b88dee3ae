"""The job ids in users' event logs. DAGMan and condor_wait follow jobs by them."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from jobqueue import disk
from jobqueue.as_owner import acting_as, rights_for
from jobqueue.log import keys
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.accounts import JobAccounts
from jobqueue_tools.transfer.journal import EventLog
from jobqueue_tools.users_files.event_logs import open_event_log, read_event_logs

# The start of an event, and the cluster in one that is written as XML or JSON.
_CLUSTER = re.compile(rb'((?:\A|(?<=\n\.\.\.\n))\d{3} \(|<a n="Cluster"><i>|(?<![^\s{,])"Cluster": ?)(\d{1,10})')
_EVENT_END = re.compile(rb"\n(?:\.\.\.|</c>|\})\n")
_SUBMIT = re.compile(rb'\A000 \(|[">]SubmitEvent["<]')
_FIRST_PROC = re.compile(rb'\A\d{3} \(\d+\.0+\.|<a n="Proc"><i>0<|"Proc": ?0\b')


def event_logs_of(state: State) -> dict[str, EventLog]:
    table, accounts, logs = JobTable(state), JobAccounts(state), dict[str, EventLog]()
    names = ("Iwd", "User", "Owner", "UserLog", "DAGManNodesLog")
    rows = set(zip(table.clusters, *table.strings(*names), strict=True))
    rows |= {(factory.ad.key, *map(factory.ad.string, names)) for factory in unfinished_factories(state)}
    for cluster, directory, user, owner, own, nodes in rows:
        for name in (name for name in (own, nodes) if name and name != os.devnull):
            path = os.path.normpath(os.path.join(directory or "/", name))
            if path not in logs:
                logs[path] = EventLog(path=path, account=accounts.named(user, owner), clusters=[], is_of_a_dag=False)
            logs[path].clusters.append(keys.cluster_number(cluster))
            logs[path].is_of_a_dag |= name == nodes
    return logs


def why_not_rewritable(log: EventLog) -> str | None:
    try:
        with acting_as(rights_for(log.account)):
            with open(open_event_log(log.path, os.O_RDONLY), "rb") as file:
                submissions = Counter(_submitted_clusters(file.read()))
            is_writable = os.access(os.path.dirname(os.path.realpath(log.path)), os.W_OK, effective_ids=True)
    except OSError as error:
        return error.strerror
    if any(submissions[number] > 1 for number in log.clusters):
        return "it has the events of another cluster under the same number"
    return None if is_writable else f"its folder cannot be written to by {log.account}"


def _submitted_clusters(content: bytes) -> Iterator[int]:
    for event in _EVENT_END.split(content):
        if _SUBMIT.search(event) and _FIRST_PROC.search(event) and (cluster := _CLUSTER.search(event)):
            yield int(cluster[2])


def clusters_in_node_logs(state: State) -> set[int]:
    """DAGMan fails on a node that has the number of a finished one."""
    if not state.keys_mentioning(b"DAGManNodesLog"):
        return set()
    logs = read_event_logs({log.path: log.account for log in event_logs_of(state).values() if log.is_of_a_dag})
    return keys.cluster_numbers(key for log in logs.values() for key in log.jobs)


def rewrite(log: EventLog, numbers: Mapping[int, int], suffix: str) -> None:
    """Rewrite a log as its owner. Doing it twice does no harm, since no new number is also an old one."""
    own = {old: numbers[old] for old in log.clusters}

    def moved(found: re.Match[bytes]) -> bytes:
        if (old := int(found[2])) not in own:
            return found[0]
        return found[1] + (b"%03d" if found[1].endswith(b"(") else b"%d") % own[old]

    with acting_as(rights_for(log.account)):
        path = Path(os.path.realpath(log.path))
        with open(open_event_log(str(path), os.O_RDONLY), "rb") as file:
            content, access = file.read(), disk.Access(stat.S_IMODE(os.fstat(file.fileno()).st_mode))
        if not os.path.lexists(original := path.with_name(path.name + suffix)):
            disk.publish(original, [content], access)
        disk.publish(path, [_CLUSTER.sub(moved, content)], access)
