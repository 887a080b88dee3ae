"""What the configuration of a protected host says. ``jobqueue protect`` writes it."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import RefusedError, UnreadableError
from jobqueue.spool import configuration
from jobqueue.spool.layout import Spool

BOOT_FILE, CLOCK_FILE = "/proc/sys/kernel/random/boot_id", "/proc/uptime"
_SHUT_SECONDS = 10
_SETTING = re.compile(r"(?m)^\s*(?:export\s+)?((?:AWS|FSSPEC)_\w+)\s*=(.*)")


@dataclass(frozen=True)
class Protection:
    spool: Spool
    repository: str
    key_file: str | None
    s3_keys: str | None
    relocation: str | None  # as JSON, as far as the administrator has given it
    lock_folder: str | None  # for an automatic failover
    has_gate: bool
    keep: str
    index: str | None
    scripts: Path  # the folder

    @classmethod
    def of(cls, spool: Spool) -> "Protection | None":
        text = spool.settings.text
        if not (spool.is_configured_here and (repository := text("JOBQUEUE_REPOSITORY"))):
            return None
        return cls(
            spool,
            repository,
            key_file=text("JOBQUEUE_KEY_FILE"),
            s3_keys=text("JOBQUEUE_S3_KEYS"),
            relocation=text("JOBQUEUE_RELOCATION"),
            lock_folder=text("JOBQUEUE_LOCK_FOLDER"),
            has_gate=is_true(text("JOBQUEUE_GATE")),
            keep=text("JOBQUEUE_KEEP") or "7d",
            index=text("JOBQUEUE_INDEX"),
            scripts=Path(text("JOBQUEUE_AGENT") or "").parent,
        )


def is_true(value: str | None) -> bool:
    """Unless it plainly says otherwise."""
    return (value or "").lower() not in ("false", "no", "0")


def gate_file(spool: Spool) -> Path:
    """The agent tells the gate there up to when jobs may start."""
    return Path(spool.settings.knobs["RUN"], "jobqueue-gate")


def uptime() -> int:
    """In hundredths of a second, by the clock that the gate's hook reads."""
    return int(Path(CLOCK_FILE).read_text().split()[0].replace(".", ""))


def shut_gate_warning(spool: Spool | None) -> str | None:
    if not (spool and Protection.of(spool) and spool.address) or spool.fence:
        return None
    with suppress(OSError, ValueError, IndexError):
        if int(gate_file(spool).read_text().split()[1]) > uptime() - 100 * _SHUT_SECONDS:
            return None
    return "the gate is shut, so no job starts, though some may count as running. `jobqueue doctor` tells why"


def waiting_file(spool: Spool) -> Path:
    """While it is there, the schedd is down by our doing, and the agent starts it as soon as it may."""
    return Path(spool.settings.knobs["RUN"], "jobqueue-schedd-waits")


def note_waiting(spool: Spool) -> None:
    with disk.write_errors(file := waiting_file(spool)):
        disk.publish(file, [], disk.Access(0o644))


def verified_file(spool: Spool) -> Path:
    """Its time is that of the agent's last daily check. It is empty unless that has found damage."""
    return spool.beside_log("verified")


def log_file(spool: Spool) -> Path:
    return Path(spool.settings.knobs["LOG"], "JobQueueLog")


def on_this_host() -> Protection | None:
    for environment in configuration.installed():
        with suppress(UnreadableError):
            for schedd in configuration.schedds_in(environment):
                if protection := Protection.of(schedd.spool):
                    return protection
    return None


def required() -> Protection:
    if not (protection := on_this_host()):
        raise RefusedError("this host is not protected; `jobqueue protect` does that", code="not-protected")
    return protection


def with_repository(location: str) -> Protection | None:
    protection = on_this_host()
    return protection if protection and protection.repository == re.sub(r"/*(@\d+)?$", "", location, count=1) else None


def use_s3_keys(file: str) -> None:
    """The file has lines such as AWS_ACCESS_KEY_ID=..., as for a shell or systemd."""
    try:
        found = {
            name: "".join(shlex.split(value, comments=True))
            for name, value in _SETTING.findall(Path(file).read_text("utf-8-sig"))
        }
    except (OSError, ValueError) as error:
        raise UnreadableError(f"cannot read the S3 keys in {file}: {error}", code="bad-key") from None
    if not found:
        raise UnreadableError(f"{file} has no line such as AWS_ACCESS_KEY_ID=...", code="bad-key")
    os.environ.update(found)
