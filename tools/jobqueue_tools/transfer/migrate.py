"""``migrate``: move a stopped spool to another path, host or domain."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from jobqueue import second_core
from jobqueue.errors import RefusedError
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay.archive.files import credential_folders, paths_to_include
from jobqueue_replay.sources.opening import open_source
from jobqueue_tools.option_groups import with_keywords
from jobqueue_tools.safety.evidence import Purpose
from jobqueue_tools.transfer.ends.moved_spool import MovedSpool
from jobqueue_tools.transfer.ends.new_spool import NewSpool
from jobqueue_tools.transfer.ends.remote import RemoteSpool, name_of, parse_remote
from jobqueue_tools.transfer.options import Arrival, Inquiry, OtherHost
from jobqueue_tools.transfer.pipeline import transfer
from jobqueue_tools.transfer.plan import Order
from jobqueue_tools.transfer.report import RestoreReport


@with_keywords
@second_core.keeping_helpers()
def migrate(
    spool: StrPath,
    destination: StrPath,
    *,
    arrival: Arrival,
    inquiry: Inquiry,
    other_host: OtherHost,
    retire_source: bool = True,
    include: Iterable[StrPath] = (),
    log: StrPath | None = None,
    dry_run: bool = False,
) -> RestoreReport:
    """``destination`` is a directory or ``HOST:DIRECTORY``. A dry run reports failed checks without raising."""
    remote = parse_remote(destination)
    _require_apart(found := locate(spool, log), None if remote else Path(destination))
    order = Order(
        Purpose.MOVE,
        arrival,
        inquiry,
        dry_run=dry_run,
        allow_missing_accounts=other_host.allow_missing_accounts,
        retire_source=retire_source,
    )
    with ExitStack() as held:
        opened = held.enter_context(open_source(spool, log))
        source = MovedSpool(
            opened,
            name_of(destination),
            paths_to_include([*paths_to_include(include), *credential_folders(found)]),
            order,
            held,
        )
        end = RemoteSpool(remote, order, other_host, RestoreReport) if remote else NewSpool(destination, order)
        return transfer(source, end, order)


def _require_apart(spool: Spool, destination: Path | None) -> None:
    if not spool.log.exists() and (retired := spool.retired_log()):
        fenced = f". {spool.fence.notice('It')}" if spool.fence else ""
        raise RefusedError(
            f"{spool.directory} has been moved already; its log is now {retired}{fenced}", code="retired"
        )
    if destination and destination.resolve().is_relative_to(spool.directory.resolve()):
        raise RefusedError(f"{destination} is the spool itself, or lies inside it", code="destination-not-empty")
