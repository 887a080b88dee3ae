"""Finding the commits that can make a wanted event, so that the others are applied many at a time."""

import re
from functools import lru_cache

from jobqueue.log import records
from jobqueue.log.scanner import Finder
from jobqueue.text import in_any_case
from jobqueue_replay.events.builder import CHANGED_NAME, is_routine
from jobqueue_replay.events.event import OF_STATUS

_STATUS = rb"<set-or-delete> [^ ]++ %s\b" % in_any_case(b"JobStatus")
_ONLY_BY_A_CHANGE = frozenset(OF_STATUS) - {"submitted", "left"}
_MOST_NAMES = 300


def finder_for(kinds: frozenset[str]) -> Finder | None:
    if kinds <= _ONLY_BY_A_CHANGE:
        return records.pattern(rb"\n" + _STATUS)
    if kinds.issubset(OF_STATUS):
        return records.pattern(rb"\n(?:%s|<new-or-destroy> )" % _STATUS)
    return None if "updated" in kinds else _NotableLines()


class _NotableLines:
    """It finds every line except those that change a routine attribute.

    A pattern of the names that this log really has is several times as fast as one of all that are routine.
    """

    def __init__(self) -> None:
        self._routine: list[bytes] = []
        self._compile()

    def search(self, text: bytes, start: int, /) -> re.Match[bytes] | None:
        while (found := self._pattern.search(text, start)) and found[1] and len(self._routine) < _MOST_NAMES:
            if not _is_silent(found[1]):
                break
            # With the rest of this stretch, so that the pattern is not compiled for each.
            names = set(filter(_is_silent, set(CHANGED_NAME.findall(text, start))))
            self._routine += sorted(names.difference(self._routine))[:_MOST_NAMES]
            self._compile()
        return found

    def _compile(self) -> None:
        names = b"|".join(map(re.escape, self._routine)) or b"(?!)"
        passed = rb"<set-or-delete> [^ ]++ (?:%s)[ \n]|<begin-or-commit> |<delete> [^ ]++ RemoteHost\n|\Z" % names
        self._pattern = records.pattern(rb"\n(?!%s)(?:<set-or-delete> [^ ]++ ([^ \n]++))?" % passed)


@lru_cache(maxsize=4096)
def _is_silent(name: bytes) -> bool:
    return (
        name.lower() not in (b"jobstatus", b"remotehost")
        and name.replace(b"_", b"").isalnum()
        and is_routine(name.decode())
    )
