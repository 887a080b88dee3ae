"""Doing a piece of work once for each distinct input. Most jobs of a queue share most of their values."""

from collections.abc import Callable, Iterable
from math import inf
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Memo(dict[Item, Result]):
    """A dictionary that computes what it lacks, so that a hit costs no Python call."""

    def __init__(self, compute: Callable[[Item], Result], most: float = inf) -> None:
        """With ``most`` items it starts afresh."""
        self._compute, self._most = compute, most

    def __missing__(self, item: Item) -> Result:
        if len(self) >= self._most:
            self.clear()
        result = self[item] = self._compute(item)
        return result


def map_distinct(compute: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like ``map``, but equal items are computed once."""
    return list(map(Memo(compute).__getitem__, items))
