"""What a queue's backup last said of its schedd."""

from typing import NamedTuple

from jobqueue.spool.liveness import Activity


class Heartbeat(NamedTuple):
    time: float
    schedd: Activity
    is_final: bool = False  # the schedd has stopped, and its log and files have been saved since
    is_following: bool = False  # the backup goes on watching
    trouble: str | None = None
