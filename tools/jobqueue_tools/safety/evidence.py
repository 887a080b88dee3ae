"""What is known of a queue since a copy of it was made. All I/O for the second question happens here, once.

A new kind of evidence is a field of ``Evidence`` that ``gather`` fills. ``findings`` says what it shows of each job.
"""

import os
import time
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import NamedTuple

from jobqueue.classad import syntax
from jobqueue.classad.types import Name, Value
from jobqueue.errors import UnreadableError
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.lifecycle import OF_AN_END
from jobqueue.model.state import State
from jobqueue.repository_links import Link
from jobqueue.spool import layout
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.job_files import is_needed, spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Settings
from jobqueue.text import to_bytes
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.later_changes import learn_from_destination, learn_from_history
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.daemons import witnesses
from jobqueue_tools.daemons.witnesses import Slot, Version
from jobqueue_tools.dagman.files import DagFiles, files_of
from jobqueue_tools.safety.copied_jobs import CopiedJobs, Dag
from jobqueue_tools.users_files.event_logs import EventLog, read_event_logs
from jobqueue_tools.users_files.looking import absent_among

READS_ADS_AS_NOTES = (25, 11)  # the first HTCondor whose DAGMan can read what that version writes to a nodes' log


class Purpose(StrEnum):
    RESTORE = "restore"
    PROMOTE = "promote"  # or any other takeover by a spool that has the queue already
    MERGE = "merge"
    MOVE = "move"
    TRIAL = "trial"  # of a backup, for which nothing counts that only this host has


class Since(StrEnum):
    """What the source did after the copy."""

    NOT_ASKED = auto()
    NOTHING = auto()  # it stopped, and was fenced or watched since
    UNWATCHED = auto()  # it stopped. The copy is taken as the latest, unless some evidence shows that the queue went on
    RECORDED = auto()  # it went on, and its own history tells all of that
    UNKNOWN = auto()
    AT_WORK = auto()  # it still runs, and will stop in good order. So only what the destination lacks is of interest

    @property
    def may_hold_news(self) -> bool:
        return self not in (Since.NOT_ASKED, Since.NOTHING, Since.AT_WORK)


@dataclass(frozen=True)
class Standing:
    """What the answer to the first question means for a copy that is made."""

    since: Since = Since.NOT_ASKED
    lives_at: str | None = None  # the queue does, so this copy comes out fenced
    mark: str = ""  # of the new copy
    is_old_copy: bool = False  # so ids may have been given out that no evidence shows
    moved: dict[int, str] = field(default_factory=dict)
    left_behind: list[int] = field(default_factory=list)
    repositories: list[Link] = field(default_factory=list)
    gated: list[int] = field(default_factory=list)  # the universes for which the start gate was in force to the end
    lost_earlier: dict[str, str | None] = field(default_factory=dict)  # of which only the source's own files tell
    finished: list[int] = field(default_factory=list)  # the clusters of the records that a merge brings


class Pool(NamedTuple):
    collector: str
    is_required: bool  # the user has named it


@dataclass(frozen=True)
class Evidence:
    since: Since
    copied_at: float
    now: float
    # From the queue's own later history.
    left: Set[Key] = frozenset()  # these jobs have finished or left
    ends: Mapping[Key, Mapping[Name, Value]] = field(default_factory=dict)  # and how, where that is known
    started: Set[Key] = frozenset()
    submitted: Mapping[Key, str | None] = field(default_factory=dict)  # each with its owner
    moved: Mapping[int, str] = field(default_factory=dict)  # these clusters were given to other spools
    left_behind: Set[int] = frozenset()  # and these are in the source, but no part of this transfer
    lost_earlier: Mapping[Key, str | None] = field(default_factory=dict)
    factories_advanced: Set[int] = frozenset()
    next_cluster: int = 0
    last_generation: int = 0
    # From the repository: no job of these universes has started without its claim being in the copy.
    gated: Set[int] = frozenset()
    # From users' event logs, by their paths. One that could not be read is not here.
    logs: Mapping[str, EventLog] = field(default_factory=dict)
    dag_files: Mapping[Key, DagFiles] = field(default_factory=dict)  # by their managers
    # From the collector.
    slots: Sequence[Slot] = ()
    # From the destination.
    version: Version | None = None
    absent_dag_folders: Set[str] = frozenset()  # a spooled DAG's is among them, since that has yet to be placed
    absent_iwds: Set[str] = frozenset()  # of running jobs, outside the copy
    lacking_credentials: Mapping[Key, str] = field(default_factory=dict)  # waiting jobs, each with the path of one
    carried: Set[str] = frozenset()  # the paths that the copy has
    missing: Sequence[Missing] = ()
    warnings: Sequence[str] = ()

    def logs_of(self, dag: Dag) -> set[str]:
        """Those that its nodes write to."""
        files = self.dag_files.get(dag.manager.key)
        return dag.named_logs or ({files.nodes_log} if files and files.nodes_log else set())


