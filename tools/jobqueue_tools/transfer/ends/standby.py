"""A standby as the source of its own promotion."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import RefusedError, WriteError
from jobqueue.log import keys
from jobqueue.model import cluster_counter
from jobqueue.model.factories import factories
from jobqueue.repository_links import Link
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue.spool.lock import locked
from jobqueue_replay.archive import reading
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_ids
from jobqueue_replay.archive.manifest import Entry, Manifest, with_parents
from jobqueue_replay.archive.reading import BadFileError
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.sources import imaging
from jobqueue_tools.mirroring.mirror import Mirror
from jobqueue_tools.mirroring.record import Record, read_record, write_record
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.evidence import Since, Standing
from jobqueue_tools.safety.other_copies import Descent, name_of_spool
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.safety.repository_facts import is_unreachable, repository_facts
from jobqueue_tools.transfer.ends.base import Report, SourceEnd
from jobqueue_tools.transfer.succession import Succession

_NO_TIMELINE = (
    "no timeline was started, so nothing keeps the old primary or another standby from running. "
    "Once the repository is back, `jobqueue backup --supersede` does that"
)


def require_primary_down(place: Destination, record: Record, pool: str | None, overrides: Overrides) -> Succession:
    """This watches the primary's heartbeat, and asks its schedd, until they tell enough."""
    descent = Descent(
        record.queue,
        None,  # it is caught up with the repository before it is promoted
        record.origin,
        [Link(record.repository, record.key_file)],
        silence=(record.beat, max(time.time() - record.heard_at, 0)) if record.heard_at else None,
    )
    succession = Succession(descent, name_of_spool(place.path), pool)
    if (error := succession.facts.unreachable) and not is_unreachable(error):
        raise error
    facts = replace(succession.facts, directory=place.path, fence=place.spool.fence, mark=record.mark)
    if refusal := ownership.why_not(Use.PROMOTE, facts, overrides):
        if facts.repository and facts.repository.is_unused:
            _note_sighting(place.spool, ownership.beat_of(facts.repository))
        raise refusal from facts.unreachable
    return succession


def _note_sighting(spool: Spool, beat: float) -> None:
    """The silence of a timeline that was never used counts from when this host first saw it."""
    with locked(spool.lock_file, wait=True):
        if record := read_record(spool):
            record.hear(beat)
            write_record(spool, record)


class Standby(SourceEnd):
    """Making one catches it up. The caller holds its lock. Without a succession, the primary is still at work."""

    def __init__(self, mirror: Mirror, succession: Succession | None) -> None:
        self._mirror, self._record, self._succession = mirror, mirror.record, succession
        self.repository: Repository | None = None
        self._watched = succession.facts.repository if succession else None
        if self._watched or not succession:
            began, self.repository = time.time(), mirror.open_repository()
            if self._watched:
                ownership.require_as_watched(self._watched, repository_facts(self.repository))
            mirror.catch_up(self.repository, began)
        if not mirror.log.is_loaded or not self._record.caught_up_at:
            message = f"{mirror.spool.directory} has never been in sync with its repository"
            raise RefusedError(message, code="no-standby")

    def read(self) -> tuple[SpoolImage, Standing]:
        image = self._image()
        if not self._succession:
            return image, Standing(Since.AT_WORK, mark=self._record.mark)
        return self._succession.informed(image), self._succession.standing(image, self._record.mark)

    def added_to(self, report: Report) -> Report:
        return report.model_copy(update={"shut_out": self._succession.shut_out if self._succession else []})

    def _image(self) -> SpoolImage:
        record, state, saved = self._record, self._mirror.log.state, self._mirror.files.saved
        listed = {entry.path: Entry(**dict(entry)) for entry in imaging.of_queue(saved.entries(), state)}
        for place in spooled_paths(state).keys() - listed.keys():
            if os.path.lexists(self._mirror.spool.directory / place):  # kept from before it vanished at the source
                listed[place] = Entry(path=place, kind="directory", mode=0o700, owner="", group="", modified=0)
        missing = list(record.missing)
        if self.repository:
            listed |= self._complete_history(self.repository)
            end = (record.generation, record.offset)
            missing += saved_files.out_of_date(self.repository.history(), saved, end)
        manifest = Manifest(
            position=replace(record.queue, generation=record.generation, offset=record.offset),
            time=record.source_time,
            jobs=len(state.job_keys()),
            origin=saved.origin or record.origin,
            last_generation=record.generation,
            stopped=bool((known := self._watched) and known.heartbeat and known.heartbeat.is_final),
            next_cluster=cluster_counter.stored(state),
            entries=list(with_parents(listed, Entry).values()),
        )
        # What a factory made before this spool was superseded has been judged by that takeover.
        gone = map(keys.of_job, record.diverged.submitted if record.diverged else ())
        making = {factory.cluster for factory in factories(state)}
        learn_from_ids(manifest, state, {key for key in gone if keys.cluster_number(key) not in making})
        warnings = list(filter(None, [*record.warnings, record.trouble if self.repository else _NO_TIMELINE]))
        contents = ((entry, self._content(entry)) for entry in manifest.entries if entry.kind == "file")
        return SpoolImage(manifest, state, contents, missing, None, warnings)

    def _complete_history(self, repository: Repository) -> dict[str, Entry]:
        """Add the records that came with the last commits. Returns the file's entry, if it has changed."""
        saved, directory = self._mirror.files.saved, self._mirror.spool.directory
        path = directory / (name := (saved.origin or self._record.origin).history_entry())
        records = saved_files.unsaved_history(
            repository.history(), saved, lambda: map(Path.read_bytes, layout.with_rotated(path))
        )
        if records and not os.path.lexists(path):
            disk.ensure_directory(path.parent, 0o700)
            disk.write_file(path, [], disk.Access.inside(directory, 0o644))
        if records:
            disk.append(path, records)
        entry = reading.entry_of(name, path.lstat(), "") if path.is_file() else None
        return {name: entry} if entry else {}

    def _content(self, entry: Entry) -> Iterator[bytes]:
        path = f"{os.path.realpath(self._mirror.spool.directory)}/{entry.path}"
        try:
            if file := reading.open_file(path, entry, os.lstat(path)):
                with file:
                    yield from file.chunks()
        except BadFileError as error:
            raise WriteError(f"cannot copy {path}: {error}") from None
