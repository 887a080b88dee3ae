"""check."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jobqueue.text import counted, printable, some_of
from jobqueue_tools.cli import options, output

if TYPE_CHECKING:
    from jobqueue_tools.checking.findings import CheckReport


def check(
    source: options.LocalSource = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning too.")] = False,
    as_json: options.Json = False,
    log: options.Log = None,
) -> None:
    """Find damage, and forecast what a schedd would do.

    Changes nothing. Without a source, it covers every schedd of this host. Exits 1 if a schedd would refuse to start,
    or jobs would be lost or fail.

    \b
    Example:
      jobqueue check /var/lib/condor/spool
    """
    from jobqueue_tools.checking.check import check
    from jobqueue_tools.checking.whole_host import HostCheck, check_host

    if source is None and log is None:
        report = check_host()
    else:
        where, log = options.given_or_local(source, log)
        report = check(where, log=log)
    several = report.schedds if isinstance(report, HostCheck) else []
    if as_json:
        output.document(output.without_empty_errors(report.model_dump()))
    elif not several:
        _render_findings(report)
    for one in several:
        if one.error:
            output.tell(f"error: {one.name}: {one.error.message}")
        elif not as_json:
            output.heading(one.name, is_first=one is several[0])
            _render_findings(one)
    if any(one.error for one in several):
        raise typer.Exit(output.CANNOT)
    raise typer.Exit(output.NO if report.has("error") or (strict and report.has("warning")) else 0)


def _render_findings(report: "CheckReport") -> None:
    for finding in report.findings[: output.MOST_SHOWN]:
        where = "" if finding.line is None else f", line {finding.line}, offset {finding.offset}"
        print(f"{finding.severity}: {finding.code}{where}")
        output.say(finding.message, first="  ")
        if finding.jobs:
            output.say(some_of(finding.jobs), first="  jobs: ")
        if finding.fix:
            print(f"  fix: {printable(finding.fix)}")
        print()
    if len(report.findings) > output.MOST_SHOWN:
        print(f"And {len(report.findings) - output.MOST_SHOWN:,} more; --json lists them.\n")
    forecast = report.schedd
    output.say(f"Read {report.log}.")
    if not forecast.starts:
        print("A schedd would refuse to start.")
    elif forecast.loses:
        loses = f"{counted(len(forecast.loses), 'job')}: {some_of(forecast.loses)}"
        output.say(f"A schedd would start with {counted(forecast.jobs, 'job')}, and LOSE {loses}.")
    else:
        unsure = "; the errors above may hide more" if report.has("error") else ", and lose none"
        print(f"A schedd would start with {counted(forecast.jobs, 'job')}{unsure}.")
