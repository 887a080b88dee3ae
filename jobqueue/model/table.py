"""Many jobs at once, a column at a time. Work is done once for each distinct value, not once for each job."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from operator import itemgetter
from typing import Any, TypeVar

from jobqueue.classad import evaluation, secrets, syntax, values
from jobqueue.classad.values import UNDEFINED
from jobqueue.log import keys
from jobqueue.model import ads
from jobqueue.model.job import JobAd
from jobqueue.model.state import State

Key = TypeVar("Key")
Result = TypeVar("Result")
Row = tuple[bytes, ...]

_BARE_NAME = re.compile(rb"[A-Za-z_]\w*")


class Memo(dict[Key, Result]):
    """A dictionary that computes what it lacks, so that a hit costs no Python call."""

    def __init__(self, compute: Callable[[Key], Result]) -> None:
        self._compute = compute

    def __missing__(self, key: Key) -> Result:
        result = self[key] = self._compute(key)
        return result


def map_distinct(compute: Callable[[Key], Result], items: Iterable[Key]) -> list[Result]:
    return list(map(Memo(compute).__getitem__, items))


def _in_any_case(name: bytes) -> bytes:
    """`re` passes over an alternative at once only if its first character is given without a flag."""
    return b"[%s](?i:%s)" % (re.escape(name[:1] + name[:1].upper()), re.escape(name[1:]))


class JobTable:
    def __init__(
        self, state: State, jobs: list[bytes] | None = None, *, with_secrets: bool = True, target: Any = None
    ) -> None:
        self.state, self.keys = state, state.job_keys() if jobs is None else jobs
        self._with_secrets, self._target = with_secrets, target
        self._columns: dict[bytes, Sequence[bytes]] = {}

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[JobAd]:
        return (JobAd.of(self.state, key) for key in self.keys)

    def only(self, jobs: Iterable[bytes]) -> "JobTable":
        return JobTable(self.state, list(jobs), with_secrets=self._with_secrets, target=self._target)

    def kept(self, wanted: Iterable[object]) -> "JobTable":
        return self.only(compress(self.keys, wanted))

    def where(self, constraint: bytes) -> "JobTable":
        return self.kept(map_distinct(values.is_true, self.evaluate(constraint)[0]))

    def sorted(self) -> "JobTable":
        return self.only(sorted(self.keys, key=keys.numbers))

    def raw(self, *names: bytes) -> list[Sequence[bytes]]:
        """For each lower-case name, every job's value as written, or ``undefined``."""
        self._fetch(names)
        return [self._columns[name] for name in names]

    def integers(self, *names: bytes) -> list[list[int | None]]:
        return [map_distinct(values.as_int, column) for column in self.evaluate(*names)]

    def evaluate(self, *expressions: bytes) -> list[Sequence[bytes]]:
        """For each expression, its value for every job."""
        self._fetch({name for expression in expressions for name in syntax.references(expression) or ()})
        return [self._evaluate(expression) for expression in expressions]

    def _evaluate(self, expression: bytes) -> Sequence[bytes]:
        names = evaluation.names_read(expression, lambda name: set(self.raw(name)[0]))
        if names is None or (self._target is not None and syntax.references(expression)):
            # The target's own expressions can read back into the job.
            return self._evaluate_whole(expression)
        if _BARE_NAME.fullmatch(expression) and names == {expression.lower()} and names != {b"currenttime"}:
            column = self.raw(*names)[0]
            if all(map(syntax.is_literal, set(column))):
                return column
        ordered = list(names)

        def for_row(row: Row) -> bytes:
            present = [(name, value) for name, value in zip(ordered, row, strict=True) if value is not UNDEFINED]
            return evaluation.evaluated(expression, present, self._target)

        return map_distinct(for_row, zip(*self.raw(*ordered), strict=True) if ordered else [()] * len(self))

    def _evaluate_whole(self, expression: bytes) -> Sequence[bytes]:
        scopes = (job.attributes(with_secrets=self._with_secrets).values() for job in self)
        return [evaluation.evaluated(expression, scope, self._target) for scope in scopes]

    def _fetch(self, names: Iterable[bytes]) -> None:
        wanted = []
        for name in dict.fromkeys(names):
            if name in self._columns:
                continue
            if not self._with_secrets and secrets.is_secret(name):
                self._columns[name] = [UNDEFINED] * len(self)
            elif name in ads.TYPE_NAMES:
                self._columns[name] = [job.raw(name) or UNDEFINED for job in self]
            else:
                wanted.append(name)
        if wanted:
            self._columns.update(zip(wanted, self._overlaid(wanted), strict=True))

    @cached_property
    def _clusters(self) -> list[bytes]:
        return map_distinct(lambda number: b"0%s.-1" % number, (key.partition(b".")[0] for key in self.keys))

    def _overlaid(self, names: list[bytes]) -> Iterator[list[bytes]]:
        pick = re.compile(rb"\n((?:%s) .*+)" % b"|".join(map(_in_any_case, names))).findall
        place = {name: index for index, name in enumerate(names)}

        def last_values(changes: Iterable[bytes]) -> Row:
            row = [b""] * len(names)
            for change in changes:
                name, _, value = change.partition(b" ")
                row[place[name.lower()]] = value
            return tuple(row)

        table, distinct = self.state.ads, Memo[Row, Row](last_values)
        own_rows = list(map(distinct.__getitem__, map(tuple, map(pick, map(table.__getitem__, self.keys)))))
        shared_rows = {key: last_values(pick(table.get(key, b""))) for key in set(self._clusters)}
        for index in range(len(names)):
            shared = {key: row[index] or UNDEFINED for key, row in shared_rows.items()}
            own, inherited = map(itemgetter(index), own_rows), map(shared.__getitem__, self._clusters)
            is_own = {bool(row[index]) for row in distinct.values()}
            if len(is_own) == 1:
                yield list(own if True in is_own else inherited)
            else:
                yield [value or other for value, other in zip(own, inherited, strict=True)]
