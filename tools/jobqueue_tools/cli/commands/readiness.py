"""doctor."""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue.text import counted, some_of
from jobqueue_replay.times import format_duration
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.options import at_most_one

if TYPE_CHECKING:
    from jobqueue_replay.repository.hosts import Forecast
    from jobqueue_tools.readiness.doctor import AccessPoint, DoctorReport


def doctor(
    repositories: Annotated[
        list[str] | None,
        Argument(metavar="[REPO]...", help="Show what the hosts of these have found.", show_default=False),
    ] = None,
    rehearse: Annotated[
        bool, Option("--rehearse", help="On a standby: also start its schedd on a copy, in a sandbox.")
    ] = False,
    as_json: options.Json = False,
    prometheus: options.Prometheus = False,
) -> None:
    """Try everything that a failover needs.

    Each line that fails says how to mend it. Exits 1 if any does, or if this host is not protected.

    \b
    Example:
      jobqueue doctor
    """
    from jobqueue_tools.readiness.doctor import access_points, doctor

    at_most_one(json=as_json, prometheus=prometheus)
    if repositories and rehearse:
        raise InvalidValueError("--rehearse takes no repository. Run it on the standby")
    points = access_points(repositories or ())
    report = None if repositories else doctor(rehearse=rehearse)
    is_ok = report.ok if report else all(point.ok for point in points)
    if prometheus:
        from jobqueue_tools.readiness.metrics import prometheus_text

        print(prometheus_text([report] if report else points), end="")
    elif as_json:
        output.document(
            report.model_dump() if report else {"ok": is_ok, "access_points": [point.model_dump() for point in points]}
        )
    elif report:
        _render_host(report)
    else:
        _render_table(points)
    raise typer.Exit(0 if is_ok else output.NO)


def _render_host(report: "DoctorReport") -> None:
    """The first line is the one that Nagios shows."""
    failed = list(dict.fromkeys(check.name for check in report.checks if not check.ok))
    role = {"primary": "the primary of", "standby": "a standby of"}.get(report.role)
    about = f"this host is {role} {report.repository}" if role else "this host is not protected"
    output.say(f"NOT OK: {about}. Failed: {some_of(failed)}." if failed else f"OK: {about}, and a failover would work.")
    for host, checks in groupby(report.checks, key=lambda check: check.host):
        output.say()
        output.say(host)
        for check in checks:
            output.say(check.detail, first=f"  {'ok' if check.ok else 'FAILED':8}{check.name:13}")
            if check.fix:
                output.say(check.fix, first=f"{'':10}{'to mend:':13}")
    if report.forecast:
        output.say()
        if report.role == "primary":
            output.say("This is from the standby's last check, up to ten minutes ago. `doctor` there renews it.")
        output.say(_in_words(report.forecast))


def _in_words(forecast: "Forecast") -> str:
    lease = f" The shortest lease has {format_duration(forecast.lease_left_s)} left." if forecast.lease_left_s else ""
    return (
        f"If the primary crashed now, {counted(forecast.reconnect, 'job')} would reconnect, {forecast.restart:,} would "
        f"restart, and {forecast.held:,} would be held.{lease}"
    )


def _render_table(points: "list[AccessPoint]") -> None:
    from jobqueue_tools.readiness.checks import host_of

    good = sum(point.ok for point in points)
    output.say(
        f"{'OK' if good == len(points) else 'NOT OK'}: {good:,} of {counted(len(points), 'access point')} protected."
    )
    rows = (
        [
            point.name,
            "yes" if point.ok else "NO",
            point.primary and host_of(point.primary),
            ", ".join(map(host_of, point.standbys)) or None,
            "; ".join(point.problems),
        ]
        for point in points
    )
    output.table(["ACCESS POINT", "PROTECTED", "PRIMARY", "STANDBYS", "PROBLEMS"], rows, align="<<<<<")
