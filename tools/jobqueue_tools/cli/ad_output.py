"""The forms of output that ``q`` and ``history`` share. A mistake in their flags shows before a long read."""

import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Option

from jobqueue.classad import syntax
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.text import counted
from jobqueue_tools.cli import output
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.option_groups import Group
from jobqueue_tools.query.listing import formats, labels, printf
from jobqueue_tools.query.listing.custom_table import require_known_functions
from jobqueue_tools.query.listing.formats import MODIFIERS
from jobqueue_tools.query.listing.print_format import PrintFormat, read_print_format
from jobqueue_tools.query.listing.printf import Printf

_AUTOFORMAT = (
    "Print these for each job. Modifiers follow a colon, as in -af:jh: j job id, h headings, l labels, "
    "r unevaluated, V quoted strings, t tabs, comma commas, n a line each, g grouped."
)


@dataclass
class AdOutput(Group):
    af: Annotated[list[str] | None, Option("--af", metavar="EXPR...", help=_AUTOFORMAT)] = None
    af_modifiers: Annotated[list[str] | None, Option(hidden=True)] = None
    forms: Annotated[
        list[str] | None,
        Option("--format", metavar="FORMAT EXPR", help="Print this for each job, as printf would. Repeatable."),
    ] = None
    formatted: Annotated[list[str] | None, Option(hidden=True)] = None
    print_format: Annotated[
        Path | None, Option(metavar="FILE", help="Print by this print format file; also -pr.", readable=False)
    ] = None
    long: Annotated[bool, Option("--long", help="Print whole ads.")] = False
    as_json: Annotated[bool, Option("--json", help="Print whole ads as JSON.")] = False
    jsonl: Annotated[bool, Option("--jsonl", help="Print each ad as a line of JSON.")] = False
    xml: Annotated[bool, Option("--xml", help="Print whole ads as XML.")] = False
    csv: Annotated[bool, Option("--csv", help="Print CSV, with the columns of -af or -attributes.")] = False
    attributes: Annotated[str | None, Option(metavar="A,B", help="Only these attributes.")] = None
    wide: Annotated[bool, Option("--wide", help="Do not cut lines to the terminal's width.")] = False
    width: Annotated[int | None, Option(min=2, metavar="N", help="Cut a table's lines to this; also -wide:N.")] = None
    parquet: Annotated[
        Path | None, Option(metavar="FILE", help="Write a Parquet file, with the columns of -af or -attributes.")
    ] = None

    def __post_init__(self) -> None:
        is_marked_up = self.as_json or self.jsonl or self.xml
        self.is_whole = is_marked_up or self.long
        long = self.long and not is_marked_up
        at_most_one(json=self.as_json, jsonl=self.jsonl, xml=self.xml, csv=self.csv, long=long, format=self.forms)
        at_most_one(parquet=self.parquet, csv=self.csv, long=self.is_whole, format=self.forms)
        at_most_one(af=self.af_modifiers, format=self.forms, print_format=self.print_format)
        self._typed, self._modifiers = _checked_autoformat(self.af, self.af_modifiers)
        self._pairs = _checked_formats(self.forms, self.formatted)
        self.custom = _checked_print_format(self.print_format)
        self._only = (self.attributes or "").replace(",", " ").split()
        if self._only and not (self.is_whole or self.csv or self.parquet):
            output.warn(["-attributes counts only with -long, -json, -jsonl, -xml or --csv"])

    @property
    def is_table(self) -> bool:
        """Then it is for the command to print."""
        return not (self.has_columns or self.is_whole or self._pairs or self._typed or self.af_modifiers is not None)

    @property
    def has_columns(self) -> bool:
        return bool(self.csv or self.parquet)

    def line_width(self, *, less: int) -> int | None:
        """Lines are cut to the terminal's width, as HTCondor's tools do. Each of those takes so much off a width."""
        if self.width:
            return self.width - less
        return shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() and not self.wide else None

    def write_columns(self, parts: Iterable[tuple[str | None, JobTable]], default_columns: list[str]) -> None:
        """Each part has its access point, if there is to be a column for that."""
        columns, remaining = self._typed or self._only or default_columns, iter(parts)
        if self.parquet:
            from jobqueue_tools.query.listing.parquet import write_parquet

            count = write_parquet(self.parquet, remaining, columns, has_ids="j" in self._modifiers or not self._typed)
            output.say(f"Wrote {counted(count, 'job')} to {self.parquet}.")
            return
        first = next(remaining, (None, JobTable(State())))  # for the headings
        rows = ((schedd, formats.csv_rows(jobs, columns)) for schedd, jobs in chain([first], remaining))
        output.csv_rows(labels.in_csv(rows))

    def print_summary(self, summary: JobTable) -> None:
        if self.is_whole:
            output.lines(formats.whole_form(self.as_json, self.jsonl, self.xml)([summary], [], False))
        else:
            self.print_ads([summary], with_secrets=False, is_streamed=True)
            print()

    def print_ads(self, found: Iterable[JobTable], *, with_secrets: bool, is_streamed: bool) -> None:
        if self.is_whole:
            whole_form = formats.whole_form(self.as_json, self.jsonl, self.xml)
            texts = whole_form(found, self._only or self._typed, with_secrets)
            output.lines(texts if is_streamed else filter(None, texts))  # condor_q passes over an empty ad
        elif self._pairs:
            output.texts(chain.from_iterable(printf.formatted(jobs, self._pairs) for jobs in found))
        else:
            output.lines(formats.autoformat(found, self._typed, self._modifiers, is_measured=not is_streamed))


def _checked_formats(forms: list[str] | None, expressions: list[str] | None) -> list[tuple[Printf, Value]]:
    if len(forms or ()) != len(expressions or ()):
        raise InvalidValueError("-format needs a format, and then an attribute or expression")
    pairs = zip(forms or (), expressions or (), strict=True)
    return [(Printf.parse(form), syntax.expression(text or "undefined")) for form, text in pairs]


def _checked_print_format(path: Path | None) -> PrintFormat | None:
    if path is None:
        return None
    require_known_functions(form := read_print_format(path))
    return form


def _checked_autoformat(af: list[str] | None, af_modifiers: list[str] | None) -> tuple[list[str], str]:
    """The expressions and the modifiers."""
    modifiers, typed = "".join(af_modifiers or ()), af or []
    if af_modifiers is not None and not typed and "j" not in modifiers:
        raise InvalidValueError("-af needs attributes or expressions after it")
    if unknown := set(modifiers) - set(MODIFIERS):
        raise InvalidValueError(f"-af has no modifier {min(unknown)!r}; it has {' '.join(MODIFIERS)}")
    for text in typed:
        syntax.expression(text)
    return typed, modifiers
