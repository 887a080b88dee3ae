"""A job's own policy, which can take it away again as soon as it is back."""

from jobqueue.model.ad import Ad


def why_not_to_release(as_idle: Ad, now: int) -> str | None:
    if as_idle.is_true("PeriodicRemove"):
        return "its PeriodicRemove is true, so a schedd would remove it again. Edit that first"
    if 0 < (as_idle.integer("TimerRemove") or 0) < now:
        return "its TimerRemove has passed, so a schedd removes it again. Edit that first"
    return None
