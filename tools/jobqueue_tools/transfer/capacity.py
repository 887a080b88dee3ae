"""Whether the destination's schedd may keep all jobs that reconnect. Those past its limit would run again."""

from contextlib import suppress

from jobqueue.classad import evaluation, syntax, values
from jobqueue.errors import ExpressionError, RefusedError
from jobqueue.model import kinds
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.settings import Settings
from jobqueue_tools.transfer.plan import Plan, Precondition, run_check


def check_capacity(plan: Plan, settings: Settings, present: State | None = None) -> list[Precondition]:
    """``settings`` are the destination's own, and ``present`` the queue that it keeps. A fenced copy starts nothing."""
    limit, coming = _limit(settings), len(plan.outcomes.reconnecting)
    if limit is None or not coming or plan.standing.lives_at:
        return []

    def require_capacity() -> None:
        if (running := coming + (_with_shadows(present) if present else 0)) > limit:
            raise RefusedError(
                f"MAX_JOBS_RUNNING is {limit:,} at the destination, so its schedd would evict {running - limit:,} of "
                f"{running:,} running jobs. Raise it in HTCondor's configuration there",
                code="jobs-at-risk",
            )

    return [run_check("the schedd may keep all running jobs", require_capacity)]


def _limit(settings: Settings) -> int | None:
    """It is an expression, whose default follows the host's memory."""
    with suppress(ExpressionError):  # no schedd starts with such a limit
        if written := settings.text("MAX_JOBS_RUNNING"):
            return values.as_int(evaluation.evaluated(syntax.expression(written), ()))
    return None


def _with_shadows(queue: State) -> int:
    (universes,) = kinds.with_process_here(JobTable(queue)).integers("JobUniverse")
    return sum(universe not in kinds.LOCAL_UNIVERSES for universe in universes)
