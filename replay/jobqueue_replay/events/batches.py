"""Events many at a time, in a form that is quick to send to a helper."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from jobqueue.log.position import Position
from jobqueue.model.ad import Ad, parts_of
from jobqueue_replay.events.event import Event
from jobqueue_replay.sources.clock import Time

_MOST_BYTES = 8 << 20  # each event keeps its own version of an ad alive, and an ad can be huge
_PARTS_OF_POSITION = attrgetter("birth", "generation", "offset", "queue")


class EventBatch(list[Event]):
    """It is pickled as plain tuples, in half the time that its objects would take."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_parts, (list(map(_as_parts, self)),)


def in_batches(events: Iterable[Event], most: int) -> Iterator[EventBatch]:
    batch, size = EventBatch(), 0
    for event in events:
        batch.append(event)
        if ad := event._after or event._before:
            size += ad.size()
        if len(batch) == most or size > _MOST_BYTES:
            yield batch
            batch, size = EventBatch(), 0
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
