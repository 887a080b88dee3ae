"""The groups of options that transfers share. The command line imports this before it knows the command."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Annotated

from jobqueue.arguments import argument
from jobqueue.errors import InvalidValueError
from jobqueue_replay.times import When, parse_zone
from jobqueue_tools.option_groups import Flag, Group
from jobqueue_tools.placement.relocation import Relocation

_KEEP_CLAIMS = Flag(
    "Let running jobs reconnect, which is the default, or make them idle.", name="--keep-claims/--drop-claims"
)
_HOLD_UNVERIFIED = Flag(
    "Hold the jobs that are not proved not to have run since, which is the default, or let them start.",
    name="--hold-unverified/--start-unverified",
)


@dataclass(frozen=True)
class Moment(Group):
    """Which moment of the source's history is taken."""

    at: Annotated[When | None, Flag("As it was at a time, or at GENERATION:OFFSET.", "AT")] = None
    log_timezone: Annotated[
        tzinfo | None, Flag("The zone of the log's stamps; by default the local one.", "ZONE", parse=parse_zone)
    ] = None
    rerun_finished: Annotated[bool, Flag("Do not hold the jobs that finished or left after the moment restored.")] = (
        False
    )


@dataclass(frozen=True)
class Arrival(Group):
    """How the queue is put in its new place."""

    relocation: Relocation = field(default_factory=Relocation)
    new_log: Annotated[str | Path | None, Flag("Put the log here, if JOB_QUEUE_LOG keeps it outside DEST.", "FILE")] = (
        None
    )
    keep_claims: Annotated[bool | None, _KEEP_CLAIMS] = None
    allow_overlap: Annotated[
        bool, Flag("Let jobs that lose their claims start while their old processes may live.")
    ] = False
    assume_stopped: Annotated[bool, Flag("Go on although .schedd_address is there, if no schedd is visible.")] = False
    allow_unreachable: Annotated[bool, Flag("Go on although the queue's backup repository cannot be told of this.")] = (
        False
    )


@dataclass(frozen=True)
class Inquiry(Group):
    """Which evidence is sought of the time since the copy, and what happens without it."""

    pool: Annotated[str | None, Flag("Ask this collector, in place of the configuration's.", "COLLECTOR")] = None
    no_pool: Annotated[bool, Flag("Ask no collector which schedds and jobs are running.")] = False
    hold_unverified: Annotated[bool, _HOLD_UNVERIFIED] = True

    def __post_init__(self) -> None:
        if self.pool and self.no_pool:
            raise InvalidValueError(f"{argument('pool')} and {argument('no_pool', True)} cannot go together")

    def collector(self, *knobs: Mapping[str, str]) -> str | None:
        """By default, the first that one of these configurations names."""
        configured = next(filter(None, (one.get("COLLECTOR_HOST") for one in knobs)), None)
        return None if self.no_pool else self.pool or configured


@dataclass(frozen=True)
class OtherHost(Group):
    """The options for a destination that may be another access point."""

    rsh: Annotated[str, Flag("The remote shell.", "COMMAND")] = "ssh"
    remote_jobqueue: Annotated[str, Flag("jobqueue on the other host.", "PATH")] = "jobqueue"
    allow_missing_accounts: Annotated[bool, Flag("Go on although some owners have no account there.")] = False
