"""What ``doctor`` has found, for Prometheus. docs/examples/jobqueue.rules.yml has the alerts."""

import time
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from jobqueue.text import printable
from jobqueue_tools.readiness.doctor import AccessPoint, DoctorReport


def prometheus_text(reports: Iterable[DoctorReport | AccessPoint]) -> str:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"jobqueue_doctor_{name}", meaning, ["repository", *labels], registry=registry)

    ok = gauge("ok", "1 if a failover would work")
    when = gauge("timestamp_seconds", "When that was found")
    checks = gauge("check_ok", "1 if this thing is as a failover needs it", "host", "check")
    jobs = gauge("failover_jobs", "What a failover would do with jobs now", "outcome")
    for report in reports:
        repository = printable(report.repository or "")
        ok.labels(repository).set(report.ok)
        when.labels(repository).set(time.time())
        for check in sorted(report.checks, key=lambda check: not check.ok):  # of two with one name, a fault stays
            checks.labels(repository, printable(check.host), check.name).set(check.ok)
        for outcome in ("reconnect", "restart", "held") if report.forecast else ():
            jobs.labels(repository, outcome).set(getattr(report.forecast, outcome))
    return generate_latest(registry).decode()
