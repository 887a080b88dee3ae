"""Which files go with a position in a repository's history."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import inf

from jobqueue.errors import UnreadableError
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.scanner import base_end
from jobqueue.spool import layout
from jobqueue_replay.archive.manifest import Missing
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.listing import Groups, Listing, SavedFiles

# After these records, an earlier copy of a job's sandbox lacks its input or its output.
_SANDBOX_FILLED = records.pattern(rb"(?m)^<set> ([1-9]\d*\.\d+) (?:StageInFinish |JobStatus 4$)")
RECORD = re.compile(rb"(?:(?!\*\*\*).*+\n)*+\*\*\*.*+\n")  # of ``history``, which ends each with a banner
_BANNER = re.compile(rb"\*\*\*(?<![^\n]...).*")  # it has the record's offset, its job and the time


class LostListingError(UnreadableError):
    code = "bad-archive"

    def __init__(self, cause: UnreadableError, sound: SavedFiles) -> None:
        super().__init__(str(cause))
        self.last_sound = sound.position if sound.last else None


def files_at(history: list[Chain], position: tuple[int, int] | None, until: float = inf) -> SavedFiles:
    """The files as last listed at that position by that time; or else first listed after it; or else last listed."""
    earlier = [chain for chain in history if position is None or chain.generation <= position[0]]
    first = next((chain for chain in reversed(earlier) if chain.has_listings), None)
    saved, fault = SavedFiles(), None
    for generation, listing in _listings_of(history[history.index(first) if first else len(earlier) :]):
        is_exact = saved.last is not None and saved.position == position and not fault
        if isinstance(listing, UnreadableError):
            if is_exact:
                break
            fault = listing
            continue
        is_later = position is not None and (generation, listing.offset) > position
        if is_exact and (is_later or listing.time > until):
            break
        fault = None if listing.complete else fault
        if not fault:
            saved.apply(generation, listing)
        if is_later:
            break
    if fault:
        raise LostListingError(fault, saved)
    return saved


def last_files_of(history: list[Chain], owners: set[Key]) -> SavedFiles:
    """The last that was seen of the sandboxes and files of these jobs and clusters."""
    saved, found, missing = SavedFiles(), Groups(), {}
    for generation, listing in _listings_of(history):
        if isinstance(listing, UnreadableError):
            raise listing
        listing.groups = [group for group in listing.groups if layout.owner_of(group[0]) in owners]
        saved.apply(generation, listing)
        for name in (name for name, _ in listing.groups if name in saved.groups):
            found[name] = saved.groups[name]
            missing[name] = [one for one in listing.missing if layout.group_of(one.path) == name]
        for one in listing.missing:
            if layout.owner_of(one.path) in owners and (name := layout.group_of(one.path)) not in found:
                missing[name] = [one]  # it has never been saved
    if saved.last:
        saved.groups, saved.last.missing = found, [one for some in missing.values() for one in some]
    return saved


def unsaved_history(history: Mapping[int, Chain], saved: SavedFiles, read: Callable[[], Iterable[bytes]]) -> bytes:
    """The records that came with the log, and that the saved history files lack. ``read`` gives each of those."""
    came = b"".join(
        text for number, chain in history.items() if number >= saved.generation for text in chain.unlisted_history()
    )
    by_banner = {_BANNER.findall(record)[-1]: record for record in RECORD.findall(came)}
    for content in read() if came else ():
        for banner in _BANNER.findall(content):
            by_banner.pop(banner, None)
    return b"".join(by_banner.values())


def out_of_date(
    history: Mapping[int, Chain],
    saved: SavedFiles,
    end: tuple[int, int],
    fetched: Callable[[int], LogFile] | None = None,
) -> Iterator[Missing]:
    """The sandboxes that were filled after the files were last saved, and by a position.

    ``fetched`` gives a generation's log, where the caller has that anyway.
    """
    if not saved.last or saved.last.version == 1 or not any(map(layout.owner_of, saved.groups)):
        return
    filled: set[Key] = set()
    for number, chain in history.items():
        if not saved.generation <= number <= end[0]:
            continue
        stop = end[1] if number == end[0] else chain.end
        if number == saved.generation and not fetched:
            blocks = chain.stock.log.lines(saved.last.offset, stop)
        else:
            log = fetched(number) if fetched else chain.open_log().log
            follows_on = number - 1 in history and history[number - 1].is_closed
            start = saved.last.offset if number == saved.generation else base_end(log) if follows_on else 0
            blocks = log.blocks(start, stop) if log.size >= stop else chain.stock.log.lines(start, stop)
        filled.update(job for block in blocks for job in _SANDBOX_FILLED.findall(block))
    for job in sorted(filled):
        if (sandbox := layout.sandbox_of(*keys.numbers(job))) in saved.groups:
            yield Missing.at(sandbox, "it was filled after it was last saved")


def _listings_of(chains: list[Chain]) -> Iterator[tuple[int, Listing | UnreadableError]]:
    return ((chain.generation, listing) for chain in chains for listing in chain.listings())
