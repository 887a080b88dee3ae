"""Read and write an HTCondor schedd's job queue log. The names in ``__all__`` are the public interface."""

from jobqueue.classad.values import Expr
from jobqueue.errors import (
    DamagedLogError,
    ExpressionError,
    InUseError,
    InvalidTransitionError,
    InvalidValueError,
    JobQueueError,
    LeaseLostError,
    NoSuchJobError,
    RefusedError,
    UnreadableError,
    WriteError,
)
from jobqueue.job import Job
from jobqueue.log.keys import JobId
from jobqueue.log.position import Position
from jobqueue.model.codes import Status
from jobqueue.model.totals import Totals
from jobqueue.queue import Queue, read
from jobqueue.second_core import allow_forking
from jobqueue.spool.settings import Configured
from jobqueue.store.claim import Claim
from jobqueue.store.store import Store
from jobqueue.store.transaction import Transaction

__version__ = "0.3.0"

__all__ = [
    "Claim",
    "Configured",
    "DamagedLogError",
    "Expr",
    "ExpressionError",
    "InUseError",
    "InvalidTransitionError",
    "InvalidValueError",
    "Job",
    "JobId",
    "JobQueueError",
    "LeaseLostError",
    "NoSuchJobError",
    "Position",
    "Queue",
    "RefusedError",
    "Status",
    "Store",
    "Totals",
    "Transaction",
    "UnreadableError",
    "WriteError",
    "allow_forking",
    "read",
]
