"""What a standby knows of itself, in a file beside its log.

It is written after what it describes. So a log that is longer is cut back, and one that differs is made anew.
"""

import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from jobqueue import disk
from jobqueue.log.position import Position
from jobqueue.spool.layout import Spool
from jobqueue.text import some_of
from jobqueue_replay.archive.manifest import Missing, Origin
from jobqueue_replay.documents import parse_versioned, serialized
from jobqueue_tools.placement.relocation import Relocation


class Diverged(BaseModel):
    """What a former primary had that the repository's queue never got."""

    folder: str
    submitted: list[str] = []
    started: list[str] = []
    finished: list[str] = []
    changed: list[str] = []  # held or released
    error: str | None = None  # why the jobs cannot be named

    def told(self) -> list[str]:
        lines = [f"What this spool had as a primary is set aside, in {self.folder}"]
        kinds = {
            "warning: the new primary lacks these jobs, so tell their owners. They were submitted": self.submitted,
            "These jobs started, or reached the gate,": self.started,
            "These jobs finished or were removed": self.finished,
            "These jobs were held or released": self.changed,
        }
        lines += (f"{what} here after the last backup: {some_of(jobs, 20)}" for what, jobs in kinds.items() if jobs)
        if self.started or self.finished:
            lines.append("`jobqueue review` on the new primary lists any of them that may have run, and still waits")
        return lines + ([f"warning: its jobs cannot be compared: {self.error}"] if self.error else [])

    @property
    def needs_review(self) -> bool:
        return bool(self.submitted or self.started or self.finished or self.changed or self.error)


class Record(BaseModel):
    format: Literal["jobqueue-standby"] = "jobqueue-standby"
    version: Literal[1] = 1
    repository: str
    key_file: str | None = None
    relocation: Relocation
    mark: str  # the JobQueueCopy of this spool
    queue: Position
    origin: Origin
    # What the log holds: a position in the repository, and how long that made the log.
    timeline: int = 0
    timeline_id: str = ""
    generation: int = 0
    offset: int = 0
    ahead: int = 0  # until the next generation is rebuilt: the offset there up to which it has the transactions too
    log_size: int = 0
    log_checksum: int = 0
    old_spools: list[str] = []
    old_uid_domain: str | None = None
    # What the files are: the first so many listings of a timeline's generation.
    listings: tuple[str, int, int] | None = None
    in_hand: list[str] = []  # but for these units, which may be newer
    missing: list[Missing] = []
    set_aside: str | None = None  # until the files have first caught up, what is in their way goes to this folder
    diverged: Diverged | None = None
    # When it last had all that the repository had.
    caught_up_at: float = Field(default=0, validation_alias="level_at", serialization_alias="level_at")
    source_time: float = 0  # up to which it has all of the source's commits
    beat: float = 0  # the source's last heartbeat, and when that was first seen here
    heard_at: float = 0
    trouble: str | None = None
    warnings: list[str] = []

    def hear(self, beat: float) -> None:
        if beat != self.beat or not 0 < self.heard_at <= time.time():  # the clock may have been set back
            self.beat, self.heard_at = beat, time.time()

    def lag(self) -> dict[str, object]:
        now = time.time()
        return {
            "repository": self.repository,
            "timeline": self.timeline,
            "position": {"generation": self.generation, "offset": self.offset},
            "lag_s": round(max(now - self.caught_up_at, 0), 3) if self.caught_up_at else None,
            "age_s": round(max(now - self.source_time, 0), 3) if self.source_time else None,
            "missing": [one.model_dump() for one in self.missing],
            "trouble": self.trouble,
        }


def record_file(spool: Spool) -> Path:
    return spool.beside_log("standby")


def read_record(spool: Spool) -> Record | None:
    """Returns None unless the spool is a standby."""
    if not spool.is_standby or not record_file(spool).exists():
        return None
    return parse_versioned(Record, record_file(spool).read_bytes(), str(record_file(spool)))


def write_record(spool: Spool, record: Record) -> None:
    disk.publish(record_file(spool), [serialized(record)], disk.Access.inside(spool.directory))
