"""The ways of HTCondor's own tools: flags with one dash, their abbreviations, and ``-af``."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from jobqueue.errors import InvalidValueError

_OF_A_POOL = "It reads one source: name that, or give --schedd. `jobqueue fleet` shows several"
_ADVICE = dict.fromkeys(("pool", "address", "direct", "schedd-constraint"), _OF_A_POOL) | {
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
                if flag == "--wide" and ":" in word:
                    yield f"--width={word.partition(':')[2]}"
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
