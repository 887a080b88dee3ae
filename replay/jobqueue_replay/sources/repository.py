"""A backup repository. Each chain of its history is a generation."""

import itertools
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from math import inf

from jobqueue.arguments import argument
from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.log.scanner import base_end
from jobqueue.model.replay import ReplayResult, replay
from jobqueue.model.state import State
from jobqueue.repository_links import Link
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.liveness import Activity
from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.archive.later_changes import bring_later_keys, learn_from_last_log, learn_from_lines, staying
from jobqueue_replay.archive.manifest import ABSENT, Entry, Missing, Origin, with_parents
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.chain import Chain, OpenedLog
from jobqueue_replay.repository.contents import Contents
from jobqueue_replay.repository.listing import SavedFiles, Stored
from jobqueue_replay.repository.lock import LOCK_SECONDS
from jobqueue_replay.repository.losses import loss_between
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.saved_files import LostListingError
from jobqueue_replay.repository.storage import RepositoryUnavailableError, absolute_location
from jobqueue_replay.repository.vault import BadPieceError
from jobqueue_replay.sources import imaging
from jobqueue_replay.sources.generations import Generation
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_replay.times import iso

UNFINISHED = "the last backup did not get as far as the files"


class RepositorySource(Source):
    """It keeps only the generation that was last asked for. A log that a caller still holds stays open."""

    def __init__(self, location: str, declared: Mapping[str, str]) -> None:
        super().__init__(location, declared)
        self._repository = Repository.open(location)
        self._chains = self._repository.history()
        self._opened: dict[int, Generation] = {}
        self._open_files.callback(lambda: self._opened.clear())

    @property
    def newest(self) -> int:
        return max(self._chains)

    def repositories(self) -> list[Link]:
        return [Link(absolute_location(self._repository.location))]

    def numbers(self) -> list[int]:
        return list(self._chains)

    def generation(self, number: int) -> Generation:
        if number not in self._chains:
            raise UnreadableError(f"{self.name} no longer has generation {number}", code="history-gap")
        if number not in self._opened:
            self._opened = {kept: one for kept, one in self._opened.items() if kept == self.newest}
            self._opened[number] = generation_of(self._chains[number], list(self._chains.values()))
        return self._opened[number]

    def lag(self) -> tuple[float, float]:
        head = self._repository.current.head
        return max(time.time() - (head.time if head and head.time else self.current.modified), 0), LOCK_SECONDS

    def go_on_from(self, earlier: Source) -> None:
        chain = self._chains[self.newest]
        if isinstance(earlier, RepositorySource) and (had := earlier._opened.get(self.newest)) and not had.fault:
            before = earlier._chains[self.newest]
            if (before.vault.scope, before.folder) == (chain.vault.scope, chain.folder) and had.log.size <= chain.end:
                opened = OpenedLog(had.log, had.began_by or 0, had.observed_times, None)
                self._opened[self.newest] = generation_of(chain, list(self._chains.values()), opened)

    def history_mark(self) -> object:
        return self.newest, self._chains[self.newest].stock.listings.end

    def _recorded_knobs(self) -> Mapping[str, str]:
        return self._repository.current.owner.origin.settings

    def warnings(self, count_jobs: object) -> list[str]:
        current, last = self._repository.current, self._repository.timelines[-1]
        if current is not last:
            return [
                f"timeline {last.number}, of {last.owner.writer}, has no backup yet. This is timeline {current.number}"
            ]
        return (
            [] if last.has_caught_up else ["the first backup has not caught up with the log, so this is an older queue"]
        )

    def read_image(self, request: ImageRequest) -> SpoolImage:
        queue, reached = imaging.whole_queue(self, request)
        saved, entries, missing = SavedFiles(), [], list[Missing]()
        if request.with_files:
            saved = self._files_at(queue.position, request)
            entries, end = self._entries_for(queue, saved), (queue.position.generation, queue.position.offset)
            missing = [*(saved.last.missing if saved.last else ())]
            missing += saved_files.out_of_date(self._chains, saved, end, lambda number: self.generation(number).log)
            queue.warnings += self._age_of_files(queue.position, saved, is_latest=request.at is None)
        if request.at is None:
            queue.warnings += self._loss_before_newest()
        files = self._file_set(saved, entries, missing, skip_bad_files=request.skip_bad_files)
        if request.with_files and request.at is None:
            files = _with_more_history(files, self._unsaved_history(saved))
        image = imaging.assemble(self, request, queue, reached, files)
        if request.at is not None:
            self.tell_later_changes(image, with_files=request.with_files)
        elif (head := self._repository.current.head) and head.schedd is Activity.UNKNOWN:
            imaging.date_by_its_jobs(image)
        self._learn_from_other_timelines(image)
        origin, location = image.manifest.origin, absolute_location(self._repository.location)
        origin.repositories, image.end = list(dict.fromkeys([location, *origin.repositories])), self.end
        return image

    def _learn_from_other_timelines(self, image: SpoolImage) -> None:
        """A later one knows what became of the queue. One that was shut out has at least used up ids."""
        manifest, current, timelines = image.manifest, self._repository.current, self._repository.all_timelines
        faults: list[object] = ["its records are lost"] if timelines[-1].is_superseded else []
        for timeline in timelines:
            is_later = timeline.number > current.number
            if timeline.chains and (is_later or (current.owner.superseding and timeline.number < current.number)):
                manifest.last_generation = max(manifest.last_generation, *timeline.chains)
                chain = timeline.newest
                learn_from_lines(manifest, image.state if is_later else State(), chain.stock.log.lines(0, chain.end))
                if is_later:
                    faults += filter(None, [_learn_from_end_of(chain, image)])
        for fault in faults:
            image.warnings.append(f"a later timeline cannot tell all that became of these jobs: {fault}")
        head = timelines[-1].head
        manifest.stopped = bool(head and head.is_final and not head.trouble and not faults)

    def tell_later_changes(self, image: SpoolImage, *, with_files: bool = True) -> None:
        """Note what this repository knows in an older image of its queue."""
        imaging.learn_later_changes(image, self, self._readable_since(image.manifest.position))
        if with_files:
            with suppress(UnreadableError):
                bring_later_keys(image, self.open_history("HISTORY"))

    @property
    def end(self) -> tuple[int, int]:
        return self.newest, self._chains[self.newest].end

    def open_history(self, knob: str) -> list[LogFile]:
        """It needs no log."""
        saved = saved_files.files_at(list(self._chains.values()), None)
        files = self._history_files(saved, knob)
        files = _with_more_history(files, self._unsaved_history(saved)) if knob == "HISTORY" else files
        return self._history_among(files.contents, files.origin.history_entry(knob))

    def _history_files(self, saved: SavedFiles, knob: str) -> FileSet:
        current = self._origin_of(saved).history_entry(knob)
        return self._file_set(saved, [entry for entry in saved.entries() if layout.is_history(entry.path, current)], [])

    def _unsaved_history(self, saved: SavedFiles) -> bytes:
        def read() -> Iterator[bytes]:
            return (b"".join(content) for _, content in self._history_files(saved, "HISTORY").contents)

        with suppress(UnreadableError):  # whoever reads the files themselves reports that
            return saved_files.unsaved_history(self._chains, saved, read)
        return b""

    def list_files(self, queue: ReplayResult) -> list[Entry]:
        position = (queue.position.generation, queue.position.offset)
        return list(saved_files.files_at(list(self._chains.values()), position).entries())

    def last_files_of(self, owners: set[Key]) -> FileSet:
        saved = saved_files.last_files_of(list(self._chains.values()), owners)
        return self._file_set(saved, list(saved.entries()), saved.last.missing if saved.last else [])

    def _origin_of(self, saved: SavedFiles) -> Origin:
        return saved.origin or self._repository.current.owner.origin

    def _files_at(self, position: Position, request: ImageRequest) -> SavedFiles:
        wanted = None if request.at is None else (position.generation, position.offset)
        try:
            until = request.at if isinstance(request.at, float) else inf
            return saved_files.files_at(list(self._chains.values()), wanted, until)
        except LostListingError as error:
            way_out = ""
            if error.last_sound:
                at = argument("at", "{}:{}".format(*error.last_sound))
                way_out = f"The latest point that can be restored with its files is {at}; "
            raise _refusal(str(error), way_out) from None

    def _entries_for(self, queue: ReplayResult, saved: SavedFiles) -> list[Stored]:
        """The files were looked at after the log was, so a sandbox may have gone with its job in between."""
        is_later = saved.position > (queue.position.generation, queue.position.offset)
        needed = spooled_paths(queue.state) if saved.just_deleted and not is_later else {}
        gone = (entry for name, old in saved.just_deleted.items() if is_later or name in needed for entry in old)
        entries = {entry.path: entry for entry in (*self._last_copies(saved), *saved.entries(), *gone)}
        return imaging.of_queue(entries.values(), queue.state)

    def _last_copies(self, saved: SavedFiles) -> list[Stored]:
        """The last copies of needed files that had vanished. They stay in ``missing``, as they may be stale."""
        absent = {one.path for one in (saved.last.missing if saved.last else ()) if one.reason == ABSENT}
        with suppress(UnreadableError):
            if owners := set(filter(None, map(layout.owner_of, absent))):
                earlier = [chain for number, chain in self._chains.items() if number <= saved.generation]
                groups = saved_files.last_files_of(earlier, owners).groups
                return [entry for name in absent for entry in groups.get(name, ())]
        return []

    def _age_of_files(self, position: Position, saved: SavedFiles, *, is_latest: bool) -> list[str]:
        if not saved.last:
            return [f"{UNFINISHED}, and none are saved"]
        when = "as they were at position {}:{} ({})".format(*saved.position, iso(int(saved.last.time)))
        if not is_latest:
            is_exact = saved.position == (position.generation, position.offset)
            return [] if is_exact or not saved.groups else [f"the files are {when}"]
        # Version 1 wrote a listing only for a new chain, or when something had changed.
        due = self._last_unwatched(position, saved.generation) if saved.last.version > 1 else (position.generation, 0)
        return [f"{UNFINISHED}, which are {when}"] if saved.position < due else []

    def _last_unwatched(self, position: Position, since: int) -> tuple[int, int]:
        """A follower knows which commits need no look at the files. After any others, a backup lists them all."""
        for number in (number for number in reversed(self._chains) if since <= number <= position.generation):
            generation = self.generation(number)
            offset = position.offset if number == position.generation else generation.log.size
            for start, end, _ in reversed(generation.observed_times):
                offset = start if end == offset else offset
            if offset:
                return number, offset
        return 0, 0

    def _file_set(
        self, saved: SavedFiles, entries: list[Stored], missing: list[Missing], *, skip_bad_files: bool = False
    ) -> FileSet:
        contents = Contents(self._repository, entries)

        def content_of(entry: Stored) -> Iterator[bytes]:
            try:
                yield from contents.of(entry)
            except BadPieceError as error:
                if not skip_bad_files:
                    way_out = f"{argument('skip_bad_files', True)} restores all but such files; "
                    raise _refusal(f"{error}, and holds a part of {entry.path}", way_out) from None
                missing.append(Missing.at(entry.path, "its backup is missing or altered"))

        listed = list[Entry](with_parents({entry.path: entry for entry in entries}, Stored).values())
        return FileSet(self._origin_of(saved), listed, ((one, content_of(one)) for one in contents.files), missing)

    def _readable_since(self, position: Position) -> Iterator[bytes]:
        """The lines of every sound piece of the log after a position, whatever is missing between them."""
        for chain in (chain for number, chain in self._chains.items() if number >= position.generation):
            yield from chain.stock.log.lines(
                position.offset if chain.generation == position.generation else 0, chain.end
            )

    def _loss_before_newest(self) -> list[str]:
        """The newest generation may be what a schedd made of a damaged log."""
        try:
            for older, newer in pairwise(list(self._chains.values())[-2:]):
                previous = replay(self.generation(older.generation).whole())
                start = set(replay(self.current, base_end(self.current)).state.job_keys())
                if loss := loss_between(self._repository, older, staying(previous.state), newer, start):
                    at = argument("at", str(previous.position))
                    return [f"{loss}. To get them back, restore with {at}, or use undelete"]
        except RepositoryUnavailableError:
            raise
        except JobQueueError as error:
            return [f"it is not known whether jobs vanished just before generation {self.newest}: {error}"]
        return []


