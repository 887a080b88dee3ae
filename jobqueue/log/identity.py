"""Three attributes of ours in the header ad, which a schedd carries along. docs/formats.md describes them."""

import re
import secrets
import time
from collections.abc import Iterable
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

from jobqueue.classad import values
from jobqueue.log import keys, records
from jobqueue.log.records import Records

QUEUE, COPY, COPIED_FROM = "JobQueueId", "JobQueueCopy", "JobQueueCopiedFrom"
_HEADER_AD = records.pattern(rb"\n<new> 0\.0 .*\n")
_OURS = records.pattern(rb'<set> 0\.0 (%s) "([0-9a-f-]{1,40})"' % f"{QUEUE}|{COPY}|{COPIED_FROM}".encode())
_OWN_LINE = records.pattern(rb"<set> 0\.0 ")


class Identity(NamedTuple):
    """Each is empty where a log does not say."""

    queue: str = ""  # given by a store to a new queue, since two can be born in one second
    copy: str = ""  # given by a restore or a move to the spool that it makes
    copied_from: tuple[int, int] | None = None  # the generation and offset, in the log before it, that it starts from

    @property
    def copied_at(self) -> float:
        milliseconds = self.copy.partition("-")[0]
        return int(milliseconds) / 1000 if milliseconds.isdigit() else 0


def found_in(blocks: Iterable[bytes]) -> Identity:
    """The header ad is at or near the start of a log, with its attributes straight after it."""
    for block, following in pairwise(chain(blocks, [b""])):
        if created := _HEADER_AD.search(text := block + following, 0, len(block) + 100):
            lines = takewhile(_OWN_LINE.match, text[created.end() :].split(b"\n"))
            found = {match[1].decode(): match[2].decode() for match in map(_OURS.match, lines) if match}
            start = re.fullmatch(r"(\d+)-(\d+)", found.get(COPIED_FROM, ""))
            return Identity(found.get(QUEUE, ""), found.get(COPY, ""), start and (int(start[1]), int(start[2])))
    return Identity()


def of_new_queue() -> Records:
    return records.setting(keys.HEADER, QUEUE, values.encode(secrets.token_hex(8)))


def new_copy_mark(after: str = "", *, at: float | None = None, tail: str | None = None) -> str:
    """It sorts ``after`` the mark of the copy that it is made from, whatever this host's clock says."""
    milliseconds = max(
        int((time.time() if at is None else at) * 1000), round(Identity(copy=after).copied_at * 1000) + 1
    )
    return f"{milliseconds}-{tail or secrets.token_hex(4)}"


def of_copy_from(generation: int, offset: int) -> Records:
    return records.setting(keys.HEADER, COPIED_FROM, values.encode(f"{generation}-{offset}"))


def of_new_copy(mark: str | None = None) -> Records:
    return records.setting(keys.HEADER, COPY, values.encode(mark or new_copy_mark()))
