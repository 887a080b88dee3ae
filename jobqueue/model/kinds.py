"""The kinds of job that a schedd does not treat as plain ones."""

import os
import re

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.table import JobTable

PARALLEL_UNIVERSES = (codes.PARALLEL, codes.MPI)
# The values of Managed: a grid manager or a job router has the job, or has given it back for good.
_EXTERNAL, _DONE = "external", "schedddone"
_DAG_FILE = re.compile(r"(?i)(?:^|\s)-dag\s+((?:[^\s']|'[^']*')+)")


def is_dagman(universe: int | None, command: str | None) -> bool:
    return universe == codes.SCHEDULER and (command or "").rpartition("/")[2] == "condor_dagman"


def is_dag(job: Ad) -> bool:
    return is_dagman(job.integer("JobUniverse"), job.string("Cmd"))


def of_scheduler_universe(table: JobTable) -> JobTable:
    return table.kept(universe == codes.SCHEDULER for universe in table.integers("JobUniverse")[0])


def default_nodes_logs(job: Ad) -> list[str]:
    """The one that DAGMan uses unless it is told otherwise, or none if the job names no DAG file."""
    return [f"{file}.nodes.log" for file in dag_files(job)[:1]]


def dag_files(job: Ad) -> list[str]:
    names = _DAG_FILE.findall(job.string("Arguments") or job.string("Args") or "")
    return [os.path.normpath(os.path.join(job.string("Iwd") or "", name.replace("'", ""))) for name in names]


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
