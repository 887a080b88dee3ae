"""What users' event logs say of each job, in HTCondor's three formats.

The bindings' reader takes ten times as long, and ends without a word at what it cannot parse.
"""

import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.memo import Memo
from jobqueue_tools.users_files.looking import look_at

Kind = Literal["submitted", "idle", "started", "held", "terminated", "aborted"]
Format = Literal["text", "json", "xml"]
# An event's number, cluster, process and time; and of a submission, its host and whether its notes are an ad; and of an
# end, its exit code or its signal.
_Event = tuple[bytes, bytes, bytes, bytes, bytes, bytes, bytes, bytes]

MAX_BYTES = 1 << 30
_CHUNK_BYTES, _LONGEST_EVENT = 4 << 20, 16 << 20
_EXECUTE, _TRANSFER = b"001", b"040"
# The events that say what a job is doing. 014 is a parallel job's node, and 027 a submission to a grid site.
_KINDS: dict[bytes, Kind] = {b"000": "submitted", b"005": "terminated", b"009": "aborted", b"012": "held"}
_KINDS |= {_EXECUTE: "started", b"014": "started", b"027": "started"}
_KINDS |= {b"004": "idle", b"007": "idle", b"013": "idle", b"024": "idle"}
ENDS: dict[Format, bytes] = {"text": b"\n...\n", "json": b"}\n{", "xml": b"\n</c>\n"}
# It also finds an event that follows a torn one in mid-line. The first group is what comes before it.
_TEXT_EVENT = re.compile(
    rb" \((?<=(?s:(.{5}))(\d{3}) \()(-?\d{1,10})\.(-?\d{1,10})\.-?\d+\) ([\d/-]+[ T][\d:]+)"
    rb"(?:\S* Job submitted from host: <([^:>\n]*).*(\n +\[)?"
    rb"|\S* Job terminated\.\n\t\(\d\) \w+ termination \((?:return value (\d{1,9})|signal (\d{1,9})))?"
)
_XML_START = re.compile(rb"(?:\s*<[?!][^<>]*>|\s*<classads>)*\s*<c>")
_NAMES = (
    b"EventTypeNumber",
    b"Cluster",
    b"Proc",
    b"EventTime",
    b"SubmitHost",
    b"LogNotes",
    b"ReturnValue",
    b"TerminatedBySignal",
)
_FIELD = re.compile(rb'"(%s)"(?:: ?"?|><[is]>)(<?[^"<,}\n]*)' % b"|".join(_NAMES))


@dataclass(slots=True)
class Seen:
    """What an event log says of one job. Its times have no zone, and are taken to be in this host's."""

    last: Kind
    time: int  # of that
    submitted: int | None = None
    starts: int = 0
    stopped: int = 0  # when a run last ended
    exit_code: int = 0  # of its last end. A negative one is a signal
    submits: int = 0  # a DAG's empty nodes all have one id
    order: int = 0  # of its submission among the log's
    host: bytes = b""  # from which it was submitted
    is_mixed: bool = False  # two jobs, as of two schedds, had this id at once
    has_ad_as_notes: bool = False  # as HTCondor writes a submission since 25.11
    has_moved_files: bool = False  # since ``last``, as it does just before a start or an end

    @property
    def has_ended(self) -> bool:
        return self.last in ("terminated", "aborted")


@dataclass
class EventLog:
    jobs: dict[Key, Seen] = field(default_factory=dict)
    is_whole: bool = True  # no event of it is torn
    format: Format = "text"
    submissions: int = 0


def read_event_logs(owners: Mapping[str, str | None]) -> dict[str, EventLog]:
    """Read each log as its account. One that cannot be read is left out."""
    read: dict[tuple[int, int], EventLog] = {}  # a file may have many names

    def look(path: str, go_on: Callable[[], None]) -> EventLog:
        descriptor = open_event_log(path, os.O_RDONLY)
        try:
            if (file := ((status := os.fstat(descriptor)).st_dev, status.st_ino)) not in read:
                read[file] = _parsed(_chunks(descriptor, status.st_size, go_on))
            return read[file]
        finally:
            os.close(descriptor)

    return look_at(owners, look)


def open_event_log(path: str, flags: int) -> int:
    status = os.fstat(descriptor := os.open(path, flags | os.O_NONBLOCK, 0o664))
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        os.close(descriptor)
        raise OSError(0, "it is no regular file of at most 1 GiB")
    return descriptor