def _with_more_history(files: FileSet, records: bytes) -> FileSet:
    if not records:
        return files
    path, listed = files.origin.history_entry(), {entry.path: entry for entry in files.entries}
    condor = files.origin.log
    empty = Entry(path=path, kind="file", modified=time.time(), mode=0o644, owner=condor.owner, group=condor.group)
    grown = (was := listed.get(path, empty)).model_copy(update={"size": was.size + len(records)})

    def contents() -> Iterator[tuple[Entry, Iterator[bytes]]]:
        for entry, content in itertools.chain(files.contents, [(empty, iter(()))] if was is empty else []):
            yield (grown, itertools.chain(content, [records])) if entry.path == path else (entry, content)

    return files._replace(entries=list(with_parents(listed | {path: grown}, Entry).values()), contents=contents())


def _learn_from_end_of(chain: Chain, image: SpoolImage) -> UnreadableError | None:
    """Returns why it cannot be read to its end."""
    opened = chain.open_log()
    with opened.log as log:
        if log.size:
            learn_from_last_log(image.manifest, image.state, log)
    return opened.fault


def generation_of(chain: Chain, history: list[Chain], earlier: OpenedLog | None = None) -> Generation:
    log, first_seen, times, fault = chain.open_log(earlier)
    if fault:
        point = f"{chain.generation}:{log.size}" if log.size else _latest_sound_point(history[: history.index(chain)])
        way_out = f"The latest point that can be restored is {argument('at', point)}"
        fault = UnreadableError(f"{fault}. {way_out if point else 'No earlier point is sound'}", code="bad-archive")
    open_since = None if chain.is_closed else log.modified
    return Generation(log, observed_times=times, open_since=open_since, began_by=first_seen, fault=fault)


def _latest_sound_point(chains: list[Chain]) -> str | None:
    for chain in reversed(chains):
        with chain.open_log().log as log:
            if log.size:
                return f"{chain.generation}:{log.size}"
    return None


def _refusal(fault: str, way_out: str = "") -> UnreadableError:
    message = f"{fault}. {way_out}{argument('files', False)} restores the latest point of the queue alone"
    return UnreadableError(message, code="bad-archive")
