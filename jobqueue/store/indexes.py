"""What a store keeps up with each commit, so that a claim, the totals or a lookup need not scan the queue."""

import heapq
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import islice, takewhile
from math import inf
from typing import Any, NamedTuple

from sortedcontainers import SortedList

from jobqueue.classad import evaluation, syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import UNDEFINED
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, dependencies, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.factories import factory_of
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.model.totals import COUNT_KEY_ATTRIBUTES, CountKey
from jobqueue.query import Query, number_in

SUBMIT_KEY = "JobQueueKey"
NOT_LAST = "JobQueueNotLast"  # in the record of a job that left while others of its key stayed
_NAMES = (
    *COUNT_KEY_ATTRIBUTES,
    "JobPrio",
    "QDate",
    lifecycle.NOT_BEFORE,
    "DeferralTime",
    "JobRunCount",
    lifecycle.CLAIM,
    lifecycle.LEASE_END,
)
_LOWER_NAMES = tuple(name.lower() for name in _NAMES)
_BY_PRIORITY = (("jobprio", True),)
_MOST_GROUPINGS, _FEW, _MOST_UNPLACED = 8, 32, 64
_COMPUTED = "computed"  # the group of the jobs whose declared attribute is an expression

Names = tuple[Name, ...] | None  # in order; None if only evaluating can tell
Attributes = tuple[tuple[Name, Value], ...]
_count_key = lru_cache(maxsize=1024)(CountKey.of)
_number = lru_cache(maxsize=1024)(number_in)


class Row(NamedTuple):
    count_key: CountKey
    rank: tuple[float, float, int, int, Key]  # the best job has the lowest
    cools_until: float | None
    lease_end: float | None

    @classmethod
    def of(cls, key: Key, found: tuple[Value, ...], now: float) -> "Row":
        priority, submitted, not_before, deferred_to, runs, token, lease_end = found[-7:]
        count_key, cools_until = _count_key(found[:-7]), max(_number(not_before) or 0, _number(deferred_to) or 0)
        is_claimed = count_key.status == codes.RUNNING and lifecycle.is_of_run(token, runs)
        first, second = _number(priority), _number(submitted)
        return cls(
            count_key,
            (inf if first is None else -first, inf if second is None else second, *keys.numbers(key), key),
            cools_until if count_key.status == codes.IDLE and cools_until > now else None,
            number_in(lease_end) or 0 if is_claimed else None,
        )


class _Groups:
    """Jobs in groups. ``place`` gives a job's group and its entry there, which ends in its key; or None."""

    def __init__(self, place: Callable[[Key, Row], tuple[Hashable, Any] | None], kind: type = SortedList) -> None:
        self._place, self._kind = place, kind
        self._places: dict[Key, tuple[Hashable, Any]] = {}
        self.groups: dict[Hashable, Any] = {}

    def fill(self, rows: dict[Key, Row]) -> "_Groups":
        self._places = {key: place for key, row in rows.items() if (place := self._place(key, row))}
        entries: dict[Hashable, list[Any]] = {}
        for group, entry in self._places.values():
            entries.setdefault(group, []).append(entry)
        self.groups = {group: self._kind(members) for group, members in entries.items()}
        return self

    def move(self, key: Key, row: Row | None) -> None:
        old, new = self._places.pop(key, None), row and self._place(key, row)
        if old and old != new:
            (members := self.groups[old[0]]).remove(old[1])
            if not members:
                del self.groups[old[0]]
        if new:
            self._places[key] = new
            if old != new:
                if (members := self.groups.get(new[0])) is None:
                    members = self.groups[new[0]] = self._kind()
                members.add(new[1])

    def of(self, group: Hashable) -> Any:
        return self.groups.get(group, ())


