"""``NextClusterNum``, the header's counter from which a schedd numbers new clusters. Only this module changes it."""

from itertools import chain
from typing import NamedTuple

from jobqueue.classad import values
from jobqueue.errors import InvalidValueError
from jobqueue.log import keys, records
from jobqueue.log.records import Records
from jobqueue.model.overlay import Overlay
from jobqueue.model.state import State

NAME = "NextClusterNum"
HIGHEST = 2**31 - 1


class Numbering(NamedTuple):
    """How a schedd is configured to number its clusters. After the ``last``, if there is one, numbers wrap."""

    first: int = 1
    step: int = 1
    last: int | None = None

    def after(self, cluster: int) -> int:
        following = cluster + self.step
        return self.first if self.last and following > self.last else following

    def free_from(self, counter: int, taken: State | Overlay) -> int:
        """The number for a new cluster."""
        end = self.last + 1 if self.last else HIGHEST
        wrapped = range(self.first, end, self.step) if self.last else ()
        for number in chain(range(counter, end, self.step), wrapped):
            if keys.of_cluster(number) not in taken:
                return number
        raise InvalidValueError("the queue has used up its cluster numbers", code="limit")


def stored(state: State) -> int:
    """The counter, or 0 where a schedd would work it out by itself."""
    header = state.ad(keys.HEADER)
    return (header.integer(NAME) if header else None) or 0


def next_unused(state: State, numbering: Numbering) -> int:
    """What the counter must be at least: above every cluster, unless numbers wrap, when it is right as it is."""
    if numbering.last and (counter := stored(state)):
        return counter
    highest = max(keys.cluster_numbers(state.all_keys()), default=0)
    return min(max(stored(state), numbering.first, highest + numbering.step if highest else 0), HIGHEST)


def raising_to(number: int, present: State | Overlay) -> Records:
    """The records that set the counter, and make a header first if there is none."""
    setting = records.setting(keys.HEADER, NAME, values.encode(min(number, HIGHEST)))
    return setting if keys.HEADER in present else records.joined([records.create(keys.HEADER), setting])
