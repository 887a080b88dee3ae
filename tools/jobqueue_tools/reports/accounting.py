"""``accounting``: the hours that finished jobs have used, summed up by some of their attributes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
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
_Seen = tuple[int, int, Group | None, Seconds]  # a job's hash, when it left, its group if it is selected, and its use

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
    query: Query

    def __post_init__(self) -> None:
        self.conditions = [_HAS_LEFT, *Query(self.query.names, self.query.constraints).conditions()]
        self.groupings = [LEFT if word in PERIODS else syntax.expression(_WORDS.get(word, word)) for word in self.by]
        read = (name for one in (LEFT, *self.conditions, *self.groupings) for name in syntax.references(one) or ())
        self.names = {*MEASURES, *REQUESTS, "GlobalJobId", "QDate", *read}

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
    """Of a job that has several records, as after ``undelete``, the latest counts."""
    for file in (file for file in files if kind_of(file) is FileKind.EPOCHS):
        raise UnreadableError(f"{file.name} {described(FileKind.EPOCHS, 'history file')}", code="not-a-history")
    accounts, later = _summed(files, question, {}, warn)
    # The newest records are read first, unless the sources were given in another order.
    return _summed(files, question, later, lambda _: None)[0] if later else accounts


def _summed(
    files: list[LogFile], question: Question, latest: Mapping[int, int], warn: Warn
) -> tuple[Accounts, dict[int, int]]:
    """A job's first record counts, or that of its time in ``latest``. Also returns the times of any later ones."""
    accounts, counted, later, have_ids = Accounts(), dict[int, int](), dict[int, int](), set[bool]()
    newest_first = (block for file in files[::-1] for block in blocks(file, forwards=False))
    for rows, warnings, with_ids in shared_map(partial(_read, question), newest_first):
        accounts.cover(left for _, left, _, _ in rows)
        have_ids |= with_ids
        for warning in warnings:
            warn(warning)
        for job, left, group, seconds in rows:
            if job not in counted and left >= latest.get(job, left):
                counted[job] = left
                if group is not None:
                    accounts.add(group, 1, seconds)
            elif left > later.get(job, counted.get(job, left)):
                later[job] = left
    if len(have_ids) > 1 and len(files) > 1:
        raise UnreadableError("only some records have a GlobalJobId, so a job could count twice", code="bad-dump")
    return accounts, later


def _read(question: Question, block: Block) -> tuple[list[_Seen], list[str], set[bool]]:
    """Also returns warnings, and whether its records have global ids."""
    warnings, (since, until) = list[str](), (question.query.since, question.query.until)
    table = HistoryTable(records_in(block, warnings.append)[::-1], with_secrets=False)
    table.raw(*question.names)  # one pass over the text
    times = [
        first or second or 0
        for first, second in zip(*table.integers("EnteredCurrentStatus", "CompletionDate"), strict=True)
    ]
    ids, dates = table.raw("GlobalJobId", "QDate")
    jobs = (
        hash((key if one == values.UNDEFINED else one, date))
        for key, one, date in zip(table.keys, ids, dates, strict=True)
    )
    groups = (
        group if _is_between(when, since, until) else None
        for when, group in zip(times, question.groups_in(table), strict=True)
    )
    if table and set(table.raw(MEASURES[0])[0]) == {values.UNDEFINED} and block.file.size == len(block.data):
        warnings.append(f"no record of {block.file.name} has {MEASURES[0]}")
    rows = list(zip(jobs, times, groups, seconds_in(table), strict=True))
    return rows, warnings, {one != values.UNDEFINED for one in set(ids)}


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


def _is_between(when: int, since: float | None, until: float | None) -> bool:
    return (since is None or when >= int(since)) and (until is None or 0 < when <= until)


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
