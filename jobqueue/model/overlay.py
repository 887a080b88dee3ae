"""Records that are not committed yet, and the ads as they would leave them."""

from collections.abc import Iterable

from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model.ad import Ad
from jobqueue.model.state import State


class Overlay:
    """Only the ads that are touched are copied, and the state beneath stays as it is until ``commit``."""

    def __init__(self, beneath: State) -> None:
        self.records: list[Records] = []
        self._beneath, self._changed = beneath, State()
        self._changed._deduplicate_above = beneath._deduplicate_above
        self._touched: set[Key] = set()
        self._deferred: list[Key] = []  # the keys of the last records, which are not applied yet
        self._last_job: Ad | None = None

    def __contains__(self, key: Key) -> bool:
        return key in self._state_of(key)

    def ad(self, key: Key) -> Ad | None:
        self._catch_up()
        return self._state_of(key).ad(key)

    def job(self, key: Key) -> Ad | None:
        """The same object until something changes, since an ad remembers what it has worked out."""
        if not (self._last_job and self._last_job.key == key):
            self._catch_up()
            own, cluster = self._state_of(key)._ads.get(key), keys.cluster_of(key)
            self._last_job = None if own is None else Ad(key, own, self._state_of(cluster)._ads.get(cluster, b""))
        return self._last_job

    def add(self, key: Key, lines: Records) -> None:
        self.amend(key, lines)
        self._catch_up()

    def amend(self, key: Key, lines: Records) -> None:
        """Add records that neither create nor destroy. Unless they are read, they are applied only at the commit."""
        self._last_job = None
        self._deferred.append(key)
        self.records.append(lines)

    def changed_keys(self) -> set[Key]:
        return {*self._touched, *self._deferred}

    def only(self, wanted: Iterable[Key]) -> State:
        """This is ``State.only``, with these changes applied."""
        self._catch_up()
        part = self._beneath.only(key for key in wanted if key not in self._touched)
        part._ads.update(self._changed._ads)
        return part

    def as_state(self) -> State:
        self._lay_over(copy := State(self._beneath))
        return copy

    def commit(self) -> None:
        if self._touched:
            self._lay_over(self._beneath)
        else:
            self._beneath.apply(records.joined(self.records))

    def _state_of(self, key: Key) -> State:
        return self._changed if key in self._touched else self._beneath

    def _lay_over(self, state: State) -> None:
        self._catch_up()
        state._ads.update(self._changed._ads)
        for key in self._touched.difference(self._changed._ads):
            state._ads.pop(key, None)

    def _catch_up(self) -> None:
        if not self._deferred:
            return
        for key in self._deferred:
            if key not in self._touched:
                self._touched.add(key)
                if key in self._beneath:
                    self._changed._ads[key] = self._beneath._ads[key]
        self._changed.apply(records.joined(self.records[-len(self._deferred) :]))
        self._deferred = []
