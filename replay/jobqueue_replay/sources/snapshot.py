"""A snapshot, in a file or on a stream. It holds one moment of a queue."""

from collections.abc import Mapping
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import IO

from jobqueue.errors import UnreadableError
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.model.replay import ReplayResult, replay
from jobqueue.repository_links import Link
from jobqueue.spool.settings import Settings
from jobqueue_replay.archive import snapshot
from jobqueue_replay.archive.encrypted_stream import as_plain
from jobqueue_replay.archive.encryption import chosen_key
from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.archive.manifest import Entry, Manifest
from jobqueue_replay.sources.generations import Generation
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_replay.times import LogOffset, ReachedPosition, ReplayTarget


class SnapshotSource(Source):
    """A pipe can be read once, so it gives either its image or its log."""

    def __init__(self, where: Path | IO[bytes], name: str, declared: Mapping[str, str] | None = None) -> None:
        super().__init__(name, declared)
        self._where, self._key = where, chosen_key()
        self._start = where.tell() if not isinstance(where, Path) and where.seekable() else None

    @property
    def newest(self) -> int:
        return self._verified[1].log.generation

    @property
    def file(self) -> Path | None:
        return self._where if isinstance(self._where, Path) else None

    def repositories(self) -> list[Link]:
        return list(map(Link, self._verified[0].origin.repositories))

    def numbers(self) -> list[int]:
        return [self.newest]

    def generation(self, number: int) -> Generation:
        if number != self.newest:
            raise UnreadableError(f"{self.name} does not have generation {number}", code="history-gap")
        return self._verified[1]

    def _recorded_knobs(self) -> Mapping[str, str]:
        return self._verified[0].origin.settings

    def position_in_queue(self, position: Position) -> Position:
        return self._verified[0].position

    def replay(
        self, at: ReplayTarget | None = None, zone: tzinfo | None = None
    ) -> tuple[ReplayResult, ReachedPosition | None]:
        reached = self._reached(self._verified[0], at)
        result = replay(self.current)
        result.position = reached.position
        return result, None if at is None else reached

    def read_image(self, request: ImageRequest) -> SpoolImage:
        image = snapshot.unpacked(self._stream(), self.name)
        self._reached(image.manifest, request.at)
        image.manifest.origin.settings = dict(Settings(image.manifest.origin.settings).updated(self._declared).knobs)
        if not request.with_files:
            for _ in image.contents:  # which proves the queue whole
                pass
            image.manifest.entries, image.missing = [], []
        return image

    def list_files(self, queue: ReplayResult) -> list[Entry]:
        return self._verified[0].entries

    def last_files_of(self, owners: set[Key]) -> FileSet:
        image = self.read_image(ImageRequest())
        return FileSet(image.manifest.origin, image.manifest.entries, image.contents, image.missing).of(owners)

    @cached_property
    def _verified(self) -> tuple[Manifest, Generation]:
        manifest, log = snapshot.verified_log(self._stream(), self.name)
        return manifest, Generation(self._open_files.enter_context(log))

    def _stream(self) -> IO[bytes]:
        where = self._where
        if self._start is not None and not isinstance(where, Path):
            where.seek(self._start)
        stream = self._open_files.enter_context(where.open("rb")) if isinstance(where, Path) else where
        return as_plain(stream, self.name, self._key)

    def _reached(self, manifest: Manifest, at: ReplayTarget | None) -> ReachedPosition:
        reached = ReachedPosition(manifest.position, manifest.time)
        if isinstance(at, LogOffset):
            at.require_queue(manifest.position, self.name)
        if at is not None and not manifest.holds(at):
            raise UnreadableError(f"the snapshot {self.name} holds only {reached}", code="before-history")
        return reached
