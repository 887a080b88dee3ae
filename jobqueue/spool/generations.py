"""The one way to publish a queue as a new generation of its log."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import WriteError
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.log.scanner import Scanner
from jobqueue.model.state import Observer, State
from jobqueue.spool.layout import Spool


def publish_generation(
    spool: Spool,
    state: State,
    generation: int,
    birth: int,
    *,
    access: disk.Access | None = None,
    proved: bool = True,
    require_free: Callable[[], None] = lambda: None,
    keep_old_as: Path | None = None,
    through: Callable[[Iterator[bytes]], Iterable[bytes]] = iter,
) -> None:
    """A crash leaves the old log or the new one, which by default gets the old one's owner and mode.

    If ``proved``, it is read back first. ``require_free`` is the last word before the rename, and may refuse.
    """
    log = spool.log.resolve()

    def before_rename(staged: Path) -> None:
        if proved:
            _prove(staged, state)
        require_free()
        if keep_old_as:
            _keep(spool, log, keep_old_as)

    if not access:
        access = (
            disk.Access.of(log.stat()) if log.exists() and log.stat().st_size else disk.Access.inside(spool.directory)
        )
    disk.publish(log, through(state.compacted(generation, birth)), access, before_rename=before_rename)


def _keep(spool: Spool, log: Path, name: Path) -> None:
    if name.exists() and name.samefile(log):  # an earlier attempt got this far
        return
    if os.path.lexists(name):
        disk.rename(name, spool.unused_beside_log(f"displaced-{name.suffix[1:]}"))
    disk.link(log, name)
    disk.sync_directory(name.parent)


class _Strays(Observer):
    """A compacted log has each ad once, in one piece."""

    def __init__(self) -> None:
        self.keys: list[Key] = []

    def destroying(self, key: Key) -> None:
        self.keys.append(key)

    def changed_while_missing(self, key: Key, changes: Records) -> None:
        self.keys.append(key)


def _prove(staged: Path, expected: State) -> None:
    """Replay a compacted log, and compare it ad by ad with what was meant. It holds only a few ads at a time."""
    part, strays, unseen = State(), _Strays(), set(expected.all_keys())

    def compare(whole: list[Key]) -> None:
        strays.keys += (key for key in whole if key not in unseen)
        strays.keys += filter(None, [part.only(whole).first_difference(expected.only(whole))])
        unseen.difference_update(whole)

    with LogFile.open(staged) as log:
        for batch in Scanner(log).batches():
            part.apply(batch, strays)
            compare((read := list(part.all_keys()))[:-1])
            part = part.only(read[-1:])
    compare(list(part.all_keys()))
    if differs := min([*strays.keys, *unseen], default=None):
        raise WriteError(f"{staged} does not read back as written, at ad {differs.decode()}", code="proof-failed")
