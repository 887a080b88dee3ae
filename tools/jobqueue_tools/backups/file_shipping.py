"""Sending a spool's other files to a repository. A file is read again only when its size or times have changed."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from jobqueue import progress
from jobqueue.errors import UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.spool import layout
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.files import SpoolFiles, origin_of
from jobqueue_replay.archive.manifest import Entry
from jobqueue_replay.backup.chain import FILES, Chain
from jobqueue_replay.backup.repository import Groups, Listing, Repository, Stored, object_name
from jobqueue_replay.documents import serialized


class FileShipper:
    def __init__(self, spool: Spool, repository: Repository, *, dry_run: bool) -> None:
        self._spool, self._repository, self._dry_run = spool, repository, dry_run
        self._groups: Groups | None = None
        self._known: set[str] = set()
        self._needs_complete = False
        self._listed_settings: dict[str, str] | None = None

    def forget(self) -> None:
        self._groups = self._listed_settings = None

    def ship(
        self, chain: Chain, log: LogFile, top: Iterable[str] | None, meanwhile: Callable[[], None]
    ) -> tuple[int, int]:
        """Look under the given top-level names, or all. Returns how many files and bytes were sent."""
        groups = self._groups = self._still_stored(self._last_listed()) if self._groups is None else self._groups
        complete, offset = not chain.listings or self._needs_complete, chain.end
        top = None if top is None or complete else set(top)
        if top is None:
            # Only what the newest listings name is safe from `prune`.
            self._known = {chunk for entries in groups.values() for entry in entries for chunk in entry.chunks}
        files, found = SpoolFiles(self._spool), defaultdict[str, list[Stored]](list)
        entries = files.entries(top, meanwhile)
        looked_at = {name: old for name, old in groups.items() if top is None or name.partition("/")[0] in top}
        before = {entry.path: entry for old in looked_at.values() for entry in old}
        sent_files = sent_bytes = 0
        with progress.task("Sending files", sum(entry.size for entry in entries)) as advance:
            for entry in entries:
                stored: Stored | None = Stored(**dict(entry), changed=files.statuses[entry.path].st_ctime_ns)
                old = before.get(entry.path)
                if stored and old and (stored.changed, stored.size) == (old.changed, old.size):
                    stored = old
                elif stored and entry.kind == "file":
                    stored, size = self._send(files, entry, stored.changed, meanwhile)
                    sent_files, sent_bytes = sent_files + bool(size), sent_bytes + size
                if stored:
                    found[layout.group_of(entry.path)].append(stored)
                advance(entry.size)
                meanwhile()
        changes: Groups = {name: [] for name in looked_at if name not in found} | {
            name: now for name, now in found.items() if complete or now != groups.get(name)
        }
        origin = origin_of(self._spool, log.status)
        if changes or complete or origin.settings != self._listed_settings:
            text = serialized(Listing(origin=origin, complete=complete, groups=list(changes.items())))
            chain.add(FILES, offset, offset, time.time(), 0, [text], dry_run=self._dry_run)
            self._groups = {name: now for name, now in (groups | changes).items() if now}
            self._needs_complete, self._listed_settings = False, origin.settings
        return sent_files, sent_bytes

    def _send(
        self, files: SpoolFiles, listed: Entry, changed: int, meanwhile: Callable[[], None]
    ) -> tuple[Stored | None, int]:
        if not (opened := files.read(listed)):
            return None, 0
        entry, content = opened
        chunks, sent = [], 0
        for chunk in content:
            digest, size = self._repository.store(chunk, self._known, dry_run=self._dry_run)
            chunks.append(digest)
            sent += size
            meanwhile()
        return Stored(**dict(entry), changed=changed, chunks=chunks), sent

    def _still_stored(self, groups: Groups) -> Groups:
        """A file whose content has gone from the repository counts as changed."""
        objects = set(self._repository.storage.names("objects"))
        for entry in (entry for entries in groups.values() for entry in entries):
            if not objects.issuperset(map(object_name, entry.chunks)):
                entry.changed, entry.chunks = 0, []
        return groups

    def _last_listed(self) -> Groups:
        groups = Groups()
        try:
            for chain in reversed(self._repository.chains()):
                for part in reversed(chain.listings):
                    listing = self._repository.listing(chain, part)
                    if self._listed_settings is None:
                        self._listed_settings = listing.origin.settings
                    for name, entries in listing.groups:
                        groups.setdefault(name, entries)
                    if listing.complete:
                        return {name: entries for name, entries in groups.items() if entries}
        except UnreadableError:
            self._needs_complete = True  # which makes later points whole again
        return {}
