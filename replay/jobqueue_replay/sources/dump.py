"""Job ads as ``condor_q`` has printed them. They are made into a log, so that they answer as any queue does."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import tzinfo
from typing import TYPE_CHECKING, NoReturn

from jobqueue.classad import adfile, values
from jobqueue.classad.types import Name, Value
from jobqueue.errors import InvalidValueError, JobQueueError, UnreadableError
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.memo import Memo
from jobqueue.model.replay import ReplayResult
from jobqueue_replay.sources.generations import Generation
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_replay.times import ReachedPosition, ReplayTarget

if TYPE_CHECKING:
    from jobqueue_replay.archive.manifest import Entry

_Ad = dict[Name, Value]
_NOT_SHARED = ("procid", "jobstatus")


class DumpSource(Source):
    is_dump = True

    def __init__(self, file: LogFile) -> None:
        super().__init__(file.name)
        try:
            with open(file.descriptor, "rb", closefd=False) as content:
                content.seek(0)
                text = adfile.text_of(content, self.name)
            ads = _by_key(adfile.ads_in(text, self.name, json_expressions='"\\/Expr(' not in text), self.name)
        except InvalidValueError as error:
            raise UnreadableError(str(error), code="bad-dump") from None
        self._may_be_cut = adfile.is_long_form(text) and not re.search(r"(?:\n\s*\n|\n\*\*\* .*\s*)\Z", text[-1000:])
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
        return [f"{self.name} does not end with an empty line, so it may be cut short"] if self._may_be_cut else []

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
