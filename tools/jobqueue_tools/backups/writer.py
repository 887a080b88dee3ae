"""The one writer of a timeline: its lock, its heartbeat, and the chains that it has in hand."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import activity_on
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.lock import lock_of_timeline
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import HEAD, OWNER, Head, Timeline, numbers_in
from jobqueue_replay.repository.vault import BadPieceError
from jobqueue_tools.backups.lineage import WentBackError
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.repository_facts import timeline_facts


class TimelineWriter:
    def __init__(self, spool: Spool, repository: Repository, timeline: Timeline, *, dry_run: bool) -> None:
        self._spool = spool
        self._stopped_since: float | None = None
        self.repository, self.timeline = repository, timeline
        self.head = timeline.head or Head(owner=timeline.owner)
        self.lock = lock_of_timeline(repository.vault, timeline.number)
        self.newest = 0  # generation
        self._chains: dict[int, Chain] = {}
        self._beating, self._stored_beat = threading.Lock(), 0.0
        self._dry_run = dry_run

    @contextmanager
    def in_charge(self, *, following: bool, is_known_to_spool: bool) -> Iterator[None]:
        with nullcontext() if self._dry_run else self.lock.held(self.beat):
            if not self._dry_run:
                self._take_stock()
            self.head.following, self.head.trouble, self.head.is_known_to_spool = following, None, is_known_to_spool
            had_agent, self.head.has_agent = self.head.has_agent or self.head.gated, False
            self.head.set_gated([])  # only an agent that has seen them in force can vouch for the guard and the gate
            self.newest = max(self.timeline.chains, default=0)
            if self.look_at_schedd() or had_agent or not self.timeline.head:
                self.beat()
            yield

    def chain(self, generation: int) -> Chain:
        """Always the same object, since it knows how far it has been written."""
        if generation not in self._chains:
            self._chains = {number: chain for number, chain in self._chains.items() if number >= generation - 2}
            self._chains[generation] = self.timeline.chain(generation)
        return self._chains[generation]

    def beat(self) -> None:
        with self._beating:
            self.require_last_timeline()
            self._require_last_beat()
            self.look_at_schedd()
            head, since = self.head, self._stopped_since
            head.beat, head.is_final = time.time(), since is not None and min(head.time, head.files_time) >= since
            self.repository.vault.put_document(self.timeline.folder + HEAD, head)
            if not self._dry_run:
                self._stored_beat = head.beat

    def require_last_timeline(self) -> None:
        if (last := max(numbers_in(self.repository.vault), default=0)) > self.timeline.number:
            raise ownership.superseded(self.repository.location, timeline_facts(self.repository.read_timeline(last)))

    def _require_last_beat(self) -> None:
        with suppress(BadPieceError):  # the next one mends that
            stored = (
                self.repository.vault.get_document(self.timeline.folder + HEAD, Head) if self._stored_beat else None
            )
            if stored and stored.beat < self._stored_beat:
                raise WentBackError(self.repository)

    def look_at_schedd(self) -> bool:
        """Has what it does changed?"""
        before, self.head.schedd = self.head.schedd, activity_on(self._spool)
        self.head.address = self._spool.address or self.head.address
        self._stopped_since = (self._stopped_since or time.time()) if self.head.schedd.is_stopped else None
        return self.head.schedd is not before

    @property
    def awaits_last_files(self) -> bool:
        return self._stopped_since is not None and self.head.files_time < self._stopped_since

    def _take_stock(self) -> None:
        """Another backup may have ended since the timeline was read. And write again what is lost of its records."""
        owner, self.timeline = self.timeline.owner, self.repository.read_timeline(self.timeline.number)
        self.head = (self.timeline.head or self.head).model_copy(update={"owner": owner})
        if self.timeline.faults:
            self.repository.vault.put_document(self.timeline.folder + OWNER, owner)
        self.timeline.owner = owner
        for chain in self.timeline.without_ends():
            chain.checksum()
            chain.record()
