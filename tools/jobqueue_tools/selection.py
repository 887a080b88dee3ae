"""Which jobs ``q`` shows."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model.ad import Ad
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import provenance
from jobqueue_replay.nodes import OF_A_QUEUED_JOB, runs_on


@dataclass(frozen=True)
class Selection:
    names: list[str]
    constraints: list[Value]
    statuses: Collection[int]
    host: str | None
    with_nodes: bool  # of the DAGs that are named
    factories: bool  # in place of jobs

    @property
    def has_whole_clusters(self) -> bool:
        names_a_job = any(proc is not None for _, proc in keys.ids_among(self.names))
        return not (self.constraints or self.statuses or self.host or names_a_job)

    def of(self, everyone: JobTable, warn: Callable[[list[str]], None]) -> JobTable:
        renumbered, notes = former_ids(everyone.state, self.names)
        warn(notes)
        names = [*self.names, *renumbered]
        names += clusters_under(everyone, names) if self.with_nodes else []
        listed = of_factories(everyone) if self.factories else everyone
        return selected(listed, names, self.constraints, self.statuses, self.host)


def selected(
    table: JobTable, names: list[str], constraints: list[Value], statuses: Collection[int], host: str | None
) -> JobTable:
    """As in ``condor_q``, a job must be among the clusters, jobs and owners named, and fit all of the rest."""
    if names:
        table = table.only(_named(table, names))
    if statuses:
        table = table.with_status(*statuses)
    for constraint in constraints:
        table = table.where(constraint)
    if host is not None:
        table = table.kept(are_on(table, host, *OF_A_QUEUED_JOB))
    return table.sorted()


def of_factories(table: JobTable) -> JobTable:
    """Their cluster ads."""
    return table.only(factory.ad.key for factory in factories(table.state))


def clusters_under(table: JobTable, names: list[str]) -> list[str]:
    """The nodes of the DAGs that are named, and all else in their batches."""
    named = {str(cluster) for cluster, proc in keys.ids_among(names) if not proc}
    rows = (
        zip(table.clusters, *table.integers("DAGManJobId"), *table.strings("JobBatchId"), strict=True) if named else ()
    )
    found = (key for key, manager, batch in rows if str(manager) in named or (batch or "").partition(".")[0] in named)
    return list(map(str, keys.cluster_numbers(found)))


def are_on(table: JobTable, host: str, *attributes: str) -> list[bool]:
    return map_distinct(lambda named: runs_on(named, host), zip(*table.values(*attributes), strict=True))


def is_owned_by(job: Ad, name: str) -> bool:
    return any((job.string(attribute) or "").lower() == name.lower() for attribute in ("Owner", "User"))


def selects_cluster(cluster: Ad, names: list[str], constraints: list[Value]) -> bool:
    """Is a factory selected that has no job just now?"""
    whole = (keys.cluster_number(cluster.key), None)
    is_named = not names or whole in keys.ids_among(names) or any(is_owned_by(cluster, name) for name in names)
    return is_named and all(values.is_true(cluster.evaluated(one)) for one in constraints)


def former_ids(state: State, names: list[str]) -> tuple[list[str], list[str]]:
    """What some clusters and jobs are called since a merge, and a note on each."""
    ids = keys.ids_among(names)
    now = provenance.renumbered_from(state, {cluster for cluster, _ in ids})
    found = [f"{new}" if proc is None else f"{new}.{proc}" for old, proc in ids for new in now if now[new] == old]
    schedds = {new: values.as_str(state.value(keys.of_cluster(new), provenance.FORMER_SCHEDD)) for new in now}
    return found, [f"cluster {old} of {schedds[new]} is cluster {new} here" for new, old in now.items()]


def _named(table: JobTable, names: list[str]) -> list[Key]:
    ids, owners = keys.ids_among(names), {name.lower() for name in names if not keys.job_or_cluster(name)}
    jobs = {keys.make(cluster, proc) for cluster, proc in ids if proc is not None}
    clusters = {keys.of_cluster(cluster) for cluster, proc in ids if proc is None}
    owned = [False] * len(table)
    if owners:
        accounts = zip(*table.values("Owner", "User"), strict=True)
        owned = map_distinct(lambda both: any((values.as_str(one) or "").lower() in owners for one in both), accounts)
    return [
        key
        for key, cluster, is_owned in zip(table.keys, table.clusters, owned, strict=True)
        if is_owned or key in jobs or cluster in clusters or key in clusters
    ]
