"""Whether a chain is sound: every digest, its log's replay, and the content that its listings name."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise

from jobqueue.errors import JobQueueError
from jobqueue.log.keys import Key
from jobqueue.log.scanner import base_end
from jobqueue.model.replay import replay
from jobqueue.threads import in_order
from jobqueue_replay.archive.later_changes import staying
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.contents import get_holder, is_small_data, replacements
from jobqueue_replay.repository.listing import Chunk, Listing
from jobqueue_replay.repository.losses import loss_between
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.repository.stream import Stream
from jobqueue_replay.repository.vault import BadPieceError, LostPieceError
from jobqueue_replay.sources.repository import generation_of


@dataclass
class Health:
    faults: list[str] = field(default_factory=list)
    has_whole_point: bool = False  # a listing that lacks no file


class Inspector:
    """It fetches each pack once."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._chains = repository, repository.chains()
        self._holders: dict[str, BadPieceError | None] = {}
        self._healths: dict[Chain, Health] = {}
        self._log_faults: dict[Chain, list[str]] = {}

    def losses(self, chains: list[Chain]) -> dict[Chain, str]:
        """The losses of jobs between each of some chains and the next one whose log is sound."""
        found, replayed = {}, [(chain, jobs) for chain in chains if (jobs := self._replay(chain))]
        for (older, (_, had)), (newer, (has, _)) in pairwise(replayed):
            if older.timeline != newer.timeline and (newest := had - has and self._replay(self._chains[-1])):
                has = has | newest[0]  # a later restore may have brought them back
            if loss := loss_between(self._repository, older, had, newer, has):
                found[older] = loss
        return found

    def health(self, chain: Chain) -> Health:
        if chain not in self._healths:
            self._healths[chain] = self._health(chain)
        return self._healths[chain]

    def _health(self, chain: Chain) -> Health:
        if chain not in self._log_faults:
            self._replay(chain)
        health, needed = Health(list(self._log_faults[chain])), dict[Chunk, str]()
        with _noting(health.faults):
            for listing in chain.listings():
                if isinstance(listing, Listing):
                    health.has_whole_point |= not listing.missing
                    needed |= {chunk: path for path, chunk in listing.chunks()}
                else:
                    health.faults.append(str(listing))
        health.faults += self._faults_of_content(chain, needed)
        for stream in (chain.stock.log, chain.stock.listings, chain.stock.data):
            health.faults += _faults_of_spares(stream)
        return health

    def _faults_of_content(self, chain: Chain, needed: dict[Chunk, str]) -> list[str]:
        """What is lost is no fault any more once a backup has sent it again."""
        self._check_holders(list({chunk.holder for chunk in needed if not is_small_data(chunk.holder)}))
        stretches = [
            (start, found if isinstance(found, BadPieceError) else None) for start, found in chain.stock.data.read()
        ]
        starts, sent_again = [start for start, _ in stretches], cache(partial(replacements, self._repository))
        faults = {str(fault): str(fault) for _, fault in stretches if fault and not isinstance(fault, LostPieceError)}
        for chunk, path in needed.items():
            if not is_small_data(chunk.holder):
                fault = self._holders[chunk.holder]
            elif chunk.offset < chain.stock.data.end:
                fault = stretches[bisect_right(starts, chunk.offset) - 1][1]
            else:
                fault = self._repository.vault.lost(chunk.holder)
            if fault and not (
                isinstance(fault, LostPieceError) and sent_again(chunk.holder).get(chunk.digest, chunk) != chunk
            ):
                faults[str(fault)] = f"{fault}, and holds a part of {path}"
        return list(faults.values())

    def faults_of_unused(self, names: list[str]) -> list[str]:
        """One that no listing needs may go at any time, but a change to it tells of a failing disk."""
        unused = [name for name in names if name not in self._holders]
        self._check_holders(unused)
        faults = filter(None, map(self._holders.get, unused))
        return [str(fault) for fault in faults if not isinstance(fault, LostPieceError)]

    def _check_holders(self, names: list[str]) -> None:
        def fault_of(name: str) -> BadPieceError | None:
            try:
                is_there = get_holder(self._repository, name) is not None
                return None if is_there else self._repository.vault.lost(name)
            except BadPieceError as error:
                return error

        new = [name for name in names if name not in self._holders]
        self._holders.update(zip(new, in_order(fault_of, new), strict=True))

    def _replay(self, chain: Chain) -> tuple[set[Key], set[Key]] | None:
        """The jobs that it starts with, and those at its end that a schedd would keep."""
        self._log_faults[chain] = []
        with _noting(self._log_faults[chain]):
            generation = generation_of(chain, self._chains)
            with generation.log as log:
                return {*replay(generation.whole(), base_end(log)).state.job_keys()}, staying(replay(log).state)
        return None


def _faults_of_spares(stream: Stream) -> list[str]:
    """Where pieces overlap, a reader passes over some, and over one that is bad."""
    faults, has_spares = list[str](), not set(stream.pieces) <= set(stream.cover())
    for piece in stream.pieces if has_spares else ():
        with _noting(faults):
            stream.fetch(piece)
    return faults


@contextmanager
def _noting(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except RepositoryUnavailableError:
        raise
    except JobQueueError as error:
        faults.append(str(error))
