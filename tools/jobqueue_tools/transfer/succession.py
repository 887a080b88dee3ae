"""Making one copy of a queue the one that counts: finding the others, learning from them, and shutting them out."""

import errno
import os
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from jobqueue import disk
from jobqueue.classad import values
from jobqueue.disk import write_errors
from jobqueue.errors import InUseError, JobQueueError
from jobqueue.log import identity, keys
from jobqueue.log.identity import Identity
from jobqueue.repository_links import Link, links_in
from jobqueue.spool import fence
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import bring_later_keys, learn_from_last_log, learn_from_spool
from jobqueue_replay.archive.manifest import Manifest
from jobqueue_replay.repository import transfers
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import Copy, Owner
from jobqueue_replay.repository.transfers import Transfer
from jobqueue_replay.sources.repository import RepositorySource
from jobqueue_replay.sources.source import Source
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.evidence import Since, Standing
from jobqueue_tools.safety.facts import Facts, facts_of
from jobqueue_tools.safety.other_copies import Descent, Reached, canonical, name_of_spool, survey, using_key_of
from jobqueue_tools.transfer import journal


def descent_of(source: Source, image: SpoolImage) -> Descent:
    position, origin, spool = image.manifest.position, image.manifest.origin, source.live_spool
    links = links_in(spool.directory) if spool else list(map(Link, origin.repositories))
    descent = Descent(
        position,
        image.end,
        origin,
        links,
        f"{origin.host}:{origin.path}",
        clusters=journal.clusters_by_date(image.state),
    )
    if spool and (record := read_record(spool)):
        links = [Link(record.repository, record.key_file)]
        return replace(descent, end=(record.generation, record.offset), origin=record.origin, repositories=links)
    if spool:
        return replace(descent, mark=source.current.identity.copy)
    if source.file and (old := Spool.at(source.file)).is_rotated:
        descent = replace(descent, origin=origin.model_copy(update={"log_path": os.path.abspath(old.current_log)}))
    receipts = transfers.transfers_beside(source.file, position.birth) if source.file else []
    # A copy's mark sorts after those of the copies that it descends from.
    own = Identity(copy=values.as_str(image.state.value(keys.HEADER, identity.COPY)) or "").copied_at
    later = [one.other for one in receipts if one.kind == "moved" and Identity(copy=one.mark).copied_at > own]
    return replace(descent, successors=later)


def _end_of(repository: Repository, timeline: int) -> tuple[int, int] | None:
    """It asks the storage again, since the timeline may have grown."""
    chains = repository.read_timeline(timeline).chains
    return (max(chains), chains[max(chains)].end) if chains else None


