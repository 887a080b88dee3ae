"""Groups of options on the command line. A command takes a group as one parameter, and its user gives the flags."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import Field, fields
from functools import wraps
from typing import Annotated, Any, get_args

from typer import Option

from jobqueue_tools.option_groups import Flag, is_group, keyword


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(command)
    groups = {name: one.annotation for name, one in signature.parameters.items() if is_group(one.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        made = {name: _made(group, given) for name, group in groups.items()}
        command(**given, **made)

    parameters = [
        flag
        for name, parameter in signature.parameters.items()
        for flag in (_flags(groups[name]) if name in groups else [parameter])
    ]
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flags(group: Any) -> Iterator[inspect.Parameter]:
    for field in fields(group):
        if is_group(field.type):
            yield from _flags(field.type)
        elif flag := _flag_of(field):
            kind = get_args(field.type)[0]
            if flag.metavar:
                kind = list[str] | None if flag.repeats else str if kind is str else str | None
            name = flag.name or "--" + field.name.replace("_", "-")
            option = Option(name, metavar=flag.metavar, help=flag.help, show_default=isinstance(field.default, str))
            yield keyword(field).replace(annotation=Annotated[kind, option])
        else:  # a group of the command line's own, in typer's terms
            yield keyword(field)


def _made(group: Any, given: dict[str, Any]) -> Any:
    """It takes the group's flags out of ``given``."""
    values = {}
    for field in fields(group):
        if is_group(field.type):
            values[field.name] = _made(field.type, given)
        elif (value := given.pop(field.name)) is not None:
            flag = _flag_of(field)
            values[field.name] = flag.parse(value) if flag and flag.parse else value
    return group(**values)


def _flag_of(field: Field[Any]) -> Flag | None:
    return next((one for one in get_args(field.type) if isinstance(one, Flag)), None)
