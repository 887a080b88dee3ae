"""``backups prune``: dropping old chains and the content that only they need, and consolidating what stays."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from math import inf

from jobqueue.arguments import argument
from jobqueue.errors import InvalidValueError
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.contents import pack_named
from jobqueue_replay.repository.listing import Listing
from jobqueue_replay.repository.lock import RepositoryLock
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.backups import consolidation
from jobqueue_tools.backups.watching.health import Inspector


@dataclass
class Pruned:
    dropped: list[int]
    kept: list[int]
    objects: int
    merged: int
    spared: list[str]


def prune(location: str, keep: int | None, older_than: float | None, *, accept_job_loss: bool, dry_run: bool) -> Pruned:
    """Drop the chains that are past both limits, but for those that a last good restore point or lost jobs need."""
    repository = Repository.open(location, dry_run=dry_run)
    if repository.last_timeline:
        raise InvalidValueError("a repository is pruned as a whole; leave the timeline out of its name")
    lock = RepositoryLock(repository.vault, "prune")
    if repository.marker_fault:
        raise repository.marker_fault
    with nullcontext() if dry_run else lock.held():
        chains, now = repository.chains(), time.time()
        old = [
            chain
            for chain, seen in zip(chains[: -(keep or 1)], _last_seen(chains), strict=False)
            if older_than is None or seen < now - older_than
        ]
        spared = _spared(repository, chains, old, accept_job_loss=accept_job_loss) if old else {}
        dropped = [chain for chain in old if chain not in spared]
        kept = [chain for chain in chains if chain not in dropped]
        unused, merged = _unused_content(repository, kept), 0
        for chain in [*(chain for timeline in repository.timelines for chain in timeline.half_dropped()), *dropped]:
            lock.require_held()
            chain.drop()
        lock.require_held()
        repository.storage.delete_all(unused)
        for chain in () if repository.is_version_1 or dry_run else kept:
            merged += consolidation.consolidate(chain, is_growing=chain is chains[-1])
        repository.storage.tidy()
    return Pruned(
        [chain.generation for chain in dropped],
        [chain.generation for chain in kept],
        len(unused),
        merged,
        list(dict.fromkeys(spared.values())),
    )


def _last_seen(chains: list[Chain]) -> list[float]:
    """A chain whose own record of that is lost is no younger than the next."""
    times, seen = [], inf
    for chain in reversed(chains):
        seen = seen if chain.stock.fault else chain.stock.ends.seen
        times.append(seen)
    return times[::-1]


def _spared(
    repository: Repository, chains: list[Chain], old: list[Chain], *, accept_job_loss: bool
) -> dict[Chain, str]:
    inspector, spared, last_sound = Inspector(repository), dict[Chain, str](), None
    # A backup that is running, or was killed, has only these files to go on from.
    listed = next((chain for chain in reversed(chains) if chain.has_listings), chains[0])
    for chain in chains[chains.index(listed) :]:
        spared[chain] = f"{listed} has the latest files" if chain is listed else f"{chain} comes after the latest files"
    for chain in reversed(chains):
        if (health := inspector.health(chain)).faults:
            continue
        if not last_sound:
            spared[last_sound := chain] = f"{chain} is the last good one"
        if health.has_whole_point:
            spared.setdefault(chain, f"{chain} is the last that has all files")
            break
    if not last_sound:
        return dict.fromkeys(old, "no chain is sound")
    if not accept_job_loss:
        until = chains.index(old[-1]) + 1
        following = next((chain for chain in chains[until:] if not inspector.health(chain).faults), None)
        for chain, loss in inspector.losses([*chains[:until], *filter(None, [following])]).items():
            spared.setdefault(chain, f"{loss} ({argument('accept_job_loss', True)} drops it)")
    return {chain: spared[chain] for chain in old if chain in spared}


def _unused_content(repository: Repository, kept: list[Chain]) -> list[str]:
    """A writer goes on to name only what its last listing names, and packs from that listing's next number on."""
    used, next_pack = set[str](), dict[int, int]()
    for chain in kept:
        for listing in chain.listings():
            if not isinstance(listing, Listing):
                return []  # there is no telling what a lost listing needs
            used.update(chunk.holder for _, chunk in listing.chunks())
            next_pack[chain.timeline] = listing.next_pack
    unused = []
    for timeline in repository.timelines:
        is_over = timeline is not repository.timelines[-1] and not any(one.timeline == timeline.number for one in kept)
        for name in (name for name in timeline.holders() if name not in used):
            if not (pack := pack_named(name)) or is_over or pack.number < next_pack.get(timeline.number, 0):
                unused.append(name)
    return unused
