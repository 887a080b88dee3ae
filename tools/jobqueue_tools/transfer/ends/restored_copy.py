"""The source of a restore. The new spool takes the queue over, unless that is known to live elsewhere."""

import os
from dataclasses import replace

from jobqueue.classad import values
from jobqueue.log import identity, keys
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Manifest
from jobqueue_replay.repository.timeline import Copy
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.evidence import Since, Standing
from jobqueue_tools.safety.other_copies import name_of_spool
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.transfer.ends.base import Report, SourceEnd
from jobqueue_tools.transfer.plan import Order
from jobqueue_tools.transfer.succession import Succession, descent_of


class RestoredCopy(SourceEnd):
    def __init__(
        self, source: Source, request: ImageRequest, place: Destination, order: Order, *, retire_source: bool | None
    ) -> None:
        self._source, self._request, self._place, self._order = source, request, place, order
        self._retire_source = retire_source
        self._succession: Succession | None = None
        self._taken: tuple[Copy, Manifest] | None = None

    def read(self) -> tuple[SpoolImage, Standing]:
        source, place, arrival = self._source, self._place, self._order.arrival
        image, spool = source.read_image(self._request), source.live_spool
        descent = descent_of(source, image)
        mark = identity.new_copy_mark(values.as_str(image.state.value(keys.HEADER, identity.COPY)) or "")
        if self._retire_source is False:
            return image, Standing(lives_at=descent.made_from, mark=mark, repositories=descent.repositories)
        pool = self._order.inquiry.collector(place.spool.settings.knobs, image.manifest.origin.settings)
        self._succession = succession = Succession(
            descent, name_of_spool(place.path), pool, spool=spool, file=source.file, also_at=place.spool
        )
        # A spool that this host's configuration names has no schedd on another host.
        is_down = arrival.assume_stopped or bool(spool and spool.is_configured_here)
        overrides = Overrides(False, is_down, arrival.allow_unreachable, bool(self._retire_source))
        standing = succession.standing(image, mark)
        if other := ownership.lives_elsewhere(succession.facts, overrides):
            # What has happened since is asked when the copy is unfenced.
            return image, replace(standing, since=Since.NOT_ASKED, is_old_copy=False, lives_at=other.name)
        ownership.require(Use.RESTORE_FROM, succession.facts, overrides)
        self._taken = (
            Copy(mark=mark, host=os.uname().nodename, path=os.path.realpath(place.path), inode=0),
            image.manifest,
        )
        return succession.informed(image), standing

    def retire(self) -> None:
        if self._succession and self._taken:
            self._succession.hand_queue_to(*self._taken)

    def call_off(self) -> None:
        if self._succession:
            self._succession.call_off()

    def added_to(self, report: Report) -> Report:
        shut_out = self._succession.shut_out if self._succession else []
        return report.model_copy(update={"shut_out": shut_out, "is_source_kept": self._retire_source is False})
