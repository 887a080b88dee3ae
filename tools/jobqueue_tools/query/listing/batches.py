"""``q -batch``: a row for each DAG, each of an owner's batch names, and each other cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from jobqueue.classad import syntax, values
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes
from jobqueue.model.table import JobTable
from jobqueue_tools.query.listing import cells
from jobqueue_tools.query.listing.tables import Column, aligned


@dataclass
class Batch:
    owner: str | None
    name: str
    submitted: int | None
    is_dag: bool
    done: int = 0
    total: int = 0
    has_total: bool = True
    statuses: Counter[int | None] = field(default_factory=Counter)
    ends: list[tuple[int, int]] = field(default_factory=list)  # the first and last job of each cluster

    @property
    def running(self) -> int:
        return self.statuses[codes.RUNNING] + self.statuses[codes.TRANSFERRING]

    @property
    def idle(self) -> int:
        return self.statuses[codes.IDLE] + self.statuses[codes.SUSPENDED]

    @property
    def held(self) -> int:
        return self.statuses[codes.HELD]

    @property
    def ids(self) -> str:
        (cluster, first), (last_cluster, last) = min(self.ends, default=(0, 0)), max(self.ends, default=(0, 0))
        if cluster != last_cluster:
            return f"{cluster}.{first} ... {last_cluster}.{last}"
        return f"{cluster}.{first}" + ("" if first == last else f"-{last}")


def batches(table: JobTable, *, has_whole_clusters: bool) -> list[Batch]:
    """The table is in order. Of a part of a cluster, none can be called done."""
    members = defaultdict[int, list[tuple[Key, int | None]]](list)
    for key, status in zip(table.keys, *table.integers("JobStatus"), strict=True):
        members[keys.cluster_number(key)].append((key, status))
    firsts = table.only(jobs[0][0] for jobs in members.values())
    totals = map(values.as_int, firsts.evaluate(syntax.expression("DAG_NodesTotal ?: TotalSubmitProcs"))[0])
    numbers = firsts.integers("QDate", "JobUniverse", "DAGManJobId", "DAG_NodesDone", "JobMaterializeNextProcId")
    rows = zip(members, cells.strings(firsts, "Owner"), cells.batch_names(firsts), totals, *numbers, strict=True)
    found, by_cluster, by_name = list[Batch](), dict[int | None, Batch](), dict[object, Batch]()
    for cluster, owner, name, total, submitted, universe, manager, nodes_done, made in rows:
        is_dag = universe == codes.SCHEDULER
        batch = by_cluster.get(manager) if manager else None if is_dag else by_name.get((name, owner))
        if batch is None:
            found.append(batch := Batch(owner, f"ID: {cluster}" if name is None else name, submitted, is_dag))
        by_cluster[cluster] = batch
        if name is not None and not manager:
            by_name.setdefault((name, owner), batch)
        jobs = members[cluster]
        if is_dag:
            batch.total, batch.done = batch.total + (total or 0), batch.done + (nodes_done or 0)
            continue
        batch.statuses.update(status for _, status in jobs)
        batch.ends += [keys.numbers(jobs[0][0]), keys.numbers(jobs[-1][0])]
        if not manager:
            batch.has_total &= bool(total)
            batch.total += total or 0
            batch.done += ((total or 0) if made is None else made) - len(jobs) if has_whole_clusters else 0
    return found


def batch_table(found: list[Batch]) -> Iterator[str]:
    def counts(heading: str, numbers: list[int]) -> Column:
        return Column(heading, [str(number) if number > 0 else "_" for number in numbers], right=True)

    held = [counts("  HOLD", [one.held for one in found])] if not found or any(one.held for one in found) else []
    return aligned(
        Column("OWNER", [one.owner for one in found], missing="[???]"),
        Column("BATCH_NAME", [one.name for one in found], 10 if found else 12),
        Column("SUBMITTED", [cells.date(one.submitted) for one in found], 12, right=True),
        counts("  DONE", [one.done if one.has_total else 0 for one in found]),
        counts("  RUN ", [one.running for one in found]),
        counts("  IDLE", [one.idle for one in found]),
        *held,
        counts(" TOTAL", [one.total if one.has_total else 0 for one in found]),
        Column("JOB_IDS", [one.ids for one in found]),
    )
