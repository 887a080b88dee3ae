"""``backups list``: what each chain of a repository can restore."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo

from jobqueue.errors import JobQueueError
from jobqueue.log.scanner import Scanner, base_end
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.listing import Listing
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.sources.clock import Clock
from jobqueue_replay.sources.repository import generation_of


@dataclass
class Span:
    timeline: int
    generation: int
    first_offset: int
    last_offset: int
    first_time: float
    last_time: float
    estimated: bool
    segments: int
    complete: bool  # it reaches the compaction that ended the generation
    points: list[int]  # the offsets at which all files were saved too
    fault: str | None


def spans_of(repository: Repository, zone: tzinfo | None) -> list[Span]:
    chains = repository.chains()
    return [_span_of(chain, chains, zone) for chain in chains]


def _span_of(chain: Chain, chains: list[Chain], zone: tzinfo | None) -> Span:
    generation = generation_of(chain, chains)
    with generation.log as log:
        clock, start = Clock(zone, generation.observed_times), base_end(log)
        first = float(log.birth) if chain.generation == 1 else generation.began_by or 0
        with suppress(JobQueueError):
            for time_told in filter(None, map(clock.time_of, Scanner(log, start).commits())):
                first = min(first, time_told.seconds)
    fault, is_whole_at = generation.fault, dict[int, bool]()
    is_broken = False
    for listing in chain.listings():
        if isinstance(listing, Listing):
            is_broken &= not listing.complete
            is_whole_at[listing.offset] = not (is_broken or listing.partial or listing.missing)
        else:
            fault, is_broken = fault or listing, True
    return Span(
        timeline=chain.timeline,
        generation=chain.generation,
        first_offset=start,
        last_offset=log.size,
        first_time=first,
        last_time=max(first, clock.latest.seconds if clock.latest else first),
        estimated=clock.latest is not None and not clock.saw_exact,
        segments=max(len(chain.stock.log.pieces) - 1, 0),
        complete=chain.is_closed,
        points=[offset for offset, is_whole in is_whole_at.items() if is_whole and offset <= log.size],
        fault=str(fault) if fault else None,
    )
