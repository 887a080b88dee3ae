"""A spool directory, or one log with the old generations that lie beside it."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jobqueue.classad import values
from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.model.replay import ReplayResult
from jobqueue.repository_links import Link, links_in
from jobqueue.spool import layout
from jobqueue.spool.alternate import alternate_spools
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import Activity, activity_on
from jobqueue_replay.sources.generations import KEPT_OPEN, Generation
from jobqueue_replay.sources.source import ImageRequest, Source

if TYPE_CHECKING:
    from jobqueue_replay.archive.image import FileSet, SpoolImage
    from jobqueue_replay.archive.manifest import Entry


class SpoolSource(Source):
    """What copies files is imported when it is needed, so that `status` starts quickly."""

    def __init__(self, spool: Spool, name: str | None = None) -> None:
        super().__init__(name or str(spool.log))
        self._spool = spool
        self._current = Generation(self._open_files.enter_context(spool.open_log()))
        self._older: dict[int, Generation | Path] | None = None

    def infer_lost_header(self) -> None:
        """With its first line lost, a log is best taken to follow the newest one beside it."""
        log = self._current.log
        if not log.has_header and not self._spool.is_rotated:
            for path in list(self._spool.generations().values())[-1:]:
                with suppress(UnreadableError), LogFile.open(path) as previous:
                    log.birth, log.generation = previous.birth, previous.generation + 1

    @property
    def newest(self) -> int:
        return self._current.log.generation

    def repositories(self) -> list[Link]:
        return links_in(self._spool.directory)

    def numbers(self) -> list[int]:
        return [*self._older_generations(), self.newest]

    def generation(self, number: int) -> Generation:
        if number == self.newest:
            return self._current
        if number not in self._older_generations():
            raise UnreadableError(f"{self.name} no longer has generation {number}", code="history-gap")
        found = self._older_generations()[number]
        return Generation(LogFile.open(found)) if isinstance(found, Path) else found

    def successors(self, log: LogFile) -> list[Generation]:
        current = LogFile.open(self._spool.log)
        if os.path.samestat(current.status, log.status):
            current.close()
            return []
        return [*map(Generation, self._logs_between(log.generation, current)), Generation(current)]

    @property
    def live_spool(self) -> Spool | None:
        return None if self._spool.is_rotated or self._current.log.unpacked else self._spool

    @property
    def file(self) -> Path | None:
        return None if self.live_spool else self._spool.log

    def command_words(self) -> list[str]:
        is_apart = self._spool.log.parent != self._spool.directory
        return [self.name, "--log", str(self._spool.log)] if is_apart else [self.name]

    def schedd_name(self) -> str | None:
        return values.as_str(self._spool.last_advertised("Name")) or super().schedd_name()

    def host(self) -> str | None:
        machine = values.as_str(self._spool.last_advertised("Machine"))
        return machine or (os.uname().nodename if self.settings.text("SPOOL") else None)

    def open_history(self, knob: str) -> list[LogFile]:
        return self._spool.open_history(knob)

    def history_mark(self) -> object:
        with suppress(OSError, JobQueueError):
            return [
                (found.st_ino, found.st_size, found.st_mtime_ns) for found in map(os.stat, self._spool.history_files())
            ]
        return object()

    def _recorded_knobs(self) -> Mapping[str, str]:
        return self._spool.settings.knobs

    def warnings(self, count_jobs: Callable[[], int]) -> list[str]:
        found: list[str | None] = [*self._spool.notices]
        if not self._spool.is_rotated and self._spool.last_advertised("TotalJobAds"):
            found.append(self._spool.missing_jobs_warning(count_jobs()))
        return list(filter(None, found))

    def read_image(self, request: ImageRequest) -> "SpoolImage":
        from jobqueue_replay.archive.files import SpoolFiles, origin_of
        from jobqueue_replay.archive.image import FileSet
        from jobqueue_replay.sources import imaging

        queue, reached = imaging.whole_queue(self, request)
        alternates = alternate_spools(queue.state, self._spool.settings) if request.with_files else {}
        files = SpoolFiles(self._spool, alternates=alternates, included=request.included, leave_out=request.leave_out)
        entries = []
        if request.with_files:
            entries = files.entries() if request.at is None else imaging.of_queue(files.entries(), queue.state)
            queue.warnings += files.warnings
        contents = filter(None, (files.read(entry) for entry in entries if entry.kind == "file"))
        origin = origin_of(self._spool, self._current.log.status, request.included)
        image = imaging.assemble(self, request, queue, reached, FileSet(origin, entries, contents, files.missing))
        activity = self._activity()
        image.manifest.stopped = activity.is_stopped
        image.end = (self.newest, self.current.size)
        if request.at is None and activity is Activity.UNKNOWN:
            image.manifest.time = queue.modified
            imaging.date_by_its_jobs(image)
        if request.at is not None:
            self._tell_later_changes(image)
        if self._spool.is_rotated:
            self._learn_from_newer_logs(image)
        return image

    def list_files(self, queue: ReplayResult) -> "list[Entry]":
        from jobqueue_replay.archive.files import SpoolFiles

        folders = set(map(layout.folder_of, keys.cluster_numbers(queue.state.cluster_keys())))
        return SpoolFiles(self._spool, alternates=alternate_spools(queue.state, self._spool.settings)).entries(folders)

    def last_files_of(self, owners: set[Key]) -> "FileSet":
        """It needs no replay, so the log may be damaged."""
        from jobqueue_replay.archive.files import SpoolFiles, origin_of
        from jobqueue_replay.archive.image import FileSet

        files = SpoolFiles(self._spool)
        entries = files.entries(set(map(layout.folder_of, keys.cluster_numbers(owners))))
        contents = filter(None, (files.read(entry) for entry in entries if entry.kind == "file"))
        return FileSet(origin_of(self._spool, self._current.log.status), entries, contents, files.missing).of(owners)

    def _activity(self) -> Activity:
        return activity_on(self._spool) if self.live_spool else Activity.UNKNOWN

    def _tell_later_changes(self, image: "SpoolImage") -> None:
        from jobqueue_replay.archive.later_changes import lines_after
        from jobqueue_replay.sources import imaging

        logs = (self.generation(number).log for number in self.numbers())
        later = (block for log in logs for block in lines_after(image.manifest.position, log))
        imaging.learn_later_changes(image, self, later)

    def _learn_from_newer_logs(self, image: "SpoolImage") -> None:
        """An old generation that is named by itself still has its successors beside it."""
        manifest = image.manifest
        for path in (self._spool.current_log, *list(self._spool.generations().values())[-1:]):
            with suppress(JobQueueError), SpoolSource(replace(self._spool, log=path)) as newer:
                newer.infer_lost_header()
                if newer.current.is_of_queue(manifest.position) and newer.newest > manifest.last_generation:
                    newer._tell_later_changes(image)
                    manifest.stopped |= newer._activity().is_stopped
                    image.end = (newer.newest, newer.current.size)

    def _older_generations(self) -> dict[int, Generation | Path]:
        """The oldest are opened at once, before a rotation takes one away."""
        if self._older is None:
            self._older = {}
            for log in self._logs_between(-1, self._current.log):
                if len(self._older) < KEPT_OPEN:
                    self._older[log.generation] = Generation(self._open_files.enter_context(log))
                else:
                    self._older[log.generation] = Path(log.name)
                    log.close()
        return self._older

    def _logs_between(self, after: int, current: LogFile) -> Iterator[LogFile]:
        """Another queue's leftovers are no history of this one."""
        for number, path in self._spool.generations().items():
            if after < number < current.generation:
                try:
                    older = LogFile.open(path)
                except UnreadableError:
                    continue
                if older.generation == number and older.is_of_queue(current.position(0)):
                    yield older
                else:
                    older.close()
