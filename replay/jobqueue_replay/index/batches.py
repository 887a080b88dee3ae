"""Events and ads many at a time, in forms that are quick to send to a helper."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.model.ad import Ad, parts_of
from jobqueue.model.state import State
from jobqueue_replay.events.event import Event
from jobqueue_replay.sources.clock import Time

Item = TypeVar("Item")

_MOST_ITEMS = 1000
_MOST_BYTES = 4 << 20  # an ad can be huge, and each event keeps its own version of one alive
_PARTS_OF_POSITION = attrgetter("birth", "generation", "offset", "queue")


class AdBatch(NamedTuple):
    """Some ads that have rows: those that the state has, and those that are gone."""

    state: State  # with their clusters, and no more
    present: list[Key]
    gone: list[Key]


class EventBatch(list[Event]):
    """It is pickled as plain tuples, in half the time that its objects would take."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_parts, (list(map(_as_parts, self)),)


def of_events(events: Iterable[Event]) -> Iterator[EventBatch]:
    """Routine updates are left out."""
    notable = (event for event in events if event.event != "updated")
    return map(EventBatch, _in_batches(notable, lambda event: event._after or event._before))


def of_ads(state: State, changed: Iterable[Key]) -> Iterator[AdBatch]:
    def ad_of(key: Key) -> Ad | None:
        return state.job(key) if keys.is_job(key) and key in state else state.ad(key)

    with_rows = (key for key in changed if keys.is_job(key) or keys.is_cluster(key) or keys.is_user(key))
    for batch in _in_batches(with_rows, ad_of):
        present, gone = [key for key in batch if key in state], [key for key in batch if key not in state]
        yield AdBatch(state.only(keys.with_clusters(present)), present, gone)


def _in_batches(items: Iterable[Item], ad_of: Callable[[Item], Ad | None]) -> Iterator[list[Item]]:
    """A cluster's ad counts once, and the first not at all: a huge one would make a batch of each of its jobs."""
    batch, size, clusters = list[Item](), 0, set[bytes]()
    for item in items:
        batch.append(item)
        if ad := ad_of(item):
            _, own, shared = parts_of(ad)
            size += len(own)
            if shared and shared not in clusters:
                size += len(shared) if clusters else 0
                clusters.add(shared)
        if len(batch) == _MOST_ITEMS or size > _MOST_BYTES:
            yield batch
            batch, size, clusters = [], 0, set()
    if batch:
        yield batch


def _as_parts(event: Event) -> tuple[Any, ...]:
    time, before, after = event._time, event._before, event._after
    position = _PARTS_OF_POSITION(event.position)
    return event.event, position, time and time[:], before and parts_of(before), after and parts_of(after), event._names


def _from_parts(parts: list[tuple[Any, ...]]) -> EventBatch:
    return EventBatch(
        Event(kind, Position(*position), time and Time(*time), before and Ad(*before), after and Ad(*after), names)
        for kind, position, time, before, after, names in parts
    )
