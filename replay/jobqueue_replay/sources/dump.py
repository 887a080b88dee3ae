"""Job ads as ``condor_q`` has printed them. They are made into a log, so that they answer as any queue does."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from jobqueue.classad import adfile, values
from jobqueue.classad.types import Name, Value
from jobqueue.errors import InvalidValueError, JobQueueError, UnreadableError
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.file_kinds import FileKind, described, kind_of
from jobqueue.log.keys import Key
from jobqueue.memo import Memo
from jobqueue.model.replay import ReplayResult
from jobqueue_replay.sources import finished_files
from jobqueue_replay.sources.generations import Generation
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_replay.times import ReachedPosition, ReplayTarget

if TYPE_CHECKING:
    from jobqueue_replay.archive.manifest import Entry

_Ad = dict[Name, Value]
_NOT_SHARED = ("procid", "jobstatus")


def source_of_ads(path: Path, *, or_finished: bool) -> Source | None:
    """Returns None if it is neither a file of jobs, nor a folder of such."""
    paths = finished_files.files_of_jobs_in(path)
    if path.is_dir() and not paths:
        return None
    with finished_files.joined(paths) if paths else LogFile.open(path) as file:
        if not (kind := kind_of(file)):
            return None
        if kind is FileKind.DUMP:
            if not finished_files.have_left(ads := finished_files.ads_in(file)):
                return DumpSource(file, ads)
            kind = FileKind.HISTORY
        if not or_finished or kind is FileKind.EVENT_LOG:
            raise UnreadableError(f"{file.name} {described(kind, 'queue')}", code="not-a-log")
        return FinishedSource(file, kind)


class DumpSource(Source):
    is_dump = True

    def __init__(self, file: LogFile, listed: list[adfile.UserAd]) -> None:
        super().__init__(file.name)
        try:
            ads = _by_key(listed, self.name)
        except InvalidValueError as error:
            raise UnreadableError(str(error), code="bad-dump") from None
        self._doubts = list(filter(None, [finished_files.doubt_about_its_end(file)] if listed else []))
        times = (values.as_int(ad.get("ServerTime")) for ad in ads.values())
        self._time = max(filter(None, times), default=file.modified)
        self._current = Generation(
            self._open_files.enter_context(LogFile.unpack(_log(ads), self.name, modified=file.modified))
        )

    @property
    def newest(self) -> int:
        return 1

    def numbers(self) -> list[int]:
        return [1]

    def generation(self, number: int) -> Generation:
        return self._current

    def clock(self) -> float | None:
        return self._time

    def warnings(self, count_jobs: Callable[[], int]) -> list[str]:
        return self._doubts

    def replay(
        self, at: ReplayTarget | None = None, zone: tzinfo | None = None
    ) -> tuple[ReplayResult, ReachedPosition | None]:
        if at is not None:
            raise UnreadableError(f"{self.name} is a dump, which holds only one moment", code="before-history")
        return super().replay()

    def open_history(self, knob: str) -> list[LogFile]:
        return []

    def list_files(self, queue: ReplayResult) -> "list[Entry]":
        return []

    def read_image(self, request: ImageRequest) -> NoReturn:
        raise UnreadableError(f"{self.name} is a dump, which has no files", code="not-a-log")

    def last_files_of(self, owners: set[Key]) -> NoReturn:
        self.read_image(ImageRequest())

    def _recorded_knobs(self) -> Mapping[str, str]:
        return {}


class FinishedSource(DumpSource):
    """An empty queue, with that file as its history."""

    def __init__(self, file: LogFile, kind: FileKind) -> None:
        super().__init__(file, [])
        self.has_only_runs = kind is FileKind.EPOCHS
        copy = LogFile(os.dup(file.descriptor), file.name)
        self._file = self._open_files.enter_context(finished_files.as_history(copy, self._doubts.append))

    def open_history(self, knob: str) -> list[LogFile]:
        is_asked_for = (knob == "JOB_EPOCH_HISTORY") == self.has_only_runs
        return [LogFile(os.dup(self._file.descriptor), self.name)] if is_asked_for else []


def _by_key(ads: list[adfile.UserAd], name: str) -> dict[Key, _Ad]:
    """It empties the list. An ad without a ProcId is a factory's."""
    found, encoded, names = dict[Key, _Ad](), Memo(values.encode), Memo(values.checked_name)
    for number, ad in enumerate(ads, 1):
        try:
            own = {
                names[one]: encoded[value] if isinstance(value, str | values.Expr) else values.encode(value)
                for one, value in ad.items()
            }
        except JobQueueError as error:
            raise InvalidValueError(f"{name}: ad number {number}: {error}") from None
        ad.clear()
        lower = {one.lower(): value for one, value in own.items()}
        cluster, proc = (values.as_int(lower.get(one)) for one in ("clusterid", "procid"))
        is_factory = "jobmaterializedigestfile" in lower and "procid" not in lower and "jobstatus" not in lower
        if cluster is None or not 0 < cluster < 2**31 or not (is_factory or (proc is not None and 0 <= proc < 2**31)):
            raise InvalidValueError(
                f"{name}: ad number {number} has no ClusterId and ProcId, so it is no job's, or is cut short"
            )
        if (key := keys.of_cluster(cluster) if proc is None else keys.make(cluster, proc)) in found:
            raise InvalidValueError(f"{name} has job {key.decode()} twice. Keep the ads of one schedd at one moment")
        found[key] = own
    return found


def _log(ads: dict[Key, _Ad]) -> Iterator[bytes]:
    """What the jobs of a cluster have in common goes into its ad."""
    members = defaultdict[Key, list[Key]](list)
    for key in ads:
        members[keys.of_cluster(keys.cluster_number(key))].append(key)
    yield records.header(1, 0)
    yield records.create(keys.HEADER)
    for cluster, own in members.items():
        shared = {name: value for name, value in ads[own[0]].items() if name.lower() not in _NOT_SHARED}
        for key in own[1:]:
            shared = {name: value for name, value in shared.items() if ads[key].get(name) == value}
        for key in dict.fromkeys([cluster, *own]):
            settings = (
                ads.get(key, shared)
                if key == cluster
                else {name: value for name, value in ads[key].items() if name not in shared}
            )
            yield records.create(key) + records.changes(key, settings)
