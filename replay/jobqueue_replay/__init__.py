"""What comes from a queue's history. The names in ``__all__`` are the public interface."""

from jobqueue_replay.api import history, log, read, rows, watch
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.as_schedd import Schedd
from jobqueue_replay.events.event import Event

__all__ = ["Event", "Schedd", "history", "log", "read", "rows", "using_key", "watch"]
