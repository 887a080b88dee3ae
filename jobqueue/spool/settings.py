"""The settings of one schedd that decide where its files are and what it does with them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jobqueue.errors import InvalidValueError
from jobqueue.model.cluster_counter import Numbering

CREDENTIAL_KNOBS = ("SEC_CREDENTIAL_DIRECTORY_KRB", "SEC_CREDENTIAL_DIRECTORY_OAUTH")
# condor_preen spares every name in a spool that starts like one of these files.
PREEN_PREFIX_KNOBS = (
    "HISTORY",
    "JOB_EPOCH_HISTORY",
    "STARTD_HISTORY",
    "SCHEDD_DAEMON_HISTORY",
    "COLLECTOR_PERSISTENT_AD_LOG",
    "LVM_BACKING_FILE",
    "LIBRARIAN_DATABASE",
)
_NUMBER_KNOBS = (
    "SCHEDD_CLUSTER_INITIAL_VALUE",
    "SCHEDD_CLUSTER_INCREMENT_VALUE",
    "SCHEDD_CLUSTER_MAXIMUM_VALUE",
    "STARTER_UPDATE_INTERVAL",
    "MAX_HISTORY_LOG",
)
_OF_PROTECTION = [
    f"JOBQUEUE_{name}" for name in "REPOSITORY KEY_FILE S3_KEYS RELOCATION LOCK_FOLDER GATE KEEP INDEX AGENT".split()
]
KNOBS = (
    "SCHEDD_NAME",
    "COLLECTOR_HOST",
    "BIN",
    "SBIN",
    "LOG",
    "RUN",
    "SHADOW_LOG",
    "SPOOL",
    "JOB_QUEUE_LOG",
    "SCHEDD_ADDRESS_FILE",
    "SCHEDD_DAEMON_AD_FILE",
    "PER_JOB_HISTORY_DIR",
    "ALTERNATE_JOB_SPOOL",
    "UID_DOMAIN",
    "FILESYSTEM_DOMAIN",
    "FULL_HOSTNAME",
    "DAEMON_LIST",
    "SCHEDD",
    "DAGMAN_DEFAULT_NODE_LOG",
    "DAGMAN_AUTO_RESCUE",
    "AP_GENERIC_OS_USERS",
    "MAX_JOBS_RUNNING",
    "VALID_SPOOL_FILES",
    "SYSTEM_VALID_SPOOL_FILES",
    *_OF_PROTECTION,
    *CREDENTIAL_KNOBS,
    *PREEN_PREFIX_KNOBS,
    *_NUMBER_KNOBS,
)
# It is no knob. It has a line for each log that the configuration names for no schedd that it describes.
OTHER_LOGS = "OTHER_LOGS"


@dataclass(frozen=True)
class Settings:
    """A knob that is absent is not known, and HTCondor's default is assumed. One that is empty is turned off."""

    knobs: Mapping[str, str] = field(default_factory=dict)

    def updated(self, declared: Mapping[str, str], spool: Path | None = None) -> "Settings":
        """Add what a user has declared. Of HTCondor's macros, only ``$(SPOOL)`` can be expanded here."""
        knobs = dict(self.knobs)
        for given, value in declared.items():
            name = knob_name(given)
            knobs[name] = value.strip() if spool is None else value.strip().replace("$(SPOOL)", os.path.abspath(spool))
            if name in _NUMBER_KNOBS and knobs[name] and not re.fullmatch("[0-9]{1,10}", knobs[name]):
                raise InvalidValueError(f"{name} must be a whole number, not {value!r}")
        return Settings(knobs)

    def moved(self, old_spool: str, new_spool: Path) -> "Settings":
        """In a copy, what lay inside the old spool lies inside the new one."""
        inside = os.path.normpath(old_spool) + "/"
        return Settings(
            {
                name: str(new_spool / value.removeprefix(inside)) if value.startswith(inside) else value
                for name, value in self.knobs.items()
                if name not in ("SPOOL", "JOB_QUEUE_LOG", OTHER_LOGS)
            }
        )

    def text(self, knob: str) -> str | None:
        return self.knobs.get(knob) or None

    def path(self, knob: str, default: Path | None = None) -> Path | None:
        if knob not in self.knobs:
            return default
        return Path(self.knobs[knob]) if self.knobs[knob] else None

    def number(self, knob: str, default: int) -> int:
        value = self.knobs.get(knob, "")
        return int(value) if value.isascii() and value.isdigit() else default

    def words(self, knob: str) -> list[str]:
        return self.knobs.get(knob, "").replace(",", " ").split()

    @property
    def numbering(self) -> Numbering:
        return Numbering(
            first=max(self.number("SCHEDD_CLUSTER_INITIAL_VALUE", 1), 1),
            step=max(self.number("SCHEDD_CLUSTER_INCREMENT_VALUE", 1), 1),
            last=self.number("SCHEDD_CLUSTER_MAXIMUM_VALUE", 0) or None,
        )


def knob_name(given: str) -> str:
    return given.strip().upper().removeprefix("SCHEDD.")


@dataclass(frozen=True)
class Configured(os.PathLike[str]):
    """A spool or other source, with settings of its schedd. It goes wherever a path does."""

    path: str | os.PathLike[str]
    knobs: Mapping[str, str]

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)


def declared_with(where: object) -> Mapping[str, str]:
    return where.knobs if isinstance(where, Configured) else {}
