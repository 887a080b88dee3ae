"""Which timeline of a repository a spool may write to: its own, the next one, or none."""

import secrets
from dataclasses import replace

from jobqueue.errors import RefusedError
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.manifest import Origin
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import Owner, Timeline
from jobqueue_replay.sources.generations import Generations
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.safety.repository_facts import compared_log_facts, repository_facts, watched


def timeline_for(
    repository: Repository, source: Generations, spool: Spool, origin: Origin, *, supersede: bool
) -> tuple[Timeline, str | None]:
    """Also returns a warning if the timeline supersedes another. A refusal has changed nothing."""
    owner = Owner.of(spool, source.current, origin)
    if not repository.timelines:
        return repository.start_timeline(0, owner), None
    last, overrides = repository.timelines[-1], Overrides(supersede=supersede)
    known, log = repository_facts(repository), compared_log_facts(spool, source, last)
    is_own, watch = ownership.has_last_timeline(log, known, overrides), None
    if known.backed_up_by and not (is_own or supersede):
        known, watch = watched(repository, silence=0)[1:]
    ownership.require(Use.BACK_UP, replace(facts_of(spool), repository=known, log=log, watch=watch), overrides)
    if repository.marker_fault:
        repository.write_marker()
    if repository.is_version_1:
        last = repository.upgrade(owner if is_own else last.owner.model_copy(update={"id": secrets.token_hex(16)}))
    if is_own:
        last.owner = last.owner.model_copy(update={"writer": owner.writer, "origin": origin})
        return last, None
    owner.superseding = supersede
    timeline = repository.start_timeline(last.number, owner)
    return timeline, (
        f"this spool starts timeline {timeline.number}. Timeline {last.number}, of {last.owner.writer}, "
        f"can be read as {repository.location}@{last.number}, and takes no more backups"
    )


class WentBackError(RefusedError):
    """What a writer knows of its timeline no longer holds, so it must take stock again."""

    code = "log-diverged"

    def __init__(self, repository: Repository) -> None:
        super().__init__(f"{repository.location} has gone back to an older state, as if a copy of it was put back")
