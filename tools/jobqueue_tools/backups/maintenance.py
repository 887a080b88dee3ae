"""Looking after a repository: what it can restore, whether it is sound, and dropping old chains."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import tzinfo

from jobqueue.arguments import argument
from jobqueue.errors import JobQueueError
from jobqueue.log.keys import Key
from jobqueue.log.scanner import Scanner, base_end
from jobqueue.model.replay import replay
from jobqueue_replay.archive.later_changes import unfinished
from jobqueue_replay.backup.chain import Chain
from jobqueue_replay.backup.losses import loss_between
from jobqueue_replay.backup.repository import Repository, object_name
from jobqueue_replay.backup.storage import RepositoryUnavailableError
from jobqueue_replay.sources.clock import Clock
from jobqueue_replay.sources.repository import generation_of

# A running backup stores a file's content before the listing that names it.
_OBJECT_GRACE_SECONDS = 24 * 3600


@dataclass
class Span:
    """What one chain can restore."""

    generation: int
    first_offset: int
    last_offset: int
    first_time: float
    last_time: float
    estimated: bool
    segments: int
    complete: bool  # it reaches the compaction that ended the generation
    fault: str | None


@dataclass
class Health:
    generation: int
    loss: str | None = None  # of jobs, between this chain and the next sound one
    faults: list[str] = field(default_factory=list)


@dataclass
class Pruned:
    dropped: list[int]
    kept: list[int]
    objects: int
    spared: list[str]


def span_of(chain: Chain, zone: tzinfo | None) -> Span:
    generation = generation_of(chain)
    with generation.log as log:
        clock, start = Clock(zone, generation.observed_times), base_end(log)
        first = float(log.birth) if chain.generation == 1 else generation.began_by or 0
        with suppress(JobQueueError):
            for time_told in filter(None, map(clock.time_of, Scanner(log, start).commits())):
                first = min(first, time_told.seconds)
        last = max(first, clock.latest.seconds if clock.latest else first)
        estimated = clock.latest is not None and not clock.saw_exact
        fault = str(generation.fault) if generation.fault else None
        segments, complete = max(len(chain.parts) - 1, 0), chain.closed_at is not None
        return Span(chain.generation, start, log.size, first, last, estimated, segments, complete, fault)


def healths_of(repository: Repository, chains: list[Chain]) -> list[Health]:
    """Check every digest, and replay each log."""
    healths, proven = [], set[tuple[str, ...]]()
    last_sound: tuple[Health, Chain, set[Key]] | None = None
    for chain in chains:
        healths.append(health := Health(chain.generation))
        with _noting_faults(health):
            generation = generation_of(chain)
            with generation.log as log:
                start = {*replay(generation.whole(), base_end(log)).state.job_keys()}
                end = unfinished(replay(log).state)
            if last_sound:
                last_sound[0].loss = loss_between(repository, *last_sound[1:], chain, start)
            last_sound = health, chain, end
        for part in chain.listings:
            with _noting_faults(health):
                for entry in (entry for _, entries in repository.listing(chain, part).groups for entry in entries):
                    if tuple(entry.chunks) not in proven:
                        deque(repository.content(entry), maxlen=0)
                        proven.add(tuple(entry.chunks))
    return healths


@contextmanager
def _noting_faults(health: Health) -> Iterator[None]:
    try:
        yield
    except RepositoryUnavailableError:
        raise
    except JobQueueError as error:
        health.faults.append(str(error))


def prune(
    repository: Repository, keep: int | None, older_than: float | None, *, accept_job_loss: bool, dry_run: bool
) -> Pruned:
    """Drop the chains that are past both limits, but for the last good one, and any whose jobs then vanished."""
    chains, now = repository.chains(), time.time()
    old = {
        chain.generation
        for chain in chains[: -(keep or 1)]
        if older_than is None or all(part.seen < now - older_than for part in chain.parts)
    }
    spared = []
    healths = healths_of(repository, chains) if old else []
    good = [health.generation for health in healths if not health.faults]
    if healths and (not good or good[-1] in old):
        spared.append(f"generation {good[-1]} is the last good one" if good else "no chain is sound")
        old -= set(good[-1:] or old)
    for health in healths:
        if health.loss and health.generation in old and not accept_job_loss:
            spared.append(f"{health.loss} ({argument('accept_job_loss', True)} drops it)")
            old.remove(health.generation)
    kept = [chain for chain in chains if chain.generation not in old]
    unused = _unused_objects(repository, kept, now)
    if not dry_run:
        for chain in chains:
            if chain.generation in old:
                _delete(chain)
        for name in unused:
            repository.storage.delete(name)
    return Pruned(sorted(old), [chain.generation for chain in kept], len(unused), spared)


def _delete(chain: Chain) -> None:
    """From its end backwards, so that an interruption leaves a shorter chain and not a broken one."""
    for name in sorted(chain.storage.names(f"chains/{chain.generation:010}"), reverse=True):
        chain.storage.delete(name)


def _unused_objects(repository: Repository, kept: list[Chain], now: float) -> list[str]:
    try:
        listings = [repository.listing(chain, part) for chain in kept for part in chain.listings]
    except JobQueueError:
        return []  # there is no telling what a bad listing needs
    entries = (entry for listing in listings for _, entries in listing.groups for entry in entries)
    used = {object_name(chunk) for entry in entries for chunk in entry.chunks}
    storage = repository.storage
    return [
        name
        for name in storage.names("objects")
        if name not in used and storage.modified(name) < now - _OBJECT_GRACE_SECONDS
    ]
