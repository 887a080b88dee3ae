"""``snapshot``: a spool in one file."""

from collections.abc import Iterable
from datetime import tzinfo
from os import PathLike
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import InvalidValueError, RefusedError
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay.archive.absent import not_among, still_needed
from jobqueue_replay.archive.encrypted_stream import encrypted
from jobqueue_replay.archive.encryption import chosen_key, using_key
from jobqueue_replay.archive.files import credential_folders, paths_to_include
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import ABSENT, Missing
from jobqueue_replay.archive.snapshot import packed
from jobqueue_replay.sources.opening import is_snapshot, open_source
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_replay.times import When, as_target


class SnapshotReport(BaseModel):
    dry_run: bool
    position: dict[str, int]
    reached: dict[str, object] | None
    jobs: int
    files: int
    file_bytes: int
    missing: list[Missing]
    warnings: list[str]


def snapshot(
    source: StrPath,
    file: StrPath | IO[bytes],
    *,
    at: When | None = None,
    files: bool = True,
    include: Iterable[StrPath] = (),
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
    dry_run: bool = False,
) -> SnapshotReport:
    """Safe beside a live schedd. An earlier snapshot under the same name is replaced once the new one is whole."""
    path = Path(file) if isinstance(file, str | PathLike) else None
    if path and path.exists() and not (is_snapshot(path) or (path.is_file() and not path.stat().st_size)):
        raise RefusedError(f"{path} exists and is no snapshot, so it is not overwritten", code="destination-not-empty")
    target, included = as_target(at), paths_to_include(include)
    with using_key(key_file), open_source(source, log) as opened:
        if included and not (files and isinstance(opened, SpoolSource)):
            raise InvalidValueError(f"{argument('include')} goes only with a spool and its files")
        if files and opened.live_spool:
            included = paths_to_include([*included, *credential_folders(opened.live_spool)])
        request = ImageRequest(target, log_timezone, with_files=files, leave_out=path, included=included)
        key, image = chosen_key(), opened.read_image(request)
        pieces = encrypted(packed(image), key) if key else packed(image)
        if isinstance(file, str | PathLike) and not dry_run:
            with write_errors(file):
                disk.publish(Path(file), pieces, disk.Access())
        elif not isinstance(file, str | PathLike) and not dry_run:
            file.writelines(pieces)
        absent = _absent(opened.live_spool, image) if opened.live_spool and files and at is None else []
    listed = [entry for entry in image.manifest.entries if entry.kind == "file"]
    return SnapshotReport(
        dry_run=dry_run,
        position=image.manifest.position.to_json(),
        reached=image.reached.to_json() if image.reached else None,
        jobs=image.manifest.jobs,
        files=len(listed),
        file_bytes=sum(entry.size for entry in listed),
        missing=image.missing + absent,
        warnings=image.warnings,
    )


def _absent(spool: Spool, image: SpoolImage) -> list[Missing]:
    def queue_now() -> State:
        with spool.open_log() as log:
            return replay(log).state

    found = {entry.path for entry in image.manifest.entries}
    if spool.copy_warning or not (absent := not_among(spooled_paths(image.state), found, image.missing)):
        return []
    return [Missing.at(place, ABSENT) for place in still_needed(spool, absent, queue_now)]
