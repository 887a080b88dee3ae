"""Times, durations and positions as people type and read them."""

import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

from jobqueue.errors import InvalidValueError, RefusedError
from jobqueue.log.position import Position

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]{1,12}(?:\.[0-9]+)?) ?([smhdw])"
LAST_SECOND = 253_402_000_000  # of the year 9999, about


class LogOffset(NamedTuple):
    generation: int
    offset: int
    origin: Position | None = None  # what it was made from, which tells the queue that it is in

    def require_queue(self, other: Position, name: str) -> None:
        if self.origin and not self.origin.is_in_queue_of(other):
            message = f"position {self.generation}:{self.offset} is in another queue than {name}"
            raise RefusedError(message, code="other-queue")


HOW_TO_WRITE_A_TIME = "A time is written with its date, like 2026-12-25T02:30:00"

ReplayTarget = float | LogOffset
When = datetime | Position | str | float


@dataclass(frozen=True)
class ReachedPosition:
    """Where a replay stopped, and the time of the last commit before it, if that is known."""

    position: Position
    time: float | None = None
    estimated: bool = False
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if self.time is None:
            return f"position {self.position}"
        return f"position {self.position}, last commit {'about ' if self.estimated else ''}{iso(self.time)}"

    def to_json(self) -> dict[str, object]:
        time = None if self.time is None else iso(self.time)
        return {"position": self.position.to_json(), "time": time, "estimated": self.estimated}


def parse_time(text: str) -> float:
    """ISO 8601, in local time unless it names a zone, or Unix seconds."""
    try:
        seconds = float(text) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds < LAST_SECOND:
        raise InvalidValueError(f"{text!r} is no time; write it like 2026-12-25T17:30:00Z, or as Unix seconds")
    return seconds


def parse_target(text: str) -> ReplayTarget:
    if not (place := re.fullmatch(r"([0-9]{1,18}):([0-9]{1,18})", text)):
        return parse_time(text)
    if re.search(r"\b0[0-9]", text):
        raise InvalidValueError(f"{text!r} is no position, which is GENERATION:OFFSET. {HOW_TO_WRITE_A_TIME}")
    return LogOffset(int(place[1]), int(place[2]))


def as_target(at: When | None) -> ReplayTarget | None:
    """Whatever a function takes as ``at``."""
    if isinstance(at, Position):
        return LogOffset(at.generation, at.offset, at)
    return None if at is None else parse_target(at.isoformat() if isinstance(at, datetime) else str(at))


def parse_duration(text: str) -> float:
    if text != "0" and not re.fullmatch(f"(?:{_PART} ?)+", text):
        raise InvalidValueError(f"{text!r} is no duration; write it with a unit, like 90s, 20m, 2h or 7d")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))


def parse_zone(text: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return datetime.strptime(text, "%z").tzinfo or UTC if text[:1] in "+-" else ZoneInfo(text)
    except (ValueError, KeyError, OSError):
        raise InvalidValueError(f"{text!r} is no time zone; write it like UTC, Europe/Zurich or +01:00") from None


def iso(seconds: float) -> str:
    whole, micro = divmod(round(seconds * 1e6), 1_000_000)
    return f"{_iso_second(whole)}.{micro:06}Z" if micro else f"{_iso_second(whole)}Z"


@lru_cache(maxsize=16)
def _iso_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")


def format_duration(seconds: float) -> str:
    """A duration in its two largest units, rounded down."""
    left, parts = max(int(seconds), 0), list[str]()
    for unit in "dhms":
        amount, left = divmod(left, _UNITS[unit])
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"


def parse_moment(text: str) -> float:
    """A time, or a duration that means so long ago."""
    if re.fullmatch(f"(?:{_PART} ?)+", text):
        return max(time.time() - parse_duration(text), 0)
    return parse_time(text)
