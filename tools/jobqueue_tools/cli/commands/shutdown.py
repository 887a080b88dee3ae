"""shutdown-check."""

import re
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jobqueue.errors import InvalidValueError, JobQueueError
from jobqueue.text import some_of
from jobqueue_replay.times import format_duration, parse_time
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.cli.output import headline

if TYPE_CHECKING:
    from jobqueue_tools.shutdown.verdict import ShutdownReport


def shutdown_check(
    source: options.LocalSource = None,
    downtime: options.Downtime = None,
    require_empty: Annotated[bool, Option("--require-empty", help="The spool will be thrown away.")] = False,
    now: Annotated[str | None, Option(metavar="TIME", help="Judge leases as of this time.")] = None,
    wait: Annotated[bool, Option("--wait", help="Follow the log until it has been safe for 10 s.")] = False,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Give up waiting after this long.")] = None,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Say whether the schedd is safe to shut down.

    By default it is safe only if no job has a process. With --downtime, DAGMan and jobs whose lease outlasts the outage
    survive. Exits 0 for safe, 1 for unsafe and 3 for unknown.

    \b
    Example:
      jobqueue shutdown-check /var/lib/condor/spool --downtime 20m
    """
    from jobqueue_tools.shutdown import verdict

    at_most_one(wait=wait, now=now)
    if timeout and not wait:
        raise InvalidValueError("--timeout needs --wait")
    outage, patience, moment = options.duration(downtime), options.duration(timeout), parse_time(now) if now else None
    try:
        where, log = options.given_or_local(source, log)
    except JobQueueError as error:
        report = verdict.unknown(error)
    else:
        if wait:
            from jobqueue_tools.shutdown.waiting import wait_until_safe

            report = wait_until_safe(
                where, log=log, downtime=outage, require_empty=require_empty, timeout=patience, tell=output.tell
            )
        else:
            report = verdict.shutdown_check(where, downtime=outage, require_empty=require_empty, now=moment, log=log)
    output.warn(report.warnings)
    if report.error:
        output.tell(f"error: {report.error.message}")
    if as_json:
        output.document(report.model_dump(exclude=set() if report.error else {"error"}))
    else:
        _render_verdict(report, require_empty)
    raise typer.Exit({"safe": 0, "unsafe": output.NO, "unknown": output.CANNOT}[report.verdict])


def _render_verdict(report: "ShutdownReport", require_empty: bool) -> None:
    totals = report.totals
    if totals.total is None:
        print("? running (of them ? local, ? flocked), ? idle, ? held")
    else:
        extra = [f", {n:,} {name}" for name in ("suspended", "unmaterialized") if (n := getattr(totals, name))]
        five = (getattr(totals, name) for name in ("running", "idle", "held", "local", "flocked"))
        output.say(headline(*five) + "".join(extra))
    print()
    output.say(f"{report.verdict.upper()}: {'see the error' if report.error else report.reason}.")
    output.by_reason("At risk:", ((risk.job, risk.reason) for risk in report.at_risk))
    if report.survive:
        print()
        output.say(some_of(report.survive), first="Survive: ")
    if not report.error and not require_empty and (report.at_risk or report.survive):
        longest = report.max_downtime_s
        limit = "any" if longest is None else format_duration(longest) if longest else "none"
        print(f"\nLongest outage that loses nothing: {limit}")
        print(f"Run time of the jobs at risk: {format_duration(report.lost_run_time_s or 0)}")
    if report.advice:
        print("\nWhat to do:")
    for step in report.advice:
        # A command stays on one line, so that it can be copied.
        prose, *command = re.split(r"(?<=:) (?=condor_hold )", step)
        output.say(prose, first="  - ")
        output.lines(f"      {line}" for line in command)
