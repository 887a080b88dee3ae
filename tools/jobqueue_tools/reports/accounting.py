"""``accounting``: the hours that finished jobs have used, summed up by some of their attributes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import isfinite

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.errors import UnreadableError
from jobqueue.history_format.records import Block, Warn, blocks, records_in
from jobqueue.history_format.table import HistoryTable
from jobqueue.log.file import LogFile
from jobqueue.log.file_kinds import FileKind, described, kind_of
from jobqueue.memo import map_distinct
from jobqueue.model import codes
from jobqueue.query import number_in
from jobqueue.second_core import shared_map
from jobqueue_replay.history_search.query import Query

Group = tuple[Value, ...]
Seconds = tuple[float, float, float, float]  # wall, CPU, core and GPU

LEFT = syntax.expression("EnteredCurrentStatus ?: CompletionDate")
# A schedd sums the wall time of all runs. It does so for the CPU under other names, which old records lack.
MEASURES = ("RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu", "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu")
REQUESTS = ("RequestCpus", "RequestGPUs")
PERIODS = {"month": "%Y-%m", "day": "%Y-%m-%d"}
_WORDS = {"owner": "Owner", "group": "AcctGroup ?: AccountingGroup", "project": "ProjectName"}
_HAS_LEFT = syntax.expression(f"JobStatus == {codes.COMPLETED} || JobStatus == {codes.REMOVED}")


@dataclass
class Row:
    key: list[object]
    jobs: int
    wall_hours: float
    cpu_hours: float
    core_hours: float
    gpu_hours: float


@dataclass
class Question:
    by: Sequence[str]
    query: Query  # its times are applied first, then each job is taken once, and then comes the rest

    def __post_init__(self) -> None:
        self.conditions = [_HAS_LEFT, *Query(self.query.names, self.query.constraints).conditions()]
        self.groupings = [LEFT if word in PERIODS else syntax.expression(_WORDS.get(word, word)) for word in self.by]

    def groups_in(self, table: HistoryTable) -> list[Group | None]:
        """Each record's group, or None if it is not selected."""
        chosen = reduce(HistoryTable.where, self.conditions, table)
        columns = [
            map_distinct(lambda value, form=PERIODS[word]: _period(value, form), column) if word in PERIODS else column  # type: ignore[misc]
            for word, column in zip(self.by, chosen.evaluate(*self.groupings), strict=True)
        ]
        groups = dict(zip(map(id, chosen.records), zip(*columns, strict=True), strict=True))
        return [groups.get(id(record)) for record in table.records]


@dataclass
class Accounts:
    first: int | None = None  # when the earliest job of the source left, whether or not it is selected
    last: int | None = None
    _sums: defaultdict[Group, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0] * 5))

    def cover(self, times: Iterable[int | None]) -> None:
        known = list(filter(None, (*times, self.first, self.last)))
        self.first, self.last = min(known, default=None), max(known, default=None)

    def add(self, group: Group, jobs: int, seconds: Seconds) -> None:
        sums = self._sums[group]
        sums[0] += jobs
        for place, amount in enumerate(seconds, 1):
            sums[place] += amount

    def rows(self) -> list[Row]:
        return [
            Row(list(map(_shown, group)), int(jobs), *(amount / 3600 for amount in seconds))
            for group, (jobs, *seconds) in sorted(self._sums.items(), key=lambda item: list(map(_rank, item[0])))
        ]


def from_files(files: list[LogFile], question: Question, warn: Warn) -> Accounts:
    """``files`` are oldest first. Of a job that has several records, the newest counts."""
    for file in (file for file in files if kind_of(file) is FileKind.EPOCHS):
        raise UnreadableError(f"{file.name} {described(FileKind.EPOCHS, 'history file')}", code="not-a-history")
    read = (LEFT, *question.conditions, *question.groupings)
    names = {
        *MEASURES,
        *REQUESTS,
        "GlobalJobId",
        "QDate",
        *(name for one in read for name in syntax.references(one) or ()),
    }
    since, until = question.query.since, question.query.until

    def summed(block: Block) -> tuple[list[tuple[int, Group | None, Seconds]], list[int | None], list[str]]:
        warnings = list[str]()
        table = HistoryTable(records_in(block, warnings.append)[::-1], with_secrets=False)
        table.raw(*names)  # one pass over the text
        entered, completed = table.integers("EnteredCurrentStatus", "CompletionDate")
        times = [first or second for first, second in zip(entered, completed, strict=True)]
        if since is not None or until is not None:
            table = table.kept(_is_between(when, since, until) for when in times)
        ids, dates = table.raw("GlobalJobId", "QDate")
        jobs = (
            hash((key if one == values.UNDEFINED else one, date))
            for key, one, date in zip(table.keys, ids, dates, strict=True)
        )
        known = list(filter(None, times))
        span = [min(known, default=None), max(known, default=None)]
        return list(zip(jobs, question.groups_in(table), seconds_in(table), strict=True)), span, warnings

    accounts, seen = Accounts(), set[int]()
    for rows, span, warnings in shared_map(
        summed, (one for file in files[::-1] for one in blocks(file, forwards=False))
    ):
        accounts.cover(span)
        for warning in warnings:
            warn(warning)
        for job, group, seconds in rows:
            if job not in seen:
                seen.add(job)
                if group is not None:
                    accounts.add(group, 1, seconds)
    return accounts


def seconds_in(table: HistoryTable) -> list[Seconds]:
    columns = [map_distinct(_amount, column) for column in table.values(*MEASURES)]
    cores, gpus = requests_in(table)
    return [
        (wall, max(user + system, all_user + all_system), wall * its_cores, wall * its_gpus)
        for wall, user, system, all_user, all_system, its_cores, its_gpus in zip(*columns, cores, gpus, strict=True)
    ]


def requests_in(table: HistoryTable) -> list[list[float]]:
    cores, gpus = table.values(*REQUESTS)
    return [
        map_distinct(lambda value: 1 if value == values.UNDEFINED else _amount(value), cores),
        map_distinct(_amount, gpus),
    ]


def _amount(value: Value) -> float:
    return number if (number := number_in(value)) and isfinite(number) else 0


def _is_between(when: int | None, since: float | None, until: float | None) -> bool:
    return when is not None and (since is None or when >= int(since)) and (until is None or when <= until)


def _period(value: Value, form: str) -> Value:
    when = values.as_int(value)
    return values.encode(time.strftime(form, time.localtime(when)) if when and 0 < when < 2**37 else None)


def _shown(value: Value) -> object:
    decoded = values.decode(value)
    return (
        decoded
        if isinstance(decoded, str | int | None) or (number_in(value) is not None and isfinite(decoded))
        else values.as_text(value)
    )


def _rank(value: Value) -> tuple[int, float, bytes]:
    number = number_in(value)
    return (0, number, b"") if number is not None else (1 + (value == values.UNDEFINED), 0, value)
