"""``log`` and ``watch``."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import tzinfo

from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError, NoSuchJobError
from jobqueue.model.ad import Ad
from jobqueue_replay.events.event import KINDS, Event, sides
from jobqueue_replay.events.reader import EventStream
from jobqueue_replay.history_search.files import finished_in
from jobqueue_replay.history_search.query import Query
from jobqueue_replay.nodes import runs_on
from jobqueue_replay.sources.clock import Time
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import LAST_SECOND
from jobqueue_tools.selection import is_owned_by

_ENDS_OF_A_RUN = ("completed", "evicted", "left", "recorded")

Warn = Callable[[list[str]], None]


@dataclass(frozen=True)
class EventFilter:
    """An event is kept if all that is given holds for its job, just before it or just after."""

    since: float | None = None
    until: float | None = None
    kinds: Collection[str] = ()
    owner: str | None = None
    host: str | None = None
    constraint: Value | None = None

    def require_valid(self) -> None:
        if unknown := set(self.kinds) - set(KINDS):
            raise InvalidValueError(f"there is no event {min(unknown)!r}; there are {', '.join(KINDS)}")

    def keeps(self, event: Event) -> bool:
        if self.since is not None and (event.time or 0) < self.since:
            return False
        if self.until is not None and (event.time or 0) > self.until:
            return False
        if self.kinds and event.event not in self.kinds:
            return False
        is_any_job = self.owner is None and self.host is None and self.constraint is None
        return is_any_job or any(self._fits(job, event) for job in sides(event) if job)

    def _fits(self, job: Ad, event: Event) -> bool:
        if self.owner is not None and not is_owned_by(job, self.owner):
            return False
        names = ("RemoteHost", "RemoteHosts", *(["LastRemoteHost"] if event.event in _ENDS_OF_A_RUN else []))
        if self.host is not None and not runs_on(tuple(map(job.value, names)), self.host):
            return False
        return self.constraint is None or values.is_true(job.evaluated(self.constraint))


def events_of_interest(
    source: Source, job: str | None, wanted: EventFilter, zone: tzinfo | None, warn: Warn
) -> Iterator[Event]:
    """A gap is told whenever it was. A job's or a cluster's events end with its records in ``history``."""
    warnings, last = list[str](), None
    kinds, is_only_by_kind = frozenset(wanted.kinds or KINDS), wanted == EventFilter(kinds=wanted.kinds)
    for event in EventStream(source, zone, job, warnings, KINDS if job else kinds):
        if event.event == "gap":
            yield event
            continue
        last = event.position
        if event.event in kinds and (is_only_by_kind or wanted.keeps(event)):
            yield event
    for table in finished_in(source, Query([job], forwards=True), warnings.append) if job else ():
        last = last or source.generation(source.numbers()[0]).log.position(0)
        for ad in table:
            ended = ad.integer("EnteredCurrentStatus") or ad.integer("CompletionDate") or 0
            event = Event("recorded", last, Time(ended, True) if 0 < ended < LAST_SECOND else None, None, ad)
            yield from filter(wanted.keeps, [event])
    warn(warnings)
    if job and not last:
        raise NoSuchJobError(f"{job} is nowhere in the log or the history files of {source.name}")
