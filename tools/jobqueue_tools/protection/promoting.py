"""``promote``: make a standby the primary, and start its schedd."""

import time
from collections.abc import Callable

from jobqueue.errors import RefusedError
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool, StrPath
from jobqueue_replay import protected
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.protected import Protection
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.daemons.reconnects import Reconnects
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.option_groups import with_keywords
from jobqueue_tools.safety.ownership import Overrides
from jobqueue_tools.shutdown.coming_back import guards_refusal
from jobqueue_tools.transfer.options import Inquiry
from jobqueue_tools.transfer.promote import promote_with
from jobqueue_tools.transfer.report import PromoteReport
from jobqueue_tools.waiting import comes_true

_STARTING_SECONDS = 600
_WITHOUT_REPOSITORY = (
    "On a protected host, that is `jobqueue protect --off --allow-unreachable`. Then protect it with a new repository"
)


@with_keywords
def promote(
    spool: StrPath,
    *,
    assume_source_down: bool = False,
    inquiry: Inquiry,
    id_gap: int | None = None,
    allow_unreachable: bool = False,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    dry_run: bool = False,
) -> PromoteReport:
    """Safe beside the running ``standby``, which then ends. Even a dry run catches the standby up.

    A master that is running is told to start the schedd. On a protected host, this waits for the jobs to reconnect.
    """
    overrides = Overrides(assume_source_down=assume_source_down, allow_unreachable=allow_unreachable)

    def take_over() -> PromoteReport:
        with using_key(key_file):
            return promote_with(spool, log, overrides, inquiry, id_gap, dry_run=dry_run)

    if dry_run or not (found := locate(spool, log)).is_configured_here:
        return take_over()
    record = read_record(found)
    return with_schedd_started(found, take_over, down_since=record.heard_at if record else time.time())


def with_schedd_started(spool: Spool, take_over: Callable[[], PromoteReport], *, down_since: float) -> PromoteReport:
    shadow_log = spool.settings.path("SHADOW_LOG")
    reconnects = Reconnects(shadow_log) if shadow_log and Protection.of(spool) else None
    report = take_over()
    try:
        if (master := Master(spool)).pid:
            master.start_schedd()
        elif reconnects:
            raise RefusedError("HTCondor is not running here. Start it")
        if not reconnects:
            return report
        if not report.timeline and (refusal := guards_refusal(spool)):
            protected.note_waiting(spool)
            raise RefusedError(f"{refusal}. {_WITHOUT_REPOSITORY}")
        if not comes_true(master.schedd_answers, _STARTING_SECONDS):
            raise RefusedError(f"it does not answer. See {protected.log_file(spool)}, and its own log")
    except RefusedError as error:  # the promotion is done, so this is no refusal
        is_expected = error.code == "missing-tool" and not reconnects
        return report if is_expected else report.model_copy(update={"unfinished": f"the schedd is not up: {error}"})
    pause = round(time.time() - down_since, 1)
    reconnected = reconnects.wait_for(report.reconnecting)
    outcome = {"reconnected": reconnected, "still_trying": reconnects.undecided(report.reconnecting)}
    return report.model_copy(update={"pause_s": pause, **outcome})
