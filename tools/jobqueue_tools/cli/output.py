"""What every command shares: results to stdout, all else to stderr, and errors as exit codes."""

import json
import os
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from itertools import islice, zip_longest
from typing import Any

import typer

from jobqueue import arguments, progress
from jobqueue.errors import ExpressionError, InvalidValueError, JobQueueError, NoSuchJobError
from jobqueue.spool import configuration
from jobqueue.text import counted, printable, some_of
from jobqueue_replay.servers import without_passwords
from jobqueue_tools.cli.options import as_flag
from jobqueue_tools.cli.progress_bar import progress_bar

NO, USAGE, CANNOT = 1, 2, 3
INTERRUPTED, CLOSED_PIPE, TERMINATED = 130, 141, 143
MOST_SHOWN = 40
_NARROWEST = 12


_terminated = False


def terminate(*_: object) -> None:
    """Handle SIGTERM. It is noted here, because watchfiles turns whatever a handler raises into Ctrl-C."""
    global _terminated
    _terminated = True
    sys.exit(TERMINATED)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """No traceback, and no failure that a script could take for an answer."""

    @wraps(command)
    def run(**given: Any) -> None:
        if sys.stderr.isatty():
            progress.listener.set(progress_bar)
        spelling = arguments.spelling.set(as_flag)
        try:
            try:
                with configuration.reading_each_once():
                    command(**given)
            finally:
                arguments.spelling.reset(spelling)
                sys.stdout.flush()
        except typer.Exit:
            raise
        except KeyboardInterrupt:
            raise typer.Exit(TERMINATED if _terminated else INTERRUPTED) from None
        except BrokenPipeError:
            silence_stdout()
            raise typer.Exit(CLOSED_PIPE) from None
        except Exception as error:
            raise typer.Exit(report(error, as_json=given.get("as_json", False))) from None

    return run


def report(error: Exception, *, as_json: bool) -> int:
    """Returns the exit code."""
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        error = JobQueueError(f"{where}{error.strerror or error}", code="system-error")
    elif not isinstance(error, JobQueueError):
        if os.environ.get("JOBQUEUE_TRACEBACK"):
            raise error
        message = f"internal error: {error!r}. JOBQUEUE_TRACEBACK=1 shows where"
        error = JobQueueError(message, code="internal-error")
    tell(f"error: {error}")
    try:
        if as_json:
            # On one line, since a stream of events may have come before it.
            lines([json.dumps({"error": {"code": error.code, "message": without_passwords(str(error))}})])
        sys.stdout.flush()
    except OSError:
        silence_stdout()
    if isinstance(error, InvalidValueError | ExpressionError):
        return USAGE
    return NO if isinstance(error, NoSuchJobError) else CANNOT


