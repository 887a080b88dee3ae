"""Making an image from a source that has history: a spool or a repository."""

import time
from collections.abc import Iterable
from contextlib import suppress

from jobqueue.errors import RefusedError, UnreadableError
from jobqueue.model import cluster_counter
from jobqueue.model.replay import ReplayResult
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.liveness import log_holder
from jobqueue.text import counted, some_of
from jobqueue_replay.archive import later_changes
from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.archive.manifest import AnyEntry, Entry, Manifest
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_replay.times import ReachedPosition


def whole_queue(source: Source, request: ImageRequest) -> tuple[ReplayResult, ReachedPosition | None]:
    queue, reached = (request.queue, None) if request.queue else source.replay(request.at, request.zone)
    # A schedd appends some records outside any transaction, and may be in the middle of one.
    if queue.cut_short and not (source.live_spool and log_holder(source.live_spool)):
        message = f"{source.name} is probably a copy cut short. Copy it again, or run `jobqueue repair` first"
        raise RefusedError(message, code="needs-repair")
    return queue, reached


def of_queue(entries: Iterable[AnyEntry], state: State) -> list[AnyEntry]:
    """Leave out the files of jobs that are not in this state. A new job with the same id must not find them."""
    return [entry for entry in entries if not (job := layout.owner_of(entry.path)) or job in state]


def assemble(
    source: Source, request: ImageRequest, queue: ReplayResult, reached: ReachedPosition | None, files: FileSet
) -> SpoolImage:
    if request.with_files:
        queue.warnings += _absent_files(queue.state, {entry.path for entry in files.entries})
    if isinstance(request.at, float):
        moment = request.at
    else:
        moment = time.time() if request.at is None and source.live_spool else queue.modified
    manifest = Manifest(
        position=queue.position,
        time=moment,
        jobs=len(queue.state.job_keys()),
        origin=files.origin.model_copy(update={"settings": dict(source.settings.knobs)}),
        last_generation=source.newest,
        next_cluster=cluster_counter.next_unused(queue.state, source.settings.numbering),
        entries=[
            entry if type(entry) is Entry else Entry.model_validate(entry.model_dump()) for entry in files.entries
        ],
    )
    with suppress(UnreadableError, OSError):
        later_changes.learn_from_history(manifest, queue.state, source.open_history("HISTORY"))
    return SpoolImage(manifest, queue.state, files.contents, files.missing, reached, queue.warnings)


def date_by_its_jobs(image: SpoolImage) -> None:
    """A log whose schedd was not seen may be a copy, made at any time since the last that its jobs show."""
    columns = JobTable(image.state).integers("EnteredCurrentStatus", "LastJobLeaseRenewal")
    earlier = (when for column in columns for when in column if when and 0 < when <= image.manifest.time)
    image.manifest.time = max(earlier, default=image.manifest.time)


def learn_later_changes(image: SpoolImage, source: Source, later_lines: Iterable[bytes]) -> None:
    """Note in an image of the past what the rest of a source's history knows."""
    image.manifest.last_generation = max(image.manifest.last_generation, source.newest)
    later_changes.learn_from_lines(image.manifest, image.state, later_lines)
    logs = (source.generation(number).log for number in reversed(source.numbers()))
    later_changes.learn_from_last_log(image.manifest, image.state, next(log for log in logs if log.size))


def _absent_files(state: State, present: set[str]) -> list[str]:
    absent = [path for place, path in spooled_paths(state).items() if place not in present]
    if not absent:
        return []
    return [
        f"jobs need {counted(len(absent), 'path')} not in the spool, and so not in this copy. They are gone, "
        "perhaps with jobs that left meanwhile, or an ALTERNATE_JOB_SPOOL that is not known here keeps them elsewhere: "
        + some_of(absent)
    ]
