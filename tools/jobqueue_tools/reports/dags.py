"""How far each DAG has come, as its manager last told the schedd."""

from dataclasses import dataclass

from jobqueue.model import codes, kinds
from jobqueue.model.table import JobTable


@dataclass
class DagProgress:
    job: str
    owner: str
    name: str
    status: str
    total: int
    done: int
    queued: int
    failed: int


def dag_progress(table: JobTable) -> list[DagProgress]:
    """DAGs with failed nodes come first, and then the largest."""
    local = kinds.of_scheduler_universe(table).sorted()
    found = [
        DagProgress(
            job.key.decode(),
            job.string("Owner") or "",
            ", ".join(path.rpartition("/")[2] for path in kinds.dag_files(job)),
            codes.status_name(job.status),
            *(max(job.integer(f"DAG_Nodes{name}") or 0, 0) for name in ("Total", "Done", "Queued", "Failed")),
        )
        for job in local
        if kinds.is_dag(job)
    ]
    return sorted(found, key=lambda dag: (not dag.failed, -dag.total))
