"""protect, switchover and agent."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jobqueue.errors import InvalidValueError, JobQueueError
from jobqueue.spool import configuration
from jobqueue.text import some_of
from jobqueue_replay.times import parse_duration
from jobqueue_tools.cli import options, output, transfer_output
from jobqueue_tools.placement.relocation import Relocation

if TYPE_CHECKING:
    from jobqueue_tools.protection.protect import ProtectReport


def protect(
    location: Annotated[
        str | None,
        Argument(
            metavar="[REPO]",
            help="A directory that outlives this host, or a URL such as s3://bucket/ap1.",
            show_default=False,
        ),
    ] = None,
    standby: Annotated[bool, Option("--standby", help="Make this host a standby of that repository's queue.")] = False,
    *,
    relocation: Relocation,
    no_encryption: Annotated[bool, Option("--no-encryption", help="Use S3 without a key file.")] = False,
    s3_keys: Annotated[
        Path | None, Option("--s3-keys", metavar="FILE", help="Has lines such as AWS_ACCESS_KEY_ID=...", readable=False)
    ] = None,
    automatic: Annotated[
        Path | None,
        Option(
            metavar="LOCK_FOLDER",
            help="Fail over by itself, under HTCondor's lock in this shared folder.",
            readable=False,
        ),
    ] = None,
    off: Annotated[bool, Option("--off", help="Take the protection away again.")] = False,
    allow_unreachable: Annotated[
        bool, Option("--allow-unreachable", help="With --off: go on although the repository cannot be told.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Back this host's queue up as it changes, or keep a standby of it.

    It writes one file into HTCondor's configuration, and waits until that is in force. No running job is disturbed.
    Exits 1 if HTCondor is stopped, so that it is not in force yet.

    \b
    Example:
      jobqueue protect /backup/ap1 --standby
    """
    from jobqueue_replay import protected
    from jobqueue_tools.protection.protect import protect, unprotect

    if off and (location or standby or automatic or s3_keys or no_encryption):
        raise InvalidValueError("--off takes no repository, and no options for one")
    if off:
        report = unprotect(allow_unreachable=allow_unreachable, dry_run=dry_run)
    elif location := location or getattr(protected.on_this_host(), "repository", None):
        report = protect(
            location,
            standby=standby,
            relocation=relocation,
            encryption=not no_encryption,
            s3_keys=s3_keys,
            automatic=automatic,
            dry_run=dry_run,
        )
    else:
        raise InvalidValueError("name the repository")
    if report.is_in_force:
        from jobqueue_tools.readiness.doctor import doctor

        with suppress(JobQueueError), configuration.reading_each_once():
            doctor()  # so that the other host need not wait for the agent's first report
    output.warn(report.warnings)
    if as_json:
        output.document(report.model_dump())
    else:
        (_render_off if off else _render)(report)
    raise typer.Exit(0 if off or dry_run or report.is_in_force else output.NO)


def _render(report: "ProtectReport") -> None:
    role = f"the primary of {report.repository}" if report.role == "primary" else f"a standby of {report.repository}"
    if report.files:
        output.say(f"{'Would write' if report.dry_run else 'Wrote'} {some_of(report.files)}.", rest="  ")
    if report.dry_run:
        output.say(f"This host would be {role}.")
    elif not report.is_in_force:
        output.say(f"HTCondor is stopped. Once you start it, this host is {role}.")
    else:
        output.say(f"This host is protected, as {role}.")
        if report.role == "primary":
            gate = "Each job's start is now recorded there first." if report.has_gate else "The gate is off."
            output.say(f"{gate} Keep a standby with `jobqueue protect {report.repository} --standby` on another host.")
        elif report.is_automatic:
            output.say("It takes over by itself when the primary is lost. `jobqueue switchover` is for a planned swap.")
        else:
            output.say("Its schedd stays down until it takes over. `jobqueue switchover` is for a planned swap.")
            output.say("If the primary is lost, run `jobqueue promote --assume-source-down` here.")
        output.say("`jobqueue doctor` tries everything that a failover needs.")


def _render_off(report: "ProtectReport") -> None:
    if not report.repository:
        output.say("This host is not protected.")
    elif report.dry_run:
        output.say(f"Would take away {some_of(report.files)}.")
    else:
        output.say(f"This host is no longer protected. {report.repository} keeps what it has.")
    if report.set_aside:
        output.say(f"The standby's copy is in {report.set_aside}, and this host's queue is empty.")


def switchover(
    downtime: Annotated[
        str, Option(metavar="DURATION", help="The pause that running jobs must be able to outlast.")
    ] = "5m",
    accept_losses: Annotated[
        bool, Option("--accept-losses", help="Go on although some jobs would start again, or be held.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Swap the roles of a protected pair, with the running jobs.

    Run it on the standby. If anything fails before the swap, the old primary goes on.

    \b
    Example:
      jobqueue switchover
    """
    from jobqueue_tools.protection.switchover import switchover

    report = switchover(downtime=parse_duration(downtime), accept_losses=accept_losses, dry_run=dry_run)
    transfer_output.finish(report, "promote", "Promoted", as_json)


def agent() -> None:
    """Follow or stand by, keep the gate, and wake the schedd.

    On a protected host, condor_master runs this. It writes to JobQueueLog in HTCondor's log folder.

    \b
    Example:
      jobqueue agent  # from the script that JOBQUEUE_AGENT names
    """
    from jobqueue_tools.agent.agent import run_agent

    run_agent()
