"""Many jobs at once, a column at a time. Work is done once for each distinct value, not once for each job."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, Self

from jobqueue.classad import evaluation, secrets, syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import UNDEFINED
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.memo import map_distinct
from jobqueue.model import packed
from jobqueue.model.ad import Ad
from jobqueue.model.state import NOBODY, Observer, State
from jobqueue.text import some_of

Row = tuple[Value, ...]
Column = Sequence[Value]

_BARE_NAME = re.compile(rb"[A-Za-z_]\w*")
_JOBS_AT_A_TIME = 2000


class JobTable:
    def __init__(
        self, state: State, jobs: list[Key] | None = None, *, with_secrets: bool = False, target: Any = None
    ) -> None:
        """Without ``with_secrets``, a secret is undefined, also to the expressions that refer to it."""
        self.state, self.keys = state, state.job_keys() if jobs is None else jobs
        self._with_secrets, self._target = with_secrets, target
        self._columns: dict[Name, Column] = {}
        self._too_large: dict[Key, Name] = {}  # shared with the tables that are made from this one
        if jobs is None and not with_secrets and isinstance(state, RememberingState):
            known = state.table()
            self._columns, self._undefined, self.clusters = dict(known._columns), known._undefined, known.clusters

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Ad]:
        return map(self.state.job, self.keys)

    def only(self, jobs: Iterable[Key]) -> Self:
        part = type(self)(self.state, list(jobs), with_secrets=self._with_secrets, target=self._target)
        part._too_large = self._too_large
        return part

    def warnings(self) -> list[str]:
        """About the questions that this table and its parts have been asked so far."""
        jobs = [f"{key.decode()} ({self._too_large[key]})" for key in sorted(self._too_large, key=keys.numbers)]
        return [f"an expression is too large to evaluate, and gives error for job {some_of(jobs)}"] if jobs else []

    def kept(self, wanted: Iterable[object]) -> Self:
        """The jobs whose item in ``wanted`` is true."""
        part = self.only(compress(self.keys, marks := list(wanted)))
        if len(part) == len(self):
            part._columns, part._undefined = dict(self._columns), self._undefined
        else:
            part._columns = {
                name: part._undefined if column is self._undefined else list(compress(column, marks))
                for name, column in self._columns.items()
            }
        return part

    def where(self, constraint: Value) -> Self:
        """Clause by clause, since each has fewer distinct inputs than the whole, and leaves fewer jobs."""
        table = self
        for clause in syntax.clauses(constraint):
            table = table.kept(map_distinct(values.is_true, table.evaluate(clause)[0]))
        return table

    def with_status(self, *wanted: int) -> "JobTable":
        return self.kept(status in wanted for status in self.integers("JobStatus")[0])

    def without_status(self, *unwanted: int) -> "JobTable":
        return self.kept(status not in unwanted for status in self.integers("JobStatus")[0])

    def having(self, name: Name) -> "JobTable":
        return self.only(()) if self.none_has(name) else self.kept(value != UNDEFINED for value in self.raw(name)[0])

    def none_has(self, name: Name) -> bool:
        return (column := self.raw(name)[0]).count(UNDEFINED) == len(column)

    def slices(self) -> Iterator[Self]:
        """Some jobs at a time, for work that would take much memory for all."""
        for start in range(0, len(self), _JOBS_AT_A_TIME):
            part = self.only(self.keys[(these := slice(start, start + _JOBS_AT_A_TIME))])
            part._columns = {name: column[these] for name, column in self._columns.items()}
            yield part

    def sorted(self) -> "JobTable":
        in_order = sorted(self.keys, key=keys.numbers)
        return self if in_order == self.keys else self.only(in_order)

    def raw(self, *names: Name) -> list[Column]:
        """For each name, every job's value as it is written, or ``undefined``."""
        lower = [name.lower() for name in names]
        self._fetch(lower)
        return [self._columns[name] for name in lower]

    def values(self, *names: Name) -> list[Column]:
        """For each name, every job's value, evaluated."""
        return self.evaluate(*map(syntax.reference, names))

    def integers(self, *names: Name) -> list[list[int | None]]:
        return [map_distinct(values.as_int, column) for column in self.values(*names)]

    def strings(self, *names: Name) -> list[list[str | None]]:
        plain = zip(names, map(values.plain_strings, self.raw(*names)), strict=True)
        return [map_distinct(values.as_str, self.values(name)[0]) if found is None else found for name, found in plain]

    def evaluate(self, *expressions: Value) -> list[Column]:
        """For each expression, its value for every job."""
        self._fetch({name for expression in expressions for name in syntax.references(expression) or ()})
        return [self._evaluate(expression) for expression in expressions]

    def _noting_too_large(self, results: Column, names: set[Name] | None) -> Column:
        if values.ERROR in results:
            for job in self.kept(result == values.ERROR for result in results):
                for lower, (name, value) in job.attributes().items():
                    if (names is None or lower in names) and syntax.is_hard_to_evaluate(value):
                        self._too_large[job.key] = name
        return results

    def _evaluate(self, expression: Value) -> Column:
        names = evaluation.names_read(expression, lambda name: set(self.raw(name)[0]))
        if names is None or (self._target is not None and syntax.references(expression)):
            # The target's own expressions can read back into the job.
            return self._noting_too_large(self._evaluate_whole(expression), names)
        if _BARE_NAME.fullmatch(expression) and names == {expression.decode().lower()} and names != {"currenttime"}:
            column = self.raw(*names)[0]
            if all(map(syntax.is_literal, set(column))):
                return column
        ordered = list(names)

        def for_row(row: Row) -> Value:
            present = [(name, value) for name, value in zip(ordered, row, strict=True) if value is not UNDEFINED]
            if any(syntax.is_too_large(value) for _, value in present):
                return values.ERROR  # or `isError` and the like would give an answer that a schedd would not
            return evaluation.evaluated(expression, present, self._target)

        rows = zip(*self.raw(*ordered), strict=True) if ordered else [()] * len(self)
        results = map_distinct(for_row, rows)
        is_any_large = any(any(map(syntax.is_hard_to_evaluate, set(column))) for column in self.raw(*ordered))
        return self._noting_too_large(results, names) if is_any_large else results

    def _evaluate_whole(self, expression: Value) -> Column:
        scopes = (job.attributes(with_secrets=self._with_secrets).values() for job in self)
        return [evaluation.evaluated(expression, scope, self._target) for scope in scopes]

    def _fetch(self, lower_names: Collection[Name]) -> None:
        wanted = []
        for name in dict.fromkeys(lower_names):
            if name in self._columns:
                continue
            if not self._with_secrets and secrets.is_secret(name):
                self._columns[name] = self._undefined
            elif name in packed.IMPLIED_NAMES:
                self._columns[name] = [job.raw(name) or UNDEFINED for job in self]
            else:
                wanted.append(name)
        if wanted:
            picked = self._pick(wanted)
            self._columns.update(zip(wanted, picked if self._with_secrets else map(_hidden, picked), strict=True))

    @cached_property
    def clusters(self) -> list[Key]:
        """Each job's cluster."""
        return keys.clusters_of(self.keys)

    def _pick(self, names: list[Name]) -> Iterator[Column]:
        ads, wanted, found = self.state._ads, tuple(names), dict[Name, list[Value]]()
        for start in range(0, len(self), _JOBS_AT_A_TIME):
            jobs, clusters = (column[start : start + _JOBS_AT_A_TIME] for column in (self.keys, self.clusters))
            distinct = list(dict.fromkeys(clusters))
            of_jobs = packed.columns(list(map(ads.__getitem__, jobs)), wanted)
            of_clusters = packed.columns([ads.get(key, b"") for key in distinct], wanted)
            for name in of_jobs.keys() | of_clusters.keys():
                column, own = found.setdefault(name, []), _shared(of_jobs.get(name, []))
                column += [UNDEFINED] * (start - len(column))
                if own and all(own):
                    column += own
                    continue
                shared = [value or UNDEFINED for value in _shared(of_clusters.get(name, []))]
                by_cluster = dict(zip(distinct, shared or [UNDEFINED] * len(distinct), strict=True))
                inherited = map(by_cluster.__getitem__, clusters)
                column += [value or other for value, other in zip(own, inherited, strict=True)] if own else inherited
        for column in found.values():
            column += [UNDEFINED] * (len(self) - len(column))
        return (found.get(name) or self._undefined for name in names)

    @cached_property
    def _undefined(self) -> Column:
        """One column for all the attributes that no job has."""
        return [UNDEFINED] * len(self)


class RememberingState(State):
    """A state for many questions about all jobs. Until it changes, its tables share some columns from one pass."""

    def __init__(self, copy_of: State, names: Collection[Name]) -> None:
        super().__init__(copy_of)
        self._names = names
        self._table: JobTable | None = None

    def table(self) -> JobTable:
        if self._table is None:
            self._table = JobTable(self, self.job_keys())
            self._table.raw(*self._names)
        return self._table

    def apply(self, committed: Records, observer: Observer = NOBODY) -> None:
        if committed:
            self._table = None
        super().apply(committed, observer)

    def take_in(self, other: State, new_keys: Iterable[Key] | None = None) -> None:
        self._table = None
        super().take_in(other, new_keys)


def _shared(column: list[Value]) -> list[Value]:
    """Equal values as one object, which saves memory, and time wherever they are hashed."""
    return list(map(dict[Value, Value]().setdefault, column, column))


def _hidden(column: Column) -> Column:
    """A claim id is a secret under any name."""
    claim_ids = secrets.claim_ids_among(set(column))
    return [UNDEFINED if value in claim_ids else value for value in column] if claim_ids else column
