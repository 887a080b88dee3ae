"""Making a spool a standby: a new one, or a former primary, whose own last changes are set aside and named."""

import os
from dataclasses import replace
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.log import identity, keys
from jobqueue.log.file import LogFile
from jobqueue.model import cluster_counter, codes
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.repository_links import file_of, links_in
from jobqueue.spool import fence, layout
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.history_file import departures
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import require_stopped, schedds_on, sees_every_schedd
from jobqueue.spool.lock import locked
from jobqueue.store.recovery import ensure_version_file
from jobqueue_replay.archive.later_changes import unfinished
from jobqueue_replay.archive.manifest import OUTSIDE, Origin
from jobqueue_replay.repository.chain import Chain
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import Copy, Timeline
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_tools.mirroring.record import Diverged, Record, record_file, write_record
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use
from jobqueue_tools.safety.repository_facts import log_facts, repository_facts
from jobqueue_tools.staging import dated


def plan_standby(repository: Repository, destination: Destination, relocation: Relocation) -> Record:
    """It changes nothing."""
    spool, owner = destination.spool, repository.current.owner
    if (last := repository.timelines[-1].owner).began_with == "merge" and not spool.is_standby and spool.fence:
        raise RefusedError(
            f"this queue's jobs have been merged into {last.writer}, so there is none to stand by for",
            code="superseded",
        )
    record = Record(
        repository=repository.location,
        relocation=relocation,
        mark=identity.new_copy_mark(),
        queue=owner.start,
        origin=owner.origin,
    )
    if destination.path.is_dir():
        record.set_aside = Spool.at(destination.path).unused_beside_log(dated("replaced")).name
        _require_no_schedd(spool)
    require_nothing_of_its_own(repository, destination)
    if log := _log_of_queue(spool, repository):
        with log:
            record.set_aside = Spool.at(destination.path).unused_beside_log(dated("diverged")).name
            record.diverged = _diverged(repository, spool, log, str(spool.log.parent / record.set_aside))
    return record


def require_nothing_of_its_own(repository: Repository, destination: Destination) -> None:
    """It must be new, without jobs, or a former primary."""
    spool = destination.spool
    if log := _log_of_queue(spool, repository):
        with log:
            own = log_facts(spool, log, repository.timelines[-1])
        ownership.require(Use.STAND_BY, replace(facts_of(spool), repository=repository_facts(repository), log=own))
    elif not ownership.is_given_up(facts_of(spool)) or spool.log.exists():
        destination.require_no_jobs()
        if str(destination.path) != repository.current.owner.origin.path:
            destination.require_no_sandboxes()


def become_standby(destination: Destination, record: Record) -> None:
    """The fence comes first, and the record last. In between, a second attempt starts again."""
    spool = destination.spool
    destination.create(record.origin)
    with locked(spool.lock_file):
        disk.discard(record_file(spool))
        ensure_version_file(spool)
        fence.put_up(spool.version_file, Fence(Kind.STANDBY, f"it is a standby of {record.repository}"))
        _require_no_schedd(spool)
        for path in filter(os.path.lexists, (*spool.generations().values(), spool.log)):
            # A rename cannot cross file systems.
            folder = spool.log.parent / (record.set_aside or f"{spool.log.name}.{dated('replaced')}")
            disk.ensure_directory(folder, 0o700)
            disk.rename(path, folder / path.name)
            disk.sync_directory(folder)
        for path in spool.runtime_files():
            disk.discard(path)
        write_record(spool, record)


def leave_standby(spool: Spool) -> Path:
    """Give the spool an empty queue of its own. Returns the folder to which the copy has gone."""
    with locked(spool.lock_file, wait=True):
        aside = Spool.at(spool.directory).unused_beside_log(dated("replaced"))
        histories = layout.HISTORY_KNOBS.values()
        copied = [
            spool.directory / name
            for name in os.listdir(spool.directory)
            if name.isdigit() or name.startswith((OUTSIDE, *layout.REVIEW_PREFIXES, *histories))
        ]
        links = [file_of(spool.directory, link.location) for link in links_in(spool.directory)]
        for path in filter(os.path.lexists, (record_file(spool), spool.log, *links, *copied)):
            disk.ensure_directory(folder := path.parent / aside.name, 0o700)
            disk.rename(path, folder / path.name)
        ensure_version_file(spool)
        fence.lift(spool.version_file)
    return aside


