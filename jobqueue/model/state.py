"""The queue in memory, and the one function that changes it: apply committed records."""

from collections.abc import Iterator

from jobqueue.classad import values
from jobqueue.log import keys, records
from jobqueue.model import ads

# Neighbouring records of one kind for one ad are taken together, which keeps most of the work inside `re`.
_RUN = records.pattern(rb"(\n<any-change> ([^ \n]++) ?)(.*+(?:\1.*+)*)")
# Opcodes differ only in their last digit, and comparing one byte as a number is the quickest test there is.
_CREATE, _SET, _DELETE = records.NEW_AD[-1], records.SET_ATTRIBUTE[-1], records.DELETE_ATTRIBUTE[-1]
_NEXT_DESTROY = b"\n" + records.DESTROY_AD + b" "
_DEDUPLICATE_ABOVE = 8192
_WRITE_BYTES = 1 << 20


class State:
    def __init__(self, initial: dict[bytes, bytes] | None = None) -> None:
        self.ads: dict[bytes, bytes] = {} if initial is None else initial
        self._deduplicate_above: dict[bytes, int] = {}

    def apply(self, committed: bytes) -> None:
        """Apply whole lines in their canonical spelling, as the scanner gives them."""
        table = self.ads
        for prefix, key, rest in _RUN.findall(b"\n" + committed):
            if (kind := prefix[3]) == _SET:
                change = rest.replace(prefix, b"\n")
            elif kind == _CREATE:
                if key in table:
                    self.created_again(key)
                else:
                    table[key] = rest.partition(b"\n")[0]
                continue
            elif kind == _DELETE:
                change = rest.replace(prefix, b" \n") + b" "
            else:
                # Nothing ends the key here, so destroying 1.1 and then 1.10 can be one run.
                for destroyed in (key + rest).split(_NEXT_DESTROY):
                    self.destroy(destroyed)
                continue
            try:
                ad = table[key] = b"\n".join((table[key], change))
            except KeyError:
                self.changed_while_missing(key, change)
                continue
            if len(ad) > _DEDUPLICATE_ABOVE and len(ad) > self._deduplicate_above.get(key, 0):
                ad = table[key] = ads.deduplicated(ad)
                self._deduplicate_above[key] = 2 * len(ad)

    def destroy(self, key: bytes) -> None:
        self.ads.pop(key, None)
        self._deduplicate_above.pop(key, None)

    def created_again(self, key: bytes) -> None:
        """A schedd keeps the first ad."""

    def changed_while_missing(self, key: bytes, change: bytes) -> None:
        """A schedd ignores the change."""

    def draft(self) -> "State":
        """An empty state, for copies of this one's ads that are about to change."""
        draft = State()
        draft._deduplicate_above = self._deduplicate_above
        return draft

    def job_keys(self) -> list[bytes]:
        minus = keys.MINUS
        return [key for key in self.ads if key >= b"1" and minus not in key]

    def cluster_keys(self) -> list[bytes]:
        return [key for key in self.ads if key < b"1" and keys.is_cluster(key)]

    def value(self, key: bytes, name: bytes) -> bytes | None:
        """One ad's own value for a lower-case name."""
        return ads.lookup(self.ads.get(key, b""), name)

    def next_cluster(self) -> int:
        """A cluster number above the header's counter and every ad here."""
        used = max((int(cluster) for cluster in {key.partition(b".")[0] for key in self.ads}), default=0)
        return max(values.as_int(self.value(keys.HEADER, b"nextclusternum")) or 1, used + 1)

    def is_like(self, other: "State") -> bool:
        """Are the ads the same, whatever their histories?"""
        return self.ads.keys() == other.ads.keys() and all(
            ad == other.ads[key] or ads.deduplicated(ad) == ads.deduplicated(other.ads[key])
            for key, ad in self.ads.items()
        )

    def deduplicate(self) -> None:
        """Forget what was overwritten or deleted."""
        self.ads.update(zip(self.ads, map(ads.deduplicated, self.ads.values()), strict=True))

    def compacted(self, generation: int, birth: int) -> Iterator[bytes]:
        """A log with this state and no history, in large pieces. It leaves the state deduplicated."""
        self.deduplicate()
        lines, size = [records.header(generation, birth)], 0
        for key, ad in self.ads.items():
            lines.append(records.whole_ad(key, ad))
            size += len(ad)
            if size > _WRITE_BYTES:
                yield b"".join(lines)
                lines, size = [], 0
        yield b"".join(lines)
