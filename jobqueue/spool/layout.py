"""Where things are in a spool directory."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.classad import values
from jobqueue.classad.types import Name, Value
from jobqueue.errors import UnreadableError
from jobqueue.log import keys
from jobqueue.log.file import LogFile, cannot_read
from jobqueue.log.keys import Key

LOG_NAME = "job_queue.log"
VERSION_NAME = "spool_version"
VERSION_TEXT = b"minimum compatible spool version 1\ncurrent spool version 1\n"
HISTORY_NAME = "history"
ADDRESS_NAME = ".schedd_address"
LAST_AD_NAME = ".schedd_classad"
# They describe a running schedd, and would mislead wherever a copy goes.
RUNTIME_NAMES = (ADDRESS_NAME, LAST_AD_NAME)
SANDBOX_SUFFIX = ".subproc0"

_FOLDERS = 10000
_SANDBOX = re.compile(r"\d+/\d+/cluster(\d+)\.proc(\d+)\.subproc0(?:\.tmp|\.swap)?")
_CLUSTER_FILE = re.compile(r"\d+/(?:cluster(\d+)\.ickpt\.subproc0|condor_submit\.(\d+)\.(?:digest|items))")
_SPARED_BY_PREEN = re.compile(
    r"\d+|job_queue\.log.*|spool_version|\w*history.*|Accountant(new)?\.log.*|local_univ_execute|lost\+found"
    r"|\.(schedd|startd|negotiator|collector|master)_\w+.*|OfflineLog.*|SCHEDD\.lock|EventdShutdownRate\.log"
    r"|checkpoint-cleanup|\.pgpass"
)

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Spool:
    directory: Path
    log: Path
    named_by_log: bool = field(default=False, compare=False)

    @classmethod
    def at(cls, path: StrPath, log: StrPath | None = None) -> "Spool":
        """From a spool directory or its log. ``log`` names a log that lives elsewhere."""
        path = Path(path)
        try:
            is_log = not path.is_dir() and (path.exists() or path.name == LOG_NAME)
        except OSError as error:
            raise cannot_read(path, error) from error
        if is_log and log is not None:
            raise UnreadableError(f"{path} is not a spool directory, so no other log can go with it")
        return cls(path.parent, path, True) if is_log else cls(path, Path(log) if log else path / LOG_NAME)

    @property
    def history(self) -> Path:
        return self.directory / HISTORY_NAME

    @property
    def version_file(self) -> Path:
        return self.directory / VERSION_NAME

    @property
    def address_file(self) -> Path:
        return self.directory / ADDRESS_NAME

    @property
    def has_log_elsewhere(self) -> bool:
        return os.path.realpath(self.log.parent) != os.path.realpath(self.directory)

    @property
    def copy_warning(self) -> str | None:
        """Why the directory's other files are not to be copied. A log in a home directory must not bring that along."""
        if not self.named_by_log or self.version_file.exists():
            return None
        return (
            f"{self.directory} has no spool_version, so only the log is taken from it. For the sandboxes too, "
            f"name the spool, and its log with {argument('log')}"
        )

    @property
    def is_rotated(self) -> bool:
        """Is the log an old generation, or a copy that was set aside?"""
        return self.log.name.startswith(LOG_NAME + ".") or self.log.suffix[1:].isdigit()

    def runtime_files(self) -> list[Path]:
        return list(self.directory.glob(".schedd_*"))

    def history_files(self) -> list[Path]:
        """Oldest first."""
        names = filter(is_history, os.listdir(self.directory))
        return [self.directory / name for name in sorted(names, key=lambda name: (name == HISTORY_NAME, name))]

    def sandboxes(self) -> dict[str, Key]:
        """The sandbox folders that there are, by their paths inside the spool, each with its job."""
        found = (str(path.relative_to(self.directory)) for path in self.directory.glob("*/*/cluster*"))
        return {path: job for path in found if (job := owner_of(path))}

    def beside_log(self, suffix: object) -> Path:
        """A name that ``condor_preen`` spares."""
        return self.log.with_name(f"{self.log.name}.{suffix}")

    def unused_beside_log(self, suffix: str) -> Path:
        """A free name that the schedd's rotation leaves alone too."""
        path, number = self.beside_log(suffix), 1
        while os.path.lexists(path):
            number += 1
            path = self.beside_log(f"{suffix}-{number}")
        return path

    def generations(self) -> dict[int, Path]:
        """The old logs, oldest first, by the number in their names. They may have been compressed."""
        current = re.sub(r"(\.\d+)?(\.gz|\.zst)?$", "", self.log.name, count=1)
        name = re.compile(re.escape(current) + r"\.(\d+)(\.gz|\.zst)?")
        found = filter(None, map(name.fullmatch, sorted(os.listdir(self.log.parent), reverse=True)))
        return dict(sorted({int(match[1]): self.log.with_name(match[0]) for match in found}.items()))

    def newer_than(self, log: LogFile) -> list[Path]:
        """Old generations of this queue that are newer than what should be its current log."""
        newer = []
        for number, path in self.generations().items():
            if number > log.generation:
                with suppress(UnreadableError), LogFile.open(path) as other:
                    if other.birth == log.birth:
                        newer.append(path)
        # The schedd may have compacted since the log was opened.
        return newer if newer and os.path.samestat(self.log.stat(), log.status) else []

    def last_advertised(self, name: Name) -> Value | None:
        """A plain value from the schedd's last ad."""
        try:
            ad = (self.directory / LAST_AD_NAME).read_bytes()
        except OSError:
            return None
        found = re.search(rb'(?mi)^%s = (\d{1,18}|"[^"\n]*")\r?$' % name.encode(), ad)
        return Value(found[1]) if found else None

    def missing_jobs_warning(self, jobs: int) -> str | None:
        advertised = values.as_int(self.last_advertised("TotalJobAds")) or 0
        if advertised - jobs < 5 or advertised < 2 * jobs:
            return None
        return (
            f".schedd_classad counts {advertised:,} jobs, but the log holds {jobs:,}. "
            "Unless many just left, the log is cut short, or it is not this schedd's"
        )


