"""Where incoming jobs meet the destination's own: the same job twice, user records, output files and event logs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from jobqueue.arguments import argument
from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.errors import RefusedError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout, provenance
from jobqueue.spool.history_file import departures
from jobqueue.spool.layout import Spool
from jobqueue.store.indexes import NOT_LAST, SUBMIT_KEY
from jobqueue.text import counted, some_of, to_bytes
from jobqueue_replay.archive.later_changes import records_among
from jobqueue_tools.naming import naming
from jobqueue_tools.placement.relocator import uid_domains
from jobqueue_tools.transfer.journal import EventLog
from jobqueue_tools.transfer.merging.event_logs import event_logs_of, why_not_rewritable
from jobqueue_tools.users_files.looking import absent_among

_FIRST_USER_RECORD = 2
_NO_FILE = (values.UNDEFINED, values.encode(os.devnull))
_KEY, _NOT_LAST = re.compile(rb"\n%s = (.*)" % SUBMIT_KEY.encode()), b"\n%s = " % NOT_LAST.encode()
_NUMBERS = re.compile(rb"\d+")


def require_not_here(incoming: JobTable, here: JobTable, *, is_same_queue: bool) -> None:
    """Two queues on one host can make the same GlobalJobId in one second, so it counts only with a reason."""
    states = (incoming.state, here.state)
    if not (
        is_same_queue
        or any(state.value(key, provenance.FORMER_CLUSTER) for state in states for key in state.cluster_keys())
    ):
        return
    theirs = dict(zip(*here.raw("GlobalJobId", provenance.FORMER_CLUSTER), strict=True))
    theirs.pop(values.UNDEFINED, None)
    has_twin = (
        name in theirs and (is_same_queue or {former, theirs[name]} != {values.UNDEFINED})
        for name, former in zip(*incoming.raw("GlobalJobId", provenance.FORMER_CLUSTER), strict=True)
    )
    if twins := incoming.kept(has_twin).keys:
        message = f"the destination has these jobs already, and they would run twice: {some_of(keys.ids(twins))}"
        raise RefusedError(message, code="already-merged")


def require_not_completed_here(incoming: JobTable, spool: Spool) -> None:
    """The jobs come from an old copy of the destination's own queue."""
    completed = {gone.global_id for gone in departures(spool) if gone.status == codes.COMPLETED}
    if done := incoming.kept(name in completed for name in incoming.raw("GlobalJobId")[0]).keys:
        raise RefusedError(
            f"these jobs have completed in the destination, and would run again: {some_of(keys.ids(done))}. "
            f"`jobqueue undelete --from` brings back only what was removed; or give {argument('rerun_finished', True)}",
            code="already-merged",
        )


def with_keys_in_use(incoming: JobTable, here: State, spool: Spool) -> list[Key]:
    """The unfinished jobs whose key the destination has taken too, as when a client has tried again there."""
    if not incoming.state.keys_mentioning(SUBMIT_KEY.encode()):
        return []
    used = {here.value(key, SUBMIT_KEY) for key in here.cluster_keys()}
    with ExitStack() as held:
        for file in map(held.enter_context, spool.open_history("HISTORY")):
            texts = (record.text for record in records_among([file], lambda _: True))
            used.update(Value(found[1]) for text in texts if _NOT_LAST not in text and (found := _KEY.search(text)))
    table = incoming.without_status(*codes.FINISHED)
    return list(table.kept(key in used for key in table.raw(SUBMIT_KEY)[0]).keys)


def add_records(incoming: State, here: State, *, of_all: bool) -> tuple[list[str], list[str]]:
    """Add those that the destination lacks. Without its record a disabled user would be enabled, and limits would go.

    Returns their names, and those of users who were disabled at the source and are enabled here.
    """
    added, disabled = [], []
    present = {_name_of(ad): ad for ad in _records(here)}
    table = JobTable(incoming, incoming.cluster_keys())
    wanted = {name.lower() for column in table.strings("User", "ProjectName") for name in set(column) if name}
    free = max((keys.numbers(ad.key)[1] + 1 for ad in _records(here)), default=_FIRST_USER_RECORD)
    for ad in _records(incoming):
        if (name := _name_of(ad)) in present:
            if name[1] in wanted and ad.integer("Enabled") == 0 != present[name].integer("Enabled"):
                disabled.append(name[1])
        elif of_all or name[1] in wanted:
            here.take_in(incoming.only([ad.key]), [keys.make(0, free)])
            added.append(name[1])
            free += 1
    return added, disabled


