"""Which timeline of a repository a spool may write to: its own, the next one, or none."""

import secrets
import time
from contextlib import suppress

from jobqueue.arguments import argument
from jobqueue.errors import InUseError, RefusedError, UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.spool.fence import Fence, Kind
from jobqueue_replay.archive.manifest import Origin
from jobqueue_replay.repository import saved_files
from jobqueue_replay.repository.lock import RepositoryLock, lock_of_timeline
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import HEAD, OWNER, Copy, Head, Owner, Timeline
from jobqueue_replay.sources.generations import Generations
from jobqueue_replay.sources.tailer import Bookmark
from jobqueue_replay.times import iso


def timeline_for(
    repository: Repository, source: Generations, copy: Copy, origin: Origin, *, supersede: bool
) -> tuple[Timeline, str | None]:
    """With a warning, if it supersedes another. A refusal has changed nothing."""
    log = source.current
    owner = Owner(
        id=secrets.token_hex(16),
        birth=log.birth,
        queue=log.identity.queue,
        writer=copy,
        origin=origin,
        time=time.time(),
    )
    if not repository.timelines:
        return repository.start_timeline(0, owner), None
    last = repository.timelines[-1]
    require_same_queue(repository, last.owner, log)
    if repository.old_marker:
        _note_last_writer(last)
    is_own = _is_own(repository, source, copy, supersede=supersede)
    if not is_own and not supersede:
        _require_right_to_succeed(repository, source, copy)
    if repository.marker_fault:
        repository.write_marker()
    if repository.old_marker:
        kept = owner if is_own else last.owner.model_copy(update={"id": secrets.token_hex(16)})
        last = _upgrade(repository, kept.model_copy(update={"upgraded": True}))
    if is_own:
        last.owner = last.owner.model_copy(update={"writer": copy, "origin": origin})
        return last, None
    owner.superseding = supersede
    timeline = repository.start_timeline(last.number, owner)
    return timeline, (
        f"this spool starts timeline {timeline.number}. Timeline {last.number}, of {last.owner.writer}, "
        f"can be read as {repository.location}@{last.number}, and takes no more backups"
    )


def require_same_queue(repository: Repository, owner: Owner, log: LogFile) -> None:
    if not log.is_of_queue(owner.start):
        raise RefusedError(
            f"{repository.location} holds another queue than {log.name}. If the schedd started on an empty log, "
            "restore; for a new queue, use a new repository",
            code="other-queue",
        )


class SupersededError(RefusedError):
    code = "superseded"

    def __init__(self, repository: Repository, later: Timeline) -> None:
        since, writer = iso(int(later.owner.time)), str(later.owner.writer)
        reason = f"since {since}, {writer} has timeline {later.number} of {repository.location}"
        super().__init__(
            f"this copy of the queue has been superseded: {reason}. If a schedd runs on both, jobs run twice. "
            f"If this is the copy that counts, back it up with {argument('supersede', True)}"
        )
        self.fence = Fence(Kind.SUPERSEDED, reason, went_to=writer)


class WentBackError(RefusedError):
    """What a writer knows of its timeline no longer holds, so it must take stock again."""

    code = "log-diverged"

    def __init__(self, repository: Repository) -> None:
        super().__init__(f"{repository.location} has gone back to an older state, as if a copy of it was put back")


def diverged(log: LogFile) -> UnreadableError:
    return UnreadableError(
        f"{log.name} does not continue what the repository holds: it was cut or edited, or is an older or another "
        "copy. The backup stays as it is. Restore from it, or, if this log is the one that counts, give "
        f"{argument('supersede', True)}",
        code="log-diverged",
    )


def _is_own(repository: Repository, source: Generations, copy: Copy, *, supersede: bool) -> bool:
    last = repository.timelines[-1]
    if copy.is_in_place_of(last.owner.writer):
        # Each round of a backup asks this anyway. Here it decides whether anything is changed first.
        return not (supersede or repository.old_marker) or continues(source, last) is not False
    # Version 1 did not record enough to tell.
    could_be = copy.could_be(last.owner.writer) or (repository.old_marker and not copy.mark)
    return bool(could_be and continues(source, last))


def _require_right_to_succeed(repository: Repository, source: Generations, copy: Copy) -> None:
    *earlier, last = repository.timelines
    is_restored = copy.mark != last.owner.writer.mark
    for writer in (timeline.owner.writer for timeline in earlier):
        if copy.could_be(writer) or (is_restored and copy.mark == writer.mark):
            raise SupersededError(repository, last)
    if holder := lock_of_timeline(repository.vault, last.number).holder():
        raise InUseError(
            f"another copy of this queue, {last.owner.writer}, is being backed up to {repository.location} "
            f"(pid {holder.pid} on {holder.host}). Stop that, and its schedd, first",
            code="locked",
        )
    if not (is_restored and copy.mark) and not continues(source, last):
        raise diverged(source.current)
    if is_restored and last.head and last.head.log_modified > source.current.identity.copied_at:
        raise RefusedError(
            f"{last.owner.writer} has changed the queue since this copy was made of it, last at "
            f"{iso(int(last.head.log_modified))}. If a schedd runs on both, jobs run twice. If this is the copy that "
            f"counts, give {argument('supersede', True)}",
            code="log-diverged",
        )


def continues(source: Generations, timeline: Timeline) -> bool | None:
    """Does the spool hold the log in which a timeline ends? None if that generation has been rotated away."""
    if not timeline.chains:
        return True
    chain = timeline.newest
    if chain.generation < source.newest and chain.generation not in source.numbers():
        return None
    if chain.generation > source.newest:
        return False
    return Bookmark(0, chain.generation, chain.end, chain.checksum()).fits(source.generation(chain.generation).log)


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
