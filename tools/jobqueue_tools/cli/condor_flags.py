"""The ways of HTCondor's own tools: flags with one dash, their abbreviations, and ``-af``."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

from jobqueue.errors import InvalidValueError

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
Wide = Annotated[bool, Option("--wide", help="Do not cut lines to the terminal's width.")]

_OF_A_POOL = "It reads one source: name that, or give --schedd. `jobqueue fleet` shows several"
_ADVICE = dict.fromkeys(("pool", "global", "address", "direct", "schedd-constraint"), _OF_A_POOL) | {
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
                for option, value in zip((flag, "--formatted"), words, strict=False):
                    yield f"{option}={value}"
            else:
                in_list = False
                yield flag
                if flag in self.with_value:
                    yield from islice(words, 1)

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
