"""Which clusters a selection takes along. Jobs that depend on each other move together."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jobqueue.classad import syntax, values
from jobqueue.errors import NoSuchJobError
from jobqueue.log import keys
from jobqueue.model import dependencies
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Entry, with_parents
from jobqueue_tools.selection import selected, selects_cluster

LINKS = ("DAGManJobId", "RoutedToJobId", "RoutedFromJobId")


class Wanted(NamedTuple):
    names: list[str]  # of clusters, jobs and owners
    constraint: str | None

    @property
    def is_everything(self) -> bool:
        return not self.names and self.constraint is None


def whole_units(state: State, wanted: Wanted) -> tuple[set[int], list[str]]:
    """The clusters, and notes on how the selection was widened."""
    names, constraint = wanted
    table, factories = JobTable(state, with_secrets=True), unfinished_factories(state)
    present = keys.cluster_numbers(table.keys) | {factory.cluster for factory in factories}
    if wanted.is_everything:
        return present, []
    expressions = [] if constraint is None else [syntax.expression(constraint)]
    jobs = selected(table, names, expressions, (), None)
    with_jobs = keys.cluster_numbers(table.keys)
    idle_factories = (one for one in factories if one.cluster not in with_jobs)
    chosen = keys.cluster_numbers(jobs.keys)
    chosen |= {one.cluster for one in idle_factories if selects_cluster(one.ad, names, expressions)}
    if absent := [name for name in names if not _is_there(state, present, name)]:
        raise NoSuchJobError(f"there is no job or cluster {some_of(absent)}; nothing was changed")
    clusters, notes = _connected(chosen, table) & present, jobs.warnings()
    named = set(jobs.keys)
    if siblings := [key for key in table.keys if key not in named and keys.cluster_number(key) in chosen]:
        notes.append(f"a cluster moves whole, so the selection is widened by {some_of(keys.ids(siblings))}")
    if more := sorted(clusters - chosen):
        notes.append(
            "jobs that depend on each other move together, so the selection is widened by "
            + f"{counted(len(more), 'cluster')}: "
            + some_of(list(map(str, more)))
        )
    return clusters, notes


def _is_there(state: State, clusters: set[int], name: str) -> bool:
    if not (named := keys.job_or_cluster(name)):
        return True  # an owner
    cluster, proc = named
    return cluster in clusters and (proc is None or keys.make(cluster, proc) in state)


def _connected(chosen: set[int], table: JobTable) -> set[int]:
    neighbours = defaultdict[int, set[int]](set)
    for one, other in links(table):
        neighbours[one].add(other)
        neighbours[other].add(one)
    found, unvisited = set(chosen), list(chosen)
    while unvisited:
        new = neighbours[unvisited.pop()] - found
        found |= new
        unvisited += new
    return found


def links(table: JobTable) -> Iterator[tuple[int, int]]:
    """Each cluster with one that it names: its DAG's manager, a parent, or the other half of a routed job."""
    managers, *routes = table.raw(*LINKS)
    for cluster, manager, *others in set(zip(table.clusters, managers, *routes, strict=True)):
        if number := values.as_int(manager):
            yield keys.cluster_number(cluster), number
        for other in map(values.as_str, others):
            if other and keys.is_id(other):
                yield keys.cluster_number(cluster), keys.cluster_number(keys.of_job(other))
    for factory in unfinished_factories(table.state):
        if number := factory.ad.integer("DAGManJobId"):
            yield factory.cluster, number
    yield from dependencies.awaited(table.state)


def part_with(image: SpoolImage, clusters: set[int]) -> SpoolImage:
    """Some clusters and their files, with the header and all user and project records.

    The history files stay behind. So do job sets, which a schedd makes anew by their names.
    """

    def comes(path: str) -> bool:
        return (owner := layout.owner_of(path)) is not None and keys.cluster_number(owner) in clusters

    wanted = {0, *clusters}
    state = image.state.only(
        key for key in image.state.all_keys() if keys.cluster_number(key) in wanted and not keys.is_job_set(key)
    )
    listed = with_parents({entry.path: entry for entry in image.manifest.entries if comes(entry.path)}, Entry)
    manifest = image.manifest.model_copy(update={"jobs": len(state.job_keys()), "entries": list(listed.values())})
    return replace(
        image, manifest=manifest, state=state, contents=(item for item in image.contents if comes(item[0].path))
    )
