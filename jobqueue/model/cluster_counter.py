"""``NextClusterNum``, the header's counter from which a schedd numbers new clusters. Only this module changes it."""

from jobqueue.classad import values
from jobqueue.log import keys, records
from jobqueue.log.records import Records
from jobqueue.model.overlay import Overlay
from jobqueue.model.state import State

NAME = "NextClusterNum"
HIGHEST = 2**31 - 1


def stored(state: State) -> int:
    """The counter, or 0 where a schedd would work it out by itself."""
    header = state.ad(keys.HEADER)
    return (header.integer(NAME) if header else None) or 0


def next_unused(state: State) -> int:
    """A number that is at least the counter, and above every cluster in the state."""
    return max(stored(state), 1, max(keys.cluster_numbers(state.all_keys()), default=0) + 1)


def raising_to(number: int, present: State | Overlay) -> Records:
    """The records that set the counter, and make a header first if there is none."""
    setting = records.setting(keys.HEADER, NAME, values.encode(min(number, HIGHEST)))
    return setting if keys.HEADER in present else records.joined([records.create(keys.HEADER), setting])