class Succession:
    def __init__(
        self,
        descent: Descent,
        destination: str,
        pool: str | None,
        *,
        spool: Spool | None = None,
        is_own: bool = False,
        file: Path | None = None,
        also_at: Spool | None = None,
    ) -> None:
        """``spool`` is the source, if that is one. If it ``is_own``, the caller sees to its fence.

        Records of earlier transfers lie beside each spool's log, ``also_at``'s too, and beside a source ``file``.
        """
        self._descent, self._destination, self._file = descent, destination, file
        self._source = name_of_spool(spool.directory) if spool else None
        self._found = survey(descent, own=self._source if is_own else None, destination=destination, pool=pool)
        self._holders = [*self._found.spools.values(), *([spool] if spool and is_own else [])]
        self._records = self._read_records(filter(None, [*self._holders, also_at]))
        # A spool that has taken some jobs has not succeeded this queue, and the source says nothing about itself.
        takers = {canonical(record.other) for record in self._records if record.kind == "gave"}
        others = [
            other._replace(is_unchanged=None) if name == self._source else other
            for name, other in self._found.others.items()
            if other.is_here or name not in takers
        ]
        own = facts_of(spool, going_to=destination) if spool else Facts(Path(descent.origin.path))
        first = next(iter(self._found.repositories), None)
        self.facts = replace(own, others=others, unreachable=self._found.unreachable)
        self.facts = replace(self.facts, repository=first.facts, watch=first.watch) if first else self.facts
        self.shut_out: list[str] = []
        self.timeline = first.facts.timelines[-1].number if first else None
        self._is_handed_over = False
        self._gate: tuple[Reached, int, tuple[int, int]] | None = None  # the timeline that proves it, and its end
        self._undo: list[Callable[[], None]] = []

    def _read_records(self, spools: Iterable[Spool]) -> list[Transfer]:
        birth = self._descent.queue.birth
        records = [record for reached in self._found.repositories for record in reached.repository.transfers()]
        records += transfers.transfers_beside(self._file, birth) if self._file else []
        for spool in spools:
            records += transfers.transfers_beside(spool.log, birth)
            for given in filter(None, [*journal.finished(spool, Kind.GIVING), journal.under_way(spool, Kind.GIVING)]):
                if given.source.birth == birth:
                    records.append(
                        Transfer(kind="gave", other=given.destination, birth=birth, clusters=given.submitted)
                    )
        return records

    def standing(self, image: SpoolImage, mark: str = "") -> Standing:
        others, clusters = self.facts.others, journal.clusters_by_date(image.state)
        is_unchanged = bool(others) and all(other.is_unchanged for other in others)
        if is_unchanged and any(other.is_vouched_for for other in others):
            since = Since.NOTHING
        elif is_unchanged or (image.manifest.stopped and all(other.is_unchanged is not False for other in others)):
            since = Since.UNWATCHED
        else:
            since = Since.UNKNOWN
        moved = {
            cluster: record.other
            for record in self._records
            if record.kind == "gave" and canonical(record.other) != canonical(self._destination)
            for cluster, _ in record.clusters.items() & clusters.items()
        }
        return Standing(
            Since.RECORDED if image.reached and since is not Since.UNKNOWN else since,
            mark=mark,
            is_old_copy=not (is_unchanged or self._source),
            moved=moved,
            gated=self._gated(image, mark) if since is Since.UNKNOWN else [],
            repositories=list(
                dict.fromkeys([*self._descent.repositories, *(one.link for one in self._found.repositories)])
            ),
        )

    def _gated(self, image: SpoolImage, mark: str) -> list[int]:
        """The gate proves something only of a copy that has all of its timeline, after which no other has begun."""
        end = self._descent.end or (image.manifest.position.generation, image.manifest.position.offset)
        for reached in () if self._source or image.reached else self._found.repositories:
            others = (one for one in reversed(reached.repository.all_timelines) if one.owner.writer.mark != mark)
            last = next(others, None)
            if last and last.head and last.head.gated and end == _end_of(reached.repository, last.number):
                self._gate = reached, last.number, end
                return last.head.gated
        return []

    def _require_nothing_passed(self) -> None:
        """An agent looks for a later timeline after it has sent a claim. So of the two, one sees the other."""
        if self._gate and _end_of(self._gate[0].repository, self._gate[1]) != self._gate[2]:
            message = "the old primary has just sent more to the repository, and may have started a job. Run this again"
            raise InUseError(message, code="source-running")

    def informed(self, image: SpoolImage) -> SpoolImage:
        """The image, with what the other copies and the repositories know of the queue's later life."""
        image, end = (
            replace(image, manifest=image.manifest.model_copy()),
            self._descent.end or (image.manifest.position.generation, image.manifest.position.offset),
        )
        for spool in (spool for spool in self._found.ahead if name_of_spool(spool.directory) != self._source):
            with suppress(JobQueueError, OSError), spool.open_log() as log:
                learn_from_spool(image.manifest, image.state, spool)
                learn_from_last_log(image.manifest, image.state, log)
                bring_later_keys(image, spool.open_history("HISTORY"))
        for reached in self._found.repositories:
            if any((chain.generation, chain.end) > end for chain in reached.repository.chains()[-1:]):
                with (
                    suppress(JobQueueError),
                    using_key_of(reached.link),
                    RepositorySource(reached.link.location, {}) as later,
                ):
                    later.tell_later_changes(image)
        for record in self._records:
            if record.kind == "took" and record.position > end:
                image.manifest.submitted_since = image.manifest.submitted_since | record.jobs
        return image

    def hand_queue_to(self, writer: Copy, manifest: Manifest, *, is_promotion: bool = False, **more: object) -> None:
        """``more`` are fields of the new timeline's owner."""
        if self._is_handed_over:
            return
        for reached in self._found.repositories:
            last = reached.facts.timelines[-1]
            is_its_own = last.began_with != "merge" and writer.could_be(last.writer)
            # A spool that is restored where it was makes no second copy, and its follower goes on by itself.
            is_in_place = str(last.writer) == str(writer) and not (reached.facts.is_unused or is_promotion)
            if not (is_its_own or is_in_place):
                self._start_timeline(reached, writer, manifest, "promotion" if is_promotion else "transfer", more)
        self._require_nothing_passed()
        if self._file and self._descent.end:
            receipt = Transfer(
                kind="moved",
                other=self._destination,
                birth=manifest.position.birth,
                position=self._descent.end,
                mark=writer.mark,
            )
            self._note_beside(self._file, receipt)
        self._fence_others(f"{self._destination} has taken the queue over")
        self._is_handed_over = True

    def hand_clusters_over(self, clusters: dict[int, int], manifest: Manifest, *, shuts_out: bool) -> None:
        """Unless the source gives them up itself, every other copy still has them, and so is shut out."""
        if self._is_handed_over:
            return
        record = Transfer(kind="gave", other=self._destination, birth=manifest.position.birth, clusters=clusters)
        host, _, path = canonical(self._destination).partition(":")
        for reached in self._found.repositories:
            if record not in reached.repository.transfers():
                self._undo.append(partial(reached.repository.withdraw_record, record))
                reached.repository.record(record)
            if shuts_out:
                self._start_timeline(reached, Copy(mark="", host=host, path=path, inode=0), manifest, "merge", {})
        self._require_nothing_passed()
        for spool in self._holders if shuts_out else ():
            self._note_beside(spool.log, record)
        if self._file:
            self._note_beside(self._file, record)
        if shuts_out:
            self._fence_others(f"jobs of this queue were merged into {self._destination}")
        self._is_handed_over = True

    def call_off(self) -> None:
        while self._undo:
            with write_errors(self._destination):
                self._undo.pop()()

    def _start_timeline(
        self, reached: Reached, writer: Copy, manifest: Manifest, kind: str, more: dict[str, object]
    ) -> None:
        if reached.repository.is_version_1:  # it knows no timelines, and no guard or standby takes it
            return
        last, queue = reached.facts.timelines[-1], manifest.position
        fields = {"id": secrets.token_hex(16), "birth": queue.birth, "queue": queue.queue, "time": time.time()}
        owner = Owner.model_validate(fields | more | {"writer": writer, "origin": manifest.origin, "began_with": kind})
        timeline = reached.repository.start_timeline(last.number, owner)
        self.timeline = timeline.number
        self._undo.append(partial(reached.repository.withdraw_timeline, timeline))
        if last.began_with != "merge" and canonical(str(last.writer)) not in (
            self._source,
            canonical(self._destination),
        ):
            self.shut_out.append(canonical(str(last.writer)))

    def _note_beside(self, file: Path, record: Transfer) -> None:
        """A source on a medium that cannot be written to, or is full, is taken all the same."""
        if (path := transfers.file_beside(file, record)).exists():
            return
        self._undo.append(partial(disk.discard, path))
        with write_errors(path):
            try:
                transfers.note_beside(file, record)
            except OSError as error:
                if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT):
                    raise

    def _fence_others(self, reason: str) -> None:
        for other in (other for other in self.facts.others if other.is_here and other.can_be_fenced):
            spool = self._found.spools[other.name]
            if not ownership.is_given_up(facts := facts_of(spool)):
                file, earlier = spool.version_file, facts.fence
                self._undo.append(partial(fence.put_up, file, earlier) if earlier else partial(fence.lift, file))
                with write_errors(file):
                    fence.put_up(file, Fence(Kind.SUPERSEDED, reason, self._destination))
                self.shut_out += [] if other.name in self.shut_out else [other.name]
