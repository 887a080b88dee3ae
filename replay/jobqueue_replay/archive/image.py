"""A queue and its files on their way somewhere: what a snapshot is written from, and a spool is restored from."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import pairwise
from pathlib import Path

from jobqueue.errors import JobQueueError, RefusedError, UnreadableError
from jobqueue.log.scanner import base_end
from jobqueue.model import cluster_counter
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import LOG_NAME
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.files import SpoolFiles, origin_of
from jobqueue_replay.archive.later_changes import learn_from_source, unfinished
from jobqueue_replay.archive.manifest import Entry, Manifest
from jobqueue_replay.backup.losses import loss_between
from jobqueue_replay.backup.repository import Repository, Stored
from jobqueue_replay.sources.source import Source
from jobqueue_replay.sources.time_travel import ReachedPosition, replay_at
from jobqueue_replay.times import ReplayTarget

# Each listed file that is still there, with its bytes. Take all of one before asking for the next.
Contents = Iterator[tuple[Entry, Iterator[bytes]]]


@dataclass
class SpoolImage:
    manifest: Manifest
    state: State
    contents: Contents
    point: ReachedPosition | None = None
    warnings: list[str] = field(default_factory=list)


def read_image(
    source: Source,
    at: ReplayTarget | None,
    zone: tzinfo | None,
    *,
    with_files: bool = True,
    skip_bad_files: bool = False,
    leave_out: Path | None = None,
) -> SpoolImage:
    """From a spool, a log or a repository."""
    reading, point = replay_at(source, at, zone)
    if reading.cut_short:
        message = f"{source.name} is probably a copy cut short. Copy it again, or run `jobqueue repair` first"
        raise RefusedError(message, code="needs-repair")
    state, warnings = reading.state, reading.warnings
    contents: Contents = iter(())
    entries: list[Entry] = []
    if source.repository:
        origin, stored = (
            source.repository.files_at(reading.position) if with_files else (source.repository.marker.origin, {})
        )
        stored = {entry.path: stored[entry.path] for entry in _of_queue(stored.values(), state)}
        stored = _readable(source.repository, stored, warnings) if skip_bad_files else stored
        entries = list(stored.values())
        warnings += _loss_before(source.repository, source) if at is None else []
        contents = ((entry, source.repository.content(stored[entry.path])) for entry in entries if entry.kind == "file")
    else:
        assert source.spool
        origin = origin_of(source.spool, source.generation(source.newest).log.status)
        if with_files:
            files = SpoolFiles(source.spool, leave_out=leave_out)
            entries = _of_queue(files.entries(), state) if at is not None else files.entries()
            contents = filter(None, (files.read(entry) for entry in entries if entry.kind == "file"))
            warnings += files.warnings
    if with_files:
        warnings += _absent_files(state, {entry.path for entry in entries})
    is_now = at is None and not source.is_past
    manifest = Manifest(
        position=reading.position,
        time=at if isinstance(at, float) else time.time() if is_now else reading.modified,
        jobs=len(state.job_keys()),
        origin=origin,
        last_generation=source.newest,
        next_cluster=min(cluster_counter.next_unused(state), cluster_counter.HIGHEST),
        entries=[Entry.model_validate(entry.model_dump()) if type(entry) is not Entry else entry for entry in entries],
    )
    if at is not None:
        learn_from_source(manifest, state, source)
    if source.spool and source.spool.is_rotated:
        for later in (source.spool.log.with_name(LOG_NAME), *list(source.spool.generations().values())[-1:]):
            with suppress(JobQueueError), Source.open(later) as newer:
                if newer.current.birth == manifest.position.birth and newer.newest > manifest.last_generation:
                    learn_from_source(manifest, state, newer)
    return SpoolImage(manifest, state, contents, point, warnings)


def _loss_before(repository: Repository, source: Source) -> list[str]:
    """The newest generation may be what a schedd made of a damaged log."""
    with suppress(JobQueueError):
        for older, newer in pairwise(repository.chains()[-2:]):
            previous = replay(source.generation(older.generation).whole())
            start = {*replay(source.current, base_end(source.current)).state.job_keys()}
            if loss := loss_between(repository, older, unfinished(previous.state), newer, start):
                return [f"{loss}. To get them back, restore with --at {previous.position}, or use undelete"]
    return []


def _readable(repository: Repository, stored: dict[str, Stored], warnings: list[str]) -> dict[str, Stored]:
    readable = {}
    for path, entry in stored.items():
        try:
            deque(repository.content(entry), maxlen=0)
            readable[path] = entry
        except UnreadableError:
            warnings.append(f"{path} is left out: its backup is missing or altered")
    return readable


def _of_queue(entries: Iterable[Entry], state: State) -> list[Entry]:
    """Without the files of jobs that are not in this state. A new job with the same id must not find them."""
    return [entry for entry in entries if not (job := layout.owner_of(entry.path)) or job in state]


def _absent_files(state: State, present: set[str]) -> list[str]:
    absent = [path for place, path in spooled_paths(state).items() if place not in present]
    if not absent:
        return []
    return [
        f"{counted(len(absent), 'path')} that jobs need are not in the spool, and so not in this copy. They are gone, "
        f"or ALTERNATE_JOB_SPOOL keeps them elsewhere: {some_of(absent)}"
    ]