def relocation_for(origin: Origin, spool: Spool, given: Relocation) -> Relocation:
    """What differs between the primary's configuration and this one's, unless the administrator has said otherwise."""

    def differing(knob: str) -> tuple[str, str] | tuple[None, None]:
        old, new = origin.settings.get(knob), spool.settings.text(knob)
        return (old, new) if old and new and old != new else (None, None)

    # A DAG's ad names DAGMan's program, and the schedd's files.
    paths = map(differing, ("BIN", "SCHEDD_ADDRESS_FILE", "SCHEDD_DAEMON_AD_FILE"))
    mapped = {old: new for old, new in paths if old and new and not old.startswith(f"{origin.path}/")}
    old_domain, domain = (given.old_uid_domain, given.uid_domain) if given.uid_domain else differing("UID_DOMAIN")
    return replace(
        given,
        old_uid_domain=old_domain,
        uid_domain=domain,
        filesystem_domain=given.filesystem_domain or differing("FILESYSTEM_DOMAIN")[1],
        map_paths={**mapped, **given.map_paths},
    )


def _require_no_schedd(spool: Spool) -> None:
    """A master may run, since it gets no schedd past the fence. And a former primary has usually crashed."""
    if schedds_on(spool) or not sees_every_schedd():
        require_stopped(spool, assume_stopped=False)


def _log_of_queue(spool: Spool, repository: Repository) -> LogFile | None:
    """Two schedds that first start in the same second have queues of one birth, so that alone does not tell."""
    if not spool.log.is_file() or not spool.log.stat().st_size:
        return None
    log = LogFile.open(spool.log)
    has_written = any(Copy.of(spool, log).could_be(one.owner.writer) for one in repository.timelines)
    if log.is_of_queue(repository.current.owner.start) and (has_written or log.identity.copy or log.identity.queue):
        return log
    log.close()
    return None


def _diverged(repository: Repository, spool: Spool, log: LogFile, folder: str) -> Diverged:
    try:
        copy = Copy.of(spool, log)
        timeline, generation, offset = _fork_of(repository, copy)
        if timeline.owner.writer.mark == copy.mark and (generation, offset) == (log.generation, log.size):
            return Diverged(folder=folder)
        theirs, own = _state_at(timeline.chains[generation], offset), Salvage(log).read().state
    except JobQueueError as error:
        return Diverged(folder=folder, error=str(error))
    counter = cluster_counter.stored(theirs)
    came_and_went = {gone.key for gone in departures(spool) if keys.cluster_number(gone.key) >= counter}
    both = sorted(unfinished(own) & unfinished(theirs))
    before, after = (JobTable(state, both).integers("JobCurrentStartDate", "JobStatus") for state in (theirs, own))
    started = {key for key, old, new in zip(both, before[0], after[0], strict=True) if old != new}
    statuses = zip(both, before[1], after[1], strict=True)
    return Diverged(
        folder=folder,
        submitted=keys.ids({key for key in own.job_keys() if key not in theirs} | came_and_went),
        started=keys.ids(started),
        finished=keys.ids(unfinished(theirs) - unfinished(own)),
        changed=keys.ids({key for key, old, new in statuses if (old == codes.HELD) != (new == codes.HELD)} - started),
    )


def _fork_of(repository: Repository, copy: Copy) -> tuple[Timeline, int, int | None]:
    """The last of this copy's queue that its successor got. If that is not kept, the queue as it is now."""
    timelines = repository.timelines
    own = next((one for one in reversed(timelines) if copy.mark == one.owner.writer.mark and one.chains), None)
    timeline = own or repository.current
    generation, offset = max(timeline.chains), None
    for fork in filter(None, (one.owner.forked_from for one in timelines)):
        if own and fork[0] == own.number and fork[1] in own.chains:
            generation, offset = fork[1:]
    return timeline, generation, offset


def _state_at(chain: Chain, offset: int | None) -> State:
    opened = chain.open_log()
    with opened.log as log:
        if opened.fault:
            raise opened.fault
        return replay(log, offset).state
