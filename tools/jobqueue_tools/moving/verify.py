"""``backups verify``."""

import tempfile
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel

from jobqueue.errors import DamagedLogError, UnreadableError
from jobqueue_replay.backup.repository import Repository
from jobqueue_replay.backup.upkeep import collapse_between, health_of
from jobqueue_tools.moving.restore import restore


class VerifyReport(BaseModel):
    ok: bool
    chains: int
    jobs: int | None  # in the trial restore
    faults: list[str]
    warnings: list[str]


def verify(location: str) -> VerifyReport:
    repository, proven, jobs = Repository.open(location), set[tuple[str, ...]](), None
    healths = [health_of(repository, chain, proven) for chain in repository.chains()]
    faults = [fault for health in healths for fault in health.faults]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            jobs = restore(location, Path(scratch, "spool"), assume_stopped=True).jobs
        except (UnreadableError, DamagedLogError) as error:
            faults.append(str(error))
    warnings = list(filter(None, (collapse_between(*pair) for pair in pairwise(healths))))
    return VerifyReport(
        ok=not faults, chains=len(healths), jobs=jobs, faults=list(dict.fromkeys(faults)), warnings=warnings
    )
