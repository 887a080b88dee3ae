"""What stopping the schedd would do to each job."""

from collections.abc import Iterator
from typing import NamedTuple

from jobqueue.classad import values
from jobqueue.log.keys import Key
from jobqueue.model import codes
from jobqueue.model.lifecycle import has_process
from jobqueue.model.table import JobTable

# The execute side counts a lease from its own last contact, which can be this much before the log's.
LEASE_MARGIN = 300
_RECONNECTING = (codes.VANILLA, codes.JAVA, codes.PARALLEL, codes.VM, codes.GRID)


class Active(NamedTuple):
    """A job that has a process."""

    key: Key
    status: int | None
    universe: int | None
    is_dag: bool
    pool: str | None
    tolerates: float  # seconds of outage; 0 if it dies at once
    has_lease: bool
    run_time: float


def active_jobs(table: JobTable, now: float) -> Iterator[Active]:
    busy = table.kept(map(has_process, *table.integers("JobStatus", "CurrentHosts"))).sorted()
    numbers = busy.integers(
        "JobStatus", "JobUniverse", "JobLeaseDuration", "LastJobLeaseRenewal", "JobCurrentStartDate", "ShadowBday"
    )
    for key, command, pool, *row in zip(busy.keys, *busy.values("Cmd", "RemotePool"), *numbers, strict=True):
        status, universe, lease, renewed, started, shadow_born = row
        is_dag = universe == codes.SCHEDULER and (values.as_str(command) or "").rpartition("/")[2] == "condor_dagman"
        has_lease = universe in _RECONNECTING and bool(lease and lease > 0 and renewed)
        # A renewal cannot be later than now, whatever the clocks say.
        left = min(renewed, now) + lease - LEASE_MARGIN - now if has_lease else 0
        run_time = max(now - (started or shadow_born or now), 0)
        tolerates = float("inf") if is_dag else max(left, 0)
        yield Active(key, status, universe, is_dag, values.as_str(pool), tolerates, has_lease, run_time)


def why_at_risk(job: Active, downtime: float | None) -> str | None:
    """None if it survives."""
    if downtime is not None and job.tolerates > 0 and job.tolerates >= downtime:
        return None
    doing = codes.status_name(job.status) if job.status in codes.WITH_PROCESS else "starting"
    doing += f", flocked to {job.pool}" if job.pool else ""
    if job.is_dag:
        return f"{doing}: DAGMan, which is killed and picks its nodes up again after a restart"
    if job.universe in (codes.LOCAL, codes.SCHEDULER):
        return f"{doing} in the {codes.UNIVERSE_NAMES[job.universe]} universe: killed, and starts from scratch"
    if not job.has_lease and job.universe == codes.GRID:
        return f"{doing} at a grid site, without a lease: it may run on there, but nothing here says so"
    if not job.has_lease:
        return f"{doing} without a lease: killed, and starts from scratch"
    if not job.tolerates:
        return f"{doing}, and its lease has run out or is about to"
    return f"{doing}, with a lease" if downtime is None else f"{doing}, and its lease ends before the outage does"


def why_it_stays(status: int | None, output_waits: bool) -> str:
    """For a spool that will be thrown away."""
    if status == codes.COMPLETED and output_waits:
        return "completed, and its output has not been fetched from the spool"
    return f"{codes.status_name(status)}, and only this spool has it"
