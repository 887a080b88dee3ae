"""Gathering what a repository knows of the copies of a queue."""

import os
import time
from dataclasses import replace

from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository.lock import lock_of_timeline
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.repository.timeline import Copy, Timeline
from jobqueue_replay.sources.generations import Generations
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_replay.sources.tailer import Bookmark
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import Facts, LogFacts, RepositoryFacts, TimelineFacts, Watch, facts_of


def is_unreachable(error: JobQueueError) -> bool:
    """A folder without a repository may be a mount point whose server is away."""
    return isinstance(error, RepositoryUnavailableError) or error.code == "missing-repository"


def timeline_facts(timeline: Timeline) -> TimelineFacts:
    return TimelineFacts(timeline.number, timeline.owner.writer, timeline.owner.time, timeline.owner.began_with)


def repository_facts(repository: Repository) -> RepositoryFacts:
    last = repository.all_timelines[-1]
    head, holder = last.head, lock_of_timeline(repository.vault, last.number).holder()
    position = head.position if head else (last.newest.generation, last.newest.end) if last.chains else None
    return RepositoryFacts(
        repository.location,
        [timeline_facts(timeline) for timeline in repository.all_timelines],
        heartbeat=head.heartbeat if head else None,
        position=position,
        backed_up_by=f"pid {holder.pid} on {holder.host}" if holder else None,
        is_backed_up_from_here=bool(holder and holder.is_here),
        is_unused=last.number > 1 and (position is None or (holder is not None and position == last.owner.promoted_at)),
        is_version_1=repository.is_version_1,
    )


def watched(repository: Repository, *, silence: float) -> tuple[Repository, RepositoryFacts, Watch]:
    """Watch its heartbeat until that tells enough. It is known not to have changed in the last ``silence`` seconds."""
    began, known = time.monotonic(), repository_facts(repository)
    first, watch = known.heartbeat, Watch(silence=silence)
    while ownership.must_watch_longer(known, watch):
        time.sleep(0.2)
        known, seconds = repository_facts(repository := Repository.open(repository.location)), time.monotonic() - began
        has_beaten = known.heartbeat != first
        watch = Watch(has_beaten, 0 if has_beaten else silence + seconds, seconds)
    return repository, known, watch


def log_facts(spool: Spool, log: LogFile, last: Timeline) -> LogFacts:
    """This does not read the log's content, so whether it continues the timeline is not known."""
    is_same_queue = log.is_of_queue(last.owner.start)
    return LogFacts(log.name, Copy.of(spool, log), log.generation, log.identity.copied_from, is_same_queue, None)


def compared_log_facts(spool: Spool, source: Generations, last: Timeline) -> LogFacts:
    facts = log_facts(spool, source.current, last)
    return replace(facts, continues=facts.is_same_queue and _continues(source, last))


def _continues(source: Generations, timeline: Timeline) -> bool | None:
    if not timeline.chains:
        return True
    chain = timeline.newest
    if chain.generation < source.newest and chain.generation not in source.numbers():
        return None
    if chain.generation > source.newest:
        return False
    return Bookmark(0, chain.generation, chain.end, chain.checksum()).fits(source.generation(chain.generation).log)


def facts_for_a_start(spool: Spool, location: str) -> tuple[Facts, Repository | None]:
    if (facts := facts_of(spool)).fence:  # without waiting for a repository that may be away
        return facts, None
    try:
        if not (repository := Repository.open(location)).all_timelines:
            raise UnreadableError(f"{repository.location} holds no backup yet", code="empty-repository")
        log = None
        if os.path.exists(spool.log) and spool.log.stat().st_size:
            with SpoolSource(spool) as source:
                log = compared_log_facts(spool, source, repository.all_timelines[-1])
        return replace(facts, repository=repository_facts(repository), log=log), repository
    except JobQueueError as error:
        if not is_unreachable(error) and error.code != "empty-repository":
            raise
        return replace(facts, unreachable=error), None