def _records(state: State) -> list[Ad]:
    return list(filter(None, map(state.ad, filter(keys.is_user, state.all_keys()))))


def _name_of(record: Ad) -> tuple[bool, str]:
    is_project = (record.string("MyType") or "").lower() == "project"
    return is_project, (record.string("Name" if is_project else "User") or "").lower()


def warnings(incoming: JobTable, here: JobTable, numbers: Mapping[int, int], domain: str | None) -> Iterator[str]:
    """``incoming`` still has its old numbers."""
    domain = values.as_str(here.state.value(keys.HEADER, "UidDomain")) or domain
    theirs = uid_domains(incoming.state.only(incoming.state.cluster_keys()))
    if domain and theirs and domain.lower() not in theirs:
        yield (
            f"the jobs' UID domain is {some_of(theirs)}, and the destination's {domain}. Their owners cannot release "
            f"or remove them unless you give {argument('uid_domain', domain)}"
        )
    # Hashes take a third of the paths' memory.
    written = {hash(path) for some in here.slices() for paths in _outputs(some) for path in paths if path}
    clashing, numbered = set[Key](), set[Key]()
    old_number = {keys.of_cluster(old): b"%d" % old for old in numbers if numbers[old] != old}
    for some in incoming.slices():
        for paths in _outputs(some):
            for key, cluster, path in zip(some.keys, some.clusters, paths, strict=True):
                if path and hash(path) in written:
                    clashing.add(key)
                elif (
                    path and key not in numbered and old_number.get(cluster) in _NUMBERS.findall(path, path.rfind(b"/"))
                ):
                    numbered.add(key)
    if clashing:
        yield naming("these jobs write to the same output files as jobs of the destination: ", clashing)
    if numbered:
        yield naming(
            f"the output files of {counted(len(numbered), 'job')} keep an old cluster number in their names, and may "
            "overwrite those of the destination's cluster with that number: ",
            numbered,
        )
    if remote := kinds.running_elsewhere(incoming).keys:
        yield naming(
            "a grid site or a job router knows these jobs by their old schedd and ids, and a routed job ends only "
            "if a job router runs at the destination: ",
            remote,
        )


def _outputs(table: JobTable) -> Iterator[list[bytes | None]]:
    """Each job's output file, and then its error file. They stay bytes, as this is asked of two whole queues."""
    directories, *columns = table.raw("Iwd", "Out", "Err")
    sandboxes = {one for one in set(directories) if one.endswith(to_bytes(layout.SANDBOX_SUFFIX + '"'))}
    for column in columns:
        yield [
            None
            if name in _NO_FILE or directory in sandboxes
            else name
            if name[1:2] == b"/"
            else directory[:-1] + b"/" + name[1:]
            for directory, name in zip(directories, column, strict=True)
        ]


class EventLogPlan(NamedTuple):
    rewritten: list[EventLog]  # at their paths from now on
    stale: list[str]
    obstacles: list[str]  # why some DAGs cannot come


def plan_event_logs(incoming: State, here: State, numbers: Mapping[int, int], *, rewrite: bool) -> EventLogPlan:
    stale = []
    for log in event_logs_of(incoming).values():
        log.clusters = sorted({old for old in log.clusters if numbers[old] != old})
        log.path = layout.renumbered(log.path, numbers)
        stale += [log] if log.clusters else []
    theirs, plan = defaultdict[str, set[int]](set), EventLogPlan([], [], [])
    for log in event_logs_of(here).values() if stale and rewrite else ():
        theirs[os.path.realpath(log.path)].update(log.clusters)
    for log in sorted(stale, key=lambda log: log.path):
        if not rewrite:
            reason: str | None = f"give {argument('rewrite_event_logs', True)}"
        elif theirs[os.path.realpath(log.path)] & set(log.clusters):
            reason = "a cluster of the destination writes to it under the same number"
        else:
            reason = None if layout.sandbox_in(log.path) else why_not_rewritable(log)
        if not reason:
            plan.rewritten.append(log)
        elif log.is_of_a_dag:
            plan.obstacles.append(f"a DAG's nodes get new numbers, so {log.path} must be rewritten: {reason}")
        elif not rewrite or not absent_among({log.path: log.account}):
            plan.stale.append(log.path)
    return plan
