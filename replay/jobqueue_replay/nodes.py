"""The execute nodes that a job's attributes name. A node goes by its full name, or by the start of that."""

from collections.abc import Iterable, Iterator

from jobqueue.classad import values
from jobqueue.classad.types import Value

OF_A_QUEUED_JOB = ("RemoteHost", "RemoteHosts")
OF_A_FINISHED_JOB = ("LastRemoteHost", "RemoteHost", "AllRemoteHosts")


def runs_on(named: Iterable[Value], wanted: str) -> bool:
    return any(_is_same(node, node_of(wanted)) for node in nodes_in(named))


def nodes_in(named: Iterable[Value]) -> Iterator[str]:
    return map(node_of, filter(None, ",".join(filter(None, map(values.as_str, named))).split(",")))


def short_name(node: str) -> str:
    return node_of(node).partition(".")[0]


def node_of(slot: str) -> str:
    return slot.rpartition("@")[2].strip().rstrip(".").lower()


def _is_same(one: str, other: str) -> bool:
    return one == other or one.startswith(other + ".") or other.startswith(one + ".")
