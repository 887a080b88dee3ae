"""A schedd adds ServerTime to each ad that it sends. No log has it."""

from jobqueue.classad import values
from jobqueue.log import records
from jobqueue.model.state import State


def add_server_time(state: State, now: float) -> None:
    value = values.encode(int(now))
    state.apply(records.joined(records.setting(cluster, "ServerTime", value) for cluster in state.cluster_keys()))
