"""``--key-file``, for every command that reads or writes a snapshot or a repository."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from jobqueue_replay.archive.encryption import VARIABLE, using_key
from jobqueue_tools.cli import options

_OPTION = Annotated[
    str | None, Option(metavar="FILE", help=f"The age identity of an encrypted snapshot or backup; or {VARIABLE}.")
]
_WITHOUT = (
    "schedds",
    "watch",
    "sql",
    "usage",
    "submit",
    "hold",
    "release",
    "rm",
    "edit",
    "compact",
    "review",
    "migrate",
    "split",
    "fence",
    "unfence",
    "switchover",
    "agent",
)


def added_to(command: Callable[..., None]) -> Callable[..., None]:
    if command.__name__ in _WITHOUT:
        return command

    @wraps(command)
    def run(key_file: str | None, **given: Any) -> None:
        with using_key(key_file):
            command(**given)

    return options.added(command, run, key_file=_OPTION)
