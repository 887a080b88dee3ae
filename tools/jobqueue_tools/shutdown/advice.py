"""What to do next, fitted to the queue."""

from collections.abc import Iterator, Mapping

from jobqueue.arguments import argument
from jobqueue.model import codes
from jobqueue.model.factories import Factory
from jobqueue.model.totals import CountKey
from jobqueue.text import counted, some_of
from jobqueue_replay.schedd.exposure import Exposed, Stake
from jobqueue_replay.times import format_duration

_STOP_STARTS = (
    "Stop new starts: set START_VANILLA_UNIVERSE, START_LOCAL_UNIVERSE and START_SCHEDULER_UNIVERSE to false, "
    "then run condor_reconfig."
)


def stopping_starts(kinds: Mapping[CountKey, int], factories: list[Factory]) -> Iterator[str]:
    yield _STOP_STARTS + " Do not use MAX_JOBS_RUNNING = 0: it evicts running jobs."
    for universe in (codes.PARALLEL, codes.GRID):
        if idle := sum(n for kind, n in kinds.items() if kind.status == codes.IDLE and kind.universe == universe):
            yield (
                f"Those settings do not stop {codes.UNIVERSE_NAMES[universe]} jobs ({idle:,} idle). Hold them: "
                f"condor_hold -constraint 'JobUniverse == {universe} && JobStatus == 1'"
            )
    if making := [str(factory.cluster) for factory in factories if factory.unfinished and not factory.paused]:
        yield f"A factory goes on making jobs until it is held: condor_hold {' '.join(making)}"


def draining(exposed: list[Exposed], longest: int | None, downtime: float | None) -> Iterator[str]:
    if dags := [job.key.decode() for job in exposed if job.stake is Stake.DAG]:
        yield f"Do not set MAX_JOBS_SUBMITTED = 0: it makes a running DAG ({some_of(dags)}) fail."
        if downtime is None:
            yield endless_dag(dags)
    if suspended := [job.key.decode() for job in exposed if job.status == codes.SUSPENDED]:
        yield f"A suspended job ({some_of(suspended)}) does not end until it is continued: condor_continue."
    if longest is None or longest >= 60:
        limit = "however long" if longest is None else f"of up to {format_duration(longest)}"
        yield f"An outage {limit} loses nothing. Give its length with {argument('downtime')}."
    yield "To wait until the jobs at risk have ended, run `jobqueue shutdown-check --wait`."


def about_the_margin(margin: float) -> str:
    return (
        f"Each lease is taken to end {format_duration(margin)} early, since an execute node counts from its own last "
        f"report. If the nodes' STARTER_UPDATE_INTERVAL is longer than that, give it with {argument('lease_margin')}."
    )


def endless_dag(dags: list[str]) -> str:
    return (
        f"Once starts are stopped, a DAG ({some_of(dags)}) waits for ever, and so does `--wait`. "
        f"DAGMan survives a restart, so give {argument('downtime')}."
    )


def emptying(jobs: int, outputs: int, has_dag: bool) -> Iterator[str]:
    yield "To keep the jobs, stop the schedd and move the spool with `jobqueue migrate`."
    if has_dag:
        yield "To drain it, let the DAGs finish first: MAX_JOBS_SUBMITTED = 0 makes a running DAG fail."
    elif jobs:
        yield "To drain it, stop submissions with MAX_JOBS_SUBMITTED = 0, and release or remove what is held."
    if outputs:
        yield f"Have the owners fetch the output of {counted(outputs, 'job')} with condor_transfer_data."


def until_a_start(idle: int | None, log_age: float) -> str:
    return (
        f"if the schedd is running, this lasts only until an idle job starts ({idle:,} are idle). "
        f"The log was last written {format_duration(log_age)} ago"
    )
