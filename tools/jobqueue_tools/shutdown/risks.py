"""Why an outage puts a job at risk, in words."""

from math import inf

from jobqueue.model import codes, kinds
from jobqueue.spool.settings import Settings
from jobqueue_replay.schedd.exposure import Exposed, Stake, usual_margin
from jobqueue_replay.times import iso
from jobqueue_tools.shutdown.report import Outage


def lease_margin(outage: Outage, settings: Settings) -> float:
    return usual_margin(settings) if outage.lease_margin is None else outage.lease_margin


def why_at_risk(job: Exposed, downtime: float | None) -> str | None:
    """Returns None if the job survives.

    An outage of unknown length spares only what has neither a process here nor a time limit.
    """
    if downtime is None:
        if job.stake is Stake.ELSEWHERE and job.tolerates == inf:
            return None
    elif job.tolerates > 0 and job.tolerates >= downtime:
        return None
    doing = codes.status_name(job.status) if job.status in codes.WITH_PROCESS else "starting"
    doing += f", flocked to {job.pool}" if job.pool else ""
    if job.cause:
        return f"{doing}: {job.cause}"
    match job.stake:
        case Stake.DEFERRED:
            return f"idle until its DeferralTime: it does not run unless it starts by {iso(job.deadline)}"
        case Stake.DAG:
            return f"{doing}: DAGMan, which is killed and picks its nodes up again after a restart"
        case Stake.UNPROTECTED if job.universe == codes.PARALLEL:
            return f"{doing} in the parallel universe: its nodes may not all reconnect, and it then starts again"
        case Stake.UNPROTECTED if job.universe in kinds.LOCAL_UNIVERSES:
            return f"{doing} in the {codes.UNIVERSE_NAMES[job.universe]} universe: killed, and starts from scratch"
        case Stake.UNPROTECTED:
            return f"{doing} without a lease: killed, and starts from scratch"
        case Stake.ELSEWHERE:
            doing = "at a grid site"
    if not job.tolerates:
        return f"{doing}, and its lease has run out or is about to"
    return f"{doing}, with a lease" if downtime is None else f"{doing}, and its lease ends before the outage does"


def why_it_stays(status: int | None, output_waits: bool) -> str:
    """Why a job would be lost if the spool were thrown away."""
    if status == codes.COMPLETED and output_waits:
        return "completed, and its output has not been fetched from the spool"
    return f"{codes.status_name(status)}, and only this spool has it"
