"""What a copy of a spool says about itself."""

from collections.abc import Mapping
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from jobqueue.log import keys
from jobqueue.log.position import Position
from jobqueue.spool import layout
from jobqueue.spool.layout import LOG_NAME, REVIEW_PREFIXES
from jobqueue_replay.times import LAST_SECOND, LogOffset, ReplayTarget

# A file from outside the spool has this, and then its absolute path. condor_preen spares such a folder.
OUTSIDE = f"{LOG_NAME}.outside"
ABSENT = "it is needed, and is not in the spool. It has gone, or an ALTERNATE_JOB_SPOOL that is not known here has it"


class Ownership(BaseModel):
    mode: int = Field(ge=0, le=0o7777)
    owner: str
    group: str


class Entry(Ownership):
    """A file, directory or symbolic link, by its path inside the spool."""

    path: str
    kind: Literal["file", "directory", "link"]
    size: int = Field(default=0, ge=0)  # of its data, which is all that a copy carries
    holes: tuple[tuple[NonNegativeInt, PositiveInt], ...] = ()  # of a sparse file: each one's offset and length
    modified: float = Field(gt=-LAST_SECOND, lt=LAST_SECOND)
    target: str = ""

    @property
    def length(self) -> int:
        return self.size + sum(length for _, length in self.holes)

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        names = path.split("/")
        is_of_the_log = path.startswith(LOG_NAME) and names[0] != OUTSIDE and not path.startswith(REVIEW_PREFIXES)
        if "\0" in path or is_of_the_log or {"", ".", ".."} & set(names):
            raise ValueError(f"{path!r} is no path of a file in a spool")
        return path


class Missing(BaseModel):
    """A file that a copy lacks. Its path is inside the spool, or else absolute."""

    path: str
    job: str | None  # or the cluster that it belongs to
    reason: str

    @classmethod
    def at(cls, path: str, reason: str) -> Self:
        owner = layout.owner_of(path)
        job = owner and (owner.decode() if keys.is_job(owner) else str(keys.cluster_number(owner)))
        return cls(path=path.removeprefix(OUTSIDE), job=job or None, reason=reason)

    @property
    def entry_path(self) -> str:
        return OUTSIDE + self.path if self.path.startswith("/") else self.path

    def __str__(self) -> str:
        path = self.path if len(self.path) < 200 else f"{self.path[:120]}...{self.path[-40:]}"
        whose = f" of {'job' if '.' in self.job else 'cluster'} {self.job}" if self.job else ""
        return f"{path}{whose}: {self.reason}"


class Origin(BaseModel):
    host: str
    path: str
    directory: Ownership
    log: Ownership
    log_path: str | None = None  # if the log was kept outside the spool
    settings: dict[str, str] = {}  # the schedd's knobs, as far as they were known
    included: list[str] = []  # what the user asked to have copied as well
    address: str | None = None  # of its schedd, if that was running
    repositories: list[str] = []  # that the spool is backed up to
    linked_history: dict[str, str] = {}  # by their knobs, the paths inside the spool of files that links lead to

    def history_entry(self, knob: str = "HISTORY") -> str:
        """The path, in a copy, of the history file."""
        if knob in self.linked_history:
            return self.linked_history[knob]
        path = self.settings.get(knob) or f"{self.path}/{layout.HISTORY_KNOBS[knob]}"
        return path.removeprefix(self.path + "/") if path.startswith(self.path + "/") else OUTSIDE + path


class LeftOut(BaseModel):
    """A snapshot's last word, since a file can turn out bad while it is being written."""

    format: Literal["jobqueue-missing"] = "jobqueue-missing"
    version: Literal[1] = 1
    missing: list[Missing]


class Manifest(BaseModel):
    format: Literal["jobqueue-snapshot"] = "jobqueue-snapshot"
    version: Literal[1, 2, 3] = 3
    position: Position
    time: float = Field(ge=0, lt=LAST_SECOND)  # at which the queue was so
    jobs: int
    stopped: bool = False  # its schedd had stopped in good order by the end of what the source knew
    origin: Origin
    # What is known of the queue's later life, for a copy of an earlier moment.
    last_generation: int
    next_cluster: int = Field(lt=2**31)
    left_since: list[str] = []
    ends_since: dict[str, dict[str, str]] = {}  # of those, the attributes that tell how, as far as they are known
    started_since: list[str] = []
    submitted_since: dict[str, str | None] = {}  # each with its owner
    factories_advanced: list[int] = []
    # Set when the queue is written out.
    log_size: int = Field(default=0, ge=0)
    state_digest: str = ""  # the SHA-256 of each ad in order, as its key, a blank, its stored form and a zero byte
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


AnyEntry = TypeVar("AnyEntry", bound=Entry)


def with_parents(entries: Mapping[str, AnyEntry], kind: type[AnyEntry]) -> dict[str, AnyEntry]:
    """Sort entries as a manifest does. Folders that were not listed, or have been deleted since, are made up."""
    found = dict(entries)
    for path, entry in entries.items():
        while (path := path.rpartition("/")[0]) and path not in found:
            mode = 0o700 if path == OUTSIDE else 0o755
            found[path] = kind(path=path, kind="directory", mode=mode, owner="", group="", modified=entry.modified)
    return dict(sorted(found.items(), key=lambda item: item[0].split("/")))