def silence_stdout() -> None:
    """Otherwise Python complains again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(message: str) -> None:
    print("\n".join(map(printable, without_passwords(message).split("\n"))), file=sys.stderr, flush=True)


def warn_of(warning: str) -> None:
    warn([warning])


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell(f"warning: {warning}")


def about_reading(warnings: Iterable[str], reached: object) -> None:
    warn(warnings)
    if reached:
        tell(f"reached {reached}")


def lines(safe: Iterable[str]) -> None:
    """Lines that are printable already."""
    remaining, batch = iter(safe), [""]
    while batch:
        batch = []
        try:
            batch += islice(remaining, 500)
        finally:  # what came before an error is shown too
            sys.stdout.write("\n".join([*batch, ""]))


def texts(safe: Iterable[str]) -> None:
    """The same for text that has its own line ends."""
    remaining = iter(safe)
    while batch := list(islice(remaining, 500)):
        sys.stdout.write("".join(batch))


def cut_to(rows: Iterable[str], width: int | None) -> None:
    lines(rows if width is None else (row[:width] for row in rows))


def say(text: str = "", *, first: str = "", rest: str | None = None) -> None:
    """Prose, wrapped for a terminal. In a pipe it stays on one line, for grep."""
    text = printable(text.replace("\n", " "))
    if not sys.stdout.isatty():
        print(first + text)
        return
    width, rest = shutil.get_terminal_size().columns - 1, " " * len(first) if rest is None else rest
    print(
        textwrap.fill(
            text, width, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
        )
    )


def by_reason(heading: str, outcomes: Iterable[tuple[str, str]]) -> None:
    groups = defaultdict(list)
    for job, reason in outcomes:
        groups[reason].append(job)
    if groups:
        print(f"\n{heading}")
    for reason, jobs in list(groups.items())[:MOST_SHOWN]:
        say(f"{some_of(jobs)}: {reason}", first="  ", rest="      ")
    if len(groups) > MOST_SHOWN:
        print("  --json lists the rest.")


def missing_files(missing: Sequence[object]) -> None:
    warn(f"missing: {one}" for one in missing[:MOST_SHOWN])
    if len(missing) > MOST_SHOWN:
        warn([f"{len(missing):,} files are missing in all; --json lists them"])


def see_review(spool: object) -> str:
    return f"`jobqueue review {spool}` has the evidence and advice for each job, and settles them."


def but_for(missing: Sequence[object]) -> str:
    return f", WITHOUT {counted(len(missing), 'file')}" if missing else ""


def document(content: object) -> None:
    print(json.dumps(content, indent=2))


def without_empty_errors(fields: dict[str, Any]) -> dict[str, Any]:
    """Scripts take the presence of ``error`` for a failure."""
    kept = {name: value for name, value in fields.items() if name != "error" or value}
    if "schedds" in kept:
        kept["schedds"] = list(map(without_empty_errors, kept["schedds"]))
    return kept


def heading(text: str, *, is_first: bool) -> None:
    print(("" if is_first else "\n") + f"== {printable(text)}\n")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, align: str, fitted: bool = True) -> None:
    """``align`` has a ``<`` or ``>`` for each column. To fit the terminal, a long name at the start of a row gets a
    line of its own, and other texts are wrapped."""
    cells = [list(map(printable, headings)), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    room = shutil.get_terminal_size().columns - 2 * (len(widths) - 1) if fitted else sum(widths)
    of_text = [place for place, side in enumerate(align) if side == "<"]
    while sum(widths) > room and of_text and widths[widest := max(of_text, key=widths.__getitem__)] > _NARROWEST:
        widths[widest] = min(widths[widest] - 1, room)
    form = "  ".join(f"{{:{side}{width}}}" for side, width in zip(align, widths, strict=True))
    lines(line for row in cells for line in _laid_out(row, widths, form))


def _laid_out(row: list[str], widths: list[int], form: str) -> Iterator[str]:
    if len(row[0]) > widths[0]:
        yield row[0]
        row = ["", *row[1:]]
    parts = (
        [cell] if len(cell) <= width else textwrap.wrap(cell, width) for cell, width in zip(row, widths, strict=True)
    )
    yield from (form.format(*line).rstrip() for line in zip_longest(*parts, fillvalue=""))


def by_their_ends(names: list[str], width: int) -> list[str]:
    """Paths that are cut to a width, if that still tells them apart."""
    cut = [name if len(name) <= width else "..." + name[3 - width :] for name in names]
    return cut if len(set(cut)) == len(set(names)) else names


def csv_rows(rows: Iterable[Sequence[object]]) -> None:
    import csv

    csv.writer(sys.stdout, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:,}" if type(value) is int else printable(str(value))


def _inert(cell: object) -> object:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if not isinstance(cell, str):
        return cell
    return "'" + printable(cell) if cell.lstrip(" ").startswith(tuple("=+-@\t\r")) else printable(cell)


def headline(running: int, idle: int, held: int, local: int, flocked: int) -> str:
    return f"{running:,} running (of them {local:,} local, {flocked:,} flocked), {idle:,} idle, {held:,} held"
