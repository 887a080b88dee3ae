"""schedds and status."""

import time
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from jobqueue.errors import InvalidValueError
from jobqueue.model.totals import Totals
from jobqueue.text import counted, printable
from jobqueue_replay.protected import shut_gate_warning
from jobqueue_replay.sources.opening import open_source_or_dump
from jobqueue_replay.times import format_duration
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.query.fences import fence_fields
from jobqueue_tools.query.queue import View, read_status
from jobqueue_tools.query.schedds import list_schedds
from jobqueue_tools.reports import exports


class AdType(StrEnum):
    SCHEDULER = "scheduler"
    SUBMITTER = "submitter"


def schedds(as_json: options.Json = False) -> None:
    """List this host's schedds, from HTCondor's configuration.

    \b
    Example:
      jobqueue schedds --json
    """
    found = list_schedds()
    if as_json:
        output.document(list(map(asdict, found)))
        return
    for schedd in found:
        output.say(f"{schedd.name}, {'running' if schedd.running else 'not seen running'}")
        for name in ("spool", "log", "history"):
            output.say(getattr(schedd, name) or "none", first=f"  {name:9}")


def status(
    source: options.AnySource = None,
    at: options.At = None,
    index: options.Index = None,
    salvage: options.Salvage = False,
    as_json: options.Json = False,
    ads: Annotated[bool, Option("--ads", help="Print Scheduler and Submitter ads, for condor_advertise.")] = False,
    ad_type: Annotated[
        AdType | None, Option(help="With --ads, only this type: condor_advertise sends one type at a time.")
    ] = None,
    name: Annotated[
        str | None, Option(metavar="NAME", help="The schedd's name: in --ads, or in a PostgreSQL index.")
    ] = None,
    prometheus: options.Prometheus = False,
    log: options.Log = None,
    log_timezone: options.Zone = None,
) -> None:
    """Count running, idle, held, local and flocked jobs.

    \b
    Example:
      jobqueue status /var/lib/condor/spool
    """
    at_most_one(json=as_json, ads=ads, prometheus=prometheus)
    at_most_one(at=at, index=index, salvage=salvage)
    if url := options.fleet_url(source, None, at=at, index=index, salvage=salvage, log=log, ads=ads, ad_type=ad_type):
        _fleet_status(url, name, as_json=as_json, prometheus=prometheus)
        return
    if (ad_type or name) and not ads:
        raise InvalidValueError("--ad-type and --name need --ads. To pick a schedd of this host, give --schedd")
    view = View(options.target(at), options.zone(log_timezone), index, salvage)
    with open_source_or_dump(*options.given_or_local(source, log)) as opened:
        found = read_status(opened, view, with_domain=ads)
    fenced = fence_fields(opened.live_spool)
    output.about_reading(filter(None, [*found.warnings, shut_gate_warning(opened.live_spool)]), found.reached)
    if as_json:
        reached = {"reached": found.reached.to_json()} if found.reached else {}
        output.document(
            {"position": found.position and found.position.to_json(), **asdict(found.totals), **reached, **fenced}
        )
    elif prometheus:
        print(exports.prometheus_text(found.totals, found.position, found.modified, fenced), end="")
    elif ads:
        print(exports.collector_ads(found.totals, name or opened.schedd_name(), found.uid_domain, ad_type), end="")
    else:
        output.say(f"{opened.name}, at position {found.position}" if found.position else opened.name)
        if standby := fenced.get("standby"):
            _render_lag(standby)
        _render(found.totals)


def _fleet_status(url: str, name: str | None, *, as_json: bool, prometheus: bool) -> None:
    from jobqueue_replay.index.postgres.reading import open_fleet
    from jobqueue_tools.query.fleet_index import warnings_of

    if prometheus and name is None:
        raise InvalidValueError("--prometheus tells of one access point; pick it with --name")
    with open_fleet(url, name) as fleet:
        totals, each = fleet.totals(), {one.schedd: fleet.jobs(one.schedd) for one in fleet.access_points}
    output.warn(warnings_of(fleet))
    first = fleet.access_points[0]
    if as_json:
        points = [
            {
                "schedd": one.schedd,
                "position": one.position.to_json(),
                "stale": one.stale,
                "heartbeat_age_s": one.heartbeat_age_s,
                "jobs": asdict(each[one.schedd]),
            }
            for one in fleet.access_points
        ]
        output.document({"position": name and first.position.to_json(), **asdict(totals), "access_points": points})
    elif prometheus:
        print(exports.prometheus_text(totals, first.position, time.time() - first.log_age_s, {}), end="")
        print(exports.staleness_text(first.stale, first.heartbeat_age_s), end="")
    else:
        print(f"{printable(fleet.name)}\n")
        rows = [
            [
                one.schedd,
                *(getattr(each[one.schedd], column) for column in ("total", "running", "idle", "held")),
                str(one.position),
                f"{format_duration(one.heartbeat_age_s)} ago{', stale' if one.stale else ''}",
            ]
            for one in fleet.access_points
        ]
        output.table(["SCHEDD", "TOTAL", "RUNNING", "IDLE", "HELD", "POSITION", "IN SYNC"], rows, align="<>>>><<")
        _render(totals)


def _render_lag(standby: dict[str, Any]) -> None:
    lag, age = (None if standby[name] is None else format_duration(standby[name]) for name in ("lag_s", "age_s"))
    sync = f"was last in sync with it {lag} ago" if lag else "has not been in sync with it yet"
    fresh = f", and has the primary's commits up to {age} ago" if age else ""
    output.say(f"This standby of {standby['repository']} {sync}{fresh}.")
    if standby["missing"]:
        output.say(f"It lacks {counted(len(standby['missing']), 'file')}; --json lists them.")
    if standby["trouble"]:
        output.say(f"It cannot go on: {standby['trouble']}")


def _render(totals: Totals) -> None:
    jobs = totals.jobs
    print(f"\n{output.headline(jobs.running, jobs.idle, jobs.held, totals.local.running, totals.flocked)}\n")
    rare = [name for name in ("suspended", "completed", "removed", "other") if getattr(jobs, name)]
    columns = ["total", "running", "idle", "held", *rare]
    rows = [
        [owner, *(getattr(counts, name) for name in columns)]
        for owner, counts in (*totals.owners.items(), ("(all)", jobs))
    ]
    output.table(["OWNER", *map(str.upper, columns)], rows, align="<" + ">" * len(columns))
    print(f"\nLocal universe: {totals.local.running:,} running, {totals.local.idle:,} idle")
    print(f"Scheduler universe: {totals.scheduler.running:,} running, {totals.scheduler.idle:,} idle")
    print(f"Still to be made by factories: {totals.unmaterialized:,}\n\nThe schedd's own counters:")
    counters = [f"  {name:<26}{number:>9,}" for name, number in totals.schedd_ad.items()]
    output.lines("  ".join(counters[start : start + 2]) for start in range(0, len(counters), 2))