class Indexes:
    def __init__(self, state: State, declared: Collection[Name]) -> None:
        self.state, table, now = state, JobTable(state, with_secrets=True), time.time()
        found = zip(table.keys, zip(*table.values(*_NAMES), strict=True), strict=True)
        self._rows = rows = {key: Row.of(key, row, now) for key, row in found}
        # Jobs that have just been claimed, with the ends of their leases. Most leave before anyone asks about them.
        self._unplaced: dict[Key, float] = {}
        self._counts = Counter(row.count_key for row in rows.values())
        self._by_id = _Groups(lambda _, row: (row.count_key.status, row.rank[2:])).fill(rows)
        self._by_rank = _Groups(lambda _, row: ((row.count_key.status, not row.cools_until), row.rank)).fill(rows)
        self._timers = _Groups(_timer).fill(rows)
        self._by_value = {name.lower(): self._by_value_of(name).fill(rows) for name in declared}
        # The ready jobs by what a claim's constraint reads of them, like a schedd's autoclusters.
        self._alike: dict[Names, _Groups] = {}
        self.factories: set[Key] = set()
        self.submissions: dict[Value, Key] = {}  # each key's cluster
        self._key_of: dict[Key, Value] = {}
        self._waiting: dict[Key, int] = {}  # the clusters that wait for jobs, each with a hash of all else in its ad
        for cluster in state.cluster_keys():
            self._note_cluster(cluster)

    def update(self, changed: Iterable[Key], now: float) -> None:
        state, jobs = self.state, set[Key]()
        for key in changed:
            if keys.is_job(key):
                jobs.add(key)
            elif keys.is_cluster(key):
                before = self._waiting.get(key)
                self._note_cluster(key)
                is_as_before = before is not None and before == self._waiting.get(key)  # but for its parents
                jobs.update(self._members(key) if key in state and not is_as_before else ())
        for key in jobs:
            if not self._unplaced.pop(key, None) or key in state:
                self._move(key, row_of(state.job(key), now) if key in state else None)

    def note_claim(self, key: Key, lease_end: float) -> None:
        """A claim calls this in place of ``update``."""
        if len(self._unplaced) >= _MOST_UNPLACED:
            self._place_all()
        self._move(key, None)
        self._unplaced[key] = lease_end

    def counts(self, without: Iterable[Key]) -> Counter[CountKey]:
        self._place_all()
        return self._counts - Counter(row.count_key for row in map(self._rows.get, without) if row)

    def candidates(self, query: Query, at_least: int) -> tuple[list[Key], bool] | None:
        """Jobs among which a query's answer lies, and True; or some with which the answer begins, and False.

        None if a scan is the better way.
        """
        self._place_all()
        statuses: Collection[Hashable] = self._by_id.groups.keys()
        for name, literal in query.equalities():
            statuses = [_number(literal)] if name == "jobstatus" and _number(literal) is not None else statuses
        fewest = min([[self._by_id.of(status) for status in statuses], *self._with_values(query)], key=_size)
        # A priority that is no number ranks last for a claim, but a string comes first in a descending order.
        is_ranked = query.order == _BY_PRIORITY and all(group[-1][0] < inf for group in self._by_rank.groups.values())
        if query.limit is not None and (is_ranked or not query.order) and _size(fewest) > at_least:
            ranked = (self._by_rank.of((status, is_ready)) for status in statuses for is_ready in (True, False))
            in_order = heapq.merge(*(ranked if query.order else map(self._by_id.of, statuses)))
            return [entry[-1] for entry in islice(in_order, at_least)], False
        if _size(fewest) > max(len(self._rows) // 8, _FEW):
            return None
        return [entry[-1] for group in fewest for entry in group], True

    def lapsed(self, now: float) -> list[Key]:
        """The claimed jobs whose leases have ended. Those that have cooled down are ready from now on."""
        if self._unplaced and min(self._unplaced.values()) <= now:
            self._place_all()
        if not self._timers.groups:
            return []
        for key in self._due("cooling", now):  # not evaluated again, or a time that is relative to now would never come
            self._move(key, self._rows[key]._replace(cools_until=None))
        return self._due("lease", now)

    def claimed(self) -> list[Key]:
        return [*self._unplaced, *(key for _, key in self._timers.of("lease"))]

    def next_timer(self) -> float:
        return min([inf, *self._unplaced.values(), *(group[0][0] for group in self._timers.groups.values())])

    def has_ready(self) -> bool:
        return (codes.IDLE, True) in self._by_rank.groups

    def best(self, query: Query, count: int = 1) -> list[Key]:
        """Up to so many of the ready jobs that fit, the best first."""
        if (ready := self._by_rank.groups.get((codes.IDLE, True))) is None:
            return []
        first: list[Key] = [rank[-1] for rank in islice(ready, count)]
        if not (clauses := query.clauses):
            return first
        names = _names_in(clauses)
        if all(_fits(clauses, _what_is_read(self.state.job(key), names)) for key in first):
            return first
        if (few := min(self._with_values(query), key=_size, default=None)) and _size(few) <= _FEW:
            rows = filter(_is_ready, (self._rows[key] for group in few for (key,) in group))
            alike = [([row.rank], _what_is_read(self.state.job(row.rank[-1]), names)) for row in rows]
        else:
            alike = [(group, read) for read, group in self._ready_by(names).groups.items()]  # type: ignore[misc]
        fitting = (group for group, read in sorted(alike, key=lambda one: one[0][0]) if _fits(clauses, read))
        return [rank[-1] for rank in islice(heapq.merge(*islice(fitting, count)), count)]

    def _move(self, key: Key, row: Row | None) -> None:
        old = self._rows.pop(key, None)
        if old and (others := self._counts.pop(old.count_key) - 1):
            self._counts[old.count_key] = others
        if row:
            self._rows[key] = row
            self._counts[row.count_key] += 1
        for groups in (self._by_id, self._by_rank, self._timers, *self._by_value.values(), *self._alike.values()):
            groups.move(key, row)

    def _place_all(self) -> None:
        self.update(list(self._unplaced), time.time())

    def _ready_by(self, names: Names) -> _Groups:
        def place(key: Key, row: Row) -> tuple[Hashable, Any] | None:
            return (_what_is_read(self.state.job(key), names), row.rank) if _is_ready(row) else None

        self._alike[names] = self._alike.pop(names) if names in self._alike else _Groups(place).fill(self._rows)
        if len(self._alike) > _MOST_GROUPINGS:
            del self._alike[next(iter(self._alike))]
        return self._alike[names]

    def _by_value_of(self, name: Name) -> _Groups:
        return _Groups(lambda key, _: (_group_of(self.state.job(key).raw(name) or UNDEFINED), (key,)), set)

    def _with_values(self, query: Query) -> Iterator[list[Any]]:
        for name, literal in query.equalities():
            if index := self._by_value.get(name):
                yield [index.of(_group_of(literal)), index.of((_COMPUTED,))]

    def _due(self, kind: str, now: float) -> list[Key]:
        timers = self._timers.of(kind)
        return (
            [key for _, key in takewhile(lambda timer: timer[0] <= now, timers)]
            if timers and timers[0][0] <= now
            else []
        )

    def _members(self, cluster: Key) -> Iterator[Key]:
        number = keys.cluster_number(cluster)
        return (entry[-1] for group in self._by_id.groups.values() for entry in group.irange((number,), (number + 1,)))

    def _note_cluster(self, key: Key) -> None:
        if (old := self._key_of.pop(key, None)) and self.submissions.get(old) == key:
            del self.submissions[old]
        self.factories.discard(key)
        self._waiting.pop(key, None)
        cluster = self.state.ad(key)
        if cluster and (found := cluster.picked((SUBMIT_KEY, "JobMaterializeDigestFile", dependencies.AFTER))):
            if dependencies.AFTER.lower() in found:
                self._waiting[key] = hash(frozenset(cluster.changed({dependencies.AFTER: None}).attributes().items()))
            self.factories |= {key} if factory_of(cluster) else set()
            if own := found.get(SUBMIT_KEY.lower()):
                self._key_of[key], self.submissions[own[1]] = own[1], key


def row_of(job: Ad, now: float) -> Row:
    found = job.picked(_NAMES)
    row = tuple([found[name][1] if name in found else UNDEFINED for name in _LOWER_NAMES])
    return Row.of(job.key, row if all(map(syntax.is_literal, row)) else tuple(map(job.value, _NAMES)), now)


def _is_ready(row: Row) -> bool:
    return row.count_key.status == codes.IDLE and not row.cools_until


def _timer(key: Key, row: Row) -> tuple[Hashable, Any] | None:
    if row.lease_end is not None:
        return "lease", (row.lease_end, key)
    return ("cooling", (row.cools_until, key)) if row.cools_until else None


def _size(groups: list[Any]) -> int:
    return sum(map(len, groups))


def _group_of(value: Value) -> Hashable:
    """Values that ``==`` or ``=?=`` can take for equal are in one group."""
    if not syntax.is_literal(value):
        return (_COMPUTED,)
    number = number_in(value)
    return value.lower() if number is None else float(number)


@lru_cache(maxsize=256)
def _names_in(clauses: tuple[Value, ...]) -> Names:
    references = list(map(syntax.references, clauses))
    return None if None in references else tuple(sorted(frozenset[Name]().union(*filter(None, references))))


def _what_is_read(job: Ad, names: Names) -> Attributes:
    found = {name: value for name in names or () if (value := job.raw(name))}
    if names is not None and not all(map(syntax.is_literal, found.values())):
        everything = Value(b"{%s}" % b",".join(map(syntax.reference, names)))
        further = evaluation.names_read(everything, lambda name: filter(None, [job.raw(name)]))
        names = None if further is None else tuple(sorted(further))
        found = {name: value for name in names or () if (value := job.raw(name))}
    return tuple(job.attributes(with_secrets=True).values() if names is None else found.items())


def _fits(clauses: tuple[Value, ...], read: Attributes) -> bool:
    answer = _lasting_answer(clauses, read)
    return _fits_now(clauses, read) if answer is None else answer


def _fits_now(clauses: tuple[Value, ...], read: Attributes) -> bool:
    return all(values.is_true(evaluation.evaluated(clause, read)) for clause in clauses)


@lru_cache(maxsize=4096)
def _lasting_answer(clauses: tuple[Value, ...], read: Attributes) -> bool | None:
    """Returns None if the answer can change with the clock, or by chance."""
    expressions = (*clauses, *(value for _, value in read))
    if any(evaluation.reads_the_clock(one) or syntax.references(one) is None for one in expressions):
        return None
    return _fits_now(clauses, read)
