"""On a protected host, a command that is given no spool and no repository takes the host's own."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, get_args

from typer.models import ArgumentInfo

from jobqueue.errors import InvalidValueError
from jobqueue_replay import protected
from jobqueue_tools.cli import options

_SPOOL, _REPOSITORY = "spool", "repository"
# The arguments that stand for one of the two under another name.
_OTHER_NAMES = {
    "restore": {"source": _REPOSITORY, "destination": _SPOOL},
    "standby": {"destination": _SPOOL},
}


def added_to(command: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(command)
    needed = {
        name: info
        for name, one in signature.parameters.items()
        if one.default is one.empty and (info := _argument(one))
    }
    kinds = {name: _OTHER_NAMES.get(command.__name__, {}).get(name, name) for name in needed}
    if not needed or next(iter(kinds.values())) not in (_SPOOL, _REPOSITORY) or command.__name__ == "guard":
        return command

    @wraps(command)
    def run(**given: Any) -> None:
        _fill_in(given, kinds)
        if absent := [needed[name].metavar for name in needed if given[name] is None]:
            raise InvalidValueError(f"{absent[0]} is missing. `jobqueue {command.__name__} --help` shows the arguments")
        command(**given)

    parameters = [
        one.replace(kind=one.KEYWORD_ONLY, default=None if name in needed else one.default)
        for name, one in signature.parameters.items()
    ]
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return run


def _argument(parameter: inspect.Parameter) -> ArgumentInfo | None:
    return next((one for one in get_args(parameter.annotation) if isinstance(one, ArgumentInfo)), None)


def _fill_in(given: dict[str, Any], kinds: dict[str, str]) -> None:
    first, *others = kinds
    word = given[first]
    are_all_ours = set(kinds.values()) <= {_SPOOL, _REPOSITORY}
    is_next_argument = not are_all_ours and word is not None and given[others[0]] is None
    is_selection = "jobs" in given and not others and word is not None and not options.is_a_source(str(word))
    is_file = word is not None and given.get("file", True) is None and given.get("ads", True) is None
    if not (word is None or is_next_argument or is_selection or is_file) or not (
        protection := protected.on_this_host()
    ):
        return
    if is_next_argument:
        given[others[0]] = str(word)
    elif is_file:  # of `submit`
        given["file"] = word
    elif is_selection:
        given["jobs"] = [str(word), *(given["jobs"] or ())]
    own = {_SPOOL: protection.spool.directory, _REPOSITORY: protection.repository}
    given |= {name: own[kind] for name, kind in kinds.items() if kind in own}
