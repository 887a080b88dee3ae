"""``--key-file``, for every command that reads or writes a snapshot or a repository."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from jobqueue_replay.archive.encryption import VARIABLE, using_key

_OPTION = Annotated[
    str | None, Option(metavar="FILE", help=f"The age identity of an encrypted snapshot or backup; or {VARIABLE}.")
]
_WITHOUT = (
    "schedds",
    "watch",
    "sql",
    "submit",
    "hold",
    "release",
    "rm",
    "edit",
    "compact",
    "migrate",
    "split",
    "fence",
    "unfence",
)


def added_to(command: Callable[..., None]) -> Callable[..., None]:
    if command.__name__ in _WITHOUT:
        return command

    @wraps(command)
    def run(key_file: str | None, **given: Any) -> None:
        with using_key(key_file):
            command(**given)

    signature = inspect.signature(command)
    option = inspect.Parameter("key_file", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=_OPTION)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    run.__annotations__ = {**command.__annotations__, "key_file": _OPTION}
    return run
