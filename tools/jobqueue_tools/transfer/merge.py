"""``merge`` and ``split``: some jobs from one queue into another. ``merging.plan`` says what one will do."""

import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO

from jobqueue import second_core
from jobqueue.arguments import argument
from jobqueue.errors import InvalidValueError
from jobqueue.log import keys
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.times import as_target
from jobqueue_tools.option_groups import with_keywords
from jobqueue_tools.safety.evidence import Purpose
from jobqueue_tools.safety.ownership import Overrides
from jobqueue_tools.transfer.ends.remote import RemoteSpool, parse_remote
from jobqueue_tools.transfer.merging.source import MergeSource, gives_up_by_default
from jobqueue_tools.transfer.merging.taking import TakingSpool
from jobqueue_tools.transfer.merging.units import Wanted
from jobqueue_tools.transfer.options import Arrival, Inquiry, Moment, OtherHost
from jobqueue_tools.transfer.pipeline import transfer
from jobqueue_tools.transfer.plan import Order
from jobqueue_tools.transfer.report import MergeReport


@with_keywords
@second_core.keeping_helpers()
def merge(
    source: StrPath | IO[bytes],
    spool: StrPath,
    jobs: Iterable[str] = (),
    *,
    constraint: str | None = None,
    moment: Moment,
    arrival: Arrival,
    inquiry: Inquiry,
    other_host: OtherHost,
    retire_source: bool | None = None,
    assume_source_down: bool = False,
    id_gap: int | None = None,
    rewrite_event_logs: bool = False,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    dry_run: bool = False,
) -> MergeReport:
    """``jobs`` are clusters, jobs and owners; with neither them nor a constraint, all come. ``spool`` may be remote."""
    wanted, remote = Wanted(keys.selection(jobs), constraint), parse_remote(spool)
    request = ImageRequest(as_target(moment.at), moment.log_timezone)
    overrides = Overrides(assume_source_down=assume_source_down, allow_unreachable=arrival.allow_unreachable)
    with using_key(key_file), ExitStack() as held:
        if not isinstance(source, str | os.PathLike):  # it is read twice, first for its history
            shutil.copyfileobj(source, source := held.enter_context(TemporaryFile()))
            source.seek(0)
        opened = held.enter_context(open_source(source, log))
        order = Order(
            Purpose.MERGE,
            arrival,
            inquiry,
            dry_run,
            moment.rerun_finished,
            id_gap,
            allow_missing_accounts=other_host.allow_missing_accounts or (retire_source is None and not remote),
            retire_source=gives_up_by_default(opened, request) if retire_source is None else retire_source,
            rewrite_event_logs=rewrite_event_logs,
            takes_all=wanted.is_everything,
        )
        giver = MergeSource(opened, request, wanted, spool, order, overrides, held)
        taker = RemoteSpool(remote, order, other_host, MergeReport) if remote else TakingSpool(spool, order)
        return transfer(giver, taker, order)


@with_keywords
def split(
    spool: StrPath,
    destination: StrPath,
    jobs: Iterable[str] = (),
    *,
    constraint: str | None = None,
    arrival: Arrival,
    inquiry: Inquiry,
    other_host: OtherHost,
    rewrite_event_logs: bool = False,
    log: StrPath | None = None,
    dry_run: bool = False,
) -> MergeReport:
    """A merge of some jobs, which their source gives up. ``destination`` is a directory or ``HOST:DIRECTORY``."""
    if not (names := keys.selection(jobs)) and constraint is None:
        raise InvalidValueError(f"name clusters, jobs or owners, or give {argument('constraint')}")
    return merge(
        spool,
        destination,
        names,
        constraint=constraint,
        arrival=arrival,
        inquiry=inquiry,
        other_host=other_host,
        retire_source=True,
        rewrite_event_logs=rewrite_event_logs,
        log=log,
        dry_run=dry_run,
    )
