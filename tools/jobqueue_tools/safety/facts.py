"""What is known of one copy of a queue, and of the others. ``ownership`` judges it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jobqueue.errors import JobQueueError
from jobqueue.spool.fence import Fence
from jobqueue.spool.layout import Spool
from jobqueue_replay.heartbeat import Heartbeat

if TYPE_CHECKING:  # it needs pydantic, which a command that only looks at a fence does not load
    from jobqueue_replay.repository.timeline import Copy


class TimelineFacts(NamedTuple):
    number: int
    writer: "Copy"
    since: float


@dataclass(frozen=True)
class RepositoryFacts:
    """The fields after ``timelines`` are about the last one."""

    location: str
    timelines: Sequence[TimelineFacts]
    heartbeat: Heartbeat | None = None
    log_modified: float = 0
    backed_up_by: str | None = None  # the process that is writing to it now
    is_unused: bool = False  # its schedd has committed nothing yet, and may be about to start
    is_version_1: bool = False


@dataclass(frozen=True)
class LogFacts:
    """How a spool's log compares with the repository's last timeline."""

    name: str
    copy: "Copy"
    copied_at: float = 0
    is_same_queue: bool = True
    continues: bool | None = True  # None if the generation in which the timeline ends has been rotated away


@dataclass(frozen=True)
class Watch:
    """What a standby has seen of its primary's heartbeat, by the standby's own clock."""

    mark: str  # the standby's own
    now: float
    seconds: float = 0  # for which the promotion has been watching
    has_beaten: bool = False  # in that time
    heard_at: float = 0  # when the standby last saw it change


@dataclass(frozen=True)
class Facts:
    directory: Path
    fence: Fence | None = None
    has_log: bool = True
    has_address: bool = False  # a schedd is running on it, or has crashed there
    going_to: str | None = None  # where the command would send its jobs
    # The rest is filled in by ``repository_facts``, where a repository is known.
    repository: RepositoryFacts | None = None
    unreachable: JobQueueError | None = None
    log: LogFacts | None = None
    watch: Watch | None = None


def facts_of(spool: Spool, *, going_to: str | None = None) -> Facts:
    has_log, has_address = os.path.lexists(spool.log), os.path.lexists(spool.address_file)
    return Facts(spool.directory, spool.fence, has_log, has_address, going_to)
