import os
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

from typer import Option

from jobqueue.classad import values
from jobqueue.errors import InvalidValueError
from jobqueue.log import keys
from jobqueue.model.state import State
from jobqueue.model.totals import Totals, totals_of
from jobqueue_replay.sources.opening import open_source
from jobqueue_tools.cli import options, output
from jobqueue_tools.cli.options import at_most_one
from jobqueue_tools.cli.sources import caught_up, reading_of


class AdType(StrEnum):
    SCHEDULER = "scheduler"
    SUBMITTER = "submitter"


def status(
    source: options.LocalSource = None,
    at: options.At = None,
    index: options.Index = None,
    salvage: options.Salvage = False,
    as_json: options.Json = False,
    ads: Annotated[bool, Option("--ads", help="Print Scheduler and Submitter ads, for condor_advertise.")] = False,
    ad_type: Annotated[
        AdType | None, Option(help="With --ads, only this type: condor_advertise sends one type at a time.")
    ] = None,
    name: Annotated[str | None, Option(metavar="NAME", help="The schedd's name in --ads.")] = None,
    prometheus: Annotated[bool, Option("--prometheus", help="Print metrics, for node_exporter.")] = False,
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
    if (ad_type or name) and not ads:
        raise InvalidValueError("--ad-type and --name need --ads")
    point = None
    with open_source(*options.given_or_local(source, log)) as opened:
        if index:
            with caught_up(opened, index, log_timezone) as (indexed, position):
                totals, modified = indexed.totals(), opened.current.modified
                state = indexed.state() if ads else State()
        else:
            reading, point = reading_of(opened, at, log_timezone, salvage=salvage)
            state, position, modified = reading.state, reading.position, reading.modified
            totals = totals_of(state)
    if as_json:
        output.document(
            {"position": position.to_json(), **asdict(totals), **({"reached": point.to_json()} if point else {})}
        )
    elif ads or prometheus:
        from jobqueue_tools.reports import exports

        if prometheus:
            print(exports.prometheus_text(totals, position, modified), end="")
        else:
            name = name or opened.schedd_name() or os.uname().nodename
            print(exports.collector_ads(totals, name, _uid_domain(state), ad_type), end="")
    else:
        output.say(f"{opened.name}, at position {position}")
        _render(totals)


def _uid_domain(state: State) -> str | None:
    users = (values.as_str(state.value(key, "User")) or "" for key in sorted(state.cluster_keys(), key=keys.numbers))
    return next((user.rpartition("@")[2] for user in users if "@" in user), None)


def _render(totals: Totals) -> None:
    jobs = totals.jobs
    print(f"\n{headline(jobs.running, jobs.idle, jobs.held, totals.local.running, totals.flocked)}\n")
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


def headline(running: int, idle: int, held: int, local: int, flocked: int) -> str:
    return f"{running:,} running (of them {local:,} local, {flocked:,} flocked), {idle:,} idle, {held:,} held"
