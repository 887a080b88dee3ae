"""``schedds``."""

from dataclasses import dataclass

from jobqueue.spool import host
from jobqueue.spool.liveness import log_holder


@dataclass
class ListedSchedd:
    name: str
    spool: str
    log: str
    history: str | None
    running: bool


def list_schedds() -> list[ListedSchedd]:
    spools = [schedd.spool for schedd in host.survey().require_whole()]
    return [
        ListedSchedd(
            spool.name,
            str(spool.directory),
            str(spool.log),
            str(spool.history) if spool.history else None,
            log_holder(spool) is not None,
        )
        for spool in spools
    ]
