"""Where things are in a spool. ``host.locate`` finds the spool that a user means, with its schedd's settings."""

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.classad import values
from jobqueue.classad.types import Name, Value
from jobqueue.errors import UnreadableError
from jobqueue.log import keys
from jobqueue.log.file import LogFile, cannot_read
from jobqueue.log.keys import Key
from jobqueue.spool import fence as fences
from jobqueue.spool.fence import Fence
from jobqueue.spool.settings import PREEN_PREFIX_KNOBS, Settings
from jobqueue.text import to_text

LOG_NAME = "job_queue.log"
VERSION_NAME = "spool_version"
VERSION_TEXT = b"minimum compatible spool version 1\ncurrent spool version 1\n"
HISTORY_NAME = "history"
ADDRESS_NAME = ".schedd_address"
LAST_AD_NAME = ".schedd_classad"
# They describe a running schedd, and would mislead wherever a copy goes.
RUNTIME_NAMES = (ADDRESS_NAME, LAST_AD_NAME)
# Of our files beside the log, these belong to the queue, and go where it goes.
REVIEW_PREFIXES = (f"{LOG_NAME}.lost-", f"{LOG_NAME}.settled-")
SANDBOX_SUFFIX = ".subproc0"

_FOLDERS = 10000
_SANDBOX = re.compile(r"\d+/\d+/cluster(\d+)\.proc(\d+)\.subproc0(?:\.tmp|\.swap)?")
_IN_SANDBOX = re.compile(rf".*?/{_SANDBOX.pattern}(?=/|\s*$)")
_CLUSTER_FILE = re.compile(r"\d+/(?:cluster(\d+)\.ickpt\.subproc0|condor_submit\.(\d+)\.(?:digest|items))")
_FLAT = re.compile(r"cluster(\d+)\.(?:proc(\d+)|ickpt)\.subproc0(?:\.tmp|\.swap)?")
_NUMBERED = re.compile(
    r"(?<![^/])(\d{1,4})/((?:\d+/)?cluster|condor_submit\.)(\d{1,10})(?=\.(?:proc|ickpt|digest|items))"
)
# A new job's sandbox, as a submit description can spell it.
SANDBOX_MACROS = (b"cluster_folder = $(Cluster) %% %d" % _FOLDERS, b"proc_folder = $(Process) %% %d" % _FOLDERS)
SANDBOX_BY_MACROS = b"$INT(cluster_folder)/$INT(proc_folder)/cluster$(Cluster).proc$(Process).subproc0"
NUMBERED_MARKS = (SANDBOX_SUFFIX.encode(), b"/condor_submit.")  # one is in each such path
# A master's lock for high availability, and the files from which it is linked.
_HA_LOCK = re.compile(r"(?i:SCHEDD\w*)\.lock(?:\..+)?")
# What condor_preen spares whatever the configuration says, and then the defaults of the knobs that it reads.
_SPARED = """job_queue.log* spool_version Accountant.log Accountantnew.log local_univ_execute EventdShutdownRate.log
*OfflineLog* *OfflineAds* SCHEDD.lock lost+found *.ccb_reconnect* *.ganglia_metrics*""".split()
_SPARED_BY_DEFAULT = """history .pgpass .schedd_address .schedd_address.super .schedd_classad OfflineLog
startd_disk.img checkpoint-cleanup TokensDatabase""".split()
_DEFAULT_PREFIXES = {
    "HISTORY": HISTORY_NAME,
    "JOB_EPOCH_HISTORY": "epoch_history",
    "SCHEDD_DAEMON_HISTORY": "schedd_daemon_history",
    "LIBRARIAN_DATABASE": "library.db",
}
# The files of finished jobs and of their runs, with the names that they have in a spool.
HISTORY_KNOBS = {knob: _DEFAULT_PREFIXES[knob] for knob in ("HISTORY", "JOB_EPOCH_HISTORY")}
# What any of HTCondor's daemons leaves in a spool, by which a fresh installation's is told from another directory.
_OF_HTCONDOR = re.compile(
    r"\d+|\w*history.*|Accountant(new)?\.log.*|\.(schedd|startd|negotiator|collector|master)_\w+.*"
)

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Spool:
    directory: Path
    log: Path
    named_by_log: bool = field(default=False, compare=False)
    settings: Settings = field(default_factory=Settings, compare=False)
    real_log: Path | None = field(default=None, compare=False)  # the schedd's, if the user has named another
    # Why it is not known that the schedd's next start would be from this log.
    configuration_problem: UnreadableError | None = field(default=None, compare=False)

    @classmethod
    def at(cls, path: StrPath, log: StrPath | None = None) -> "Spool":
        """Make a spool from paths alone: a spool directory or its log. ``log`` names a log that lives elsewhere."""
        path = Path(path)
        try:
            is_log = not path.is_dir() if path.exists() else path.name == LOG_NAME  # another may be making it
        except OSError as error:
            raise cannot_read(path, error) from error
        if is_log and log is not None:
            raise UnreadableError(f"{path} is not a spool directory, so no other log can go with it")
        return cls(path.parent, path, True) if is_log else cls(path, Path(log) if log else path / LOG_NAME)

    @property
    def name(self) -> str:
        """The schedd's."""
        return self.settings.text("SCHEDD_NAME") or values.as_str(self.last_advertised("Name")) or str(self.directory)

    @property
    def history(self) -> Path | None:
        return self.history_path("HISTORY")

    def history_path(self, knob: str) -> Path | None:
        return self.settings.path(knob, self.directory / HISTORY_KNOBS[knob])

    @property
    def version_file(self) -> Path:
        return self.directory / VERSION_NAME

    @property
    def lock_file(self) -> Path:
        """Beside the log itself, not beside a link to it, so that every name of the log has the same."""
        log = Path(os.path.realpath(self.log)) if os.path.islink(self.log) else self.log
        return log.with_name(f"{log.name}.lock")

    @property
    def fence(self) -> Fence | None:
        return fences.read(self.version_file)

    @property
    def is_standby(self) -> bool:
        return (fence := self.fence) is not None and fence.kind is fences.Kind.STANDBY

    @property
    def fence_notice(self) -> str | None:
        """What a reader is told. It goes on whether or not there is a fence."""
        try:
            return fence.notice(self.directory) if (fence := self.fence) else None
        except UnreadableError as error:
            return f"{error}. So it is not known whether {self.directory} is fenced"

    @property
    def notices(self) -> list[str]:
        """What every command tells of this spool."""
        return list(filter(None, [self.location_warning, None if self.is_rotated else self.fence_notice]))

    @property
    def address_file(self) -> Path:
        return self.settings.path("SCHEDD_ADDRESS_FILE") or self.directory / ADDRESS_NAME

    @property
    def address(self) -> str | None:
        """Where its schedd listens, or did when it crashed."""
        with suppress(OSError), open(os.open(self.address_file, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.readline(2000)).strip() or None
        return None

    @property
    def is_configured_here(self) -> bool:
        """Is it the spool of one of this host's schedds, and no copy or recording of one?"""
        return bool(self.settings.text("SPOOL"))

    @property
    def may_be_of_a_live_schedd(self) -> bool:
        """A clean stop removes the address. A copy of the logs alone has none in any case."""
        has_version = fence.was is not None if (fence := self.fence) else os.path.lexists(self.version_file)
        return os.path.lexists(self.address_file) or not (has_version or self.is_configured_here)

    @property
    def has_log_elsewhere(self) -> bool:
        return os.path.realpath(self.log.parent) != os.path.realpath(self.directory)

    @property
    def copy_warning(self) -> str | None:
        """Why the directory's other files are not to be copied. A log in a home directory must not bring that along."""
        if not self.named_by_log or self.version_file.exists() or self.settings.text("SPOOL"):
            return None
        return (
            f"{self.directory} has no spool_version, so only the log is taken from it. For the sandboxes too, "
            f"name the spool, and its log with {argument('log')}"
        )

    @property
    def location_warning(self) -> str | None:
        """Why the log may not be the one that this spool's schedd uses."""
        if self.real_log and not self.is_rotated:
            return f"{self.log} is not the log that the schedd uses, which is {self.real_log}"
        return str(self.configuration_problem) if self.configuration_problem else None

    @property
    def is_rotated(self) -> bool:
        """Is the log an old generation, or a copy that was set aside?"""
        return self.log.name.startswith(LOG_NAME + ".") or self.log.suffix[1:].isdigit()

    def open_log(self) -> LogFile:
        if not os.path.lexists(self.log) and os.path.exists(self.version_file) and (fence := self.fence):
            raise UnreadableError(f"there is no {self.log}. {fence.notice(self.directory)}", code="missing-log")
        return LogFile.open(self.log)

    def runtime_files(self) -> list[Path]:
        return list(self.directory.glob(".schedd_*"))

    def history_files(self) -> list[Path]:
        """Oldest first."""
        return with_rotated(self.history)

    def open_history(self, knob: str) -> list[LogFile]:
        """Oldest first, and all of one moment: a rotation meanwhile would hide a file, or take one away."""
        while True:
            paths = with_rotated(self.history_path(knob))
            try:
                files = list(map(LogFile.open, paths))
            except UnreadableError:
                if paths == with_rotated(self.history_path(knob)):
                    raise
                continue
            if paths == with_rotated(self.history_path(knob)):
                return files

    def per_job_history_leftover(self, job: Key) -> Path | None:
        """Where a schedd writes a finished job's own history file before it renames it."""
        folder = self.settings.path("PER_JOB_HISTORY_DIR")
        return folder / f".history.{job.decode()}.tmp" if folder else None

    def ha_locks(self) -> list[Path]:
        return sorted(self.directory / name for name in os.listdir(self.directory) if is_ha_lock(name))

    def is_spared_by_preen(self, name: str) -> bool:
        """The name is one at the top of the spool."""
        settings, path = self.settings, self.directory / name
        system = settings.words("SYSTEM_VALID_SPOOL_FILES") if "SYSTEM_VALID_SPOOL_FILES" in settings.knobs else None
        if system == []:
            return True  # it does not clean the spool at all
        patterns = (*_SPARED, *(system or _SPARED_BY_DEFAULT), *settings.words("VALID_SPOOL_FILES"))
        prefixes = (
            os.path.basename(settings.knobs.get(knob, _DEFAULT_PREFIXES.get(knob, ""))) for knob in PREEN_PREFIX_KNOBS
        )
        return (
            any(fnmatchcase(name, pattern) for pattern in patterns)
            or name.startswith(tuple(filter(None, prefixes)))
            or (name.isdigit() and path.is_dir() and not path.is_symlink())
            or (name.startswith("exe-") and path.is_file() and path.stat().st_nlink > 1)
        )

    def is_of_htcondor(self, name: str) -> bool:
        return bool(_OF_HTCONDOR.fullmatch(name)) or is_ha_lock(name) or self.is_spared_by_preen(name)

    def sandboxes(self) -> dict[str, Key]:
        """The sandbox folders that there are, by their paths inside the spool, each with its job."""
        found = (str(path.relative_to(self.directory)) for path in self.directory.glob("*/*/cluster*"))
        return {path: job for path in found if (job := owner_of(path))}

    def cluster_files(self) -> dict[str, Key]:
        """The same for spooled executables and factories' files."""
        found = (str(path.relative_to(self.directory)) for path in self.directory.glob("*/c*"))
        return {path: cluster for path in found if (cluster := owner_of(path))}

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

    def retired_log(self) -> Path | None:
        """The last that a move has set aside."""
        return max(self.log.parent.glob(f"{glob.escape(self.log.name)}.retired-*"), default=None)

    @property
    def current_log(self) -> Path:
        """The log that a schedd would use. ``log`` may be an old generation of it, or a copy that was set aside."""
        return self.log.with_name(LOG_NAME if self.log.name.startswith(LOG_NAME + ".") else self._name_of_series)

    @property
    def _name_of_series(self) -> str:
        return re.sub(r"(\.\d+)?(\.gz|\.zst)?$", "", self.log.name, count=1)

    def generations(self) -> dict[int, Path]:
        """The old logs, oldest first, by the number in their names. They may have been compressed."""
        name = re.compile(re.escape(self._name_of_series) + r"\.(\d+)(\.gz|\.zst)?")
        found = filter(None, map(name.fullmatch, sorted(os.listdir(self.log.parent), reverse=True)))
        return dict(sorted({int(match[1]): self.log.with_name(match[0]) for match in found}.items()))

    def newer_than(self, log: LogFile) -> list[Path]:
        """Old generations of this queue that are newer than what should be its current log."""
        newer = []
        for number, path in self.generations().items():
            if number > log.generation:
                with suppress(UnreadableError), LogFile.open(path) as other:
                    if other.is_of_queue(log.position(0)):
                        newer.append(path)
        # The schedd may have compacted since the log was opened.
        return newer if newer and os.path.samestat(self.log.stat(), log.status) else []

    def last_advertised(self, name: Name) -> Value | None:
        """A plain value from the schedd's last ad."""
        try:
            ad = (self.settings.path("SCHEDD_DAEMON_AD_FILE") or self.directory / LAST_AD_NAME).read_bytes()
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


def is_numbered_folder(path: str) -> bool:
    """One of the two levels above the sandboxes."""
    names = path.split("/")
    return len(names) <= 2 and all(map(str.isdigit, names))


def is_transient_sandbox(path: str) -> bool:
    """One that a schedd uses only while files arrive."""
    return path.endswith((".tmp", ".swap"))


def sandbox_of(cluster: int, proc: int) -> str:
    return f"{folder_of(cluster)}/{proc % _FOLDERS}/cluster{cluster}.proc{proc}{SANDBOX_SUFFIX}"


def spooled_executable(cluster: int) -> str:
    """What HTCondor 23 runs, if it is there, in the place of a job's Cmd."""
    return f"{folder_of(cluster)}/cluster{cluster}.ickpt{SANDBOX_SUFFIX}"


def renumbered(text: str, numbers: Mapping[int, int]) -> str:
    """Give the paths of these clusters' sandboxes and files their new numbers."""

    def moved(found: re.Match[str]) -> str:
        if (old := int(found[3])) not in numbers or found[1] != folder_of(old):
            return found[0]
        return f"{folder_of(numbers[old])}/{found[2]}{numbers[old]}"

    return _NUMBERED.sub(moved, text)


def sandbox_in(path: str) -> str | None:
    """An absolute path as far as the end of the sandbox that it is, or lies in."""
    found = _IN_SANDBOX.match(path)
    return found[0] if found else None


def factory_file(cluster: int, path_in_log: str) -> str:
    """Where in a spool a factory's digest or items lie."""
    return f"{folder_of(cluster)}/{os.path.basename(path_in_log)}"


def is_factory_file(path: str) -> bool:
    return os.path.basename(path).startswith("condor_submit.")


def is_digest(path: str) -> bool:
    return path.endswith(".digest") and _CLUSTER_FILE.fullmatch(path) is not None


def is_history(name: str, current: str = HISTORY_NAME) -> bool:
    """A rotated file has the time after its name."""
    return name == current or name.startswith(current + ".2")


def with_rotated(current: Path | None) -> list[Path]:
    """A history file and its older parts, as far as they exist, oldest first."""
    if current is None or not current.parent.is_dir():
        return []
    names = (name for name in os.listdir(current.parent) if is_history(name, current.name))
    return [current.with_name(name) for name in sorted(names, key=lambda name: (name == current.name, name))]


def is_ha_lock(name: str) -> bool:
    return _HA_LOCK.fullmatch(name) is not None


def flat_owner_of(name: str) -> Key | None:
    """Before there was a ``spool_version``, sandboxes and executables lay at the top of the spool."""
    found = _FLAT.fullmatch(name)
    return keys.make(int(found[1]), int(found[2] or keys.CLUSTER_PROC)) if found else None


def owners_named_in(value: Value) -> list[Key]:
    """The owners of the sandboxes and spooled executables that a text names."""
    names = _FLAT.finditer(to_text(value)) if SANDBOX_SUFFIX.encode() in bytes(value) else ()
    return list(filter(None, (flat_owner_of(found[0]) for found in names)))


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
