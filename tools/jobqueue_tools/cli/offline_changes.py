"""While HTCondor is stopped, a protected host has no agent. So a command that changes its queue sends that itself."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from jobqueue.errors import JobQueueError
from jobqueue.spool.liveness import schedds_on
from jobqueue_replay import protected
from jobqueue_replay.protected import Protection
from jobqueue_tools.cli import output

_CHANGING = ("submit", "hold", "release", "rm", "edit", "compact", "repair", "undelete", "review", "merge", "split")


def added_to(command: Callable[..., None]) -> Callable[..., None]:
    if command.__name__ not in _CHANGING:
        return command

    @wraps(command)
    def run(**given: Any) -> None:
        protection = protected.on_this_host()
        before = protection and _stamp_of(protection)
        try:
            command(**given)
        finally:
            if (
                protection
                and _stamp_of(protection) != before
                and os.access(protection.spool.log, os.W_OK)  # or a schedd that this account cannot see has changed it
                and not (protection.spool.fence or schedds_on(protection.spool))
            ):
                _send(protection)

    return run


def _stamp_of(protection: Protection) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(protection.spool.log)
        return status.st_ino, status.st_size
    return None


def _send(protection: Protection) -> None:
    from jobqueue_replay.archive.encryption import using_key
    from jobqueue_tools.backups.shipping import back_up_again
    from jobqueue_tools.daemons.master import Master
    from jobqueue_tools.protection.in_force import in_force

    try:
        is_guarded = not in_force(Master(protection.spool), protection.scripts).no_guard
        with using_key(protection.key_file or ""):
            back_up_again(protection.spool, protection.repository, is_guarded=is_guarded)
    except JobQueueError as error:
        output.warn([f"a failover would lose this change, until you start HTCondor or run `jobqueue backup`: {error}"])
