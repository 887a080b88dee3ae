"""Building an index, and keeping it level. SQLite is imported only when one is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING

from jobqueue_replay.sources.source import Source

if TYPE_CHECKING:
    from jobqueue_replay.index.database import Index, Update


def build_index(
    source: Source, path: Path, zone: tzinfo | None, *, rebuild: bool, dry_run: bool
) -> tuple["Update", int]:
    """Also gives the number of jobs that the index then holds."""
    from jobqueue_replay.index.database import opened

    with opened(path, dry_run=dry_run) as index:
        index.take_finished(source, update := index.catch_up(source, zone, rebuild=rebuild))
        return update, index.job_count()


@contextmanager
def caught_up(source: Source, path: Path, zone: tzinfo | None) -> Iterator[tuple["Index", "Update"]]:
    """An index that can stand in for the source: it has the same position and warnings."""
    from jobqueue_replay.index.database import opened

    with opened(path) as index:
        update = index.catch_up(source, zone)
        if source.live_spool:  # a copy's history would have to be fetched whole
            index.take_finished(source, update)
        update.warnings += source.warnings(index.job_count)
        update.position = source.position_in_queue(update.position)
        yield index, update
