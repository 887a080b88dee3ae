"""Other copies of a queue, from which a repair can take what the damaged log has lost."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.log import records
from jobqueue.log.file import LogFile
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.sources.source import Source

_FATAL_DELETION = records.pattern(rb"(?mi)^<delete> [^ ]+ (?:Owner|User|JobUniverse|ClusterId|ProcId)\n")


class DeletedAds(Salvage):
    """A log's last state, and the last form of the wanted ads that it destroyed on the way."""

    def __init__(self, log: LogFile, is_wanted: Callable[[bytes], bool]) -> None:
        super().__init__(log)
        self._is_wanted = is_wanted
        self.gone: dict[bytes, bytes] = {}

    def destroy(self, key: bytes) -> None:
        if key in self.ads and self._is_wanted(key):
            self.gone[key] = self.ads[key]
        super().destroy(key)


class FallbackCopy(DeletedAds):
    """It overlooks the deletion of attributes that no job can do without."""

    def apply(self, committed: bytes) -> None:
        super().apply(
            _FATAL_DELETION.sub(b"", committed) if records.DELETE_ATTRIBUTE + b" " in committed else committed
        )

    def last_known(self, key: bytes) -> bytes | None:
        return self.ads.get(key) or self.gone.get(key)


def fallback_copies(
    source: Source, backup: Source | None, damaged: LogFile, wanted: set[bytes]
) -> Iterator[FallbackCopy]:
    """The damaged log's own past first, then the newest of the others first."""
    yield FallbackCopy(damaged, wanted.__contains__).read()
    others = [(number, False, source) for number in source.numbers() if number < damaged.generation]
    if backup:
        others += [(number, True, backup) for number in backup.numbers()]
    for number, _, origin in sorted(others, key=lambda other: other[:2], reverse=True):
        with suppress(JobQueueError):
            yield FallbackCopy(origin.generation(number).log, wanted.__contains__).read()


def require_same_queue(log: LogFile, other: Source) -> None:
    theirs = other.generation(other.newest).log
    if log.has_header and theirs.has_header and theirs.birth != log.birth:
        raise RefusedError(f"{other.name} holds another queue than {log.name}", code="other-queue")
