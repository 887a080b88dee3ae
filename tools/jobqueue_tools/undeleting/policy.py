"""A job's own policy, which can take it away again as soon as it is back."""

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.model.ad import Ad


def spared_while(job: Ad, condition: bytes) -> Value | None:
    """Its PeriodicRemove, made to wait as long as the job is on our hold. None if that needs no change."""
    policy = job.raw("PeriodicRemove")
    if (
        not policy
        or (syntax.is_literal(policy) and not values.is_true(policy))
        or policy.startswith(b"!(%s)" % condition)
    ):
        return None
    return Value(b"!(%s) && (%s)" % (condition, policy))


def why_not_to_release(as_idle: Ad, now: int) -> str | None:
    if as_idle.is_true("PeriodicRemove"):
        return "its PeriodicRemove is true, so a schedd would remove it again. Edit that first"
    if 0 < (as_idle.integer("TimerRemove") or 0) < now:
        return "its TimerRemove has passed, so a schedd removes it again. Edit that first"
    return None
