"""Other copies of a queue, from which a repair can take what the damaged log has lost."""

from collections.abc import Iterator
from contextlib import suppress

from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.log import records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue_replay.salvage.deleted_ads import DeletedAds
from jobqueue_replay.sources.source import Source

NEVER_DELETED = frozenset(("owner", "user", "jobuniverse", "clusterid", "procid"))  # no job can do without them
_FATAL_DELETION = records.pattern(rb"(?mi)^<delete> [^ ]+ (?:%s)\n" % "|".join(NEVER_DELETED).encode())


class FallbackCopy(DeletedAds):
    """It overlooks the deletion of attributes that no job can do without."""

    def apply(self, committed: Records) -> None:
        if committed.find(records.DELETE_ATTRIBUTE + b" ") >= 0:
            committed = Records(_FATAL_DELETION.sub(b"", committed))
        super().apply(committed)


def fallback_copies(
    source: Source, backup: Source | None, damaged: LogFile, wanted: set[Key], *, with_own_past: bool
) -> Iterator[FallbackCopy]:
    """The damaged log's own past first, then the newest of the others first."""
    if with_own_past:
        yield FallbackCopy(damaged, wanted.__contains__).read()
    others = [(number, False, source) for number in source.numbers() if number < damaged.generation]
    if backup:
        others += [(number, True, backup) for number in backup.numbers()]
    for number, _, origin in sorted(others, key=lambda other: other[:2], reverse=True):
        with suppress(JobQueueError):
            yield FallbackCopy(origin.generation(number).log, wanted.__contains__).read()


def require_same_queue(log: LogFile, other: Source) -> None:
    theirs = other.generation(other.newest).log
    if log.has_header and theirs.has_header and not theirs.is_of_queue(log.position(0)):
        raise RefusedError(f"{other.name} holds another queue than {log.name}", code="other-queue")
