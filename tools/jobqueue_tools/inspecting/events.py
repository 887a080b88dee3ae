"""``log`` and ``watch``."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from datetime import tzinfo
from pathlib import Path

from jobqueue.errors import NoSuchJobError
from jobqueue.spool.layout import Spool
from jobqueue_replay.events.event import Event
from jobqueue_replay.events.reader import events_of
from jobqueue_replay.sources.source import Source
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_tools.inspecting.indexing import caught_up

Warn = Callable[[list[str]], None]


def events_between(
    source: Source, job: str | None, since: float | None, until: float | None, zone: tzinfo | None, warn: Warn
) -> Iterator[Event]:
    """A gap is told whenever it was."""
    warnings, is_known = list[str](), False
    for event in events_of(source, zone, job, warnings):
        if event.job is None:
            yield event
            continue
        is_known, when = True, event.time or 0
        if (since is None or when >= since) and (until is None or when <= until):
            yield event
    warn(warnings)
    if job and not is_known:
        raise NoSuchJobError(f"{job} is nowhere in the history of {source.name}")


def watch(
    spool: Spool, cursor: Path | None, index: Path | None, zone: tzinfo | None, warn: Warn
) -> Generator[Event | None, None, None]:
    """Events, and None whenever it has caught up, by which time the index has too."""
    from jobqueue_replay.events.cursor import follow

    indexed, latest = None, None
    with closing(follow(spool, cursor, zone)) as news:
        for item in news:
            if isinstance(item, Event):
                latest = item.position
                yield item
                continue
            # A compaction makes no event, so the file's time tells of that.
            if index and (written := (spool.log.stat().st_ctime_ns, latest)) != indexed:
                with SpoolSource(spool) as source, caught_up(source, index, zone) as (_, update):
                    warn(update.warnings)
                indexed = written
            yield None
