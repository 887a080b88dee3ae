"""Evaluating expressions, with ``classad2``. Every result is a value in the log's syntax."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Name, Value

_tree = lru_cache(maxsize=256)(syntax.tree)


def evaluated(expression: Value, attributes: Iterable[tuple[Name, Value]], target: Any = None) -> Value:
    from jobqueue.classad.library import classad2

    scope = syntax.classad(attributes)
    try:
        result = _tree(expression).eval(scope, target)
        if isinstance(result, classad2.Value):
            return values.UNDEFINED if result is classad2.Value.Undefined else values.ERROR
        if isinstance(result, str):
            return syntax.quote(syntax.from_classad2(result))
        if isinstance(result, int | float):
            return values.encode(result)
        return syntax.unparsed(_tree(expression).simplify(scope, target))
    except UnicodeDecodeError as error:  # substr() and the like can cut a character in two
        return syntax.quote(error.object)
    except classad2.ClassAdException:
        return values.ERROR


def names_read(expression: Value, values_of: Callable[[Name], Iterable[Value]]) -> set[Name] | None:
    """Every name that an expression can come to read, through other attributes too. None means any."""
    names: set[Name] = set()
    unexplored = [expression]
    while unexplored:
        read = syntax.references(unexplored.pop())
        if read is None:
            return None
        for name in read - names:
            names.add(name)
            unexplored += [value for value in values_of(name) if not syntax.is_literal(value)]
    return names


def reads_the_clock(expression: Value) -> bool:
    return re.search(rb"(?i)\b(?:currenttime\b|time\s*\()", expression) is not None
