"""What is known of a queue since a copy of it was made. All I/O for the second question happens here, once.

A new kind of evidence is a field of ``Evidence`` that ``gather`` fills. ``findings`` says what it shows of each job.
"""

import os
import time
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue.spool.job_files import is_needed, may_be_a_directory, spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_destination
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.safety import ownership, witnesses
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.witnesses import Seen, Slot, Version

CLOCK_SLACK = 120  # between this host, the lost one and a file server
READS_ADS_AS_NOTES = (25, 11)  # the first HTCondor whose DAGMan can read what that version writes to a nodes' log


class Purpose(StrEnum):
    RESTORE = "restore"
    PROMOTE = "promote"
    MERGE = "merge"
    MOVE = "move"  # a migration, or anything that arrives over ssh
    TRIAL = "trial"  # of a backup, for which nothing counts that only this host has


class _Sought(NamedTuple):
    window: bool  # event logs and slots, for the time since the copy
    leftovers: bool  # the logs, history and sandboxes that lie at the destination
    version: bool


_SOUGHT = {
    Purpose.RESTORE: _Sought(window=True, leftovers=True, version=True),
    Purpose.PROMOTE: _Sought(window=True, leftovers=False, version=True),
    Purpose.MERGE: _Sought(window=True, leftovers=False, version=True),
    Purpose.MOVE: _Sought(window=False, leftovers=False, version=True),
    Purpose.TRIAL: _Sought(window=False, leftovers=True, version=False),
}


class Since(Enum):
    """What the source did after the copy."""

    NOT_ASKED = auto()
    NOTHING = auto()
    RECORDED = auto()  # it went on, and its own history tells all of that
    UNKNOWN = auto()


@dataclass(frozen=True)
class Evidence:
    since: Since
    copied_at: float
    now: float
    # From the queue's own later history.
    left: Set[Key] = frozenset()  # these jobs have finished or left
    factories_advanced: Set[int] = frozenset()
    next_cluster: int = 0
    last_generation: int = 0
    # From users' event logs, by their paths.
    quiet_logs: Set[str] = frozenset()  # nothing has been written to them since the copy
    logs: Mapping[str, Mapping[Key, Seen]] = field(default_factory=dict)
    whole_logs: Set[str] = frozenset()  # they were read to their ends
    # From the collector, if one was asked.
    slots: Sequence[Slot] | None = None
    # From the destination.
    version: Version | None = None
    absent_directories: Set[str | None] = frozenset()  # among the Iwds of DAGs, and of running jobs
    carried: Set[str] = frozenset()  # the paths that the copy has
    missing: Sequence[Missing] = ()
    warnings: Sequence[str] = ()


def gather(
    image: SpoolImage,
    jobs: CopiedJobs,
    destination: Spool,
    purpose: Purpose,
    *,
    missing: Sequence[Missing],
    pool: str | None,
    reconnects_here: bool,
) -> Evidence:
    """``jobs`` have the destination's paths. With ``reconnects_here``, running jobs will need theirs on this host."""
    sought, now, later = _SOUGHT[purpose], time.time(), image.manifest.model_copy()
    warnings = learn_from_destination(later, jobs.state, destination) if sought.leftovers else []
    since = (
        _since(image, now, has_gone_on=bool(image.reached or later.left_since)) if sought.window else Since.NOT_ASKED
    )
    has_window = since in (Since.RECORDED, Since.UNKNOWN)
    slots = witnesses.read_slots(pool) if pool and has_window else None
    version = witnesses.version_at(destination) if sought.version else None

    asks_dags = sought.window or (version is not None and version < READS_ADS_AS_NOTES)
    dags = jobs.dags if asks_dags else []
    directories = {dag.manager.string("Iwd") for dag in dags if dag.has_begun}
    directories.update(filter(_is_outside_the_copy, jobs.running.strings("Iwd")[0] if reconnects_here else ()))
    absent = {directory for directory in directories if not may_be_a_directory(directory or "")}

    is_quiet = {
        path: _is_quiet_since(path, later.time - CLOCK_SLACK) for path in (jobs.event_logs if has_window else ())
    }
    to_read = {path: jobs.event_logs[path].account for path, quiet in is_quiet.items() if quiet is False}
    for dag in dags:
        if dag.manager.string("Iwd") not in absent and (dag.has_begun or has_window):
            to_read |= dict.fromkeys(dag.logs, dag.account)
    logs, whole_logs = witnesses.read_event_logs(to_read)
    return Evidence(
        since,
        copied_at=later.time,
        now=now,
        left=set(map(keys.of_job, later.left_since)),
        factories_advanced=set(later.factories_advanced),
        next_cluster=later.next_cluster,
        last_generation=later.last_generation,
        quiet_logs={path for path, quiet in is_quiet.items() if quiet},
        logs=logs,
        whole_logs=whole_logs,
        slots=slots,
        version=version,
        absent_directories=absent,
        carried={entry.path for entry in later.entries},
        missing=missing,
        warnings=warnings,
    )


def has_stopped(image: SpoolImage, now: float) -> bool:
    """Has its source done nothing that the image does not tell of?"""
    return image.was_stopped or ownership.proves_clean_stop(image.heartbeat, now)


def absent_files(image: SpoolImage, state: State, *, counts_this_host: bool) -> list[Missing]:
    """The sandboxes and factories' files that are needed, and are neither in the copy nor where ``state`` says."""
    listed = {entry.path for entry in image.manifest.entries} | {one.path for one in image.missing}
    return [
        Missing.at(place, "it is needed, and the copy does not have it")
        for place, path in spooled_paths(state).items()
        if place not in listed and is_needed(state, place, path) and not (counts_this_host and os.path.exists(path))
    ]


def _since(image: SpoolImage, now: float, *, has_gone_on: bool) -> Since:
    if not has_stopped(image, now):
        return Since.UNKNOWN
    return Since.RECORDED if has_gone_on else Since.NOTHING


def _is_outside_the_copy(directory: str | None) -> bool:
    return bool(directory and not directory.endswith(layout.SANDBOX_SUFFIX))


def _is_quiet_since(path: str, time: float) -> bool | None:
    """Returns None if the file is not there."""
    try:
        return os.stat(path).st_mtime < time
    except PermissionError:
        return False  # its owner may be able to look
    except (OSError, ValueError):
        return None
