"""What ``condor_q`` makes of a job's attributes, a column at a time. None stands for a value that is missing."""

import re
import time
from collections.abc import Callable, Sequence
from itertools import compress

from jobqueue.classad import values
from jobqueue.classad.types import Name, Value
from jobqueue.memo import map_distinct
from jobqueue.model import codes, kinds
from jobqueue.model.lifecycle import NOT_BEFORE
from jobqueue.model.table import JobTable
from jobqueue.text import printable

Cells = Sequence[str | None]

_LETTERS: dict[int | None, str] = dict(enumerate("IRXCH>SFBP", 1))
_GRID_STATUSES = dict(
    enumerate("IDLE RUNNING REMOVED COMPLETED HELD XFER_OUT SUSPENDED FAILED BLOCKED PREPARING".split(), 1)
)
_STATUS_WORDS = dict(enumerate("Idle Running Removed Complet Held XFerOut Suspend Failed Blocked Preparing".split(), 1))
_FACTORY_MODES = {-1: "Errs", 0: "Norm", 1: "Held", 2: "Done", 3: "Gone"}


def texts(table: JobTable, name: Name) -> list[str]:
    return map_distinct(lambda value: printable(values.as_text(value)), table.values(name)[0])


def strings(table: JobTable, name: Name) -> Cells:
    return map_distinct(lambda text: text and printable(text), table.strings(name)[0])


def dag_owners(table: JobTable) -> Cells:
    rows = zip(table.raw("DAGManJobId")[0], strings(table, "DAGNodeName"), strings(table, "Owner"), strict=True)
    return [owner if manager == values.UNDEFINED or node is None else node for manager, node, owner in rows]


def batch_names(table: JobTable) -> Cells:
    def cell(row: tuple[Value, ...]) -> str | None:
        name, universe, cluster, manager, node = row
        if (text := values.as_str(name)) is not None:
            return printable(text)
        if values.as_int(universe) == codes.SCHEDULER:
            return f"DAG: {values.as_int(cluster)}"
        is_node = manager != values.UNDEFINED and values.as_str(node) is not None
        return printable(f"NODE: {values.as_str(node)}") if is_node else None

    return _from_rows(cell, table, "JobBatchName", "JobUniverse", "ClusterId", "DAGManJobId", "DAGNodeName")


def run_seconds(table: JobTable, now: float) -> list[int]:
    """The present run, or for a job that waits, its last."""

    def cell(row: tuple[int | None, ...]) -> int:
        status, last_run, shadow_born = row
        run = int(now) - (shadow_born or int(now)) if status in codes.WITH_PROCESS else last_run or 0
        return 0 if status in codes.FINISHED else run

    return map_distinct(cell, zip(*table.integers("JobStatus", "LastRemoteWallClockTime", "ShadowBday"), strict=True))


def status_letters(table: JobTable, now: float) -> Cells:
    def cell(row: tuple[int | None, ...]) -> str | None:
        status, input_moves, output_moves, is_queued, not_before = row
        if status is None:
            return None
        letters, waits = _LETTERS.get(status, "?") + " ", "q" if is_queued else " "
        if status == codes.TRANSFERRING or output_moves:
            letters = waits + ">"
        elif input_moves:
            letters = "<" + waits
        return letters[0] + "c" if (not_before or 0) > now else letters

    names = ("JobStatus", "TransferringInput", "TransferringOutput", "TransferQueued", NOT_BEFORE)
    return map_distinct(cell, zip(*table.integers(*names), strict=True))


def megabytes(table: JobTable) -> Cells:
    def cell(row: tuple[int | None, ...]) -> str | None:
        used, image = row
        return None if row == (None, None) else f"{(image or 0) / 1024 if used is None else used:.1f}"

    return map_distinct(cell, zip(*table.integers("MemoryUsage", "ImageSize"), strict=True))


