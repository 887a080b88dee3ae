"""``compact``."""

from dataclasses import dataclass

from jobqueue_tools.editing.target import Target, changing, open_store


@dataclass
class Compaction:
    generation: int
    bytes_before: int
    bytes_after: int
    dropped: list[int]
    warnings: list[str]


def compact(target: Target, keep: int) -> Compaction:
    spool, warnings = target.spool, list[str]()
    with spool.open_log() as log:
        generation, old = log.generation + 1, [*spool.generations(), log.generation]
    if target.dry_run:
        with changing(target, warnings) as pending:
            size = sum(map(len, pending.committed.state.compacted(generation, log.birth)))
    else:
        warnings += spool.notices
        with open_store(target, keep=keep) as store:
            store.compact()
            generation, size = store.position.generation, store.position.offset
    return Compaction(generation, log.size, size, [number for number in old if number < generation - keep], warnings)
