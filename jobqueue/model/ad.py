"""One ad as it is at one moment. A job's lies over its cluster's."""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
from functools import lru_cache
from operator import attrgetter

from jobqueue.classad import evaluation, secrets, syntax, values
from jobqueue.classad.types import Attributes, Name, Value
from jobqueue.log import records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.memo import Memo
from jobqueue.model import codes, packed
from jobqueue.text import to_text

_QUOTE = ord('"')
_STATUSES: dict[bytes | None, int] = {b"%d" % status: status for status in codes.STATUSES}
_LINE_STARTS = packed.LINE_STARTS
_lowered = lru_cache(maxsize=4)(bytes.lower)  # a cluster's ad, which its jobs share


class Ad:
    """Get one from a state. It does not change when the state does."""

    __slots__ = ("_lowered_own", "_lowered_shared", "_own", "_shared", "_status", "key")

    def __init__(self, key: Key, own: bytes, shared: bytes = b"") -> None:
        self.key, self._own, self._shared = key, own, shared
        self._lowered_own = self._lowered_shared = b""  # made when they are first needed
        self._status: int | None = None

    def over(self, cluster: "Ad | None") -> "Ad":
        return Ad(self.key, self._own, cluster._own if cluster else b"")

    def raw(self, name: Name) -> Value | None:
        """An attribute as it is written. Nothing is called more often, so ``packed.lookup`` is written out here."""
        if not (lowered := self._lowered_own):
            lowered = self._lowered_own = self._own.lower()
        if (found := lowered.rfind(start := _LINE_STARTS[name])) >= 0:
            end = lowered.find(b"\n", found := found + len(start))
            if value := self._own[found:end] if end >= 0 else self._own[found:]:
                return value  # type: ignore[return-value]
        elif start in packed.IMPLIED_STARTS and (implied := packed.lookup(self._own, lowered, name)):
            return implied
        if not (lowered := self._lowered_shared):
            lowered = self._lowered_shared = _lowered(self._shared)
        if (found := lowered.rfind(start)) >= 0:
            end = lowered.find(b"\n", found := found + len(start))
            return (self._shared[found:end] if end >= 0 else self._shared[found:]) or None  # type: ignore[return-value]
        return packed.lookup(self._shared, lowered, name) if start in packed.IMPLIED_STARTS else None

    def own(self, name: Name) -> Value | None:
        return packed.lookup(self._own, self._lowered_own or self._own.lower(), name)

    def inherited(self, name: Name) -> Value | None:
        """The cluster's value, whether or not the job's own hides it."""
        return packed.lookup(self._shared, _lowered(self._shared), name)

    def value(self, name: Name) -> Value:
        """An attribute, evaluated. It may be printed, so an expression in it sees no secret."""
        if (raw := self.raw(name)) is None:
            return values.UNDEFINED
        return raw if syntax.is_literal(raw) else self.evaluated(syntax.reference(name))

    def integer(self, name: Name) -> int | None:
        if (raw := self.raw(name)) is None:
            return None
        return int(raw) if raw.isdigit() and len(raw) < 19 else values.as_int(self.value(name))

    def string(self, name: Name) -> str | None:
        if (raw := self.raw(name)) is None:
            return None
        if raw[0] == raw[-1] == _QUOTE and raw.count(_QUOTE) == 2:
            return to_text(raw[1:-1])
        return values.as_str(self.value(name))

    def is_true(self, name: Name) -> bool:
        """Evaluate a policy. It sees the whole ad, secrets too, as it does in a schedd."""
        if (raw := self.raw(name)) is None:
            return False
        is_literal = syntax.is_literal(raw)
        return values.is_true(raw if is_literal else self.evaluated(syntax.reference(name), with_secrets=True))

    @property
    def status(self) -> int | None:
        if self._status is None:
            self._status = _STATUSES.get(self.raw("JobStatus")) or self.integer("JobStatus")
        return self._status

    def attributes(self, *, with_secrets: bool = False) -> Attributes:
        own, shared = self._own, self._shared
        if not with_secrets:
            own, shared = packed.without_secrets(own), packed.without_secrets(shared)
        return packed.attributes(shared) | packed.attributes(own)

    def long_form(self) -> bytes:
        """A line for each attribute but the secrets, as in a history file."""
        return packed.long_form(self._own, self._shared)

    def own_values(self, names: tuple[Name, ...]) -> list[tuple[Name, Value]]:
        """Pick out attributes that the ad itself has.

        For many names this is quicker than asking for each.
        """
        return list(packed.picked(self._own, names).values())

    def names_among(self, names: tuple[Name, ...]) -> tuple[Collection[Name], Collection[Name]]:
        """Returns the names that the ad has itself, and those that its cluster has, in lower case."""
        return packed.picked(self._own, names), packed.picked(self._shared, names)

    def picked(self, names: tuple[Name, ...]) -> Attributes:
        """Pick some attributes out in one pass."""
        return packed.picked(self._shared, names) | packed.picked(self._own, names)

    def likeness(self, names: tuple[Name, ...]) -> tuple[bytes, bytes]:
        """It is equal for jobs that have got these attributes in the same way, and makes an ``Ad`` with only those."""
        return packed.only(self._own, names), packed.only(self._shared, names)

    def changed(self, changes: Mapping[Name, Value | None]) -> "Ad":
        """Returns the ad as those changes would leave it."""
        return Ad(self.key, packed.changed(self._own, changes), self._shared)

    def evaluated(self, expression: Value, *, with_secrets: bool = False) -> Value:
        names = evaluation.names_read(expression, lambda name: filter(None, [self.raw(name)]))
        if names is None:
            return evaluation.evaluated(expression, self.attributes(with_secrets=with_secrets).values())
        scope = [
            (name, value)
            for name in names
            if (value := self.raw(name))
            if with_secrets or not (secrets.is_secret(name) or secrets.is_claim_id(value))
        ]
        return evaluation.evaluated(expression, scope)

    @property
    def has_cluster_ad(self) -> bool:
        return bool(self._shared)

    def has_same_records_as(self, other: "Ad") -> bool:
        """A quick proof that two ads are equal. If it fails they may still be, through other records."""
        return self._own == other._own and self._shared == other._shared

    def deleted_names(self) -> set[Name]:
        """The lower-case names that a record has deleted from this ad itself."""
        return packed.deleted_names(self._own)

    def lacking_of(self, earlier: "Ad", *, even_if_deleted: Set[Name] = frozenset()) -> dict[Name, Value]:
        """What an earlier form of it has, and it has neither set nor deleted."""
        settled = self.attributes(with_secrets=True).keys() | (self.deleted_names() - even_if_deleted)
        return dict(pair for lower, pair in earlier.attributes(with_secrets=True).items() if lower not in settled)

    def creation(self) -> Records:
        """The record that creates an empty ad of this kind."""
        return records.create(self.key, packed.types(self._own))

    def as_records(self) -> Records:
        """The records that build this ad, without its cluster's part."""
        return packed.as_records(self.key, packed.deduplicated(self._own))


parts_of = attrgetter("key", "_own", "_shared")  # from which ``Ad`` makes it again


def renderer(render: Callable[[Name, Value], str], *, with_secrets: bool) -> Callable[[Ad], Iterable[str]]:
    """Make a function that writes whole ads, sorted by name. What ``render`` gives no text for is left out.

    Each distinct line is rendered once, and so is each cluster.
    """

    def line(change: bytes) -> tuple[Name, str]:
        name, _, value = change.partition(b" ")
        is_shown = value and (with_secrets or not packed.is_secret(change))
        return to_text(name.lower()), render(to_text(name), Value(value)) if is_shown else ""

    def part(ad: bytes) -> dict[Name, str]:
        return packed.rendered(ad, lines)

    lines, clusters, orders = (
        Memo(line, most=20_000),
        Memo(part, most=16),
        Memo[tuple[Name, ...], list[Name]](sorted, most=256),
    )

    def texts(job: Ad) -> Iterable[str]:
        found = clusters[job._shared] | part(job._own)
        return map(found.__getitem__, orders[tuple(found)])

    return texts
