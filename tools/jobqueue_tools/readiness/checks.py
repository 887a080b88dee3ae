"""Writing a line of ``doctor``."""

from jobqueue_replay.repository.hosts import Check

PROTECT_AGAIN = "jobqueue protect"


def judged(name: str, good: str, fault: object, fix: str) -> Check:
    """``good`` is what is said if there is no fault."""
    return Check(name=name, ok=False, detail=str(fault), fix=fix) if fault else Check(name=name, ok=True, detail=good)


def host_of(spool: str) -> str:
    return spool.partition(":")[0]
