"""Print docs/commands.md, from each command's --help."""

from typer.testing import CliRunner

from jobqueue_tools.cli.main import GROUPS, HIDDEN, build_app

INTRODUCTION = """\
# Commands

This page is made from `--help` by `make docs`. [Scripting](scripting.md) has the exit codes and JSON fields.

A `TIME` is ISO 8601, local unless it names a zone, or Unix seconds. A `DURATION` is like `90s`, `20m`, `2h` or `7d`. An
`AT` is a `TIME` or a position, `GENERATION:OFFSET`.
"""
COMMANDS = [[name] for names in GROUPS.values() for name in names if name not in ("backups", *HIDDEN)]
COMMANDS += [["backups", name] for name in ("status", "list", "verify", "prune")]


def help_of(words):
    return CliRunner().invoke(build_app(), [*words, "--help"], terminal_width=80).stdout


def reference():
    sections = (f"## {' '.join(words) or 'jobqueue'}\n\n```text\n{help_of(words)}```\n" for words in ([], *COMMANDS))
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    print(reference(), end="")
