"""The ways of HTCondor's own tools: flags with one dash, their abbreviations, and ``-af``."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

from jobqueue.classad import syntax
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError
from jobqueue_tools.listing.custom_table import require_known_functions
from jobqueue_tools.listing.formats import MODIFIERS
from jobqueue_tools.listing.print_format import PrintFormat, read_print_format
from jobqueue_tools.listing.printf import Printf

Autoformat = Annotated[
    list[str] | None,
    Option(
        "--af",
        metavar="EXPR...",
        help="Print these for each job. Modifiers follow a colon, as in -af:jh: j job id, h headings, l labels, "
        "r unevaluated, V quoted strings, t tabs, comma commas, n a line each, g grouped.",
    ),
]
Modifiers = Annotated[list[str] | None, Option(hidden=True)]
Format = Annotated[
    list[str] | None,
    Option("--format", metavar="FORMAT EXPR", help="Print this for each job, as printf would. Repeatable."),
]
Formatted = Annotated[list[str] | None, Option(hidden=True)]
PrintFormatFile = Annotated[
    Path | None, Option(metavar="FILE", help="Print by this print format file; also -pr.", readable=False)
]
Long = Annotated[bool, Option("--long", help="Print whole ads.")]
Json = Annotated[bool, Option("--json", help="Print whole ads as JSON.")]
JsonLines = Annotated[bool, Option("--jsonl", help="Print each ad as a line of JSON.")]
Xml = Annotated[bool, Option("--xml", help="Print whole ads as XML.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV, with the columns of -af or -attributes.")]
Attributes = Annotated[str | None, Option(metavar="A,B", help="Only these attributes.")]
Constraints = Annotated[list[str] | None, Option(metavar="EXPR", help="Only jobs for which this is true.")]
Wide = Annotated[bool, Option("--wide", help="Do not cut lines to the terminal's width.")]

_OF_A_POOL = "It reads one source: name that, or give --schedd. `jobqueue fleet` shows several"
_ADVICE = dict.fromkeys(("name", "pool", "global", "address", "direct", "schedd-constraint"), _OF_A_POOL) | {
    "jobads": "A dump is a source: name it first",
    "submitter": "Name the owner",
    **dict.fromkeys(
        ("analyze", "analyse", "better-analyze", "better-analyse", "reverse-analyze", "unmatchable"),
        "condor_q can do it on a dump, without a schedd:\n"
        "  jobqueue q SOURCE JOB -long > job.ad\n"
        "  condor_q -jobads job.ad -better-analyze",
    ),
}


class Dialect(NamedTuple):
    """In its lists of flags, a ``|`` marks how far each can be shortened."""

    tool: str
    flags: str
    lacking: str
    other_names: Mapping[str, str]
    with_value: Collection[str]

    def with_two_dashes(self, arguments: list[str]) -> Iterator[str]:
        """``-af`` takes every word up to the next flag, which no parser of options can be told."""
        words, in_list = iter(arguments), False
        for word in words:
            if not word.startswith("-"):
                yield f"--af={word}" if in_list else word
            elif found := re.fullmatch(r"--?(?:af|autof(?:o|or|orm|orma|ormat)?)(?::(.*))?", word):
                in_list = True
                yield f"--af-modifiers={found[1] or ''}"
            elif (flag := self._flag(word)) == "--format":
                in_list = False
                yield from map("{}={}".format, (flag, "--formatted"), words)
            else:
                in_list = False
                yield from (flag, *islice(words, flag in self.with_value))

    def _flag(self, word: str) -> str:
        stem, _, detail = word[1:].partition(":")
        name = _in_full(stem, self.flags)
        if name == "long" and detail in ("json", "jsonl", "xml", "long"):
            return f"--{detail}"
        if name and (not detail or name == "wide"):
            return self.other_names.get(name, f"--{name}")
        if lacking := f"{name}:{detail}" if name else _in_full(stem, self.lacking):
            advice = f". {_ADVICE[lacking]}" if lacking in _ADVICE else ""
            raise InvalidValueError(f"-{lacking} is a flag of {self.tool} that jobqueue lacks{advice}")
        return word


def _in_full(stem: str, flags: str) -> str | None:
    spellings = (flag.partition("|") for flag in flags.split())
    return next(
        (least + rest for least, _, rest in spellings if stem.startswith(least) and (least + rest).startswith(stem)),
        None,
    )


def checked_formats(forms: list[str] | None, expressions: list[str] | None) -> list[tuple[Printf, Value]]:
    if len(forms or ()) != len(expressions or ()):
        raise InvalidValueError("-format needs a format, and then an attribute or expression")
    return [
        (Printf.parse(form), syntax.expression(text)) for form, text in zip(forms or (), expressions or (), strict=True)
    ]


def checked_print_format(path: Path | None) -> PrintFormat | None:
    if path is None:
        return None
    require_known_functions(form := read_print_format(path))
    return form


def checked_autoformat(af: list[str] | None, af_modifiers: list[str] | None) -> tuple[list[str], str]:
    """The expressions and the modifiers. A mistake should show before a long read."""
    modifiers, typed = "".join(af_modifiers or ()), af or []
    if af_modifiers is not None and not typed and "j" not in modifiers:
        raise InvalidValueError("-af needs attributes or expressions after it")
    if unknown := set(modifiers) - set(MODIFIERS):
        raise InvalidValueError(f"-af has no modifier {min(unknown)!r}; it has {' '.join(MODIFIERS)}")
    for text in typed:
        syntax.expression(text)
    return typed, modifiers
