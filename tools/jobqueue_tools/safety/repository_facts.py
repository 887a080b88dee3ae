"""Gathering what a repository knows of the copies of a queue."""

from dataclasses import replace

from jobqueue.errors import JobQueueError
from jobqueue.log.file import LogFile
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository.lock import lock_of_timeline
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_replay.repository.timeline import Copy, Timeline
from jobqueue_replay.sources.generations import Generations
from jobqueue_replay.sources.tailer import Bookmark
from jobqueue_tools.safety.facts import LogFacts, RepositoryFacts, TimelineFacts


def is_unreachable(error: JobQueueError) -> bool:
    """A folder without a repository may be a mount point whose server is away."""
    return isinstance(error, RepositoryUnavailableError) or error.code == "missing-repository"


def timeline_facts(timeline: Timeline) -> TimelineFacts:
    return TimelineFacts(timeline.number, timeline.owner.writer, timeline.owner.time)


def repository_facts(repository: Repository) -> RepositoryFacts:
    last = repository.all_timelines[-1]
    head, holder = last.head, lock_of_timeline(repository.vault, last.number).holder()
    position = head.position if head else None
    return RepositoryFacts(
        repository.location,
        [timeline_facts(timeline) for timeline in repository.all_timelines],
        heartbeat=head.heartbeat if head else None,
        log_modified=head.log_modified if head else 0,
        backed_up_by=f"pid {holder.pid} on {holder.host}" if holder else None,
        is_unused=position is None or (holder is not None and position == last.owner.promoted_at),
        is_version_1=repository.is_version_1,
    )


def log_facts(spool: Spool, log: LogFile, last: Timeline) -> LogFacts:
    """This does not read the log's content, so whether it continues the timeline is not known."""
    return LogFacts(log.name, Copy.of(spool, log), log.identity.copied_at, log.is_of_queue(last.owner.start), None)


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
