"""A program's question about jobs: a constraint with its parameters, an order, and a limit."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.errors import ExpressionError, InvalidValueError
from jobqueue.memo import map_distinct
from jobqueue.model.table import JobTable

_WORD = re.compile(rb"%s|'[^']*'|(?<![\w.])([A-Za-z_]\w*+)(?!\s*[(.])" % syntax.STRING)
_EQUALITY = re.compile(rb"(?i)(?:MY\.)?([A-Z_]\w*+)\s*(?:==|=\?=|\sis\s)\s*(.+)")


class Query(NamedTuple):
    clauses: tuple[Value, ...] = ()  # all are true of a job that is selected
    order: tuple[tuple[Name, bool], ...] = ()  # lower-case names, each with whether it descends
    limit: int | None = None

    @classmethod
    def of(
        cls,
        constraint: str | None,
        params: Mapping[str, object] | None = None,
        order_by: str | Sequence[str] = (),
        limit: int | None = None,
    ) -> Self:
        if limit is not None and not (isinstance(limit, int) and limit >= 0):
            raise InvalidValueError("limit is a number of jobs")
        names = [order_by] if isinstance(order_by, str) else order_by
        order = [(values.checked_name(name.removeprefix("-")).lower(), name.startswith("-")) for name in names]
        bound = [(name, _as_operand(value)) for name, value in params.items()] if params else ()
        return cls(_bound(constraint, tuple(bound)), tuple(order), limit)

    def equalities(self) -> Iterator[tuple[Name, Value]]:
        """The clauses that only compare an attribute with a literal."""
        for clause in self.clauses:
            if (found := _EQUALITY.fullmatch(clause)) and syntax.is_literal(literal := found[2].strip()):
                yield found[1].decode().lower(), Value(literal)

    def matching(self, table: JobTable) -> JobTable:
        for clause in self.clauses:
            table = table.where(clause)
        for warning in table.warnings():
            warnings.warn(warning, stacklevel=4)
        return table

    def in_order(self, table: JobTable) -> JobTable:
        """Jobs that tie go by their age, and those without a value come last."""
        table = table.sorted()
        for name, descends in reversed((*self.order, ("qdate", False))) if self.order else ():
            ranks = dict(zip(table.keys, map_distinct(_rank, table.values(name)[0]), strict=True))
            ranked = sorted((key for key in table.keys if ranks[key]), key=ranks.__getitem__, reverse=descends)
            table = table.only([*ranked, *(key for key in table.keys if not ranks[key])])
        return table.only(table.keys[: self.limit])


def number_in(value: Value) -> float | None:
    decoded = values.decode(value)
    return decoded if isinstance(decoded, int | float) and decoded == decoded else None


def _rank(value: Value) -> tuple[Any, ...]:
    """Numbers come before strings. Anything else has none."""
    if (number := number_in(value)) is not None:
        return 0, number
    return () if (text := values.as_str(value)) is None else (1, text)


def _as_operand(value: object) -> Value:
    return _string_operand(value) if type(value) is str else _operand(value)


def _operand(value: object) -> Value:
    if isinstance(value, bytes):
        raise InvalidValueError("a parameter cannot be bytes")
    if isinstance(value, str) and value.endswith("\\"):  # before more text, that would escape the closing quote
        return Value(b"substr(%s, 0, -1)" % values.encode(value + " "))
    encoded = values.encode(value)
    return encoded if syntax.is_literal(encoded) else Value(b"(%s)" % syntax.unparsed(syntax.tree(encoded)))


_string_operand = lru_cache(maxsize=256)(_operand)  # a worker claims with the same few again and again


@lru_cache(maxsize=256)
def _bound(constraint: str | None, params: tuple[tuple[str, Value], ...]) -> tuple[Value, ...]:
    """A parameter stands for a word that is spelled exactly as its name, so ``Queue == queue`` works."""
    clauses = () if constraint is None else syntax.clauses(syntax.expression(constraint))
    operands = {name.encode(): value for name, value in params}
    if unused := operands.keys() - {word for clause in clauses for word in _WORD.findall(clause)}:
        raise ExpressionError(f"the constraint does not use the parameter {min(unused).decode()}")
    return tuple(Value(_WORD.sub(lambda word: operands.get(word[1], word[0]), clause)) for clause in clauses)
