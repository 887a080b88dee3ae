"""Attribute values: between the log's bytes and Python."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jobqueue.classad import syntax
from jobqueue.classad.types import Name, Value
from jobqueue.errors import InvalidValueError
from jobqueue.text import printable, to_bytes, to_text

UNDEFINED = Value(b"undefined")
ERROR = Value(b"error")

_NAME = re.compile(r"(?!(?i:true|false|undefined|error|is|isnt|parent)\Z)[A-Za-z_][A-Za-z0-9_]*")
_KEYWORDS = {b"true": True, b"false": False, UNDEFINED: None}
_NOT_FINITE = {b'real("INF")': math.inf, b'real("-INF")': -math.inf, b'real("NaN")': math.nan}
_PLAIN_STRINGS = re.compile(rb'(?:"[^"\n]*+(?<!\\)"(?:\n|\Z))++')
_INTEGER = re.compile(syntax.INTEGER)
_REAL = re.compile(syntax.REAL)


@dataclass(frozen=True, slots=True)
class Expr:
    """A ClassAd expression, in the syntax of submit files and ``condor_qedit``. A plain ``str`` is always a string."""

    text: str

    def __str__(self) -> str:
        return self.text


def decode(value: Value) -> Any:
    """The Python form of a value: None, bool, int, float, str, list, dict, or else an ``Expr``."""
    if _INTEGER.fullmatch(value):
        return int(value)
    if not syntax.is_literal(value):
        if value in _NOT_FINITE:
            return _NOT_FINITE[value]
        if syntax.is_too_large(value):
            return Expr(to_text(value))
        parsed = syntax.classad([("x", value)])["x"]
        return _from_parsed(parsed) if isinstance(parsed, list | Mapping | int | float) else Expr(to_text(value))
    if value.startswith(b'"'):
        return to_text(syntax.unquote(value))
    return float(value) if _REAL.fullmatch(value) else _KEYWORDS.get(value.lower(), Expr("error"))


def as_int(value: Value | None) -> int | None:
    """A literal as the schedd takes it where it needs an integer: reals are cut, and true is 1."""
    if value is None or value == UNDEFINED:
        return None
    if value.isdigit() and len(value) < 19:
        return int(value)
    number = decode(value)
    return int(number) if isinstance(number, int | float) and math.isfinite(number) else None


def as_str(value: Value | None) -> str | None:
    return to_text(syntax.unquote(value)) if value and value.startswith(b'"') else None


def plain_strings(column: Sequence[Value]) -> list[str | None] | None:
    """``as_str`` of many values in one go. None unless each is undefined, or a string without a quote inside."""
    distinct = list(set(column) - {UNDEFINED})
    joined = b"\n".join(distinct)
    if distinct and not _PLAIN_STRINGS.fullmatch(joined):
        return None
    return list(map(dict(zip(distinct, to_text(joined[1:-1]).split('"\n"'), strict=False)).get, column))


def as_text(value: Value) -> str:
    """A string without its quotes, and anything else as ``condor_q`` spells it."""
    return to_text(syntax.unquote(value) if value.startswith(b'"') else tidy(value))


def is_true(value: Value) -> bool:
    decoded = _KEYWORDS[value] if value in _KEYWORDS else decode(value)
    return isinstance(decoded, int | float) and bool(decoded)


def tidy(value: Value) -> Value:
    """A literal as ``condor_q`` spells it. Anything else stays as written."""
    if _REAL.fullmatch(value):
        digits = b"%.16G" % float(value)
        return Value(digits if b"." in digits or b"E" in digits else digits + b".0")
    return Value(value.lower()) if len(value) < 10 and value.lower() in _KEYWORDS else value


def checked_name(name: str) -> Name:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidValueError(f"{name!r} is no attribute name: use letters, digits and _, and no ClassAd keyword")
    return name


def require_distinct_names(names: Collection[Any]) -> None:
    if len({str(name).lower() for name in names}) < len(names):
        lower = Counter(str(name).lower() for name in names)
        twins = [str(name) for name in names if lower[str(name).lower()] > 1]
        raise InvalidValueError(f"names ignore letter case, so {' and '.join(twins)} would be one attribute")


def encode(value: object) -> Value:
    """A Python value as the log holds it. Refuses what a schedd would not read back the same."""
    # Each claim encodes some numbers, which need none of the checks below.
    if type(value) is int and -(2**63) <= value < 2**63:
        return Value(b"%d" % value)
    if type(value) is bool:
        return Value(b"true" if value else b"false")
    if type(value) is float and 1e-4 <= value < 1e16:  # which Python spells without an exponent
        return Value(b"%r" % value)
    try:
        encoded = _encode(value, nested=False)
    except (UnicodeEncodeError, RecursionError) as error:
        raise InvalidValueError(f"the log cannot hold this value: {error}") from error
    if b"\n" in encoded or b"\0" in encoded:
        raise InvalidValueError("the log cannot hold a value with a newline or a zero byte in it")
    if not syntax.is_valid(encoded):
        raise InvalidValueError(f"a schedd could not read this value: {printable(to_text(encoded[:200]))}")
    return Value(encoded)


def _encode(value: object, *, nested: bool) -> bytes:
    match value:
        case None:
            return UNDEFINED
        case bool():
            return b"true" if value else b"false"
        case int():
            if not -(2**63) <= value < 2**63:
                raise InvalidValueError("a ClassAd integer has at most 64 bits")
            return b"%d" % value
        case float():
            return _real(value)
        case str() | bytes():
            content = to_bytes(value) if isinstance(value, str) else value
            if nested and content.endswith(b"\\"):
                raise InvalidValueError("inside a list or ad, the log cannot hold a string that ends in a backslash")
            return syntax.quote(content)
        case Expr():
            if "\n" in value.text:
                raise InvalidValueError("the log cannot hold an expression with a newline in it")
            checked = syntax.expression(value.text) if nested else syntax.checked_value(value.text)
            # Unparsed, it has no comment that would swallow what follows.
            return syntax.unparsed(syntax.tree(checked)) if nested else checked
        case list() | tuple():
            return b"{ " + b",".join(_encode(item, nested=True) for item in value) + b" }"
        case Mapping():
            require_distinct_names(value)
            pairs = (checked_name(name).encode() + b" = " + _encode(item, nested=True) for name, item in value.items())
            return b"[ " + b"; ".join(pairs) + b" ]"
    raise InvalidValueError(f"a {type(value).__name__} cannot be a ClassAd value")


def _real(number: float) -> bytes:
    if not math.isfinite(number):
        return b'real("NaN")' if math.isnan(number) else b'real("INF")' if number > 0 else b'real("-INF")'
    digits, _, exponent = float.__repr__(number).encode().partition(b"e")
    return digits + (b"" if b"." in digits else b".0") + (b"E" + exponent if exponent else b"")


def _from_parsed(parsed: Any) -> Any:
    from jobqueue.classad.library import classad2

    if isinstance(parsed, classad2.Value):
        return None if parsed is classad2.Value.Undefined else Expr("error")
    if isinstance(parsed, str):
        return to_text(syntax.from_classad2(parsed))
    if isinstance(parsed, int | float):
        return parsed
    if isinstance(parsed, list):
        return [_from_parsed(item) for item in parsed]
    if isinstance(parsed, Mapping):
        return {name: _from_parsed(parsed[name]) for name in parsed}
    return _NOT_FINITE.get(written := syntax.unparsed(parsed), Expr(to_text(written)))
