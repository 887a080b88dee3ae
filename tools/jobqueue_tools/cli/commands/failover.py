"""fence, unfence, standby, promote and guard."""

import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue.spool.host import locate
from jobqueue.text import counted
from jobqueue_tools.cli import messages, options, output, transfer_output
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.transfer.options import Inquiry

if TYPE_CHECKING:
    from jobqueue_tools.protection.fencing import FenceReport

_AllowUnreachable = Annotated[
    bool, Option("--allow-unreachable", help="Go on without the repository, though another spool may have taken over.")
]


def fence(
    spool: options.Spool,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why, for whoever finds it.")] = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Keep any schedd from starting on a spool.

    It does not stop one that is running, and then exits 1. An open store stops at its next commit.

    \b
    Example:
      jobqueue fence /var/lib/condor/spool --reason "moving to ap2"
    """
    from jobqueue_tools.protection.fencing import fence

    report = fence(spool, reason=reason, log=log, dry_run=dry_run)
    if report.running:
        report.warnings.append("a schedd is using it, and a fence does not stop that. New shadows will fail")
    _finish(report, "Would fence {}" if dry_run else "Fenced {}", "{} was fenced already", as_json)


def unfence(
    spool: options.Spool,
    *,
    assume_source_down: options.AssumeSourceDown = False,
    inquiry: Inquiry,
    allow_unreachable: _AllowUnreachable = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Let a schedd start on a fenced spool again.

    If another spool has had the queue since, that is shut out, and the jobs that may have run there are held for
    review, with exit 1. A standby is promoted instead.

    \b
    Example:
      jobqueue unfence /var/lib/condor/spool
    """
    from jobqueue_tools.protection.fencing import unfence

    did = "Would lift the fence of {}" if dry_run else "Lifted the fence of {}"
    report = unfence(
        spool,
        assume_source_down=assume_source_down,
        inquiry=inquiry,
        allow_unreachable=allow_unreachable,
        log=log,
        dry_run=dry_run,
    )
    if report.takeover and not as_json:
        transfer_output.render(report.takeover, "take back", "Took back", as_json=False)
    _finish(report, did, "{} is not fenced", as_json)


def _finish(report: "FenceReport", changed: str, unchanged: str, as_json: bool) -> None:
    output.warn(report.warnings)
    if as_json:
        output.document(report.model_dump())
    else:
        reason = f" ({report.fence['reason']})" if report.fence else ""
        output.say(f"{(changed if report.changed else unchanged).format(report.spool)}{reason}.")
    raise typer.Exit(output.NO if report.running or (report.takeover and report.takeover.needs_review) else 0)


def standby(
    repository: options.Repo,
    destination: Annotated[
        Path, Argument(metavar="SPOOL", help="New, without jobs, a standby, or a former primary.", readable=False)
    ],
    once: Annotated[bool, Option("--once", help="Catch up, and end.")] = False,
    *,
    relocation: Relocation,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: Annotated[
        Path | None,
        Option("--new-log", metavar="FILE", help="The log, if it goes outside the spool.", readable=False),
    ] = None,
) -> None:
    """Keep a fenced spool in sync with a backup repository.

    With --once it exits 1 if files are missing, or if a former primary had changes that the repository lacks.

    \b
    Example:
      jobqueue standby /backup/ap1 /var/lib/condor/spool
    """
    from jobqueue_tools.protection.standby import standby

    with messages.shown():
        report = standby(repository, destination, relocation=relocation, once=once, new_log=log, dry_run=dry_run)
    if as_json:
        output.document(report.model_dump())
    elif dry_run:
        for line in (f"Would keep {report.spool} as a standby.", *(report.diverged.told() if report.diverged else ())):
            output.say(line)
    elif report.promoted:
        output.say(f"{report.spool} has been promoted.")
    else:
        at = transfer_output.format_position(report.position)
        output.say(f"{report.spool} has {counted(report.jobs, 'job')}, at {at}{output.but_for(report.missing)}.")
    raise typer.Exit(output.NO if report.needs_review and not report.promoted else 0)


def promote(
    spool: options.Spool,
    assume_source_down: options.AssumeSourceDown = False,
    *,
    inquiry: Inquiry,
    id_gap: options.IdGap = None,
    allow_unreachable: _AllowUnreachable = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Make a standby the primary. Running jobs keep their claims.

    It has a running master start the schedd, and on a protected host waits for the jobs to reconnect. Exits 1 if it is
    done, and jobs were held for review or lost, or files are missing. Even a dry run catches the standby up.

    \b
    Example:
      jobqueue promote --assume-source-down
    """
    from jobqueue_tools.protection.promoting import promote

    report = promote(
        spool,
        assume_source_down=assume_source_down,
        inquiry=inquiry,
        id_gap=id_gap,
        allow_unreachable=allow_unreachable,
        log=log,
        dry_run=dry_run,
    )
    transfer_output.finish(report, "promote", "Promoted", as_json)


def guard(
    spool: options.Spool,
    repository: options.Repo,
    program: Annotated[list[str], Argument(metavar="-- PROGRAM [ARG]...", help="The schedd, with its arguments.")],
    promote: Annotated[
        bool, Option("--promote", help="First promote a standby, unless its primary is seen to be running.")
    ] = False,
    *,
    inquiry: Inquiry,
    allow_unreachable: _AllowUnreachable = False,
    dry_run: options.DryRun = False,
    log: options.Log = None,
) -> None:
    """Execute the schedd only if this spool has the repository's current timeline, and otherwise fence it.

    It is meant for the script that HTCondor's SCHEDD names. With --promote, even a dry run catches a standby up.

    \b
    Example:
      jobqueue guard /var/lib/condor/spool /backup/ap1 -- /usr/sbin/condor_schedd -f
    """
    from jobqueue_tools.protection.guard import execute_schedd, promote_if_standby, require_current_timeline
    from jobqueue_tools.transfer.plan import require_all

    if not (path := shutil.which(program[0])):
        raise InvalidValueError(f"there is no program {program[0]}")
    found = locate(spool, log)
    report = None
    if promote and (report := promote_if_standby(spool, log, repository, inquiry, dry_run=dry_run)):
        with redirect_stdout(sys.stderr):
            transfer_output.render(report, "promote", "Promoted", as_json=False)
    if dry_run and report:  # it is a standby still
        require_all(report.checks)
    else:
        output.warn(require_current_timeline(found, repository, allow_unreachable=allow_unreachable, dry_run=dry_run))
    if dry_run:
        output.say(f"Would execute {path}.")
        return
    sys.stderr.flush()
    execute_schedd(path, program)
