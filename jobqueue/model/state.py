"""The queue in memory, and the one function that changes it: apply committed records."""

import re
from collections.abc import Iterable, Iterator, KeysView
from itertools import compress

from jobqueue.classad.types import Name, Value
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model import packed
from jobqueue.model.ad import Ad

# Neighbouring records of one kind for one ad are taken together, which keeps most of the work inside `re`.
_RUN = records.pattern(rb"(\n<any-change> ([^ \n]++) ?)(.*+(?:\1.*+)*+)")
# Opcodes differ only in their last digit, and comparing one byte as a number is the quickest test there is.
_CREATE, _SET, _DELETE = records.NEW_AD[-1], records.SET_ATTRIBUTE[-1], records.DELETE_ATTRIBUTE[-1]
_NEXT_DESTROY = b"\n" + records.DESTROY_AD + b" "
_DEDUPLICATE_ABOVE = 8192
_WRITE_BYTES = 1 << 20
_FEW_TEXTS = 3


class Observer:
    """Told of the records that leave no trace in a state."""

    def destroying(self, key: Key) -> None:
        """The ad, if there is one, is still in the state."""

    def created_again(self, key: Key) -> None:
        """A schedd keeps the first ad."""

    def changed_while_missing(self, key: Key, changes: Records) -> None:
        """A schedd ignores the changes."""


NOBODY = Observer()


class State:
    """Read it through ``ad``, ``job`` and ``JobTable``, and change it through ``apply``."""

    def __init__(self, copy_of: "State | None" = None) -> None:
        self._ads: dict[Key, bytes] = {} if copy_of is None else dict(copy_of._ads)
        self._deduplicate_above: dict[Key, int] = {}

    def apply(self, committed: Records, observer: Observer = NOBODY) -> None:
        """Every record of every replay passes through this loop, so it makes no call that it can do without."""
        ads = self._ads
        for prefix, key, rest in _RUN.findall(b"\n" + committed):
            if (kind := prefix[3]) == _SET:
                change = rest.replace(prefix, b"\n")
            elif kind == _CREATE:
                if key in ads:
                    observer.created_again(key)
                else:
                    ads[key] = rest.partition(b"\n")[0]
                continue
            elif kind == _DELETE:
                change = rest.replace(prefix, b" \n") + b" "
            else:
                # Nothing ends the key here, so destroying 1.1 and then 1.10 can be one run.
                for destroyed in (key + rest).split(_NEXT_DESTROY):
                    observer.destroying(destroyed)
                    ads.pop(destroyed, None)
                    self._deduplicate_above.pop(destroyed, None)
                continue
            try:
                ad = ads[key] = b"\n".join((ads[key], change))
            except KeyError:
                observer.changed_while_missing(key, Records(prefix[1:] + rest + b"\n"))
                continue
            if len(ad) > _DEDUPLICATE_ABOVE and len(ad) > self._deduplicate_above.get(key, 0):
                ad = ads[key] = packed.deduplicated(ad)
                self._deduplicate_above[key] = 2 * len(ad)

    def __contains__(self, key: Key) -> bool:
        return key in self._ads

    def all_keys(self) -> KeysView[Key]:
        return self._ads.keys()

    def job_keys(self) -> list[Key]:
        return keys.jobs_among(self._ads)

    def cluster_keys(self) -> list[Key]:
        return keys.clusters_among(self._ads)

    def keys_mentioning(self, *texts: bytes) -> list[Key]:
        """A quick first cut: every ad that has one of these texts in a value, and perhaps some more."""
        # `re` finds one text several times as fast as either of two.
        patterns = list(map(re.escape, set(texts)))
        patterns = patterns if len(patterns) <= _FEW_TEXTS else [b"|".join(patterns)]
        found = [map(re.compile(pattern).search, self._ads.values()) for pattern in patterns]
        return list(compress(self._ads, found[0] if len(found) == 1 else map(any, zip(*found, strict=True))))

    def keys_setting(self, name: Name, among: list[Key]) -> list[Key]:
        """A quick first cut too."""
        start, ads = packed.LINE_STARTS[name], self._ads
        return [key for key in among if ads[key].lower().find(start) >= 0]

    def keys_setting_any(self, names: tuple[Name, ...]) -> list[Key]:
        return list(compress(self._ads, packed.setting_any(self._ads.values(), names)))

    def ad(self, key: Key) -> Ad | None:
        """An ad of any kind, by itself."""
        own = self._ads.get(key)
        return None if own is None else Ad(key, own)

    def job(self, key: Key) -> Ad:
        """A job that is in this state, over its cluster's ad."""
        return Ad(key, self._ads[key], self._ads.get(keys.cluster_of(key), b""))

    def around(self, key: Key, changes: Records) -> tuple[Ad, Ad]:
        """Apply changes to one job that is in this state, and give it as it was and as it is."""
        own, shared = self._ads[key], self._ads.get(keys.cluster_of(key), b"")
        self.apply(changes)
        return Ad(key, own, shared), Ad(key, self._ads[key], shared)

    def value(self, key: Key, name: Name) -> Value | None:
        """One ad's own value, as it is written."""
        return packed.lookup(ad := self._ads.get(key, b""), ad.lower(), name)

    def only(self, wanted: Iterable[Key]) -> "State":
        """A new state with those of the wanted ads that this one has."""
        part = State()
        part._ads = {key: self._ads[key] for key in wanted if key in self._ads}
        return part

    def take_in(self, other: "State", new_keys: Iterable[Key] | None = None) -> None:
        """Move all of another state's ads here, under their keys or new ones in the same order, which must be free."""
        self._ads.update(other._ads if new_keys is None else zip(new_keys, other._ads.values(), strict=True))
        other._ads = {}

    def first_difference(self, other: "State") -> Key | None:
        """An ad that differs, whatever records led to each."""
        if in_one_only := self._ads.keys() ^ other._ads.keys():
            return min(in_one_only)
        for key, ad in self._ads.items():
            if ad != other._ads[key] and packed.deduplicated(ad) != packed.deduplicated(other._ads[key]):
                return key
        return None

    def is_like(self, other: "State") -> bool:
        return self.first_difference(other) is None

    def log_size_estimate(self) -> int:
        """Generous, for asking whether a disk has room."""
        return 2 * sum(map(len, self._ads.values()))

    def compacted(self, generation: int, birth: int) -> Iterator[bytes]:
        """A log with this state and no history, in large pieces."""
        # The state forgets its history too, which frees memory and spares the next compaction the work.
        self._ads.update(zip(self._ads, map(packed.deduplicated, self._ads.values()), strict=True))
        lines, size = [records.header(generation, birth)], 0
        for key, ad in self._ads.items():
            lines.append(packed.as_records(key, ad))
            size += len(ad)
            if size > _WRITE_BYTES:
                yield b"".join(lines)
                lines, size = [], 0
        yield b"".join(lines)


class RecordingState(State):
    """It keeps what is applied to it, for a log that holds the state as it was at first."""

    def __init__(self, copy_of: State) -> None:
        super().__init__(copy_of)
        self.applied: list[Records] = []

    def apply(self, committed: Records, observer: Observer = NOBODY) -> None:
        self.applied.append(committed)
        super().apply(committed, observer)
