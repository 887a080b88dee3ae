"""The stored form of an ad, which the index keeps and a snapshot's digest is taken of. docs/formats.md defines it.

It happens to be how a state keeps a deduplicated ad, so these functions convert nothing. If that changes, they must.
"""

from collections.abc import Iterable
from typing import NewType

from jobqueue.log.keys import Key
from jobqueue.model import packed
from jobqueue.model.state import State

StoredAd = NewType("StoredAd", bytes)


def without_secrets(state: State, key: Key) -> StoredAd:
    return StoredAd(packed.deduplicated(packed.without_secrets(state._ads[key])))


def is_alike(indexed: State, other: State, key: Key) -> bool:
    """Secrets, and the order of the attributes, are ignored."""
    if key not in indexed or key not in other:
        return False
    one, two = indexed._ads[key], other._ads[key]
    return one == two or set(one.split(b"\n")) == set(without_secrets(other, key).split(b"\n"))


def load_into(state: State, ads: Iterable[tuple[Key, StoredAd]]) -> State:
    state._ads.update(ads)
    return state


def attribute_lines(ad: StoredAd) -> list[bytes]:
    """``NAME VALUE`` for each attribute that the ad sets."""
    return [line for line in ad.split(b"\n")[1:] if not line.endswith(b" ")]


def digest(state: State) -> str:
    """The state must just have been compacted, or read from a compacted log."""
    import hashlib

    total = hashlib.sha256()
    for key, ad in state._ads.items():
        total.update(b"%s %s\0" % (key, ad))
    return total.hexdigest()
