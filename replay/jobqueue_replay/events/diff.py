"""The jobs that were added, are gone or have changed between two states."""

from dataclasses import dataclass

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue_replay.events.event import Changed, changed_values

# A schedd keeps these in memory, and they reach the log at most when it compacts.
_MEMORY_ONLY = frozenset(("autoclusterid", "autoclusterattrs", "firstjobmatchdate", "jobsetid", "servertime"))


@dataclass(frozen=True)
class Difference:
    added: list[Ad]
    gone: list[Ad]
    changed: dict[Key, Changed]

    def __bool__(self) -> bool:
        return bool(self.added or self.gone or self.changed)


def difference(old: State, new: State) -> Difference:
    before, after = set(old.job_keys()), set(new.job_keys())
    changed = {}
    for key in sorted(before & after, key=keys.numbers):
        was, now = old.job(key), new.job(key)
        if not was.has_same_records_as(now):
            found = {name: pair for name, pair in changed_values(was, now).items() if name.lower() not in _MEMORY_ONLY}
            if found:
                changed[key] = found
    return Difference(
        added=[new.job(key) for key in sorted(after - before, key=keys.numbers)],
        gone=[old.job(key) for key in sorted(before - after, key=keys.numbers)],
        changed=changed,
    )
