"""What a copy of a spool says about itself. docs/formats.md describes it."""

from typing import Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from jobqueue.log.position import Position
from jobqueue.spool.layout import LOG_NAME
from jobqueue_replay.times import LAST_SECOND, LogOffset, ReplayTarget


class Ownership(BaseModel):
    mode: int = Field(ge=0, le=0o7777)
    owner: str
    group: str


class Entry(Ownership):
    """A file, directory or symbolic link, by its path inside the spool."""

    path: str
    kind: Literal["file", "directory", "link"]
    size: int = Field(default=0, ge=0)
    modified: float = Field(gt=-LAST_SECOND, lt=LAST_SECOND)
    target: str = ""

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        if "\0" in path or path.startswith(LOG_NAME) or {"", ".", ".."} & set(path.split("/")):
            raise ValueError(f"{path!r} is no path of a file in a spool")
        return path


class Origin(BaseModel):
    host: str
    path: str
    directory: Ownership
    log: Ownership
    log_path: str | None = None  # if the log was kept outside the spool
    settings: dict[str, str] = {}  # the schedd's knobs, as far as they were known


class Manifest(BaseModel):
    format: Literal["jobqueue-snapshot"] = "jobqueue-snapshot"
    version: Literal[1] = 1
    position: Position
    time: float = Field(ge=0, lt=LAST_SECOND)  # at which the queue was so
    jobs: int
    origin: Origin
    # What is known of the queue's later life, for a copy of an earlier moment.
    last_generation: int
    next_cluster: int = Field(lt=2**31)
    left_since: list[str] = []
    factories_advanced: list[int] = []
    # Set when the queue is written out.
    log_size: int = Field(default=0, ge=0)
    state_digest: str = ""
    entries: list[Entry] = []

    def holds(self, moment: ReplayTarget) -> bool:
        if isinstance(moment, LogOffset):
            return (moment.generation, moment.offset) == (self.position.generation, self.position.offset)
        return moment >= self.time

    @model_validator(mode="after")
    def _nothing_lies_under_a_link(self) -> Self:
        kinds = {"": "directory"}
        for entry in self.entries:
            if entry.path in kinds or kinds.get(entry.path.rpartition("/")[0]) != "directory":
                raise ValueError(f"{entry.path!r} comes twice, or does not lie in a directory listed before it")
            kinds[entry.path] = entry.kind
        return self
