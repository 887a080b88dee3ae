"""A queue's totals for other programs: Prometheus metrics, and ads for a collector."""

import os
from dataclasses import asdict
from math import inf
from typing import Any

from jobqueue.classad import values
from jobqueue.log.position import Position
from jobqueue.model.totals import Totals
from jobqueue.text import printable, to_text

# No daemon answers here. It also keeps these ads apart from those of a live schedd with the same name.
_NO_ADDRESS = "<0.0.0.0:0>"


def prometheus_text(totals: Totals, position: Position | None, modified: float, fenced: dict[str, Any]) -> str:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"jobqueue_{name}", meaning, labels, registry=registry)

    jobs = gauge("jobs", "Jobs in the queue, each counted once", "status")
    by_owner = gauge("owner_jobs", "Jobs in the queue, by owner", "owner", "status")
    for status in (name for name in asdict(totals.jobs) if name != "total"):
        jobs.labels(status).set(getattr(totals.jobs, status))
        for owner, counts in totals.owners.items():
            by_owner.labels(printable(owner), status).set(getattr(counts, status))
    here = gauge("access_point_jobs", "Jobs that run on the access point itself", "universe", "status")
    for universe, activity in (("local", totals.local), ("scheduler", totals.scheduler)):
        for status, number in asdict(activity).items():
            here.labels(universe, status).set(number)
    gauge("flocked_jobs", "Jobs that run in another pool").set(totals.flocked)
    gauge("unmaterialized_jobs", "Jobs that factories have yet to make").set(totals.unmaterialized)
    if position:
        gauge("log_generation", "The log's sequence number").set(position.generation)
        gauge("log_offset_bytes", "The end of the last commit").set(position.offset)
    gauge("log_modified_timestamp_seconds", "When the log was last written").set(modified)
    gauge("fenced", "1 if no schedd will start on this spool").set(bool(fenced))
    if standby := fenced.get("standby"):
        for name, meaning, value in (
            ("lag_seconds", "Since the standby last had all that its repository had", standby["lag_s"]),
            ("age_seconds", "Since the last moment of which it has all the primary's commits", standby["age_s"]),
            ("missing_files", "Files that the standby lacks", len(standby["missing"])),
        ):
            gauge(f"standby_{name}", meaning).set(inf if value is None else value)
    return generate_latest(registry).decode()


def staleness_text(is_stale: bool, age: float) -> str:
    """The metrics that say how old an answer from a fleet's index is."""
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()
    Gauge("jobqueue_index_stale", "1 if the index's follower has gone quiet", registry=registry).set(is_stale)
    Gauge("jobqueue_index_age_seconds", "Since the index was last in sync with the queue", registry=registry).set(age)
    return generate_latest(registry).decode()


def collector_ads(totals: Totals, name: str | None, uid_domain: str | None, only: str | None) -> str:
    """``only`` is a lower-case ``MyType``."""
    name = name or os.uname().nodename
    machine = name.rpartition("@")[2]
    common = {"Machine": machine, "MyAddress": _NO_ADDRESS, "ScheddIpAddr": _NO_ADDRESS, "FromJobQueueLog": True}
    ads: list[dict[str, object]] = [
        {"MyType": "Scheduler", "Name": name, **common, "NumUsers": len(totals.owners), **totals.schedd_ad}
    ]
    for owner, jobs in totals.owners.items():
        counts = {"RunningJobs": jobs.running, "IdleJobs": jobs.idle, "HeldJobs": jobs.held}
        submitter = {"MyType": "Submitter", "Name": f"{owner}@{uid_domain or machine}", "ScheddName": name}
        ads.append({**submitter, **common, **counts})
    return "\n".join(
        "".join(f"{attribute} = {printable(to_text(values.encode(value)))}\n" for attribute, value in ad.items())
        for ad in ads
        if only in (None, str(ad["MyType"]).lower())
    )
