"""``backups verify``."""

import tempfile
from pathlib import Path

from pydantic import BaseModel

from jobqueue.errors import DamagedLogError, UnreadableError
from jobqueue_replay.backup.repository import Repository
from jobqueue_tools.backups.maintenance import healths_of
from jobqueue_tools.restoring.restore import restore


class VerifyReport(BaseModel):
    ok: bool
    chains: int
    jobs: int | None  # in the trial restore
    faults: list[str]
    warnings: list[str]


def verify(location: str) -> VerifyReport:
    repository, jobs = Repository.open(location), None
    healths = healths_of(repository, repository.chains())
    faults = [fault for health in healths for fault in health.faults]
    # The trial restore tells of a loss before the newest chain.
    warnings = [health.loss for health in healths[:-2] if health.loss]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            trial = restore(location, Path(scratch, "spool"), new_log=Path(scratch, "log"), assume_stopped=True)
            jobs, warnings = trial.jobs, warnings + trial.warnings
        except (UnreadableError, DamagedLogError) as error:
            faults.append(str(error))
    if faults:
        warnings.append(
            "delete a damaged piece, and the next `jobqueue backup` sends it again if the spool still has it"
        )
    return VerifyReport(
        ok=not faults, chains=len(healths), jobs=jobs, faults=list(dict.fromkeys(faults)), warnings=warnings
    )
