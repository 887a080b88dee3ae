"""Reading a print format file, as ``condor_q -pr`` takes it. ``custom_table`` prints by it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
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
    width: int = 0  # to begin with
    widens: bool = True
    is_left: bool = False
    truncates: bool = False
    missing: str = ""  # one character, or two to fill the column
    has_prefix: bool = True
    has_suffix: bool = True


@dataclass
class PrintFormat:
    fields: list[Field] = field(default_factory=list)
    summary: list[Field] = field(default_factory=list)  # of the totals, in place of the usual lines
    constraints: list[Value] = field(default_factory=list)
    order: list[Value] = field(default_factory=list)  # as texts, and rising: condor_q ignores DESCENDING
    separators: dict[str, str] = field(default_factory=_SEPARATORS.copy)
    label_separator: str | None = None
    has_title: bool = True
    has_headings: bool = True
    has_totals: bool = False
    is_unique: bool = False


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
    if not (form.fields or form.has_totals or form.summary):
        raise InvalidValueError(f"{path} selects no column")
    return form


def _take_options(form: PrintFormat, section: str, words: Iterator[str]) -> None:
    for word in words:
        if section == "SUMMARY" and word in ("STANDARD", "NONE"):
            form.has_totals = word == "STANDARD"
        elif word in ("BARE", "NOTITLE", "NOHEADER", "NOSUMMARY"):
            form.has_title &= word not in ("BARE", "NOTITLE")
            form.has_headings &= word not in ("BARE", "NOHEADER")
        elif word == "UNIQUE":
            form.is_unique = True
        elif word in ("LABEL", "SEPARATOR"):
            form.label_separator = " = " if word == "LABEL" else unescaped(_after(word, words))
        elif word in _SEPARATORS:
            form.separators[word] = unescaped(_after(word, words))
        else:
            raise InvalidValueError(f"jobqueue has no {section} {word}")


def _take_line(form: PrintFormat, section: str, line: str) -> None:
    if section == "SELECT":
        form.fields.append(_field(line, form.label_separator))
    elif section == "SUMMARY":
        form.summary.append(_field(line, None))
    elif section == "WHERE":
        form.constraints = [syntax.expression(line)]
    elif section == "GROUP":
        form.order.append(syntax.expression(_split(line, ["AS", "ASCENDING", "DESCENDING"])[0]))
    elif section == "JOIN":  # AND is passed over, by HTCondor too
        raise InvalidValueError("jobqueue has no JOIN")


def _field(line: str, label_separator: str | None) -> Field:
    expression, words = _split(line, _OF_A_COLUMN)
    found, fits, width = Field(syntax.expression(expression), expression), False, None
    for word in words:
        match word:
            case "AS":
                found.heading = unescaped(_after(word, words)) or found.heading
            case "PRINTF":
                found.form = Printf.parse(_after(word, words))
            case "PRINTAS" | "RENDERAS":
                found.function, found.form = _after(word, words), None if word == "PRINTAS" else found.form
            case "WIDTH":
                if not re.fullmatch(r"AUTO|-?\d{1,4}", typed := _after(word, words)):
                    raise InvalidValueError(f"WIDTH takes a number or AUTO, not {typed!r}")
                if typed != "AUTO":
                    width = int(typed)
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
    found.truncates |= width is not None and not fits
    found.widens = width is None
    if label_separator is not None:
        _put_label_before(found, label_separator, width or 0)
        width = 0
    elif width is None:
        width = -len(found.heading)
    elif width and not (found.form or found.function):  # only its sign counts
        found.is_left = False
    if not width and found.form:
        width = int(found.form.width or 0) * (-1 if "-" in found.form.flags else 1)
    found.width, found.is_left = abs(width), found.is_left or width < 0
    return found


def _put_label_before(field: Field, separator: str, width: int) -> None:
    """The label becomes a part of the format, so a width that cuts the column counts it in."""
    precision = f".{abs(width)}" if width and field.truncates else ""
    form = field.form or Printf.parse(f"%{width or ''}{precision}v")
    field.form = form._replace(before=field.heading + separator + form.before)


def _split(line: str, keywords: list[str]) -> tuple[str, Iterator[str]]:
    """The expression, and the words from the first keyword on."""
    start = next((found.start() for found in _WORD.finditer(line) if found[3] in keywords and found.start()), len(line))
    return line[:start].strip(), _words(line[start:])


def _words(text: str) -> Iterator[str]:
    """Up to a comment."""
    return map("".join, takewhile(lambda parts: parts[2] != "#", _WORD.findall(text)))


def _after(keyword: str, words: Iterator[str]) -> str:
    if (word := next(words, None)) is None:
        raise InvalidValueError(f"something must follow {keyword}")
    return word
