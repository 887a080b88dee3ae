"""A model of the schedd's own log reader. It reads words and not lines, so damage leads it astray in its own ways."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from jobqueue.classad import syntax
from jobqueue.log import fast_scan, keys, records
from jobqueue.log.file import MAX_LINE_BYTES, LogFile
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.log.scanner import closed_length
from jobqueue.model.state import State

_WORD = re.compile(rb"[ \t\v\f\r]*+([^\s\0]+)\s")
_NUMBER = re.compile(rb"\s*([-+]?\d{1,18})")
_KEY = re.compile(rb"([-+]?\d{1,18})?(?:(,|\Z)|(\.)(-?\d{1,18})?)?")
_WORDS_AFTER = {
    records.NEW_AD: 2,
    records.DESTROY_AD: 1,
    records.SET_ATTRIBUTE: 2,
    records.DELETE_ATTRIBUTE: 2,
    records.BEGIN_TRANSACTION: 0,
    records.END_TRANSACTION: 0,
    records.HEADER: 3,
}
_SEARCH_LINE_BYTES = 10303  # the buffer with which it looks for a commit after a bad record


@dataclass
class Loaded:
    state: State
    stopped_at: int | None = None  # the offset from which it ignores the log
    refuses: bool = False


class _BadRecordError(Exception):
    pass


class _Words:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._rest = file, b""

    @property
    def offset(self) -> int:
        return self._file.tell() - len(self._rest)

    @property
    def at_line_start(self) -> bool:
        return not self._rest

    def word(self) -> bytes:
        if not (found := _WORD.match(self._filled())):
            self._give_up()
        assert found
        self._rest = self._rest[found.end() :]
        return found[1]

    def rest_of_line(self) -> bytes:
        line = self._filled()
        if b"\0" in line or len(line) < 2 or not line.endswith(b"\n"):
            self._give_up()
        self._rest = b""
        return line[:-1]

    def byte(self) -> bytes:
        first, self._rest = self._filled()[:1], self._rest[1:]
        return first

    def commit_follows(self) -> bool:
        self._file.seek(self.offset)
        lines = iter(lambda: self._file.readline(_SEARCH_LINE_BYTES), b"")
        return any(records.END_TRANSACTION in line and _opcode(line) == records.END_TRANSACTION for line in lines)

    def _filled(self) -> bytes:
        self._rest = self._rest or self._file.readline(MAX_LINE_BYTES + 1)
        return self._rest

    def _give_up(self) -> None:
        self._rest = self._rest.partition(b"\0")[2]
        raise _BadRecordError


def load_as_schedd(log: LogFile) -> Loaded:
    loaded, pending, resume = Loaded(State()), list[bytes](), 0

    def take(lines: bytes) -> None:
        if closed := closed_length(lines, inside=bool(pending)):
            loaded.state.apply(Records(b"".join([*pending, lines[:closed]])))
            pending.clear()
        if closed < len(lines):
            pending.append(lines[closed:])

    with open(log.descriptor, "rb", closefd=False) as file:
        for offset, data, canonical in _pieces_with_tail(log):
            if offset + len(data) <= resume:
                continue
            if canonical:
                take(data[max(resume - offset, 0) :])
                continue
            file.seek(offset)
            words = _Words(file)
            while words.offset == offset or not words.at_line_start:
                start, kind = words.offset, None
                try:
                    kind = words.word()
                    take(_record(_opcode(kind), words))
                except _BadRecordError:
                    # Where it cannot even read a first word, it takes that for the end of the log.
                    loaded.stopped_at, loaded.refuses = start, kind is not None and words.commit_follows()
                    return loaded
            resume = words.offset
    return loaded


def _pieces_with_tail(log: LogFile) -> Iterator[fast_scan.Piece]:
    """A last line without its newline can still hold all the words of a record."""
    reached = 0
    for piece in fast_scan.pieces(log, 0, log.size):
        reached = piece.offset + len(piece.data)
        yield piece
    if reached < log.size:
        yield fast_scan.Piece(reached, log.read(reached, 1), canonical=False)


def _record(kind: bytes | None, words: _Words) -> bytes:
    if kind is None or kind not in _WORDS_AFTER:
        words.rest_of_line()
        raise _BadRecordError
    fields = [words.word() for _ in range(_WORDS_AFTER[kind])]
    if kind == records.NEW_AD:
        fields.append(b"(empty)")
        with suppress(_BadRecordError):  # the target type is obsolete, and failing to read it is no error
            fields[2] = words.word()
    if kind in (records.BEGIN_TRANSACTION, records.END_TRANSACTION):
        following = words.byte()
        if kind == records.END_TRANSACTION and following == b"#":
            words.rest_of_line()
        elif following != b"\n":
            raise _BadRecordError
        return records.BEGIN if kind == records.BEGIN_TRANSACTION else records.UNSTAMPED_COMMIT
    if kind == records.SET_ATTRIBUTE:
        if not syntax.is_valid(value := words.rest_of_line().lstrip()):
            raise _BadRecordError
        fields.append(value.rstrip())
    return b"" if kind == records.HEADER else b" ".join([kind, _key(fields[0]), *fields[1:]]) + b"\n"


def _opcode(text: bytes) -> bytes | None:
    """It reads a number, so a sign or leading zeros make no difference."""
    found = _NUMBER.match(text)
    return b"%d" % int(found[1]) if found else None


def _key(word: bytes) -> Key:
    """It takes whatever leads the word, so that no key is ever an error."""
    found = _KEY.match(word)
    assert found
    cluster, is_whole, has_dot, proc = found.groups()
    default = -1 if has_dot or (cluster and is_whole is not None) else 0
    return keys.make(_as_int32(int(cluster or 0)), _as_int32(int(proc or default)))


def _as_int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31
