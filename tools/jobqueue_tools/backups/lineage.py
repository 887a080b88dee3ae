"""Which timeline of a repository a spool may write to: its own, the next one, or none."""

import secrets
from contextlib import suppress
from dataclasses import replace

from jobqueue.errors import InUseError, RefusedError, UnreadableError
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.manifest import Origin
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.lock import RepositoryLock
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import HEAD, OWNER, Copy, Head, Owner, Timeline
from jobqueue_replay.sources.generations import Generations
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Overrides, Use
from jobqueue_tools.safety.repository_facts import compared_log_facts, repository_facts


def timeline_for(
    repository: Repository, source: Generations, spool: Spool, origin: Origin, *, supersede: bool
) -> tuple[Timeline, str | None]:
    """With a warning, if it supersedes another. A refusal has changed nothing."""
    owner = Owner.of(spool, source.current, origin)
    if not repository.timelines:
        return repository.start_timeline(0, owner), None
    last, overrides = repository.timelines[-1], Overrides(supersede=supersede)
    if repository.old_marker:
        _note_last_writer(last)
    known, log = repository_facts(repository), compared_log_facts(spool, source, last)
    ownership.require(Use.BACK_UP, replace(facts_of(spool), repository=known, log=log), overrides)
    is_own = ownership.has_last_timeline(log, known, overrides)
    if repository.marker_fault:
        repository.write_marker()
    if repository.old_marker:
        kept = owner if is_own else last.owner.model_copy(update={"id": secrets.token_hex(16)})
        last = _upgrade(repository, kept.model_copy(update={"upgraded": True}))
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


def _note_last_writer(old: Timeline) -> None:
    """Version 1 has it in each listing."""
    with suppress(UnreadableError):
        if origin := saved_files.files_at(list(old.chains.values()), None).origin:
            old.owner.origin, old.owner.writer = origin, Copy(mark="", host=origin.host, path=origin.path, inode=0)


def _upgrade(repository: Repository, owner: Owner) -> Timeline:
    """Nothing is rewritten. The marker comes last, so until then it is a whole repository of version 1."""
    old, new = repository.timelines[0], Timeline(repository.vault, 1, owner, None, [])
    with repository.storage.without_old_writers(), RepositoryLock(repository.vault, "upgrade").held():
        if not Repository.open(repository.location).old_marker:
            raise InUseError(f"another jobqueue has just upgraded {repository.location}", code="locked")
        repository.storage.delete_folder(new.folder)
        new.head = Head(owner=owner)
        for generation in old.again().chains:
            (chain := new.chain(generation)).record()
            new.head.position, new.head.time = (generation, chain.end), chain.stock.ends.seen
        repository.vault.put_document(new.folder + OWNER, owner)
        repository.vault.put_document(new.folder + HEAD, new.head)
        repository.write_marker()
    return new
