"""What comes from a queue's history. The names in ``__all__`` are the public interface."""

from jobqueue_replay.api import history, log, read, watch
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.events.event import Event

__all__ = ["Event", "history", "log", "read", "using_key", "watch"]
