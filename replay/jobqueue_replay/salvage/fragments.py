"""What can still be told from a line that is no record."""

import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from jobqueue.log import records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records

_RECORD_START = records.pattern(rb"<any-change> -?\d+\.-?\d+\s|<begin-or-commit> (?=[#\n])")
# A key counts only when something follows it: cut short, it would be another job's.
_KEY = records.pattern(
    rb"(?:\A\S{0,3}\s?|<any-change> )(?<!\d)(\d{1,10}\.-?\d{1,10})[ \t]|\A\S{3} (\d{1,10}\.-?\d{1,10})\n"
)
_LIKE_COMMIT = records.pattern(rb"(?s)<commit>|<commit-with-one-wrong-byte> (?:#|\n)|.{0,6}<stamp>")
# Any other value could have been cut short and still parse.
_WHOLE_STRING = records.pattern(rb'<set> \S+ \w+ "[^"\0]*(?<!\\)"(?=\0|\Z)')
_MOST_TRIES = 20


class Fragments(NamedTuple):
    keys: set[Key]  # of the ads that the unreadable part names
    zeroed: int
    like_commit: bool
    first: Records  # a record that starts the line and is surely whole, if there is one
    record: Records  # a whole record that ends the line, if there is one


def fragments_of(line: bytes) -> Fragments:
    zeroed = line.count(b"\0")
    start = _record_start(line)
    front = line[:start]
    keys = set()
    for part in islice(filter(None, re.split(rb"\0+", front)), _MOST_TRIES):
        for found in islice(_KEY.finditer(part), _MOST_TRIES):
            with suppress(records.BadLineError):
                keys.add(records.read_key(found[1] or found[2]))
    record = records.read_line(line[start:]).record if start < len(line) else records.NOTHING
    first, whole = records.NOTHING, _WHOLE_STRING.match(front)
    with suppress(records.BadLineError):
        first = records.read_line(whole[0]).record if whole and (zeroed or record) else records.NOTHING
    return Fragments(keys, zeroed, bool(_LIKE_COMMIT.match(front)), first, record)


def _record_start(line: bytes) -> int:
    for found in islice(_RECORD_START.finditer(line, max(line.rfind(b"\0"), 0) + 1), _MOST_TRIES):
        start = found.start()
        in_string = (line.count(b'"', 0, start) - line.count(b'\\"', 0, start)) % 2
        if in_string and not found[0].startswith((records.BEGIN_TRANSACTION, records.END_TRANSACTION)):
            continue  # it may be a user's text that only looks like a record
        with suppress(records.BadLineError):
            records.read_line(line[start:])
            return start
    return len(line)
