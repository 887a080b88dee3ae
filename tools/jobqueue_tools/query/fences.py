"""What ``status`` says of a fence, and of a standby behind one."""

from typing import Any

from jobqueue.errors import UnreadableError
from jobqueue.spool.layout import Spool


def fence_fields(spool: Spool | None) -> dict[str, Any]:
    try:
        if not spool or not (fence := spool.fence):
            return {}
    except UnreadableError:  # which the spool's notices tell
        return {}
    if not spool.is_standby:
        return {"fence": fence.to_json()}
    from jobqueue_tools.mirroring.record import read_record  # it is slow to import

    record = read_record(spool)
    return {"fence": fence.to_json()} | ({"standby": record.lag()} if record else {})
