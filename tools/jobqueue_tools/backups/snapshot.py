"""``snapshot``: a spool in one file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import tzinfo
from os import PathLike
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError, UnreadableError
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.image import SpoolImage, read_image
from jobqueue_replay.archive.snapshot import packed, unpacked
from jobqueue_replay.sources.source import Source, is_snapshot
from jobqueue_replay.times import parse_target


class SnapshotReport(BaseModel):
    dry_run: bool
    position: dict[str, int]
    reached: dict[str, object] | None
    jobs: int
    files: int
    file_bytes: int
    warnings: list[str]


def snapshot(
    source: StrPath,
    file: StrPath | IO[bytes],
    *,
    at: str | None = None,
    files: bool = True,
    log: StrPath | None = None,
    log_timezone: tzinfo | None = None,
    dry_run: bool = False,
) -> SnapshotReport:
    """Safe beside a live schedd. An earlier snapshot under the same name is replaced once the new one is whole."""
    path = Path(file) if isinstance(file, str | PathLike) else None
    if path and path.exists() and not (is_snapshot(path) or (path.is_file() and not path.stat().st_size)):
        raise RefusedError(f"{path} exists and is no snapshot, so it is not overwritten", code="destination-not-empty")
    with image_from(source, at, log, log_timezone, with_files=files, leave_out=path) as image:
        if path and not dry_run:
            with write_errors(path):
                disk.publish(path, packed(image), disk.Access())
        elif not dry_run:
            file.writelines(packed(image))  # type: ignore[union-attr]
    listed = [entry for entry in image.manifest.entries if entry.kind == "file"]
    return SnapshotReport(
        dry_run=dry_run,
        position=image.manifest.position.to_json(),
        reached=image.point.to_json() if image.point else None,
        jobs=image.manifest.jobs,
        files=len(listed),
        file_bytes=sum(entry.size for entry in listed),
        warnings=image.warnings,
    )


@contextmanager
def image_from(
    source: StrPath | IO[bytes],
    at: str | None,
    log: StrPath | None,
    zone: tzinfo | None,
    *,
    with_files: bool = True,
    skip_bad_files: bool = False,
    leave_out: Path | None = None,
) -> Iterator[SpoolImage]:
    """From any source, or from a snapshot on a stream."""
    moment = None if at is None else parse_target(at)
    with ExitStack() as held:
        if isinstance(source, str | PathLike) and not is_snapshot(Path(source)):
            opened = held.enter_context(Source.open(source, log))
            yield read_image(
                opened, moment, zone, with_files=with_files, skip_bad_files=skip_bad_files, leave_out=leave_out
            )
            return
        if isinstance(source, str | PathLike):
            image = unpacked(held.enter_context(open(source, "rb")), str(source))
        else:
            image = unpacked(source, "on standard input")
        if moment is not None and not image.manifest.holds(moment):
            message = f"a snapshot holds only one moment, and this one's is position {image.manifest.position}"
            raise UnreadableError(message, code="before-history")
        if not with_files:
            for _ in image.contents:  # which proves the queue whole
                pass
            image.manifest.entries = []
        yield image
