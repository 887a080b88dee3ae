"""shutdown-check."""

import re
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jobqueue.errors import InvalidValueError
from jobqueue.text import some_of
from jobqueue_replay.times import format_duration, parse_time
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.cli.output import headline

if TYPE_CHECKING:
    from jobqueue_tools.shutdown.report import ShutdownReport


def shutdown_check(
    source: options.LocalSource = None,
    downtime: options.Downtime = None,
    require_empty: Annotated[bool, Option("--require-empty", help="The spool will be thrown away.")] = False,
    schedd_only: Annotated[
        bool, Option("--schedd-only", help="Only the schedd restarts, and the host stays up.")
    ] = False,
    now: Annotated[str | None, Option(metavar="TIME", help="Judge leases as of this time.")] = None,
    wait: Annotated[bool, Option("--wait", help="Follow the log until it has been safe for 10 s.")] = False,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Give up waiting after this long.")] = None,
    lease_margin: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help="Take this off each lease: the execute nodes' STARTER_UPDATE_INTERVAL, by default 5m.",
        ),
    ] = None,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Say whether the host is safe to shut down.

    By default it is safe only if no job has a process. With --downtime, DAGMan and jobs whose lease outlasts the outage
    survive. Without a source, it covers every schedd of this host. Exits 0 for safe, 1 for unsafe and 3 for unknown.

    \b
    Example:
      jobqueue shutdown-check /var/lib/condor/spool --downtime 20m
    """
    from jobqueue_tools.shutdown import verdict, whole_host
    from jobqueue_tools.shutdown.report import Outage

    at_most_one(wait=wait, now=now)
    if timeout and not wait:
        raise InvalidValueError("--timeout needs --wait")
    moment = None if now is None else parse_time(now)
    outage = Outage(options.duration(downtime), require_empty, moment, options.duration(lease_margin), schedd_only)
    where, log = (log, None) if source is None else (source, log)
    if wait:
        from jobqueue_tools.shutdown.waiting import wait_until_safe

        report = wait_until_safe(where, log, outage, options.duration(timeout), output.tell)
    else:
        report = whole_host.check_host(outage) if where is None else verdict.check_one(where, log, outage)
    several = report.schedds if isinstance(report, whole_host.HostVerdict) else []
    output.warn(report.warnings)
    for error in filter(None, [one.error for one in several] or [report.error]):
        output.tell(f"error: {error.message}")
    if as_json:
        output.document(output.without_empty_errors(report.model_dump()))
    elif not several:
        _render_verdict(report, require_empty)
    else:
        for schedd in several:
            output.heading(schedd.name, is_first=schedd is several[0])
            _render_verdict(schedd, require_empty)
        output.heading("This host", is_first=False)
        output.say(f"{report.verdict.upper()}: {'see the error' if report.error else report.reason}.")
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
    if report.log:
        print()
        output.say(f"Read {report.log}.")
