"""A standby as the source of its own promotion."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace

from jobqueue.errors import JobQueueError, RefusedError, WriteError
from jobqueue.log import keys
from jobqueue.model import cluster_counter
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive import reading
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_ids
from jobqueue_replay.archive.manifest import Entry, Manifest, with_parents
from jobqueue_replay.archive.reading import BadFileError
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.sources import imaging
from jobqueue_tools.mirroring.mirror import Mirror
from jobqueue_tools.mirroring.record import Record
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import Facts, Watch, facts_of
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.safety.repository_facts import is_unreachable, repository_facts
from jobqueue_tools.transfer.ends.base import SourceEnd

_NO_TIMELINE = (
    "no timeline was started, so nothing keeps the old primary or another standby from running. "
    "Once the repository is back, `jobqueue backup --supersede` does that"
)


def require_primary_down(spool: Spool, record: Record, overrides: Overrides) -> Facts:
    """Watch the primary's heartbeat until it tells enough. Returns the facts on which the promotion may go ahead."""
    began, first_beat = time.monotonic(), None
    while True:
        try:
            known = repository_facts(Repository.open(record.repository))
        except JobQueueError as error:
            if not is_unreachable(error):
                raise
            facts = replace(facts_of(spool), unreachable=error)
        else:
            now, beat = time.time(), known.heartbeat.time if known.heartbeat else None
            first_beat = first_beat or beat
            # A beat that the standby has not seen yet is as fresh as the standby's hearing is.
            is_just_heard = beat != record.beat and now - record.heard_at < ownership.SILENCE_SECONDS
            heard_at = now if is_just_heard else record.heard_at
            watch = Watch(record.mark, now, time.monotonic() - began, beat != first_beat, heard_at)
            facts = replace(facts_of(spool), repository=known, watch=watch)
        if not ownership.must_watch_longer(facts, overrides):
            ownership.require(Use.PROMOTE, facts, overrides)
            return facts
        time.sleep(0.2)


class Standby(SourceEnd):
    """Making one catches it up. The caller holds its lock."""

    def __init__(self, mirror: Mirror, facts: Facts) -> None:
        self._mirror, self._record = mirror, mirror.record
        self.repository: Repository | None = None
        self._is_clean_stop = False
        if (known := facts.repository) and (watch := facts.watch):
            began, self.repository = time.time(), mirror.open_repository()
            ownership.require_as_watched(known, repository_facts(self.repository))
            mirror.catch_up(self.repository, began)
            is_own = known.timelines[-1].writer.mark == watch.mark
            self._is_clean_stop = not is_own and ownership.proves_clean_stop(known.heartbeat, watch.now)
        if not mirror.log.is_loaded or not self._record.caught_up_at:
            raise RefusedError(
                f"{mirror.spool.directory} has never been in sync with its repository", code="no-standby"
            )

    def read(self) -> SpoolImage:
        record, state, saved = self._record, self._mirror.log.state, self._mirror.files.saved
        listed = {entry.path: Entry(**dict(entry)) for entry in imaging.of_queue(saved.entries(), state)}
        for place in spooled_paths(state).keys() - listed.keys():
            if os.path.lexists(self._mirror.spool.directory / place):  # kept from before it vanished at the source
                listed[place] = Entry(path=place, kind="directory", mode=0o700, owner="", group="", modified=0)
        missing = list(record.missing)
        if self.repository:
            end = (record.generation, record.offset)
            missing += saved_files.out_of_date(self.repository.history(), saved, end)
        manifest = Manifest(
            position=replace(record.queue, generation=record.generation, offset=record.offset),
            time=record.source_time,
            jobs=len(state.job_keys()),
            origin=saved.origin or record.origin,
            last_generation=record.generation,
            next_cluster=cluster_counter.stored(state),
            entries=list(with_parents(listed, Entry).values()),
        )
        gone = record.diverged.submitted if record.diverged else ()
        learn_from_ids(manifest, state, {*map(keys.of_job, gone)})
        warnings = list(filter(None, [*record.warnings, record.trouble if self.repository else _NO_TIMELINE]))
        contents = ((entry, self._content(entry)) for entry in manifest.entries if entry.kind == "file")
        return SpoolImage(manifest, state, contents, missing, None, warnings, was_stopped=self._is_clean_stop)

    def _content(self, entry: Entry) -> Iterator[bytes]:
        path = f"{os.path.realpath(self._mirror.spool.directory)}/{entry.path}"
        try:
            if file := reading.open_file(path, entry, os.lstat(path)):
                with file:
                    yield from file.chunks()
        except BadFileError as error:
            raise WriteError(f"cannot copy {path}: {error}") from None
