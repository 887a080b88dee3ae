"""How far each DAG has come, as its manager last told the schedd."""

from dataclasses import dataclass

from jobqueue.model import codes, kinds
from jobqueue.model.table import JobTable
from jobqueue_tools.dagman.options import dag_files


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
    found = [
        DagProgress(
            job.key.decode(),
            job.string("Owner") or "",
            ", ".join(path.rpartition("/")[2] for path in dag_files(job)),
            codes.status_name(job.status),
            *(max(job.integer(f"DAG_Nodes{name}") or 0, 0) for name in ("Total", "Done", "Queued", "Failed")),
        )
        for job in kinds.dag_managers(table.sorted())
    ]
    return sorted(found, key=lambda dag: (not dag.failed, -dag.total))
