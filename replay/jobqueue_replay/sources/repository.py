"""A backup repository. Each of its chains is a generation."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise

from jobqueue.arguments import argument
from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.log.keys import Key
from jobqueue.log.scanner import base_end
from jobqueue.model.replay import ReplayResult, replay
from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.archive.later_changes import unfinished
from jobqueue_replay.archive.manifest import Entry, Origin
from jobqueue_replay.backup.chain import FOLLOWED, Chain
from jobqueue_replay.backup.losses import loss_between
from jobqueue_replay.backup.repository import Repository, Stored, with_parents
from jobqueue_replay.sources import imaging
from jobqueue_replay.sources.generations import Generation
from jobqueue_replay.sources.source import ImageRequest, Source


class RepositorySource(Source):
    def __init__(self, location: str, declared: Mapping[str, str]) -> None:
        super().__init__(location, declared)
        self._repository = Repository.open(location)
        self._chains = {chain.generation: chain for chain in self._repository.chains()}
        if not self._chains:
            raise UnreadableError(f"{location} holds no backup yet", code="empty-repository")
        self._opened: dict[int, Generation] = {}

    @property
    def newest(self) -> int:
        return max(self._chains)

    def numbers(self) -> list[int]:
        return list(self._chains)

    def generation(self, number: int) -> Generation:
        if number not in self._chains:
            raise UnreadableError(f"{self.name} no longer has generation {number}", code="history-gap")
        if number not in self._opened:
            self._opened[number] = generation_of(self._chains[number])
            self._open_files.enter_context(self._opened[number].log)
        return self._opened[number]

    def _recorded_knobs(self) -> Mapping[str, str]:
        return self._repository.latest_origin(list(self._chains.values())).settings

    def read_image(self, request: ImageRequest) -> SpoolImage:
        queue, reached = imaging.whole_queue(self, request)
        origin, entries = self._repository.marker.origin, []
        if request.with_files:
            origin, stored = self._repository.files_at(queue.position)
            entries = imaging.of_queue(stored.values(), queue.state)
        if request.skip_bad_files:
            entries = self._readable(entries, queue.warnings)
        if request.at is None:
            queue.warnings += self._loss_before_newest()
        image = imaging.assemble(self, request, queue, reached, self._file_set(origin, entries))
        if request.at is not None:
            imaging.learn_later_changes(image, self, self._repository.readable_since(queue.position))
        return image

    def list_files(self, queue: ReplayResult) -> list[Entry]:
        return list(self._repository.files_at(queue.position)[1].values())

    def last_files_of(self, owners: set[Key]) -> FileSet:
        stored = with_parents(self._repository.last_files_of(owners))
        return self._file_set(self._repository.marker.origin, list(stored.values()))

    def _file_set(self, origin: Origin, entries: list[Stored]) -> FileSet:
        contents = ((entry, self._repository.content(entry)) for entry in entries if entry.kind == "file")
        return FileSet(origin, list(entries), contents)

    def _readable(self, entries: list[Stored], warnings: list[str]) -> list[Stored]:
        readable = []
        for entry in entries:
            try:
                deque(self._repository.content(entry), maxlen=0)
                readable.append(entry)
            except UnreadableError:
                warnings.append(f"{entry.path} is left out: its backup is missing or altered")
        return readable

    def _loss_before_newest(self) -> list[str]:
        """The newest generation may be what a schedd made of a damaged log."""
        with suppress(JobQueueError):
            for older, newer in pairwise(list(self._chains.values())[-2:]):
                previous = replay(self.generation(older.generation).whole())
                start = set(replay(self.current, base_end(self.current)).state.job_keys())
                if loss := loss_between(self._repository, older, unfinished(previous.state), newer, start):
                    at = argument("at", str(previous.position))
                    return [f"{loss}. To get them back, restore with {at}, or use undelete"]
        return []


def generation_of(chain: Chain) -> Generation:
    """The caller closes its log."""
    log, fault = chain.open()
    return Generation(
        log,
        observed_times=[(part.start, part.end, part.seen) for part in chain.parts if part.kind == FOLLOWED],
        open_since=log.modified if chain.closed_at is None else None,
        began_by=chain.parts[0].seen if chain.parts else 0,
        fault=fault,
    )
