"""The seven records: how they are written, and the general reader for a line in any spelling.

This is the only module that spells an opcode. Others use the constants, or name them in a ``pattern``.
"""

import codecs
import re
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, NewType

from jobqueue.classad import syntax
from jobqueue.classad.types import Name, Value
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.text import to_bytes

# Whole lines of the log in their canonical spelling, which is what a state can apply.
Records = NewType("Records", bytes)
NOTHING = Records(b"")

NEW_AD = b"101"
DESTROY_AD = b"102"
SET_ATTRIBUTE = b"103"
DELETE_ATTRIBUTE = b"104"
BEGIN_TRANSACTION = b"105"
END_TRANSACTION = b"106"
HEADER = b"107"

# Whole lines. A schedd refuses a log that lacks the blanks.
BEGIN = Records(b"105 \n")
UNSTAMPED_COMMIT = Records(b"106 \n")
JOB_TYPES = b"Job Machine"

_PLACEHOLDERS = {
    b"<new>": NEW_AD,
    b"<destroy>": DESTROY_AD,
    b"<set>": SET_ATTRIBUTE,
    b"<delete>": DELETE_ATTRIBUTE,
    b"<begin>": BEGIN_TRANSACTION,
    b"<commit>": END_TRANSACTION,
    b"<header>": HEADER,
    b"<any-change>": b"10[1-4]",
    b"<new-or-destroy>": b"10[12]",
    b"<set-or-delete>": b"10[34]",
    b"<begin-or-commit>": b"10[56]",
    b"<commit-with-one-wrong-byte>": b"(?:.06|1.6|10.)",
    b"<stamp>": rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?",
}


def pattern(template: bytes) -> re.Pattern[bytes]:
    """A regular expression over lines of the log, in which ``<set>`` and the like stand for opcodes."""
    for placeholder, spelling in _PLACEHOLDERS.items():
        template = template.replace(placeholder, spelling)
    return re.compile(template)


# What an editor or Windows does to a log. We read through these; a schedd does not.
CRLF = "Windows line ends"
BYTE_ORDER_MARK = "a byte order mark"
EMPTY_LINE = "an empty line"
STRIPPED_BLANK = "no blank after 105 or 106"
STRAY_BLANK = "blanks at the end of a line"

_KEY = re.compile(rb"(-?[0-9]{1,12})\.(-?[0-9]{1,12})")
_FIELDS = {NEW_AD: 4, DESTROY_AD: 2, SET_ATTRIBUTE: 4, DELETE_ATTRIBUTE: 3, HEADER: 4}
_MARKER = pattern(rb"(<begin-or-commit>)([ \t]*)(#.+)?")
_RECORD_INSIDE = pattern(rb"<any-change> -?\d+\.-?\d|<commit> ")


class Line(NamedTuple):
    """A line that was understood: its canonical spelling, and what an editor had done to it."""

    record: Records
    editor_marks: tuple[str, ...] = ()


class BadLineError(Exception):
    """The line is no record; the message says why."""


def read_line(line: bytes) -> Line:
    text = line.removesuffix(b"\n")
    if b"\0" in text:
        raise BadLineError("it holds zero bytes")
    marks: tuple[str, ...] = ()
    if text.startswith(codecs.BOM_UTF8):
        marks += (BYTE_ORDER_MARK,)
    if text.endswith(b"\r"):
        marks += (CRLF,)
    text = text.removeprefix(codecs.BOM_UTF8).rstrip(b"\r").lstrip()
    if not text:
        return Line(NOTHING, (*marks, EMPTY_LINE))
    if text.endswith(b"105 ") and text != b"105 ":
        raise BadLineError(
            "probably the disk was full: a write broke off in this line, and the next transaction began here"
        )
    if marker := _MARKER.fullmatch(text):
        return _read_marker(marker, marks)
    kind = text.split(None, 1)[0]
    if kind not in _FIELDS:
        raise BadLineError("it does not start like a record")
    fields = text.split(None, 3 if kind == SET_ATTRIBUTE else 4)
    if len(fields) != _FIELDS[kind]:
        raise BadLineError("a field is missing" if len(fields) < _FIELDS[kind] else "it has too many fields")
    if kind == HEADER:
        if not all(number.isdigit() and len(number) < 19 for number in fields[1::2]):
            raise BadLineError("the generation or birth time is no number")
        return Line(header(int(fields[1]), int(fields[3])), marks + _stray_blank(text))
    fields[1] = read_key(fields[1])
    if kind != SET_ATTRIBUTE:
        return Line(Records(b" ".join(fields) + b"\n"), marks + _stray_blank(text))
    if not syntax.is_valid(fields[3]):
        raise BadLineError("the value is no ClassAd expression")
    return Line(Records(b" ".join(fields).rstrip() + b"\n"), marks)


def read_key(field: bytes) -> Key:
    found = _KEY.fullmatch(field)
    if not found or any(abs(int(number)) >= 2**31 for number in found.groups()):
        raise BadLineError("the key is not two integers")
    return keys.make(int(found[1]), int(found[2]))


def _stray_blank(text: bytes) -> tuple[str, ...]:
    return (STRAY_BLANK,) if text[-1:].isspace() else ()


def _read_marker(marker: re.Match[bytes], marks: tuple[str, ...]) -> Line:
    kind, blanks, comment = marker.groups(b"")
    if comment and (kind == BEGIN_TRANSACTION or _RECORD_INSIDE.search(comment)):
        raise BadLineError("two records share the line")
    if len(blanks) != 1:
        marks += (STRAY_BLANK if blanks else STRIPPED_BLANK,)
    return Line(Records(kind + b" " + comment + b"\n"), marks)


def header(generation: int, birth: int) -> Records:
    return Records(b"107 %d CreationTimestamp %d\n" % (generation, birth))


def transaction(parts: Iterable[Records], *, durable: bool) -> bytes:
    """Enclose records, and stamp their commit as a schedd does."""
    second, fraction = divmod(time.time_ns() // 1000, 1_000_000)
    commit = b"106 # %s.%06d%s\n" % (_local_time(second), fraction, b"" if durable else b" NONDURABLE")
    return b"".join([BEGIN, *parts, commit])


@lru_cache(maxsize=1)
def _local_time(second: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(second)).encode()


def joined(parts: Iterable[Records]) -> Records:
    return Records(b"".join(parts))


def create(key: Key, types: bytes = JOB_TYPES) -> Records:
    return Records(b"101 %s %s\n" % (key, types))


def destroy(key: Key) -> Records:
    return Records(b"102 %s\n" % key)


def setting(key: Key, name: Name, value: Value) -> Records:
    return Records(b"103 %s %s %s\n" % (key, to_bytes(name), value))


def deletion(key: Key, name: Name) -> Records:
    return Records(b"104 %s %s\n" % (key, to_bytes(name)))


def changes(key: Key, values: Mapping[Name, Value | None]) -> Records:
    """Records that set each name, or delete it where the value is None."""
    lines = [
        b"104 %s %s\n" % (key, _spelled(name)) if value is None else b"103 %s %s %s\n" % (key, _spelled(name), value)
        for name, value in values.items()
    ]
    return Records(b"".join(lines))


_spelled = lru_cache(maxsize=1024)(to_bytes)
