"""Which jobs ``q`` shows."""

import re
from collections.abc import Collection

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.model.table import JobTable, map_distinct


def selected(
    table: JobTable, names: list[str], constraints: list[bytes], statuses: Collection[int], host: str | None
) -> JobTable:
    """As in ``condor_q``: any of the clusters, jobs and owners named, and all of the rest."""
    if names:
        table = table.only(_named(table, names))
    if statuses:
        table = table.kept(status in statuses for status in table.integers(b"jobstatus")[0])
    for constraint in constraints:
        table = table.where(constraint)
    if host is not None:
        hosts = zip(*table.evaluate(b"remotehost", b"remotehosts"), strict=True)
        table = table.kept(map_distinct(lambda named: _runs_on(named, host), hosts))
    return table.sorted()


def _named(table: JobTable, names: list[str]) -> list[bytes]:
    jobs, clusters, owners = set(), set(), set()
    for name in names:
        if not (found := re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,18})?)?", name)):
            owners.add(name.lower())
        elif found[2]:
            jobs.add(keys.make(int(found[1]), int(found[2])))
        else:
            clusters.add(b"%d" % int(found[1]))
    owned = [False] * len(table)
    if owners:
        accounts = zip(*table.evaluate(b"owner", b"user"), strict=True)
        owned = map_distinct(lambda both: any((values.as_str(one) or "").lower() in owners for one in both), accounts)
    return [
        key
        for key, is_owned in zip(table.keys, owned, strict=True)
        if is_owned or key in jobs or key.partition(b".")[0] in clusters
    ]


def _runs_on(named: tuple[bytes, ...], wanted: str) -> bool:
    slots = ",".join(filter(None, map(values.as_str, named))).split(",")
    return any(_same_node(_node(slot), _node(wanted)) for slot in slots if slot)


def _node(slot: str) -> str:
    return slot.rpartition("@")[2].strip().rstrip(".").lower()


def _same_node(one: str, other: str) -> bool:
    return one == other or one.startswith(other + ".") or other.startswith(one + ".")
