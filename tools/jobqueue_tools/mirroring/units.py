"""The units in which a standby replaces files, and what it has of each already.

A unit is a sandbox, a cluster's file, or whatever else has a name at the top of the spool. It is staged and renamed in
whole, so that nothing is ever written inside a folder that a user owns.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from jobqueue.spool import layout
from jobqueue_replay.archive import reading
from jobqueue_replay.archive.manifest import Entry
from jobqueue_replay.archive.reading import BadFileError, OpenFile
from jobqueue_replay.repository.listing import Chunk, Groups, Stored

# They belong to this host's own daemons, or to processes that cannot move.
_NOT_MIRRORED = (layout.VERSION_NAME, "Accountant", "local_univ_execute")


def unit_of(path: str) -> str:
    names = path.split("/")
    return "/".join(names[:3]) if names[0].isdigit() else names[0]


def units_in(groups: Groups, wanted: set[str]) -> dict[str, list[Stored]]:
    found = defaultdict[str, list[Stored]](list)
    for name, entries in groups.items():
        if (unit := unit_of(name)) in wanted:
            found[unit] += (entry for entry in entries if _is_mirrored(entry))
    return {unit: entries for unit, entries in found.items() if entries}


def differing(before: Groups, now: Groups) -> set[str]:
    """A listing leaves the groups that it does not change as the very same lists."""
    names = (name for name in before.keys() | now.keys() if before.get(name) is not now.get(name))
    return {unit_of(name) for name in names if _essence(before.get(name, ())) != _essence(now.get(name, ()))}


def chunks_here(root: str, entry: Stored) -> set[int]:
    """Which of a file's chunks, by their numbers, the spool has in their places."""
    found = set()
    with suppress(BadFileError):
        if file := open_here(root, entry):
            with file:
                for number, (offset, chunk) in enumerate(with_offsets(entry)):
                    if hashlib.sha256(file.read(offset, chunk.size)).hexdigest() == chunk.digest:
                        found.add(number)
    return found


def open_here(root: str, entry: Stored) -> OpenFile | None:
    try:
        return reading.open_file(f"{root}/{entry.path}", entry, os.lstat(f"{root}/{entry.path}"))
    except OSError:
        return None


def with_offsets(entry: Stored) -> Iterator[tuple[int, Chunk]]:
    offset = 0
    for chunk in entry.chunks:
        yield offset, chunk
        offset += chunk.size


def has_shape(root: str, unit: str, entries: list[Stored]) -> bool:
    """Are these names there, and no others, with their sizes, modes and targets?"""
    found: dict[str, Entry | None] = {}
    try:
        unvisited = [(unit, *reading.look_at(f"{root}/{unit}"))]
        while unvisited and len(found) <= len(entries):
            path, status, target = unvisited.pop()
            found[path] = entry = reading.entry_of(path, status, target)
            if entry and entry.kind == "directory":
                unvisited += [(f"{path}/{name}", *one) for name, one in reading.look_into(f"{root}/{path}").items()]
    except (OSError, ValueError, BadFileError):
        return False
    return len(found) == len(entries) and all(
        (here := found.get(entry.path))
        and (here.kind, here.size, here.target, here.mode) == (entry.kind, entry.length, entry.target, entry.mode)
        for entry in entries
    )


def _is_mirrored(entry: Stored) -> bool:
    is_numbered_folder = entry.kind == "directory" and layout.is_numbered_folder(entry.path)
    return not (is_numbered_folder or entry.path.startswith(_NOT_MIRRORED) or layout.is_ha_lock(entry.path))


def _essence(entries: Iterable[Stored]) -> list[object]:
    return [
        (
            one.path,
            one.kind,
            one.mode,
            one.owner,
            one.group,
            one.target,
            one.holes,
            [chunk.digest for chunk in one.chunks],
        )
        for one in entries
    ]
