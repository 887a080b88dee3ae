"""Telling apart the files of jobs that HTCondor writes, by their content."""

import re
from enum import StrEnum

from jobqueue.log.file import LogFile

_START = rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*(?:#.*\s*)*"
_EVENTS = re.compile(_START + rb"(?:\d{3} \(-?\d+\.-?\d+\.-?\d+\) |[{<](?s:.*?)[\"]EventTypeNumber[\"])")
_ADS = re.compile(_START + rb"(?:[A-Za-z_][\w.]*\s*=|[\[{<]|-- S|\*\*\*)")
_BANNER = re.compile(rb"(?m)^\*\*\*( EPOCH | (?:INPUT|OUTPUT|CHECKPOINT|SPAWN|COMMON) )?")
_SAMPLE_BYTES = 1 << 18


class FileKind(StrEnum):
    """Each is named as in a sentence."""

    EVENT_LOG = "a job event log"
    HISTORY = "a history file"
    EPOCHS = "a file of jobs' runs (JOB_EPOCH_HISTORY)"
    DUMP = "a file of job ads"


_READ_BY = {
    FileKind.EVENT_LOG: "`jobqueue history` reads it",
    FileKind.HISTORY: "Its jobs have left the queue. `jobqueue history`, `stats` and `accounting` read it",
    FileKind.EPOCHS: "`jobqueue history` and `jobqueue stats --by host` read it",
    FileKind.DUMP: "`jobqueue q`, `status`, `stats` and `diff` read it, or if it is of runs, `history -epochs`",
}


def kind_of(file: LogFile) -> FileKind | None:
    """Returns None for a queue's log, and for any file that has no jobs."""
    start, end = (file.read(at, _SAMPLE_BYTES).replace(b"\0", b"") for at in (0, max(file.size - _SAMPLE_BYTES, 0)))
    if _EVENTS.match(start[:8192]):
        return FileKind.EVENT_LOG
    if not _ADS.match(start):
        return None
    if banner := _BANNER.search(start) or _BANNER.search(end):
        return FileKind.EPOCHS if banner[1] else FileKind.HISTORY
    return FileKind.DUMP


def described(kind: FileKind, wanted: str) -> str:
    return f"is {kind}, and no {wanted}. {_READ_BY[kind]}"
