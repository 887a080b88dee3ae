"""What every source of a queue can be asked. ``opening.open_source`` picks the implementation."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Self

from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.model.replay import ReplayResult, replay
from jobqueue.repository_links import Link
from jobqueue.spool import layout
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Settings
from jobqueue_replay.sources.generations import Generations
from jobqueue_replay.sources.time_travel import position_at
from jobqueue_replay.times import ReachedPosition, ReplayTarget

if TYPE_CHECKING:  # these need pydantic, which takes a third as long to import as an answer from the index takes
    from jobqueue_replay.archive.image import FileSet, SpoolImage
    from jobqueue_replay.archive.manifest import Entry


@dataclass(frozen=True)
class ImageRequest:
    at: ReplayTarget | None = None
    zone: tzinfo | None = None
    with_files: bool = True
    skip_bad_files: bool = False
    leave_out: Path | None = None  # a file that is being written, and may lie inside the spool
    queue: ReplayResult | None = None  # at the log's end, if the caller has read it already
    included: Sequence[str] = ()  # more paths to take from a spool's host


class Source(Generations):
    is_dump = False  # then its log is made up, and positions in it mean nothing
    has_only_runs = False  # as an epoch file has, in which no job has finished

    def __init__(self, name: str, declared: Mapping[str, str] | None = None) -> None:
        self.name, self._declared = name, declared or {}
        self._open_files = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()

    @property
    def live_spool(self) -> Spool | None:
        """The spool, if a schedd would start from this log. None for any record of the past."""
        return None

    @property
    def file(self) -> Path | None:
        """The snapshot or old log that this is."""
        return None

    def repositories(self) -> list[Link]:
        """Those that are known to back this queue up."""
        return []

    @property
    def settings(self) -> Settings:
        """The schedd's settings, as the source recorded them and as the user has declared them."""
        return Settings(self._recorded_knobs()).updated(self._declared)

    @abstractmethod
    def _recorded_knobs(self) -> Mapping[str, str]: ...

    def command_words(self) -> list[str]:
        """How to name this source in a command that is suggested to the user."""
        return [self.name]

    def schedd_name(self) -> str | None:
        return self.settings.text("SCHEDD_NAME")

    def host(self) -> str | None:
        """The access point, as far as the source tells."""
        return None

    def clock(self) -> float | None:
        """The time up to which a running job's run counts, if that is not now."""
        return None

    def warnings(self, count_jobs: Callable[[], int]) -> list[str]:
        """What speaks against this being the whole queue, or the right one."""
        return []

    def lag(self) -> tuple[float, float]:
        """How many seconds this is behind the queue, and how many of those are usual."""
        return 0, 0

    def go_on_from(self, earlier: "Source") -> None:
        """Take over what an earlier opening of this source has fetched, before that is closed."""

    def history_mark(self) -> object:
        """It changes when the history files may have."""
        return None

    def position_in_queue(self, position: Position) -> Position:
        """Where in the queue's own log a position in this source's log lies."""
        return position

    def replay(
        self, at: ReplayTarget | None = None, zone: tzinfo | None = None
    ) -> tuple[ReplayResult, ReachedPosition | None]:
        """The queue at its end, or at an earlier moment together with the commit that was reached."""
        if at is None:
            result = replay(self.current)
            result.warnings += self.warnings(lambda: len(result.state.job_keys()))
            return result, None
        reached = position_at(self, at, zone)
        result = replay(self.generation(reached.position.generation).log, reached.position.offset)
        result.warnings += reached.warnings
        return result, replace(reached, position=result.position)

    @abstractmethod
    def read_image(self, request: ImageRequest) -> "SpoolImage":
        """The queue with its files, to be written elsewhere."""

    def open_history(self, knob: str) -> "list[LogFile]":
        """The files of ``HISTORY`` or ``JOB_EPOCH_HISTORY``, oldest first. The caller closes them."""
        image = self.read_image(ImageRequest())
        return self._history_among(image.contents, image.manifest.origin.history_entry(knob))

    def _history_among(self, contents: "Iterable[tuple[Entry, Iterator[bytes]]]", current: str) -> "list[LogFile]":
        found = {
            entry.path: LogFile.unpack(content, f"{self.name} ({entry.path})", modified=0).decompressed()
            for entry, content in contents
            if layout.is_history(entry.path, current)
        }
        return [found[path] for path in sorted(found, key=lambda path: (path == current, path))]

    @abstractmethod
    def list_files(self, queue: ReplayResult) -> "list[Entry]":
        """List at least the sandboxes and files of that queue's jobs."""

    @abstractmethod
    def last_files_of(self, owners: set[Key]) -> "FileSet":
        """The last that this source has of the sandboxes and files of some jobs and clusters."""
