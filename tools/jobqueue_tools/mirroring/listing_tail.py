"""Following a repository's listings, without reading any twice."""

from itertools import islice

from jobqueue.errors import UnreadableError
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.listing import Listing, SavedFiles
from jobqueue_replay.repository.repository import Repository


class ListingTail:
    def __init__(self, chain: Chain) -> None:
        self.saved = SavedFiles()
        self.fault: UnreadableError | None = None  # then ``saved`` is the last that was sound
        self._name, self._count = _name_of(chain), 0
        self._end: int | None = None

    @property
    def position(self) -> tuple[str, int, int]:
        return *self._name, self._count

    def is_of(self, chain: Chain) -> bool:
        return self._name == _name_of(chain)

    def read(self, chain: Chain, *, up_to: int | None = None) -> bool:
        """Was there anything new? After ``up_to`` listings, it cannot go on."""
        listings = chain.listings() if self._end is None else chain.listings_from(self._end)
        found = list(islice(listings, up_to))
        for listing in found:
            if not isinstance(listing, Listing):
                self.fault = listing
            elif listing.complete or not self.fault:
                self.fault = None
                self.saved.apply(chain.generation, listing)
        self._count, self._end = self._count + len(found), chain.stock.listings.end
        return bool(found)


def latest_listed(repository: Repository) -> Chain | None:
    chains = (chain for chain in reversed(repository.current.chains.values()) if chain.has_listings)
    return next(chains, None) or next(
        (one for one in reversed(repository.history().values()) if one.has_listings), None
    )


def _name_of(chain: Chain) -> tuple[str, int]:
    return chain.vault.scope, chain.generation
