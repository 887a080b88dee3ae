"""The transfer that makes a standby the primary."""

from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.lock import locked
from jobqueue_replay.archive.encryption import chosen_key_file, using_key
from jobqueue_tools.mirroring.mirror import Mirror
from jobqueue_tools.mirroring.record import Record, read_record
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.safety.evidence import Purpose
from jobqueue_tools.safety.ownership import Overrides
from jobqueue_tools.transfer.ends.promotion import Promotion
from jobqueue_tools.transfer.ends.standby import Standby, require_primary_down
from jobqueue_tools.transfer.options import Arrival, Inquiry
from jobqueue_tools.transfer.pipeline import transfer
from jobqueue_tools.transfer.plan import Order, Plan
from jobqueue_tools.transfer.report import PromoteReport


def promote_with(
    spool: StrPath,
    log: StrPath | None,
    overrides: Overrides,
    inquiry: Inquiry,
    id_gap: int | None = None,
    *,
    dry_run: bool,
) -> PromoteReport:
    place = Destination(spool, log, assume_stopped=False)
    record = _record_of(place.spool)
    arrival, is_automatic = Arrival(record.relocation), overrides.is_automatic
    order = Order(Purpose.PROMOTE, arrival, inquiry, dry_run, id_gap=id_gap, is_automatic=is_automatic)
    pool = inquiry.collector(place.spool.settings.knobs, record.origin.settings)
    with using_key(chosen_key_file() or record.key_file), write_errors(place.path):
        succession = require_primary_down(place, record, pool, overrides)
        with locked(place.spool.lock_file, wait=True):
            mirror = Mirror(place.spool, _record_of(place.spool))
            return transfer(Standby(mirror, succession), Promotion(place, order, mirror.record, succession), order)


def foresee_promotion(spool: Spool) -> Plan:
    """What a promotion would do if the primary stopped in good order now. That may be running."""
    place = Destination(spool.directory, spool.log, assume_stopped=False)
    record = _record_of(place.spool)
    order = Order(Purpose.PROMOTE, Arrival(record.relocation), dry_run=True)
    with using_key(record.key_file), write_errors(place.path), locked(place.spool.lock_file, wait=True):
        image, standing = Standby(mirror := Mirror(place.spool, _record_of(place.spool)), None).read()
    return Promotion(place, order, mirror.record, None).plan(image, standing)


def _record_of(spool: Spool) -> Record:
    if record := read_record(spool):
        return record
    fenced = f". {spool.fence.notice('It')}" if spool.fence else ", or has been promoted already"
    raise RefusedError(f"{spool.directory} is no standby{fenced}", code="no-standby")
