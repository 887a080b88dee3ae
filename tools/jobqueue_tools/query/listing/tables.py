"""``condor_q``'s tables and its totals, column for column."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import inf
from typing import NamedTuple

from jobqueue.classad import syntax, values
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model import codes
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.model.totals import COUNT_KEY_ATTRIBUTES, CountKey, counts
from jobqueue_tools.query.listing import cells
from jobqueue_tools.query.listing.cells import Cells

_USUAL = """QDate LastRemoteWallClockTime ShadowBday TransferringInput TransferringOutput TransferQueued
JobCoolDownExpiration JobPrio MemoryUsage ResidentSetSize ImageSize MATCH_EXP_JobDescription JobDescription Cmd Args
Arguments""".split()


class Occasion(NamedTuple):
    """What a table needs to know besides its jobs."""

    now: float
    access_point: str | None = None  # the host on which local jobs run


class Share(NamedTuple):
    """One queue's part of an answer."""

    jobs: JobTable
    occasion: Occasion
    schedd: str | None = None  # if the answer has a column for it


class Column(NamedTuple):
    heading: str
    cells: Cells
    width: int = 0  # at least
    right: bool = False
    missing: str = ""


def queue_table(table: JobTable, at: Occasion) -> Iterator[str]:
    table.raw(*_USUAL, *COUNT_KEY_ATTRIBUTES)  # one pass over the ads, for the totals too
    return aligned(_ids(table), _owners(table), *_usual_columns(table, at))


def dag_table(table: JobTable, at: Occasion) -> Iterator[str]:
    """Each DAG's nodes come under their manager."""
    depths = dict(_as_trees(table))
    table = table.only(depths)
    names = [
        name if manager is None else f"{' ' * depth}|-{name}"
        for name, manager, depth in zip(
            cells.dag_owners(table), *table.integers("DAGManJobId"), depths.values(), strict=True
        )
    ]
    return aligned(_ids(table), Column("OWNER/NODENAME", names, 17), *_usual_columns(table, at))


def running_table(table: JobTable, at: Occasion) -> Iterator[str]:
    hosts = Column("HOST(S)", cells.hosts(table, at.access_point))
    return aligned(_ids(table), _owners(table), _submitted(table), _run_time(table, at), hosts)


def held_table(table: JobTable, at: Occasion) -> Iterator[str]:
    since, *why = table.integers("EnteredCurrentStatus", "HoldReasonCode", "HoldReasonSubCode")
    numbers = map_distinct(
        lambda pair: f"{pair[0] or 0:4}" + ("" if pair[1] is None else f"/{pair[1]}"), zip(*why, strict=True)
    )
    return aligned(
        _ids(table),
        _owners(table),
        Column("HELD_SINCE", map_distinct(cells.date, since), 11),
        Column("CODE/SUB", numbers),
        Column("HOLD_REASON", cells.texts(table, "HoldReason")),
    )


def idle_table(table: JobTable, at: Occasion) -> Iterator[str]:
    universes, cpus, memory = table.integers("JobUniverse", "RequestCpus", "RequestMemory")
    starts = map_distinct(values.as_int, table.evaluate(syntax.expression("NumShadowStarts ?: 0"))[0])
    return aligned(
        _ids(table),
        _owners(table),
        Column("UNIVERSE", map_distinct(cells.universe_name, universes), 9),
        _numbers("CPUS", cpus),
        _numbers("MEMORY", memory),
        _numbers("STARTS", starts),
        Column("LAST_HOST", cells.texts(table, "LastRemoteHost")),
    )


def grid_table(table: JobTable, at: Occasion) -> Iterator[str]:
    return aligned(
        _ids(table),
        _owners(table),
        Column("STATUS", _cut(cells.grid_statuses(table), 10), 10),
        Column("GRID->MANAGER    HOST", _cut(cells.grid_sites(table), 27), 27),
        Column("GRID_JOB_ID", cells.grid_ids(table)),
    )


def factory_table(factories: JobTable, at: Occasion) -> Iterator[str]:
    """The table holds cluster ads."""
    jobs = JobTable(factories.state)
    digests = cells.texts(factories, "JobMaterializeDigestFile")
    statuses = Counter(zip(jobs.clusters, *jobs.integers("JobStatus"), strict=True))

    def count(*wanted: int) -> list[int | None]:
        return [sum(statuses[key, status] for status in wanted) for key in factories.keys]

    limit, following, paused = factories.integers(
        "JobMaterializeLimit", "JobMaterializeNextProcId", "JobMaterializePaused"
    )
    return aligned(
        _ids(factories),
        _owners(factories),
        _submitted(factories),
        _numbers(" LIMIT", limit),
        _numbers("PRESNT", count(*codes.STATUSES)),
        _numbers("  RUN ", count(codes.RUNNING, codes.TRANSFERRING)),
        _numbers("  IDLE", count(codes.IDLE)),
        _numbers("  HOLD", count(codes.HELD)),
        _numbers("NEXTID", following),
        Column("MODE", [cells.factory_mode(mode or 0) for mode in paused]),
        Column("DIGEST".ljust(max(map(len, digests), default=0)), digests),
    )