def gather(
    image: SpoolImage,
    jobs: CopiedJobs,
    destination: Spool,
    purpose: Purpose,
    *,
    standing: Standing,
    settings: Settings | None,
    missing: Sequence[Missing],
    pool: Pool | None,
    reconnects_here: bool,
) -> Evidence:
    """``jobs`` have the destination's paths. With ``reconnects_here``, running jobs will need theirs on this host.

    ``settings`` say where the destination's files are, if they come from the copy. No program is run by them.
    """
    later, warnings, slots = image.manifest.model_copy(), list[str](), list[Slot]()
    since = standing.since
    if purpose in (Purpose.RESTORE, Purpose.TRIAL):
        warnings += learn_from_destination(
            later, jobs.state, replace(destination, settings=settings or destination.settings)
        )
    elif purpose is Purpose.PROMOTE and since is not Since.AT_WORK:
        learn_from_history(later, jobs.state, destination.open_history("HISTORY"))
    may_have_gone_on = since.may_hold_news
    try:
        slots = witnesses.read_slots(pool.collector) if pool and may_have_gone_on else []
    except UnreadableError as error:
        if pool and pool.is_required:
            raise
        warnings.append(str(error))

    dags = jobs.dags if since is not Since.NOT_ASKED else []
    dag_folders = {dag.manager.string("Iwd") or "": dag.account for dag in dags if dag.has_begun}
    absent = absent_among(dag_folders, directories=True)
    named = {dag.manager.key: min(dag.named_logs) for dag in dags if dag.named_logs}
    known = Settings({**later.origin.settings, **destination.settings.knobs})
    ran_with = Settings({**destination.settings.knobs, **later.origin.settings})
    dag_files = files_of(
        [dag.manager for dag in dags],
        JobAccounts(jobs.state),
        known,
        named,
        earlier=ran_with,
        gets_new_id=purpose is Purpose.MERGE,
    )

    # A file's time may come from any clock, so every log is read.
    to_read = {path: log.account for path, log in jobs.event_logs.items()} if may_have_gone_on else {}
    for dag in dags:
        if dag.manager.string("Iwd") not in absent and (dag.has_begun or may_have_gone_on):
            to_read |= dict.fromkeys(
                dag.named_logs or filter(None, [dag_files[dag.manager.key].nodes_log]), dag.account
            )
    return Evidence(
        since,
        copied_at=later.time,
        now=time.time(),
        left=set(map(keys.of_job, later.left_since)),
        ends={keys.of_job(job): _checked(end) for job, end in later.ends_since.items()},
        started=set(map(keys.of_job, later.started_since)),
        submitted={keys.of_job(job): owner for job, owner in later.submitted_since.items()},
        moved=standing.moved,
        gated=set(standing.gated),
        left_behind=set(standing.left_behind),
        lost_earlier={keys.of_job(job): owner for job, owner in standing.lost_earlier.items()},
        factories_advanced=set(later.factories_advanced),
        next_cluster=later.next_cluster,
        last_generation=later.last_generation,
        logs=read_event_logs(to_read),
        dag_files=dag_files,
        slots=slots,
        version=None if purpose is Purpose.TRIAL else witnesses.version_at(destination),
        absent_dag_folders=absent,
        absent_iwds=_absent_iwds(jobs) if reconnects_here else set(),
        carried={entry.path for entry in later.entries},
        missing=missing,
        warnings=warnings,
    )


def _checked(end: Mapping[str, str]) -> dict[Name, Value]:
    """They come from lines that may be damaged, and go into a log."""
    found = {name: Value(to_bytes(end[name])) for name in OF_AN_END if name in end}
    return {name: value for name, value in found.items() if not value.count(b"\n") and syntax.is_literal(value)}


def _absent_iwds(jobs: CopiedJobs) -> set[str]:
    accounts, rows = JobAccounts(jobs.state), set(zip(*jobs.running.strings("Iwd", "User", "Owner"), strict=True))
    owners = {path: accounts.named(*owner) for path, *owner in rows if path and not layout.sandbox_in(path)}
    return absent_among(owners, directories=True)


def absent_files(image: SpoolImage, state: State, *, counts_this_host: bool) -> list[Missing]:
    """The sandboxes and factories' files that are needed, and are neither in the copy nor where ``state`` says."""
    listed = {entry.path for entry in image.manifest.entries} | {one.path for one in image.missing}
    return [
        Missing.at(place, "it is needed, and the copy does not have it")
        for place, path in spooled_paths(state).items()
        if place not in listed and is_needed(state, place, path) and not (counts_this_host and os.path.exists(path))
    ]
