"""The one loop of the commands that go on until they are stopped: wake, take a step, and wait out trouble."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import repeat

from jobqueue.errors import JobQueueError

log = logging.getLogger("jobqueue")
_FIRST_RETRY_SECONDS = 0.5


class Troubles:
    """What keeps each of a command's followers from its work. A cause is told once, however many meet it."""

    def __init__(self) -> None:
        self._errors: dict[Follower, JobQueueError] = {}

    def note(self, follower: "Follower", error: JobQueueError) -> None:
        if error.code not in [one.code for one in list(self._errors.values())]:
            log.warning("%s. Trying again until that changes", str(error).rstrip("."))
        self._errors[follower] = error

    def clear(self, follower: "Follower") -> bool:
        """Returns whether that ended the last trouble."""
        return self._errors.pop(follower, None) is not None and not self._errors

    def of(self, follower: "Follower") -> JobQueueError | None:
        return self._errors.get(follower)

    @property
    def first(self) -> str | None:
        return next(map(str, list(self._errors.values())), None)


class Follower(ABC):
    pause = 0.2  # seconds between two steps
    longest_retry = 1.0

    def __init__(self, stop: threading.Event | None = None, troubles: Troubles | None = None) -> None:
        self.stop, self.troubles = stop or threading.Event(), troubles or Troubles()
        self.is_done = False

    def run(self) -> None:
        retry = 0.0
        for _ in self.wakeups():
            retry = 0 if self.attempt() else min(2 * retry + _FIRST_RETRY_SECONDS, self.longest_retry)
            if self.is_done or self.stop.wait(retry or self.pause):
                return

    def attempt(self) -> bool:
        """One step. Returns whether it succeeded."""
        try:
            self.step()
        except JobQueueError as error:
            self.recover(error)
            self.troubles.note(self, error)
            return False
        if self.troubles.clear(self):
            self.has_recovered()
        return True

    def wakeups(self) -> Iterable[None]:
        """It may block until there is work."""
        return repeat(None)

    @abstractmethod
    def step(self) -> None: ...

    def recover(self, error: JobQueueError) -> None:
        """Get ready for another attempt, or raise if waiting cannot mend this."""
        raise error

    def has_recovered(self) -> None:
        log.info("caught up again")


class Patient(Follower):
    """It waits out any trouble, since nobody would start it again when that has been mended."""

    longest_retry = 2.0

    def recover(self, error: JobQueueError) -> None:
        pass

    def has_recovered(self) -> None:
        pass
