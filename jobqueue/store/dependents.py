"""Which clusters wait for a job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import dependencies
from jobqueue.model.state import State

_Parent = tuple[int, int | None]  # a job, or with None several of one cluster


class Dependents:
    """It may name too many, since it does not follow a list of parents as that shrinks."""

    def __init__(self) -> None:
        self._children = defaultdict[_Parent, set[Key]](set)
        self._known: dict[Key, tuple[set[_Parent], int]] = {}  # of each child: its parents, and its list's length

    def __iter__(self) -> Iterator[Key]:
        return iter(self._known)

    def __bool__(self) -> bool:
        return bool(self._known)

    def of(self, job: Key) -> set[Key]:
        cluster, proc = keys.numbers(job)
        return {*self._children.get((cluster, proc), ()), *self._children.get((cluster, None), ())}

    def update(self, state: State, changed: Iterable[Key]) -> None:
        for cluster in keys.clusters_among(changed):
            self.note(cluster, values.as_str(state.value(cluster, dependencies.AFTER)) or "")

    def note(self, child: Key, after: str) -> None:
        parents, length = self._known.pop(child, (set(), 0))
        if not 0 < len(after) < length:
            for parent in parents:
                self._children[parent].remove(child)
                if not self._children[parent]:
                    del self._children[parent]
            parents = {(cluster, None if procs[1:] else procs.start) for cluster, procs in dependencies.spans(after)}
            for parent in parents:
                self._children[parent].add(child)
        if after:
            self._known[child] = parents, len(after)
