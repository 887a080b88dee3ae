"""Jobs that vanish between two chains, as when a schedd compacts what it could read of a damaged log."""

from contextlib import suppress

from jobqueue.errors import UnreadableError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.spool import layout
from jobqueue.spool.history_file import departures_in
from jobqueue.text import counted, some_of
from jobqueue_replay.backup.chain import Chain
from jobqueue_replay.backup.repository import Repository


def loss_between(repository: Repository, older: Chain, had: set[Key], newer: Chain, has: set[Key]) -> str | None:
    """``had`` are the unfinished jobs that one chain ends with, and ``has`` the jobs that the next starts with."""
    vanished = had - has
    if vanished and (older.closed_at is None or newer.generation != older.generation + 1):
        # Some of the log was never seen, and jobs may have left there in the usual way.
        departed, is_complete = _departed(repository, newer)
        vanished -= departed
        if not is_complete and 2 * len(vanished) <= len(had):
            return None
    if not vanished:
        return None
    return (
        f"generation {older.generation} ends with {counted(len(vanished), 'job')} that generation {newer.generation} "
        f"lacks, and no record says where they went: {some_of(keys.ids(vanished), 4)}"
    )


def _departed(repository: Repository, chain: Chain) -> tuple[set[Key], bool]:
    """The jobs in the spool's history files, and whether those have never been rotated."""
    departed, names = set[Key](), []
    with suppress(UnreadableError):
        stored = repository.files_at(Position(repository.marker.birth, chain.generation, chain.end))[1]
        names = list(filter(layout.is_history, stored))
        for name in names:
            lines = b"".join(repository.content(stored[name])).splitlines()
            departed.update(gone.key for gone in departures_in(lines))
    return departed, len(names) <= 1
