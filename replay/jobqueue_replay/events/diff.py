"""The jobs that were added, are gone or have changed between two states."""

from dataclasses import dataclass

from jobqueue.log import keys
from jobqueue.model.job import JobAd
from jobqueue.model.state import State
from jobqueue_replay.events.event import Changed, changed_values

# A schedd keeps these in memory, and they reach the log only when it compacts.
_MEMORY_ONLY = frozenset((b"autoclusterid", b"autoclusterattrs", b"firstjobmatchdate", b"jobsetid"))


@dataclass(frozen=True)
class Difference:
    added: list[JobAd]
    gone: list[JobAd]
    changed: dict[bytes, Changed]

    def __bool__(self) -> bool:
        return bool(self.added or self.gone or self.changed)


def difference(old: State, new: State) -> Difference:
    before, after = set(old.job_keys()), set(new.job_keys())
    changed = {}
    for key in sorted(before & after, key=keys.numbers):
        was, now = JobAd.of(old, key), JobAd.of(new, key)
        if (was.own, was.cluster) != (now.own, now.cluster):
            found = {name: pair for name, pair in changed_values(was, now).items() if name.lower() not in _MEMORY_ONLY}
            if found:
                changed[key] = found
    return Difference(
        added=[JobAd.of(new, key) for key in sorted(after - before, key=keys.numbers)],
        gone=[JobAd.of(old, key) for key in sorted(before - after, key=keys.numbers)],
        changed=changed,
    )
