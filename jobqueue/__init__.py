"""Read and write an HTCondor schedd's job queue log. The names in ``__all__`` are the public interface."""

from jobqueue.classad.values import Expr
from jobqueue.errors import (
    DamagedLogError,
    ExpressionError,
    InUseError,
    InvalidTransitionError,
    InvalidValueError,
    JobQueueError,
    NoSuchJobError,
    RefusedError,
    UnreadableError,
    WriteError,
)
from jobqueue.log.keys import JobId
from jobqueue.log.position import Position
from jobqueue.model.job import Job
from jobqueue.model.totals import Totals
from jobqueue.queue import Queue, read
from jobqueue.spool.settings import Configured
from jobqueue.store.store import Store
from jobqueue.store.transaction import Transaction

__version__ = "0.1.0"

__all__ = [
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
    "NoSuchJobError",
    "Position",
    "Queue",
    "RefusedError",
    "Store",
    "Totals",
    "Transaction",
    "UnreadableError",
    "WriteError",
    "read",
]
