"""What a queue's backup last said of its schedd."""

from typing import NamedTuple

from jobqueue.spool.liveness import Activity

RESCAN_SECONDS = 30.0  # after which a follower looks at all files again, and says so


class Heartbeat(NamedTuple):
    beat: float  # it changes with each. It is a time by another host's clock, and so is compared only with itself
    schedd: Activity
    is_final: bool = False  # the schedd has stopped, and its log and files have been saved since
    is_known_to_spool: bool = False  # which then tells the repository when it is unfenced or edited
    is_guarded: bool = False  # so no schedd starts there without taking that word back