def _chunks(descriptor: int, size: int, go_on: Callable[[], None]) -> Iterator[bytes]:
    while size > 0 and (chunk := os.read(descriptor, min(size, _CHUNK_BYTES))):
        size -= len(chunk)
        yield chunk
        go_on()


def _parsed(chunks: Iterable[bytes]) -> EventLog:
    log, rest = EventLog(), None
    for chunk in chunks:
        if rest is None:
            start = chunk[:100].lstrip()[:1]
            log.format, rest = "json" if start == b"{" else "xml" if start == b"<" else "text", b""
        whole, end, rest = (rest + chunk).rpartition(ENDS[log.format])
        if log.format == "json" and end:  # only the start of the next event shows where one ends
            end, rest = end[:-1], end[-1:] + rest
        _note(log, whole + end)
        if len(rest) > _LONGEST_EVENT:
            log.is_whole, rest = False, b""
    _note(log, rest or b"")
    return log


def _note(log: EventLog, text: bytes) -> None:
    if not text.strip():
        return
    events, is_whole = _text_events(text) if log.format == "text" else _events_as_ads(text, log.format)
    log.is_whole &= is_whole
    for number, cluster, proc, when, host, notes, code, signal in events:
        if not (kind := _KINDS.get(number)) and number != _TRANSFER:
            continue
        if cluster[:1] == b"-" or (proc[:1] == b"-" and kind != "submitted"):
            continue
        seen = log.jobs.get(key := keys.make(int(cluster), int(proc)))
        if not kind:
            if seen:
                seen.has_moved_files = True
            continue
        moment = _SECONDS[when]
        if kind == "submitted":  # whatever came before was another job with this id
            log.submissions += 1
            log.jobs[key] = new = Seen(kind, moment, moment, submits=1, order=log.submissions, host=host)
            new.has_ad_as_notes = bool(notes)
            if seen:
                new.submits, new.is_mixed = seen.submits + 1, not seen.has_ended
            continue
        if not seen:
            seen = log.jobs[key] = Seen(kind, moment)
        if kind == "started":
            seen.starts += number == _EXECUTE
        else:
            seen.stopped, seen.exit_code = moment, -int(signal) if signal else int(code) if code else 0
        seen.last, seen.time, seen.has_moved_files = kind, moment, False


def _text_events(text: bytes) -> tuple[Iterable[_Event], bool]:
    end = ENDS["text"]
    found = _TEXT_EVENT.findall(end + text)
    is_whole = text.endswith(end) and len(found) == text.count(end) and {event[0] for event in found} == {end}
    return (event[1:] for event in found), is_whole


def _events_as_ads(text: bytes, form: Format) -> tuple[Iterable[_Event], bool]:
    """Of a torn event and the whole one after it, the later fields count."""
    events, is_whole = list[_Event](), True
    for piece in filter(bytes.strip, re.split(rb"(?<=\}\n)(?=\{)" if form == "json" else rb"(?<=\n</c>\n)", text)):
        fields = dict(_FIELD.findall(piece))
        number, cluster, proc, when, host, notes, *ends = (fields.get(name, b"") for name in _NAMES)
        is_whole &= _is_json(piece) if form == "json" else _is_xml(piece)
        if all(part.removeprefix(b"-").isdigit() and len(part) < 12 for part in (number, cluster, proc)):
            sender = re.sub(rb"^(<|&lt;)|:.*", b"", host)
            code, signal = (end[:9] if end.isdigit() else b"" for end in ends)
            events.append(
                (number.zfill(3), cluster, proc, when[:19], sender, b"[" * notes.startswith(b"["), code, signal)
            )
        else:
            is_whole = False
    return events, is_whole


def _is_xml(piece: bytes) -> bool:
    return bool(_XML_START.match(piece)) and piece.count(b"<c>") == piece.count(b"</c>")


def _is_json(piece: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(piece.decode("latin-1"), strict=False), dict)
    return False


def _seconds(text: bytes) -> int:
    """The oldest format names no year."""
    numbers = list(map(int, re.findall(rb"\d{1,4}", text)))
    years = [numbers.pop(0)] if len(numbers) == 6 else [(year := time.localtime().tm_year), year - 1]
    with suppress(OverflowError, TypeError, ValueError):
        month, day, hour, minute, second = numbers
        moments = [int(time.mktime((year, month, day, hour, minute, second, 0, 0, -1))) for year in years]
        return next((moment for moment in moments if moment < time.time() + 2 * 86400), moments[-1])
    return 0


_SECONDS = Memo(_seconds, most=4096)
