"""The ``jobqueue`` command."""

import atexit
import gc
import io
import signal
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import jobqueue
from jobqueue_tools.cli import key_option, offline_changes, output, protected_defaults, schedd_options
from jobqueue_tools.cli.groups import with_flags

# What the user wants to do, and for that each module with its commands.
PURPOSES = {
    "Look at jobs": {
        "reading.status": ["schedds", "status"],
        "reading.listing": ["q"],
        "reading.finished": ["history"],
        "reading.events": ["log", "diff", "watch"],
    },
    "Sum up one access point, or many": {
        "reading.reports": ["stats", "usage", "fleet", "report"],
        "reading.accounting": ["accounting"],
        "reading.indexing": ["index", "sql"],
    },
    "Stop a schedd safely, and mend its queue": {
        "shutdown": ["shutdown-check"],
        "checking": ["check", "repair"],
        "undeleting": ["undelete"],
        "reviewing": ["review"],
    },
    "Change a stopped spool": {"editing": ["submit", "hold", "release", "rm", "edit", "compact"]},
    "Back up, restore and move": {
        "backups": ["backup", "backups"],
        "restoring": ["snapshot", "restore", "migrate", "receive"],
        "merging": ["merge", "split"],
    },
    "Protect a host, and fail over to another": {
        "protecting": ["protect", "switchover", "agent"],
        "readiness": ["doctor"],
        "failover": ["standby", "promote", "guard", "fence", "unfence"],
    },
}
GROUPS = {module: names for modules in PURPOSES.values() for module, names in modules.items()}
HIDDEN = ("receive",)


class _ByPurpose(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for purpose, modules in PURPOSES.items():
            commands = (
                (name, self.commands[name]) for names in modules.values() for name in names if name not in HIDDEN
            )
            with formatter.section(purpose):
                formatter.write_dl([(name.ljust(width), one.get_short_help_str(200)) for name, one in commands])


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jobqueue {jobqueue.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Read, check, repair, back up and move an HTCondor schedd's job queue, from its files alone.

    Exit codes: 0 done, safe or healthy; 1 the answer is no, or jobs need a review; 2 wrong usage; 3 cannot answer, or
    refused, and nothing was changed.

    \b
    Example:
      jobqueue shutdown-check /var/lib/condor/spool
    """


def build_app(only: str | None = None) -> typer.Typer:
    """With ``only``, just that command is built, so that it starts sooner."""
    app = typer.Typer(
        name="jobqueue", cls=_ByPurpose, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    app.callback()(_root)
    is_known = any(only in names for names in GROUPS.values())
    for module_name, names in GROUPS.items():
        for name in (name for name in names if name == only or not is_known):
            module = import_module(f"{__package__}.commands.{module_name}")
            command = getattr(module, name.replace("-", "_"))
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name)
            elif name in HIDDEN:
                app.command(name, hidden=True)(output.guarded(command))
            elif schedd_options.takes_a_spool(command):
                parser = getattr(module, "Command", schedd_options.Command)
                command = key_option.added_to(schedd_options.added_to(with_flags(command)))
                app.command(name, cls=parser)(
                    output.guarded(protected_defaults.added_to(offline_changes.added_to(command)))
                )
            else:
                # A query can start with a comment, which looks like a flag.
                app.command(name, context_settings={"ignore_unknown_options": name == "sql"})(
                    output.guarded(key_option.added_to(with_flags(command)))
                )
    return app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # So that a service manager's stop also saves cursors and clears staging away.
    signal.signal(signal.SIGTERM, output.terminate)
    jobqueue.allow_forking()
    # A replay makes millions of tuples and no cycles.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)  # spares the last collection
    build_app(sys.argv[1] if len(sys.argv) > 1 else None)()
