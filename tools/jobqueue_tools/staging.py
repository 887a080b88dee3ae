"""What repair, restore and migrate share: proving a staged log, and setting the old one aside unchanged."""

import os
import time
from pathlib import Path

from jobqueue import second_core
from jobqueue.errors import RefusedError, WriteError
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.log.scanner import Scanner
from jobqueue.model.state import Observer, State


class _Strays(Observer):
    """A compacted log has each ad once, in one piece."""

    def __init__(self) -> None:
        self.keys: list[Key] = []

    def destroying(self, key: Key) -> None:
        self.keys.append(key)

    def changed_while_missing(self, key: Key, changes: Records) -> None:
        self.keys.append(key)


def prove_log(staged: Path, expected: State) -> None:
    """Replay a compacted log, and compare it ad by ad with what was meant. It holds only a few ads at a time."""
    part, strays, unseen = State(), _Strays(), set(expected.all_keys())

    def compare(whole: list[Key]) -> None:
        strays.keys += (key for key in whole if key not in unseen)
        strays.keys += filter(None, [part.only(whole).first_difference(expected.only(whole))])
        unseen.difference_update(whole)

    with LogFile.open(staged) as log, second_core.alone():  # a new helper would be as large as this process
        for batch in Scanner(log).batches():
            part.apply(batch, strays)
            compare((read := list(part.all_keys()))[:-1])
            part = part.only(read[-1:])
    compare(list(part.all_keys()))
    if differs := min([*strays.keys, *unseen], default=None):
        raise WriteError(f"{staged} does not read back as written, at ad {differs.decode()}", code="proof-failed")


def require_unchanged(path: Path, log: LogFile) -> None:
    now = path.stat() if path.exists() else None
    if not now or not os.path.samestat(now, log.status) or (now.st_size, now.st_mtime) != (log.size, log.modified):
        raise RefusedError(f"another process changed {path} meanwhile", code="log-changed")


def dated(word: str) -> str:
    return f"{word}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
