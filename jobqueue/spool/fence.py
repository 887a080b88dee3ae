"""A fence: a ``spool_version`` that no HTCondor knows, so that no schedd starts, with a note that says why."""

import json
import os
import re
import stat
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import RefusedError
from jobqueue.log.file import cannot_read
from jobqueue.text import to_bytes, to_text

_FENCED = b"minimum compatible spool version 999\ncurrent spool version 999\n"
_ANY_FENCE = re.compile(rb"minimum compatible spool version\s*999\s+current spool version\s*999\b\s*(.*)", re.DOTALL)
_FORMAT = {"format": "jobqueue-fence", "version": 1}
# What a schedd assumes where there is no such file.
_NO_VERSION = b"minimum compatible spool version 0\ncurrent spool version 0\n"
MAX_BYTES = 64 << 10


class Kind(StrEnum):
    MANUAL = "manual"
    MOVED = "moved"
    SUPERSEDED = "superseded"
    STANDBY = "standby"
    COPY = "copy"  # of a queue that lives elsewhere
    GIVING = "giving"  # jobs to another spool
    TAKING = "taking"


@dataclass(frozen=True)
class Fence:
    kind: Kind
    reason: str
    went_to: str | None = None  # where the queue may be running now
    time: int = field(default_factory=lambda: int(time.time()))
    was: str | None = None  # what the file held before

    @property
    def lifted_by(self) -> str:
        """The command."""
        return "promote" if self.kind is Kind.STANDBY else "unfence"

    def notice(self, spool: object) -> str:
        return f"{spool} is fenced, and no schedd will start on it: {self.reason}"

    def refusal(self, spool: object) -> RefusedError:
        advice = f"See `jobqueue {self.lifted_by} --help`"
        if self.kind is Kind.SUPERSEDED:
            advice = "A protected host now becomes a standby. To take the queue back, see `jobqueue unfence --help`"
        return RefusedError(f"{self.notice(spool)}. {advice}", code="fenced")

    def to_json(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if name != "was"}


def found_in(content: bytes) -> Fence | None:
    if not (found := _ANY_FENCE.match(content)):
        return None
    with suppress(ValueError, KeyError, TypeError):
        note = json.loads(found[1])
        return Fence(Kind(note["kind"]), str(note["reason"]), note["went_to"], int(note["time"]), note["was"])
    by_hand = to_text(found[1]).strip() or "its spool_version says 999"
    return Fence(Kind.MANUAL, by_hand, time=0, was=to_text(_FENCED.replace(b"999", b"1")))


def read(file: Path) -> Fence | None:
    try:
        return found_in(file.read_bytes()) if stat.S_ISREG(os.stat(file).st_mode) else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise cannot_read(file, error) from error


def put_up(file: Path, fence: Fence, *, on_top: bool = False) -> None:
    """The fence replaces any other. With ``on_top``, lifting it leaves the other standing."""
    earlier = read(file)
    earlier = None if on_top and earlier and earlier.kind is not fence.kind else earlier
    was = earlier.was if earlier else to_text(file.read_bytes()) if file.is_file() else None
    if was and not on_top:
        was = to_text(without_fence(to_bytes(was)))
    note = json.dumps(_FORMAT | asdict(replace(fence, was=was)))
    disk.publish(file, [_FENCED, note.encode(), b"\n"], disk.Access.inside(file.parent, 0o644))


def lift(file: Path) -> None:
    if (fence := read(file)) and fence.was is not None:
        disk.publish(file, [to_bytes(fence.was)], disk.Access.of(os.stat(file)))
    elif fence:
        disk.remove(file)
        disk.sync_directory(file.parent)


def without_fence(content: bytes) -> bytes:
    """A fence belongs to one spool, so a copy of the file must not have it."""
    if not (fence := found_in(content)):
        return content
    return _NO_VERSION if fence.was is None else without_fence(to_bytes(fence.was))
