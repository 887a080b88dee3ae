"""Jobs that vanish between two chains, as when a schedd compacts what it could read of a damaged log."""

from contextlib import suppress

from jobqueue.errors import UnreadableError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.spool import layout
from jobqueue.spool.history_file import departures_in
from jobqueue.text import counted, some_of
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.contents import Contents
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.saved_files import files_at


def loss_between(repository: Repository, older: Chain, had: set[Key], newer: Chain, has: set[Key]) -> str | None:
    """``had`` are the jobs that should outlast one chain, and ``has`` the jobs that the next starts with."""
    vanished = had - has
    if vanished and (not older.is_closed or newer.generation != older.generation + 1):
        # Some of the log was never seen, and jobs may have left there in the usual way.
        departed, history_files = _departed(repository, newer)
        gave = {cluster for record in repository.transfers() for cluster in record.clusters}
        vanished = {key for key in vanished - departed if keys.cluster_number(key) not in gave}
        # Only a history that has been saved since, and has never been rotated, would have them all.
        if history_files is None or (history_files != 1 and 2 * len(vanished) <= len(had)):
            return None
    if not vanished:
        return None
    return (
        f"{older} ends with {counted(len(vanished), 'job')} that {newer} "
        f"lacks, and no record says where they went: {some_of(keys.ids(vanished), 4)}"
    )


def _departed(repository: Repository, chain: Chain) -> tuple[set[Key], int | None]:
    """The jobs in the spool's history files, and the number of those. It is None until they have been saved."""
    departed, files = set[Key](), []
    with suppress(UnreadableError):
        later = [
            one for one in repository.chains() if one.timeline == chain.timeline and one.generation >= chain.generation
        ]
        saved = files_at(later, (chain.generation, chain.end))
        if not saved.last:
            return departed, None
        current = saved.origin.history_entry() if saved.origin else layout.HISTORY_NAME
        contents = Contents(repository, [entry for entry in saved.entries() if layout.is_history(entry.path, current)])
        for entry in (files := contents.files):
            departed.update(gone.key for gone in departures_in(b"".join(contents.of(entry)).splitlines()))
    return departed, len(files)
