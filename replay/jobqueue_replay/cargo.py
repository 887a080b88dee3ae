"""A queue and its files on their way somewhere: what a snapshot is written from, and a spool is restored from."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

from jobqueue import codes, keys, values
from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.factories import factories
from jobqueue.log.scanner import base_end
from jobqueue.reading import replay
from jobqueue.spool import LOG_NAME, Spool, sandbox_of
from jobqueue.state import State
from jobqueue.table import JobTable
from jobqueue.text import counted, some_of
from jobqueue_replay.backup.upkeep import Health, collapse_between
from jobqueue_replay.files import SpoolFiles, belongs_to, origin_of
from jobqueue_replay.manifest import Entry, Manifest
from jobqueue_replay.moments import Moment
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.source import Source
from jobqueue_replay.travel import Point, reading_at

# Each listed file that is still there, with its bytes. Take all of one before asking for the next.
Contents = Iterator[tuple[Entry, Iterator[bytes]]]

_ISSUED = re.compile(rb"(?m)^103 0\.0 NextClusterNum (\d{1,9})$|^101 0(\d{1,9})\.-1 ")


@dataclass
class Cargo:
    manifest: Manifest
    state: State
    contents: Contents
    point: Point | None = None
    warnings: list[str] = field(default_factory=list)


def load(
    source: Source, at: Moment | None, zone: tzinfo | None, *, with_files: bool = True, leave_out: Path | None = None
) -> Cargo:
    """From a spool, a log or a repository."""
    reading, point = reading_at(source, at, zone)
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
        entries = _of_queue(list(stored.values()), state)
        warnings += _collapse_before(source, state) if at is None else []
        contents = ((entry, source.repository.content(stored[entry.path])) for entry in entries if entry.kind == "file")
    else:
        assert source.spool
        origin = origin_of(source.spool, source.generation(source.newest).log.status)
        if with_files and not _is_spool(source):
            warnings.append(f"{source.spool.directory} has no spool_version, so only the log is taken from it")
        elif with_files:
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
        next_cluster=min(state.next_cluster(), 2**31 - 1),
        entries=[Entry.model_validate(entry.model_dump()) if type(entry) is not Entry else entry for entry in entries],
    )
    if at is not None:
        _add_hindsight(manifest, state, source)
    if source.spool and source.spool.is_rotated:
        for later in (source.spool.log.with_name(LOG_NAME), *list(source.spool.generations().values())[-1:]):
            with suppress(JobQueueError), Source.open(later) as newer:
                if newer.current.birth == manifest.position.birth and newer.newest > manifest.last_generation:
                    _add_hindsight(manifest, state, newer)
    return Cargo(manifest, state, contents, point, warnings)


def sandboxed_jobs(state: State) -> dict[bytes, str]:
    """The jobs that run from a sandbox of their own, and its path in the log."""
    table = JobTable(state, [key for key, ad in state.ads.items() if ad.find(b'.subproc0"') > 0 and keys.is_job(key)])
    paths = zip(table.keys, map(values.as_str, table.raw(b"iwd")[0]), strict=True)
    return {key: path for key, path in paths if path and path.endswith("/" + sandbox_of(*keys.numbers(key)))}


def spooled_paths(state: State) -> dict[str, str]:
    """The sandboxes and factory files that the queue relies on: their places in a spool, and their paths in the log."""
    found = {sandbox_of(*keys.numbers(key)): path for key, path in sandboxed_jobs(state).items()}
    for factory in factories(state):
        for path in (factory.digest, factory.items) if factory.unfinished else ():
            if path:
                found[f"{factory.cluster % 10000}/{path.rpartition('/')[2]}"] = path
    return found


def _collapse_before(source: Source, state: State) -> list[str]:
    """The newest generation may be what a schedd made of a damaged log."""
    for number in source.numbers()[-2:-1]:
        with suppress(JobQueueError):
            previous = replay(source.generation(number).log)
            older = Health(number, jobs_at_end=len(_unfinished(previous.state)))
            if 2 * len(state.job_keys()) < older.jobs_at_end:
                start = replay(source.current, base_end(source.current)).state
                if collapse := collapse_between(older, Health(source.newest, len(start.job_keys()))):
                    return [f"{collapse}. To get them back, restore with --at {previous.position}"]
    return []


def _is_spool(source: Source) -> bool:
    """A log that was copied to a home directory must not bring that along."""
    spool: Spool | None = source.spool
    return spool is not None and (Path(source.name).is_dir() or spool.version_file.exists())


def _of_queue(entries: Iterable[Entry], state: State) -> list[Entry]:
    """Without the files of jobs that are not in this state. A new job with the same id must not find them."""
    return [entry for entry in entries if not (job := belongs_to(entry.path)) or keys.make(*job) in state.ads]


def _absent_files(state: State, present: set[str]) -> list[str]:
    absent = [path for place, path in spooled_paths(state).items() if place not in present]
    if not absent:
        return []
    return [
        f"{counted(len(absent), 'path')} that jobs need are not in the spool, and so not in this copy. They are gone, "
        f"or ALTERNATE_JOB_SPOOL keeps them elsewhere: {some_of(absent)}"
    ]


def _add_hindsight(manifest: Manifest, state: State, source: Source) -> None:
    """Note the ids that were given out later, and the work that was done, as far as the source can tell."""
    manifest.last_generation = max(manifest.last_generation, source.newest)
    if source.repository:
        later: Iterable[bytes] = source.repository.readable_since(manifest.position.generation)
    else:
        log = source.current
        later = log.blocks(0, log.size)
    for block in later:
        issued = (int(counter) if counter else int(cluster) + 1 for counter, cluster in _ISSUED.findall(block))
        manifest.next_cluster = max(manifest.next_cluster, max(issued, default=0))
    logs = (source.generation(number).log for number in reversed(source.numbers()))
    latest = Salvage(next(log for log in logs if log.size)).read()
    left = _unfinished(state) - _unfinished(latest)
    if latest.flaws:  # a job that damage hides is not known to have left
        left &= latest.destroyed | latest.ads.keys()
    manifest.left_since = keys.ids(left | {job.encode() for job in manifest.left_since})
    progress = {factory.cluster: factory.next_proc for factory in factories(latest)}
    manifest.factories_advanced = [
        factory.cluster
        for factory in factories(state)
        if factory.unfinished and progress.get(factory.cluster) != factory.next_proc
    ]


def _unfinished(state: State) -> set[bytes]:
    table = JobTable(state)
    return set(table.kept(status not in codes.FINISHED for status in table.integers(b"jobstatus")[0]).keys)
