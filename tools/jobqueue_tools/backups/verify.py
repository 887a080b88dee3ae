"""``backups verify``."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from jobqueue import second_core
from jobqueue.errors import DamagedLogError, UnreadableError
from jobqueue_replay.archive.manifest import Missing
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.lock import LOCK_SECONDS, seems_written
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.vault import BadPieceError
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.repository import UNFINISHED
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_replay.times import LogOffset, format_duration
from jobqueue_tools.backups.watching.health import Inspector
from jobqueue_tools.safety.evidence import Purpose, Standing
from jobqueue_tools.transfer.ends.base import JudgedCopy
from jobqueue_tools.transfer.ends.new_spool import NewSpool
from jobqueue_tools.transfer.options import Arrival
from jobqueue_tools.transfer.pipeline import transfer
from jobqueue_tools.transfer.plan import Order
from jobqueue_tools.transfer.report import RestoreReport

_HOW_TO_MEND = "delete a damaged piece, and the next `jobqueue backup` sends it again if the spool still has it"


class VerifyReport(BaseModel):
    ok: bool = False
    chains: int = 0
    jobs: int | None = None  # in the trial restore
    faults: list[str] = []
    missing: list[Missing] = []
    warnings: list[str] = []


def verify(location: str) -> VerifyReport:
    repository, report = Repository.open(location), VerifyReport()
    try:
        _check_pieces(repository, report)
    except BadPieceError as error:
        report.faults.append(str(error))
    if report.faults:
        report.warnings.append(_HOW_TO_MEND)
    try:
        trial = _trial_restore(repository, location)
    except (UnreadableError, DamagedLogError) as error:
        report.faults.append(str(error))
    else:
        report.jobs, report.missing = trial.jobs, trial.missing
        report.faults += [f"missing: {one}" for one in trial.missing]
        for warning in trial.warnings:
            (report.faults if warning.startswith(UNFINISHED) else report.warnings).append(warning)
    report.faults, report.warnings = (list(dict.fromkeys(some)) for some in (report.faults, report.warnings))
    report.ok = not report.faults
    return report


def _check_pieces(repository: Repository, report: VerifyReport) -> None:
    records = (repository.marker_fault, *(fault for timeline in repository.timelines for fault in timeline.faults))
    report.faults += map(str, filter(None, records))
    inspector, chains = Inspector(repository), repository.chains()
    report.chains = len(chains)
    report.warnings += inspector.losses(chains).values()
    faults = {chain: inspector.health(chain).faults for chain in chains}
    for timeline in repository.timelines:
        left = timeline.again().chains  # a prune may have dropped some meanwhile
        report.faults += [
            fault for number, chain in timeline.chains.items() if number in left for fault in faults[chain]
        ]
        report.faults += inspector.faults_of_unused(timeline.holders())
    last = repository.timelines[-1:]
    if (
        last
        and last[0].owner.began_with != "merge"
        and not last[0].has_caught_up
        and not seems_written(repository.vault, last[0].number)
    ):
        report.faults.append(f"the first backup of timeline {last[0].number} did not finish")
    if last and (holder := seems_written(repository.vault, last[0].number)):
        if last[0].head and last[0].head.trouble:
            report.faults.append(f"the running backup is stuck: {last[0].head.trouble}")
        elif (silence := time.time() - holder.time) > LOCK_SECONDS:
            report.faults.append(f"the running backup has written nothing for {format_duration(silence)}")


def _trial_restore(repository: Repository, location: str) -> RestoreReport:
    trial = _restored(location, None)
    if not seems_written(repository.vault, repository.current.number) or not _lacks_files(trial):
        return trial
    # Beside a running backup, the files of the very last commits are still on their way.
    with suppress(UnreadableError):
        if (saved := saved_files.files_at(list(Repository.open(location).history().values()), None)).last:
            return _restored(location, LogOffset(*saved.position)).model_copy(update={"jobs": trial.jobs})
    return trial


def _lacks_files(trial: RestoreReport) -> bool:
    return bool(trial.missing) or any(warning.startswith(UNFINISHED) for warning in trial.warnings)


def _restored(location: str, at: LogOffset | None) -> RestoreReport:
    with tempfile.TemporaryDirectory() as scratch, second_core.keeping_helpers(), open_source(location) as source:
        order = Order(Purpose.TRIAL, Arrival(assume_stopped=True, new_log=Path(scratch, "log")))
        return transfer(
            JudgedCopy(source, ImageRequest(at), Standing()), NewSpool(Path(scratch, "spool"), order), order
        )
