"""Reading a print format file, as ``condor_q -pr`` takes it. ``custom_table`` prints by it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from jobqueue.classad import syntax
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError, JobQueueError
from jobqueue_tools.query.listing.printf import Printf, unescaped

_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|(\S+)""")
_OF_A_COLUMN = "AS PRINTF PRINTAS RENDERAS WIDTH OR LEFT RIGHT TRUNCATE FIT ALWAYS NOPREFIX NOSUFFIX".split()
_SEPARATORS = {"RECORDPREFIX": "", "FIELDPREFIX": " ", "FIELDSUFFIX": "", "RECORDSUFFIX": "\n"}
_MAX_CHARACTERS = 1 << 20


@dataclass
class Field:
    expression: Value
    heading: str
    form: Printf | None = None
    function: str | None = None
    width: int | None = None  # None: as wide as its heading and its cells
    is_left: bool = False
    truncates: bool = False
    missing: str = ""  # one character, or two to fill the column
    has_prefix: bool = True
    has_suffix: bool = True


@dataclass
class PrintFormat:
    fields: list[Field] = field(default_factory=list)
    constraints: list[Value] = field(default_factory=list)
    order: list[Value] = field(default_factory=list)  # as texts, and rising: condor_q ignores DESCENDING
    separators: dict[str, str] = field(default_factory=_SEPARATORS.copy)
    label_separator: str | None = None
    has_title: bool = True
    has_headings: bool = True
    has_totals: bool = False


def read_print_format(path: Path) -> PrintFormat:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read(_MAX_CHARACTERS + 1)
    if len(text) > _MAX_CHARACTERS or "\0" in text:
        raise InvalidValueError(f"{path} is no print format file: those are UTF-8 text of at most 1 MiB")
    form, section = PrintFormat(), "SELECT"
    for number, line in enumerate(map(str.strip, re.sub(r"\\[ \t]*\n", " ", text).split("\n")), 1):
        if start := re.match(r"(SELECT|WHERE|AND|GROUP(?:\s+BY)?|SUMMARY|JOIN)(?:\s+|$)", line):
            section, line = start[1].split()[0], line[start.end() :]
        try:
            if start and section in ("SELECT", "SUMMARY"):
                _take_options(form, section, _words(line))
            elif line and not line.startswith("#"):
                _take_line(form, section, line)
        except JobQueueError as error:
            raise InvalidValueError(f"{path}, line {number}: {error}") from None
    if not form.fields:
        raise InvalidValueError(f"{path} selects no column")
    return form


def _take_options(form: PrintFormat, section: str, words: Iterator[str]) -> None:
    for word in words:
        if section == "SUMMARY" and word in ("STANDARD", "NONE"):
            form.has_totals = word == "STANDARD"
        elif word in ("BARE", "NOTITLE", "NOHEADER", "NOSUMMARY"):
            form.has_title &= word not in ("BARE", "NOTITLE")
            form.has_headings &= word not in ("BARE", "NOHEADER")
        elif word in ("LABEL", "SEPARATOR"):
            form.label_separator = " = " if word == "LABEL" else unescaped(_after(word, words))
        elif word in _SEPARATORS:
            form.separators[word] = unescaped(_after(word, words))
        else:
            raise InvalidValueError(f"jobqueue has no {section} {word}")


def _take_line(form: PrintFormat, section: str, line: str) -> None:
    if section == "SELECT":
        form.fields.append(_field(line))
    elif section in ("WHERE", "AND"):
        form.constraints.append(syntax.expression(line))
    elif section == "GROUP":
        form.order.append(syntax.expression(_split(line, ["AS", "ASCENDING", "DESCENDING"])[0]))
    else:
        raise InvalidValueError("jobqueue has no JOIN, and no SUMMARY but STANDARD and NONE")


def _field(line: str) -> Field:
    expression, words = _split(line, _OF_A_COLUMN)
    found, fits = Field(syntax.expression(expression), expression), False
    for word in words:
        match word:
            case "AS":
                found.heading = unescaped(_after(word, words)) or found.heading
            case "PRINTF":
                found.form = Printf.parse(_after(word, words))
            case "PRINTAS" | "RENDERAS":
                found.function, found.form = _after(word, words), None if word == "PRINTAS" else found.form
            case "WIDTH":
                if not re.fullmatch(r"AUTO|-?\d{1,4}", width := _after(word, words)):
                    raise InvalidValueError(f"WIDTH takes a number or AUTO, not {width!r}")
                if width != "AUTO":
                    found.width, found.is_left = abs(int(width)), found.is_left or width[0] == "-"
            case "OR":
                found.missing = _after(word, words)[:2]
            case "NOPREFIX":
                found.has_prefix = False
            case "NOSUFFIX":
                found.has_suffix = False
            case "LEFT" | "RIGHT":
                found.is_left = word == "LEFT"
            case "TRUNCATE" | "FIT":
                found.truncates, fits = word == "TRUNCATE", word == "FIT"
            case _ if word != "ALWAYS":
                raise InvalidValueError(f"{word!r} is none of {', '.join(_OF_A_COLUMN)}")
    found.truncates |= bool(found.width) and not fits
    return found


def _split(line: str, keywords: list[str]) -> tuple[str, Iterator[str]]:
    """The expression, and the words from the first keyword on."""
    start = next((found.start() for found in _WORD.finditer(line) if found[3] in keywords and found.start()), len(line))
    return line[:start].strip(), _words(line[start:])


def _words(text: str) -> Iterator[str]:
    return ("".join(parts) for parts in _WORD.findall(text))


def _after(keyword: str, words: Iterator[str]) -> str:
    if (word := next(words, None)) is None:
        raise InvalidValueError(f"something must follow {keyword}")
    return word
