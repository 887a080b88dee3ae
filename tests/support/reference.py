"""Print docs/commands.md, from each command's --help."""

import textwrap
from collections import Counter

import typer.main
from typer.testing import CliRunner

from jobqueue_tools.cli.main import GROUPS, HIDDEN, build_app

INTRODUCTION = """\
# Commands

This page is made from `--help` by `make docs`. [Scripting](scripting.md) has the exit codes and JSON fields.

A `TIME` is ISO 8601, local unless it names a zone, or Unix seconds. A `DURATION` is like `90s`, `20m`, `2h` or `7d`. An
`AT` is a `TIME` or a position, `GENERATION:OFFSET`.

Options that several commands take are [explained once](#shared-options).
"""
COMMANDS = [[name] for names in GROUPS.values() for name in names if name not in ("backups", *HIDDEN)]
COMMANDS += [["backups", name] for name in ("status", "list", "verify", "prune")]


def help_of(words):
    return CliRunner().invoke(build_app(), [*words, "--help"], terminal_width=80).stdout


def reference():
    root = typer.main.get_command(build_app())
    contexts = {" ".join(words) or "jobqueue": _context_of(root, words) for words in ([], *COMMANDS)}
    uses = Counter(row for context in contexts.values() for row in _options(context).values())
    shared = {row for row, count in uses.items() if count > 1}
    # A flag that has several meanings keeps its rarer ones with their commands.
    shared = {row[0]: row for row in sorted(shared, key=lambda row: (uses[row], row))}
    table = contexts["jobqueue"].make_formatter()
    table.write_dl(sorted(shared.values()))
    pages = {name: _help_without(set(shared.values()), context) for name, context in contexts.items()}
    pages = {"jobqueue": pages.pop("jobqueue"), "Shared options": table.getvalue(), **pages}
    return "\n".join([INTRODUCTION, *(f"## {name}\n\n```text\n{text}```\n" for name, text in pages.items())])


def _context_of(root, words):
    context = root.context_class(root, info_name="jobqueue", terminal_width=80)
    for word in words:
        command = context.command.get_command(context, word)
        context = command.context_class(command, parent=context, info_name=word)
    return context


def _options(context):
    """Each with its flags and its help."""
    options = (one for one in context.command.params if one.param_type_name == "option" and not one.hidden)
    return {one: one.get_help_record(context) for one in options}


def _help_without(shared, context):
    left_out = [one for one, row in _options(context).items() if row in shared]
    for one in left_out:
        one.hidden = True
    context.command.add_help_option = not context.parent
    text = context.get_help()
    flags = " ".join("/".join([one.opts[-1], *one.secondary_opts]) for one in left_out)
    also = textwrap.fill(flags, 80, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    return f"{text}\n\nShared options:\n{also}\n" if flags else f"{text}\n"


if __name__ == "__main__":
    print(reference(), end="")
