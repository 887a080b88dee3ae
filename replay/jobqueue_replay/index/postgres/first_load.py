"""A first load's ads, made on the second core. The server takes them in while it would wait for the events."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from jobqueue import second_core
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.model.stored import StoredAd
from jobqueue_replay.index import rows

WORTH_IT_ABOVE = 8 << 20


class Batch(NamedTuple):
    texts: dict[str, bytes]  # for the COPY of each table
    counts: dict[str, int]  # by how many the jobs of each kind grow


class FirstLoad:
    def __init__(self, given: second_core.Received[Batch | Position], send: Callable[[Batch], None]) -> None:
        self._given, self._send = given, send
        self._reached: Position | None = None

    @classmethod
    @contextmanager
    def of(
        cls, log: LogFile, make: Callable[[State, dict[Key, StoredAd]], Batch], send: Callable[[Batch], None]
    ) -> Iterator[Self]:
        def batches() -> Iterator[Batch | Position]:
            second_core.allow_forking(False)
            state = (result := replay(log)).state
            yield from (make(state, present) for present, _ in rows.in_batches(state, state.all_keys()))
            yield result.position

        with second_core.helper(batches, [log.descriptor]) as given:
            yield cls(given, send)

    def send_what_is_ready(self) -> None:
        if self._given.is_coming():
            self._take(next(self._given, None))

    def finish(self) -> Position | None:
        """None if there was no helper, or it ended early."""
        for item in self._given:
            self._take(item)
        return self._reached

    def _take(self, item: Batch | Position | None) -> None:
        if isinstance(item, Batch):
            self._send(item)
        elif item:
            self._reached = item