def descriptions(table: JobTable) -> Cells:
    def cell(row: tuple[Value, ...]) -> str | None:
        expanded, own, command, *arguments = map(values.as_str, row)
        if command is None:
            return None
        words = [command.rpartition("/")[2], next((one for one in arguments if one is not None), "")]
        return printable(f"({expanded or own})" if expanded or own else " ".join(filter(None, words)))

    return _from_rows(cell, table, "MATCH_EXP_JobDescription", "JobDescription", "Cmd", "Arguments", "Args")


def commands(table: JobTable) -> Cells:
    def cell(row: tuple[Value, ...]) -> str | None:
        command, *arguments = map(values.as_str, row)
        return command and printable(" ".join([command, *[one for one in arguments if one is not None][:1]]))

    return _from_rows(cell, table, "Cmd", "Args", "Arguments")


def hosts(table: JobTable, access_point: str | None) -> Cells:
    def cell(row: tuple[Value, ...]) -> str | None:
        universe, slot, machine, site = values.as_int(row[0]), *map(values.as_str, row[1:])
        if universe in kinds.LOCAL_UNIVERSES and access_point:
            return printable(access_point)
        place = machine or site if universe == codes.GRID else slot
        return place and printable(place)

    return _from_rows(cell, table, "JobUniverse", "RemoteHost", "EC2RemoteVirtualMachineName", "GridResource")


def transfers(table: JobTable) -> Cells:
    def cell(row: tuple[int | None, ...]) -> str:
        words = ",".join(compress(("in", "out", "queued"), row))
        return words and f" transfer={words}"

    return map_distinct(
        cell, zip(*table.integers("TransferringInput", "TransferringOutput", "TransferQueued"), strict=True)
    )


def grid_statuses(table: JobTable) -> Cells:
    def cell(row: tuple[Value, ...]) -> str | None:
        if (text := values.as_str(row[0])) is not None:
            return printable(text)
        return None if (number := values.as_int(row[0])) is None else _GRID_STATUSES.get(number, str(number))

    return _from_rows(cell, table, "GridJobStatus")


def grid_sites(table: JobTable) -> Cells:
    """A GridResource is a type, a host or its URL, and then perhaps a manager."""

    def cell(row: tuple[Value, ...]) -> str | None:
        resource, machine = map(values.as_str, row)
        if resource is None:
            return None
        kind, address, *manager = resource.split(" ") if " " in resource else ("globus", resource)
        host = re.split("[:/]", address.split("://", 1)[-1])[0]
        return printable(f"ec2 {machine or host}" if kind == "ec2" else f"{kind}->{'/'.join(manager) or '[?]'} {host}")

    return _from_rows(cell, table, "GridResource", "EC2RemoteVirtualMachineName")


def grid_ids(table: JobTable) -> Cells:
    def cell(whole: str | None) -> str | None:
        last = whole and whole.rpartition(" ")[2].split("://", 1)[-1]
        return last and last[max(last.find("/"), 0) :]

    return map_distinct(cell, strings(table, "GridJobId"))


def date(seconds: int | None) -> str | None:
    if seconds is None or not 0 <= seconds < 2**37:
        return None
    when = time.localtime(seconds)
    return f"{when.tm_mon:2}/{when.tm_mday:<2} {when.tm_hour:02}:{when.tm_min:02}"


def duration(seconds: int) -> str:
    minutes, seconds = divmod(max(seconds, 0), 60)
    return f"{minutes // 1440:3}+{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}"


def universe_name(number: int | None) -> str:
    return codes.UNIVERSE_NAMES.get(number, "unknown").title()


def status_word(number: int) -> str:
    return f"{_STATUS_WORDS.get(number, 'Unk'):7}"


def factory_mode(number: int | None) -> str:
    return "" if number is None else _FACTORY_MODES.get(number, "Unk")


def readable(size: float) -> str:
    for unit in ("B ", "KB", "MB", "GB"):
        if size <= 1024:
            return f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TB"


def _from_rows(cell: Callable[[tuple[Value, ...]], str | None], table: JobTable, *names: Name) -> Cells:
    return map_distinct(cell, zip(*table.values(*names), strict=True))