HISTORY_HEADING = " ID          OWNER            SUBMITTED   RUN_TIME   ST   COMPLETED CMD"


def history_rows(table: JobTable) -> Iterator[str]:
    """The rows are laid out as in HTCondor 25."""
    submitted, completed, *run_times = table.integers("QDate", "CompletionDate", "RemoteWallClockTime", "RemoteUserCpu")
    statuses = cells.status_letters(table, inf)
    owners, commands = cells.texts(table, "Owner"), cells.descriptions(table)
    rows = zip(table.keys, owners, submitted, statuses, completed, commands, *run_times, strict=True)
    for key, owner, began, status, ended, command, wall, cpu in rows:
        run = cells.duration((cpu or 0) if wall is None else wall)
        yield (
            f"{key.decode():12} {owner[:14]:14} {cells.date(began) or '':>11} {run} "
            f"{status or '?':2} {cells.date(ended or None) or '':>11} {command or ''}"
        )


def totals_line(counted: Mapping[CountKey, int]) -> str:
    """Like the schedd, it leaves the scheduler universe out."""
    found = counts(item for item in counted.items() if item[0].universe != codes.SCHEDULER)
    return (
        f"{found.total - found.other} jobs; {found.completed} completed, {found.removed} removed, {found.idle} idle, "
        f"{found.running} running, {found.held} held, {found.suspended} suspended"
    )


def summary(shown: Mapping[CountKey, int], everyone: Mapping[CountKey, int], now: float) -> JobTable:
    """The totals, as the one ad in which a schedd sends them."""
    ad: dict[str, object] = {"MyType": "Summary", "ErrorCode": 0, "ServerTime": int(now)}
    for (whose, counted), kind in product((("", shown), ("Allusers", everyone)), ("", "Scheduler")):
        prefix = whose + kind
        found = counts(item for item in counted.items() if (item[0].universe == codes.SCHEDULER) == bool(kind))
        ad[f"{prefix}Jobs"] = found.total - found.other
        for name in ("Completed", "Removed", "Idle", "Running", "Held", *([] if kind else ["Suspended"])):
            ad[prefix + name] = getattr(found, name.lower())
    state, key = State(), keys.make(1, 0)
    settings = records.changes(key, {**{name: values.encode(ad[name]) for name in ad}, "TargetType": None})
    state.apply(records.joined([records.create(key), settings]))
    return JobTable(state)


def aligned(*columns: Column) -> Iterator[str]:
    filled = [
        [one.missing if cell is None else cell for cell in one.cells] if None in one.cells else one.cells
        for one in columns
    ]
    widths = [
        max(one.width, len(one.heading), *(len(cell or "") for cell in set(column)))
        for one, column in zip(columns[:-1], filled, strict=False)
    ]
    form = "".join(f"{{:{'>' if one.right else '<'}{width}}} " for one, width in zip(columns, widths, strict=False))
    yield (form + "{}").format(*(one.heading for one in columns))
    yield from map(str.rstrip, map((form + "{}").format, *filled))


def _usual_columns(table: JobTable, at: Occasion) -> list[Column]:
    return [
        _submitted(table),
        _run_time(table, at),
        Column("ST", cells.status_letters(table, at.now), missing="?"),
        Column("PRI", cells.texts(table, "JobPrio")),
        Column("SIZE", cells.megabytes(table), right=True),
        Column("CMD", cells.descriptions(table)),
    ]


def _ids(table: JobTable) -> Column:
    numbers = list(map(keys.numbers, table.keys))
    digits = max(4, len(str(max(numbers, default=(0,))[0])))
    return Column(" ID", [f"{cluster:{digits}}.{proc if proc >= 0 else '':<3}" for cluster, proc in numbers], 8)


def _owners(table: JobTable) -> Column:
    return Column("OWNER", _cut(cells.texts(table, "Owner"), 14), 14)


def _cut(column: Cells, width: int) -> Cells:
    return map_distinct(lambda cell: cell and cell[:width], column)


def _numbers(heading: str, column: Sequence[int | None]) -> Column:
    return Column(heading, map_distinct(lambda number: "" if number is None else str(number), column), right=True)


def _submitted(table: JobTable) -> Column:
    return Column("SUBMITTED", map_distinct(cells.date, table.integers("QDate")[0]), 11, right=True)


def _run_time(table: JobTable, at: Occasion) -> Column:
    return Column("RUN_TIME", map_distinct(cells.duration, cells.run_seconds(table, at.now)), 12, right=True)


def _as_trees(table: JobTable) -> Iterator[tuple[Key, int]]:
    """Every job, with how many of its managers are there too."""
    nodes, present = defaultdict[Key | None, list[Key]](list), set(table.keys)
    for key, number in zip(table.keys, *table.integers("DAGManJobId"), strict=True):
        manager = keys.make(number or 0, 0)
        nodes[manager if manager in present else None].append(key)
    seen = set[Key]()
    for root in (*nodes[None], *table.keys):  # the latter for jobs that name each other as managers
        pending = [(root, 0)]
        while pending:
            key, depth = pending.pop()
            if key not in seen:
                seen.add(key)
                yield key, depth
                pending += [(node, depth + 1) for node in reversed(nodes.get(key, ()))]
