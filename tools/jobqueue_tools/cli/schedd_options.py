"""``--schedd`` and ``--knob``, for every command that takes a spool. They make that argument a ``Configured``."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Annotated, Any

from typer import Exit, Option
from typer.core import TyperCommand

from jobqueue.errors import InvalidValueError, JobQueueError
from jobqueue.spool import host
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.settings import KNOBS, Configured, knob_name
from jobqueue_tools.cli import options, output

_OPTIONS = {
    "schedd": Annotated[
        str | None, Option(metavar="NAME", help="In place of the spool: one of those that `jobqueue schedds` lists.")
    ],
    "knob": Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A setting of the schedd, for a spool away from its configuration."),
    ],
}
# It stands where the spool would, so that the other arguments keep their places.
_BY_NAME = "(by --schedd)"
_BUILDING = ("restore", "standby", "merge")
# The others tell of a fence among their own warnings. So does undelete, but not if it finds nothing.
_ONLY_HISTORY = ("history", "log", "watch", "index", "report", "undelete")


class Command(TyperCommand):
    def respelled(self, args: list[str]) -> list[str]:
        return args

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            args = self.respelled(args)
        except InvalidValueError as error:
            raise Exit(output.report(error, as_json=not {"-json", "--json"}.isdisjoint(args))) from None
        flags = args[: args.index("--")] if "--" in args else args
        if any(word == "--schedd" or word.startswith("--schedd=") for word in flags):
            # Those that build a spool name it after their source; all others name theirs first.
            args = [*args, _BY_NAME] if self.name in _BUILDING else [_BY_NAME, *args]
        rest = super().parse_args(ctx, args)
        if _BY_NAME in (ctx.params.get("jobs") or ()):  # so the word in the spool's place begins a merge's selection
            ctx.params["jobs"] = [ctx.params["destination"], *ctx.params["jobs"][:-1]]
        return rest


def takes_a_spool(command: Callable[..., None]) -> bool:
    return "log" in inspect.signature(command).parameters


def added_to(command: Callable[..., None]) -> Callable[..., None]:
    names = list(inspect.signature(command).parameters)
    spool = "destination" if command.__name__ in _BUILDING else names[0]

    @wraps(command)
    def run(schedd: str | None, knob: list[str] | None, **given: Any) -> None:
        knobs = options.pairs("--knob", knob)
        output.warn(f"--knob {name} changes no answer of jobqueue's" for name in knobs if knob_name(name) not in KNOBS)
        if schedd is not None:
            picked = host.pick(schedd)
            given[spool] = Configured(picked.path, {**picked.knobs, **knobs})
        elif knobs and given[spool] is None:
            raise InvalidValueError("--knob needs a spool, or --schedd, that it is for")
        elif knobs:
            given[spool] = Configured(os.fspath(given[spool]), knobs)
        if command.__name__ in _ONLY_HISTORY or given.get("by") == "host":
            output.warn(_fence_notices(given[spool], given["log"]))
        command(**given)

    return options.added(command, run, **_OPTIONS)


def _fence_notices(where: StrPath | None, log: StrPath | None) -> list[str]:
    with suppress(JobQueueError):
        if (named := where or log) and (notice := Spool.at(named).fence_notice):
            return [notice]
    return []
