"""The records that begin and complete a worker's run of a job.

The lifecycle makes them. Jobs that are alike in all that it reads get the same ones within a second, so a busy store
asks it once for all of them, about a stand-in.
"""

from functools import lru_cache

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model import lifecycle
from jobqueue.model.ad import Ad

# All that ``claim``, ``complete`` and ``may_leave`` read of a job. A test holds this list whole.
READ = (
    *lifecycle.CLAIM_ATTRIBUTES,
    *"""JobStatus JobRunCount NumShadowStarts NumJobStarts JobCurrentStartDate JobStartDate JobUniverse Managed
    RemoteWallClockTime WallClockCheckpoint CurrentHosts OrigMaxHosts NumJobCompletions GridJobId CheckpointDestination
    LeaveJobInQueue""".split(),
)
_ANY_JOB = Key(b"\0")  # no value has that byte


class Run:
    """The records of a run, for any job that is like the stand-in."""

    def __init__(self, stand_in: Ad, second: int, worker: str, lease: float) -> None:
        changes = lifecycle.claim(stand_in, second, worker, lease, "")
        self._running, self._lease = stand_in.changed(changes), lease
        self._token = changes.pop(lifecycle.CLAIM) or b""
        del changes[lifecycle.LEASE_END]
        self._start = records.changes(_ANY_JOB, changes)
        self._completion: tuple[tuple[int, int] | None, Records | None] = (None, None)  # the last that was asked for

    def start(self, job: Key, now: float, secret: bytes) -> Records:
        token = Value(self._token[:-1] + secret + b'"')
        own = {lifecycle.CLAIM: token, lifecycle.LEASE_END: values.encode(now + self._lease)}
        return Records(self._start.replace(_ANY_JOB, job) + records.changes(job, own))

    def completion(self, job: Key, second: int, exit_code: int) -> Records | None:
        """The completion of a job that is as ``start`` left it, or None if it cannot leave the queue then."""
        asked, lines = self._completion
        if asked != (second, exit_code):
            changes = lifecycle.complete(self._running, second, exit_code)
            lines = records.changes(_ANY_JOB, changes) if lifecycle.may_leave(self._running.changed(changes)) else None
            self._completion = (second, exit_code), lines
        return Records(lines.replace(_ANY_JOB, job)) if lines else None


def run_of(job: Ad, now: float, worker: str, lease: float) -> Run | None:
    """An idle job's run, or None if the lifecycle would have to evaluate an expression, which can read anything."""
    return _run_of(job.likeness(READ), int(now), worker, lease)


@lru_cache(maxsize=256)
def _run_of(likeness: tuple[bytes, bytes], second: int, worker: str, lease: float) -> Run | None:
    stand_in = Ad(keys.make(1, 0), *likeness)
    is_plain = all(
        syntax.is_literal(value) for part in likeness for _, value in Ad(stand_in.key, part).own_values(READ)
    )
    return Run(stand_in, second, worker, lease) if is_plain else None
