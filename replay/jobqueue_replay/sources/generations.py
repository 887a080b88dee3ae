"""A queue's history as a row of logs, one for each generation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from jobqueue.errors import JobQueueError
from jobqueue.log.file import LogFile

KEPT_OPEN = 32


@dataclass
class Generation:
    """The fields after the log are what only a backup knows."""

    log: LogFile
    # Ranges of offsets, each with the time at which a follower saw it committed.
    observed_times: list[tuple[int, int, float]] = field(default_factory=list)
    open_since: float | None = None  # the last time that it looked, if it did not see the generation end
    began_by: float | None = None  # when it first saw the generation
    fault: JobQueueError | None = None  # why the log stops before its end

    def whole(self) -> LogFile:
        if self.fault:
            raise self.fault
        return self.log


class Generations(ABC):
    name: str

    @property
    @abstractmethod
    def newest(self) -> int: ...

    @abstractmethod
    def numbers(self) -> list[int]:
        """The generations that there are, oldest first."""

    @abstractmethod
    def generation(self, number: int) -> Generation:
        """Its log stays open while the source is open and the caller holds it. Hold few: there can be thousands."""

    def successors(self, log: LogFile) -> list[Generation]:
        """The logs that have replaced one since the source was opened, oldest first. The caller closes them."""
        return []

    @property
    def current(self) -> LogFile:
        return self.generation(self.newest).whole()
