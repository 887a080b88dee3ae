"""What is known of one copy of a queue, and of the others. ``ownership`` judges it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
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
    began_with: str = "backup"


@dataclass(frozen=True)
class RepositoryFacts:
    """The fields after ``timelines`` are about the last one."""

    location: str
    timelines: Sequence[TimelineFacts]
    heartbeat: Heartbeat | None = None
    position: tuple[int, int] | None = None
    backed_up_by: str | None = None  # a process that may be writing to it now
    is_backed_up_from_here: bool = False  # then that process is known to be alive
    is_unused: bool = False  # its schedd has committed nothing yet, and may be about to start
    is_version_1: bool = False


@dataclass(frozen=True)
class LogFacts:
    """How a spool's log compares with the repository's last timeline."""

    name: str
    copy: "Copy"
    generation: int = 1
    copied_from: tuple[int, int] | None = None
    is_same_queue: bool = True
    continues: bool | None = True  # None if the generation in which the timeline ends has been rotated away


class Watch(NamedTuple):
    """What has been seen of a heartbeat, by this host's own clock."""

    has_beaten: bool = False  # while this command was watching
    silence: float = 0  # the seconds for which it has not changed
    seconds: float = 0  # for which this command has been watching


class Life(Enum):
    RUNNING = auto()  # its schedd is seen, heard or answers
    STOPPED = auto()  # in good order, and it can start again
    HOST_UP = auto()  # its schedd has crashed, and its follower is heard
    TOOK_OVER = auto()  # it has been given the queue, and nothing more is known of it
    CRASHED = auto()  # on this host
    FENCED = auto()  # by an administrator
    SILENT = auto()  # on another host


class Other(NamedTuple):
    """Another copy of the queue that may be able to start."""

    name: str
    life: Life
    is_here: bool = False
    can_be_fenced: bool = True  # if it is here
    is_later: bool = False  # it has succeeded the copy in hand, or the spool that this was made from
    is_unchanged: bool | None = None  # it has stopped where the copy in hand ends. None if that is not known
    is_vouched_for: bool = False  # a fence or a follower would have told of a start since
    is_a_store: bool = False  # then a fence stops it, although it is running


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
    mark: str | None = None  # of a standby
    # And this by ``other_copies``.
    others: Sequence[Other] = ()


def facts_of(spool: Spool, *, going_to: str | None = None) -> Facts:
    has_log, has_address = os.path.lexists(spool.log), os.path.lexists(spool.address_file)
    return Facts(spool.directory, spool.fence, has_log, has_address, going_to)
