"""``restore``: build a spool that a schedd starts from."""

import os
from dataclasses import replace
from pathlib import Path
from typing import IO

from jobqueue import second_core
from jobqueue.errors import RefusedError
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.sources.opening import is_repository, open_source
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.times import as_target
from jobqueue_tools.option_groups import with_keywords
from jobqueue_tools.safety.evidence import Purpose
from jobqueue_tools.transfer.ends.new_spool import NewSpool
from jobqueue_tools.transfer.ends.restored_copy import RestoredCopy
from jobqueue_tools.transfer.options import Arrival, Inquiry, Moment
from jobqueue_tools.transfer.pipeline import transfer
from jobqueue_tools.transfer.plan import Order
from jobqueue_tools.transfer.report import RestoreReport


@with_keywords
@second_core.keeping_helpers()
def restore(
    source: StrPath | IO[bytes],
    destination: StrPath,
    *,
    moment: Moment,
    arrival: Arrival,
    inquiry: Inquiry,
    retire_source: bool | None = None,
    id_gap: int | None = None,
    files: bool = True,
    skip_bad_files: bool = False,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    dry_run: bool = False,
) -> RestoreReport:
    """Restore from a snapshot (a path or a stream), a backup repository, a spool or a log.

    The new spool takes the queue over, unless that is known to live elsewhere. Then, and with ``retire_source=False``,
    it comes out fenced.
    """
    directory = Path(source) if isinstance(source, str | os.PathLike) and os.path.isdir(source) else None
    if directory and Path(destination).resolve().is_relative_to(directory.resolve()):
        raise RefusedError(f"{destination} is {directory}, or lies inside it", code="destination-not-empty")
    if log and not arrival.new_log and (not directory or is_repository(directory)):
        # Such a source brings its own log, so the one named can only be the destination's.
        arrival, log = replace(arrival, new_log=os.fspath(log)), None
    order = Order(Purpose.RESTORE, arrival, inquiry, dry_run, moment.rerun_finished, id_gap)
    request = ImageRequest(as_target(moment.at), moment.log_timezone, files, skip_bad_files)
    with using_key(key_file), open_source(source, log) as opened:
        end = NewSpool(destination, order)
        return transfer(RestoredCopy(opened, request, end.place, order, retire_source=retire_source), end, order)
