"""The kinds of job that a schedd does not treat as plain ones."""

import os
import re

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.table import JobTable

PARALLEL_UNIVERSES = (codes.PARALLEL, codes.MPI)
LOCAL_UNIVERSES = (codes.LOCAL, codes.SCHEDULER)  # their jobs run on the schedd's host, without a slot or a shadow
# The values of Managed: a grid manager or a job router has the job, or has given it back for good.
_EXTERNAL, _DONE = "external", "schedddone"
# DAGMan writes the first two into its own ad, whatever program has started it.
_MARKS_OF_DAGMAN = ("DAG_NodesTotal", "DAGMan_MaxIdle")
_DAG_FLAG = re.compile(r"(?i)(?:^|\s)-dag\s")


def is_dag(job: Ad) -> bool:
    """By its own ad. Pegasus and CRAB start DAGMan through programs of their own."""
    if job.integer("JobUniverse") not in LOCAL_UNIVERSES:
        return False
    return bool(
        os.path.basename(job.string("Cmd") or "") == "condor_dagman"
        or any(map(job.raw, _MARKS_OF_DAGMAN))
        or b"dagmanjobid" in (job.raw("OtherJobRemoveRequirements") or b"").lower()
        or _DAG_FLAG.search(job.string("Arguments") or job.string("Args") or "")
    )


def dag_managers(table: JobTable) -> list[Ad]:
    """Those of these jobs that are one by their own ads, or at which nodes anywhere in their queue point."""
    universes = table.integers("JobUniverse")[0]
    jobs = list(table.kept(universe in LOCAL_UNIVERSES for universe in universes))
    known = set(map(keys.cluster_number, (job.key for job in jobs if is_dag(job))))
    if len(known) < len(jobs):
        nodes = filter(None, map(table.state.ad, table.state.keys_mentioning(b"DAGManJobId")))
        known.update(filter(None, (node.integer("DAGManJobId") for node in nodes)))
    return [job for job in jobs if keys.cluster_number(job.key) in known]


def of_scheduler_universe(table: JobTable) -> JobTable:
    return table.kept(universe == codes.SCHEDULER for universe in table.integers("JobUniverse")[0])


def is_parallel(job: Ad) -> bool:
    """Its cluster is one job with many nodes, which is held, released and removed as a whole."""
    return job.integer("JobUniverse") in PARALLEL_UNIVERSES


def is_run_elsewhere(job: Ad) -> bool:
    """A grid job, or one that a job router has copied. Its status is that of another job, and it has no claim."""
    return _is_run_elsewhere(job.integer("JobUniverse"), job.string("Managed"))


def has_remote_job(job: Ad) -> bool:
    """Is there something elsewhere that only a running schedd can cancel?"""
    managed = (job.string("Managed") or "").lower()
    is_submitted = job.integer("JobUniverse") == codes.GRID and job.string("GridJobId") is not None
    return managed == _EXTERNAL or (is_submitted and managed != _DONE)


def has_process(status: int | None, current_hosts: int | None) -> bool:
    """A job that is being started has its host before it has its status."""
    return status in codes.WITH_PROCESS or (bool(current_hosts) and status not in (codes.HELD, *codes.FINISHED))


def with_process_here(table: JobTable) -> JobTable:
    """The jobs that this schedd runs, on a slot or on its own host."""
    busy = table.kept(map(has_process, *table.integers("JobStatus", "CurrentHosts")))
    rows = zip(*busy.integers("JobUniverse"), *busy.strings("Managed"), strict=True)
    return busy.kept(not _is_run_elsewhere(*row) for row in rows).sorted()


def running_elsewhere(table: JobTable) -> JobTable:
    """The unfinished jobs that a grid site or a job router has."""
    rows = zip(*table.integers("JobUniverse"), *table.strings("Managed"), strict=True)
    remote = table.kept(_is_run_elsewhere(*row) for row in rows).without_status(codes.HELD, *codes.FINISHED)
    return remote.kept(job.status in codes.WITH_PROCESS or has_remote_job(job) for job in remote)


def with_all_nodes(table: JobTable, jobs: set[Key]) -> set[Key]:
    """Add the other nodes of each parallel job among these."""
    clusters = {keys.cluster_of(job.key) for job in table.only(jobs) if is_parallel(job)}
    if not clusters:
        return set(jobs)
    return jobs | {key for key, cluster in zip(table.keys, table.clusters, strict=True) if cluster in clusters}


def _is_run_elsewhere(universe: int | None, managed: str | None) -> bool:
    return universe == codes.GRID or (managed is not None and managed.lower() == _EXTERNAL)
