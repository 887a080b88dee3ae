"""Reading a queue from Python."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from jobqueue.errors import NoSuchJobError
from jobqueue.job import Job
from jobqueue.log import keys
from jobqueue.log.keys import JobId, Key
from jobqueue.log.position import Position
from jobqueue.model.ad import Ad
from jobqueue.model.replay import ReplayResult, replay
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.model.totals import Totals, totals_of
from jobqueue.query import Query
from jobqueue.spool.host import locate
from jobqueue.spool.layout import StrPath


class Readable(ABC):
    """What a queue, a store and a transaction can all be asked."""

    @abstractmethod
    def _whole_state(self) -> State:
        """A state that will not change under the caller."""

    @abstractmethod
    def _find(self, job: Key) -> Ad | None:
        """A job, over its cluster's ad."""

    def job(self, job: JobId | str) -> Job:
        return Job(self._job_ad(job))

    def jobs(
        self,
        constraint: str | None = None,
        *,
        params: Mapping[str, object] | None = None,
        order_by: str | Sequence[str] = (),
        limit: int | None = None,
    ) -> list[Job]:
        """The jobs for which a ClassAd expression is true, or all, in order of their ids unless ``order_by`` says."""
        return list(map(Job, self._answer(Query.of(constraint, params, order_by, limit))))

    def _answer(self, query: Query) -> JobTable:
        return query.in_order(query.matching(JobTable(self._whole_state(), with_secrets=True)))

    def totals(self) -> Totals:
        return totals_of(self._whole_state())

    def __contains__(self, job: JobId | str) -> bool:
        key = keys.of_job(job)
        return keys.is_job(key) and self._find(key) is not None

    def _job_ad(self, job: JobId | str) -> Ad:
        key = keys.of_job(job)
        found = self._find(key)
        if found is None or not keys.is_job(key):
            raise NoSuchJobError(f"there is no job {key.decode()}")
        return found


class Queue(Readable):
    """The committed queue at one position. It never changes."""

    def __init__(self, result: ReplayResult) -> None:
        self._state = result.state
        self.position: Position = result.position
        self.warnings: tuple[str, ...] = tuple(result.warnings)

    def _whole_state(self) -> State:
        return self._state

    def _find(self, job: Key) -> Ad | None:
        return self._state.job(job) if job in self._state else None


def read(source: StrPath, *, log: StrPath | None = None) -> Queue:
    """Read a spool directory or a log file (plain, gzip or zstd). Safe beside a live schedd; changes nothing."""
    spool = locate(source, log)
    with spool.open_log() as file:
        result = replay(file)
    if not spool.is_rotated and (warning := spool.missing_jobs_warning(len(result.state.job_keys()))):
        result.warnings.append(warning)
    result.warnings += spool.notices
    return Queue(result)
