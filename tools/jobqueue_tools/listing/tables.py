"""``condor_q``'s four tables and its totals, column for column."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.log import keys
from jobqueue.memo import map_distinct
from jobqueue.model import codes
from jobqueue.model.table import JobTable
from jobqueue.model.totals import count_by_key, counts
from jobqueue.text import printable

_LETTERS: dict[int | None, str] = dict(enumerate("IRXCH>SFBP", 1))


class Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    width: int = 0  # at least
    right: bool = False


def queue_table(table: JobTable, now: float) -> Iterator[str]:
    sizes = zip(*table.integers("MemoryUsage", "ImageSize"), strict=True)
    statuses = zip(*table.integers("JobStatus", "TransferringInput", "TransferringOutput"), strict=True)
    commands = zip(*table.values("JobDescription", "Cmd", "Args", "Arguments"), strict=True)
    return _lines(
        table,
        _submitted(table),
        _run_time(table, now),
        Column("ST", map_distinct(_letter, statuses)),
        Column("PRI", _texts(table, "JobPrio")),
        Column("SIZE", map_distinct(_size, sizes), right=True),
        Column("CMD", map_distinct(_command, commands)),
    )


def running_table(table: JobTable, now: float) -> Iterator[str]:
    places = zip(*table.values("RemoteHost", "GridResource"), strict=True)
    hosts = map_distinct(lambda both: printable(values.as_str(both[0]) or values.as_str(both[1]) or ""), places)
    return _lines(table, _submitted(table), _run_time(table, now), Column("HOST(S)", hosts))


def held_table(table: JobTable, now: float) -> Iterator[str]:
    since, *why = table.integers("EnteredCurrentStatus", "HoldReasonCode", "HoldReasonSubCode")
    numbers = map_distinct(
        lambda pair: f"{pair[0] or 0:4}" + ("" if pair[1] is None else f"/{pair[1]}"), zip(*why, strict=True)
    )
    return _lines(
        table,
        Column("HELD_SINCE", map_distinct(_date, since), 11),
        Column("CODE/SUB", numbers),
        Column("HOLD_REASON", _texts(table, "HoldReason")),
    )


def idle_table(table: JobTable, now: float) -> Iterator[str]:
    universes, *numbers = table.integers("JobUniverse", "RequestCpus", "RequestMemory")
    numbers.append(map_distinct(values.as_int, table.evaluate(syntax.expression("NumShadowStarts ?: 0"))[0]))
    cpus, memory, starts = (map_distinct(lambda number: "" if number is None else str(number), one) for one in numbers)
    return _lines(
        table,
        Column(
            "UNIVERSE", map_distinct(lambda number: codes.UNIVERSE_NAMES.get(number, "unknown").title(), universes), 9
        ),
        Column("CPUS", cpus, right=True),
        Column("MEMORY", memory, right=True),
        Column("STARTS", starts, right=True),
        Column("LAST_HOST", _texts(table, "LastRemoteHost")),
    )


def totals_line(table: JobTable) -> str:
    """Like the schedd, it leaves the scheduler universe out."""
    found = counts(item for item in count_by_key(table).items() if item[0].universe != codes.SCHEDULER)
    return (
        f"{found.total - found.other} jobs; {found.completed} completed, {found.removed} removed, {found.idle} idle, "
        f"{found.running} running, {found.held} held, {found.suspended} suspended"
    )


def _lines(table: JobTable, *columns: Column) -> Iterator[str]:
    numbers = [keys.numbers(key) for key in table.keys]
    digits = max([4, *(len(str(cluster)) for cluster, _ in numbers[-1:])])
    ids = Column(" ID", [f"{cluster:{digits}}.{proc:<3}" for cluster, proc in numbers], 8)
    owners = Column("OWNER", map_distinct(lambda owner: owner[:14], _texts(table, "Owner")), 14)
    everything = [ids, owners, *columns]
    padded = everything[:-1]
    widths = [max(one.width, len(one.heading), *map(len, set(one.cells))) for one in padded]
    form = (
        "".join(f"{{:{'>' if one.right else '<'}{width}}} " for one, width in zip(padded, widths, strict=True)) + "{}"
    )
    for row in ([one.heading for one in everything], *zip(*(one.cells for one in everything), strict=True)):
        line = form.format(*row)
        yield line if row[-1] else line[:-1]


def _texts(table: JobTable, name: Name) -> list[str]:
    return map_distinct(lambda value: printable(values.as_text(value)), table.values(name)[0])


def _submitted(table: JobTable) -> Column:
    return Column("SUBMITTED", map_distinct(_date, table.integers("QDate")[0]), 11, right=True)


def _date(seconds: int | None) -> str:
    if seconds is None or not 0 <= seconds < 2**37:
        return ""
    when = time.localtime(seconds)
    return f"{when.tm_mon:2}/{when.tm_mday:<2} {when.tm_hour:02}:{when.tm_min:02}"


def _run_time(table: JobTable, now: float) -> Column:
    def cell(row: tuple[int | None, ...]) -> str:
        """The present run, or for a job that waits, its last."""
        status, last_run, shadow_born = row
        run = int(now) - (shadow_born or int(now)) if status in codes.WITH_PROCESS else last_run or 0
        minutes, seconds = divmod(0 if status in codes.FINISHED else max(run, 0), 60)
        return f"{minutes // 1440}+{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}"

    rows = zip(*table.integers("JobStatus", "LastRemoteWallClockTime", "ShadowBday"), strict=True)
    return Column("RUN_TIME", map_distinct(cell, rows), 12, right=True)


def _letter(row: tuple[int | None, ...]) -> str:
    status, input_moves, output_moves = row
    if status == codes.TRANSFERRING or (status == codes.RUNNING and output_moves):
        return " >"
    return "<" if status == codes.RUNNING and input_moves else _LETTERS.get(status, "?")


def _size(row: tuple[int | None, ...]) -> str:
    megabytes, kilobytes = row
    return "" if row == (None, None) else f"{(kilobytes or 0) / 1024 if megabytes is None else megabytes:.1f}"


def _command(row: tuple[Value, ...]) -> str:
    description, command, *arguments = map(values.as_str, row)
    words = [(command or "").rpartition("/")[2], next(filter(None, arguments), "")]
    return printable(f"({description})" if description else " ".join(filter(None, words)))