def folder_of(cluster: int) -> str:
    """The top-level folder that holds a cluster's files and its jobs' sandboxes."""
    return str(cluster % _FOLDERS)


def sandbox_of(cluster: int, proc: int) -> str:
    return f"{folder_of(cluster)}/{proc % _FOLDERS}/cluster{cluster}.proc{proc}{SANDBOX_SUFFIX}"


def factory_file(cluster: int, path_in_log: str) -> str:
    """Where in a spool a factory's digest or items lie."""
    return f"{folder_of(cluster)}/{os.path.basename(path_in_log)}"


def is_factory_file(path: str) -> bool:
    return os.path.basename(path).startswith("condor_submit.")


def is_digest(path: str) -> bool:
    return path.endswith(".digest") and _CLUSTER_FILE.fullmatch(path) is not None


def is_history(name: str) -> bool:
    return name == HISTORY_NAME or name.startswith(HISTORY_NAME + ".2")


def is_spared_by_preen(name: str) -> bool:
    return _SPARED_BY_PREEN.fullmatch(name) is not None


def group_of(path: str) -> str:
    """The sandbox that a path inside the spool lies in, or else the path itself."""
    top = "/".join(path.split("/")[:3])
    return top if _SANDBOX.fullmatch(top) else path


def owner_of(path: str) -> Key | None:
    """The job or cluster whose sandbox or file this path inside the spool is, or lies in."""
    if sandbox := _SANDBOX.fullmatch(group_of(path)):
        return keys.make(int(sandbox[1]), int(sandbox[2]))
    shared = _CLUSTER_FILE.fullmatch(path)
    return keys.of_cluster(int(shared[1] or shared[2])) if shared else None
