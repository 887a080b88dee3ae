"""HTCondor's printf formats, as in ``-format`` and PRINTF. Each has at most one conversion."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError
from jobqueue.memo import map_distinct
from jobqueue.model.table import JobTable
from jobqueue.text import printable, to_text
from jobqueue_tools.query.listing import cells, formats

_CONVERSION = re.compile(
    r"((?:[^%]|%%)*)(?:%([-+ #0]*)(\d{0,4})((?:\.\d{0,3})?)[lhL]{0,2}([diuoxXfeEgGsvVrRTY])((?:[^%]|%%)*))?"
)
_ESCAPES = dict(zip("abfnrtv\\'\"?", "\a\b\f\n\r\t\v\\'\"?", strict=True))


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text)


class Printf(NamedTuple):
    before: str
    flags: str
    width: str
    precision: str
    letter: str  # empty if it is all text
    after: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _CONVERSION.fullmatch(unescaped(text))):
            raise InvalidValueError(f"{text!r} is no format with one conversion, such as %s, %5d, %.2f or %v")
        return cls(*(part.replace("%%", "%") if found[5] else part for part in found.groups("")))

    @property
    def is_numeric(self) -> bool:
        return self.letter not in "svVrR"

    def read(self, table: JobTable, expression: Value) -> Sequence[Value]:
        """The values that it is given. %s takes an attribute that is no string as that is written,
        also ``undefined``."""
        if self.letter in ("r", "R"):
            return formats.as_written(table, expression)
        evaluated = table.evaluate(expression)[0]
        if self.letter != "s" or not formats.is_a_name(expression):
            return evaluated
        return [
            value if value[:1] == b'"' or raw is values.UNDEFINED else syntax.quote(values.tidy(raw))
            for value, raw in zip(evaluated, formats.as_written(table, expression), strict=True)
        ]

    def applied(self, value: Value) -> str | None:
        """Returns None for a value of another type."""
        if not self.letter:
            return self.before
        if self.letter in "vVrR":
            return self.of_text(printable(values.as_text(value) if self.letter == "v" else to_text(values.tidy(value))))
        if self.letter == "s":
            return None if (text := values.as_str(value)) is None else self.of_text(printable(text))
        if (whole := values.as_int(value)) is None:
            return None
        if self.letter in "TY":
            return cells.duration(whole) if self.letter == "T" else cells.date(whole)
        number = (
            float(values.decode(value))
            if self.letter in "feEgG"
            else whole
            if self.letter in "di"
            else _unsigned(whole)
        )
        return self.before + f"%{self.flags}{self.width}{self.precision}{self.letter}" % number + self.after

    def of_text(self, text: str) -> str:
        return self.before + f"%{self.flags}{self.width}{self.precision}s" % text + self.after


def _unsigned(number: int) -> int:
    return number if number >= 0 else number % (2**32 if number >= -(2**31) else 2**64)


def formatted(table: JobTable, pairs: list[tuple[Printf, Value]]) -> Iterator[str]:
    """``-format``: what each job gives, with no newline but those in the formats."""
    columns = []
    for form, expression in pairs:
        width, pad = int(form.width or 0), str.ljust if "-" in form.flags and not form.is_numeric else str.rjust
        texts = map_distinct(form.applied, form.read(table, expression))
        columns.append([pad(text or "", width) for text in texts])
    return map("".join, zip(*columns, strict=True))
