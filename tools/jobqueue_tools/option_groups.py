"""Options that several commands share. A group is a dataclass, declared once for Python and for the command line."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, fields
from functools import wraps
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


class Group:
    """The base of each group."""


class Flag(NamedTuple):
    """How the command line takes a field, in its ``Annotated``."""

    help: str
    metavar: str | None = None
    name: str | None = None  # if the flag is not named after the field
    parse: Callable[[Any], object] | None = None  # from the text, or from the list of a flag that repeats
    repeats: bool = False


def is_group(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Group)


def keyword(field: Field[Any]) -> inspect.Parameter:
    """None stands for a default that has to be made."""
    default = None if field.default is MISSING else field.default
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=field.type)


def with_keywords(function: Callable[..., Result]) -> Callable[..., Result]:
    """Let callers give the fields of a function's groups as keyword arguments, in place of the groups."""
    signature = inspect.signature(function)
    groups = {name: one.annotation for name, one in signature.parameters.items() if is_group(one.annotation)}

    def parameters() -> Iterator[inspect.Parameter]:
        for name, parameter in signature.parameters.items():
            yield from map(keyword, fields(groups[name])) if name in groups else [parameter]

    @wraps(function)
    def run(*arguments: Any, **given: Any) -> Result:
        for name in groups.keys() - given.keys():
            values = {one.name: given.pop(one.name, None) for one in fields(groups[name])}
            given[name] = groups[name](**{field: value for field, value in values.items() if value is not None})
        return function(*arguments, **given)

    run.__signature__ = signature.replace(parameters=list(parameters()))  # type: ignore[attr-defined]
    return run
