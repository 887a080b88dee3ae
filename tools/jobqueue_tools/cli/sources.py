"""Reading a source the way the command line asks: at a moment, through damage, or from an index."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jobqueue.model.replay import ReplayResult
from jobqueue.text import counted
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import parse_target
from jobqueue_tools.cli import options, output

if TYPE_CHECKING:
    from jobqueue.log.position import Position
    from jobqueue_replay.index.database import Index
    from jobqueue_replay.times import ReachedPosition


def reading_of(
    source: Source, at: str | None = None, zone: str | None = None, *, salvage: bool = False
) -> tuple[ReplayResult, "ReachedPosition | None"]:
    if salvage:
        reading, point = _salvaged(source), None
    else:
        reading, point = source.replay(None if at is None else parse_target(at), options.zone(zone))
    output.warn(reading.warnings)
    if point:
        output.tell(f"reached {point}")
    return reading, point


@contextmanager
def caught_up(source: Source, path: Path, zone: str | None) -> Iterator[tuple["Index", "Position"]]:
    from jobqueue_replay.index.database import opened

    with opened(path) as index:
        update = index.catch_up(source, options.zone(zone))
        update.warnings += source.warnings_about_count(index.job_count)
        output.warn(update.warnings)
        yield index, source.position_in_queue(update.position)


def _salvaged(source: Source) -> ReplayResult:
    from jobqueue.log.scanner import require_log
    from jobqueue_tools.repairing.plan import plan_repair

    require_log(log := source.current)
    plan = plan_repair(source)
    reading = ReplayResult(plan.state, log.position(plan.salvage.end), log.modified)
    if plan.needed:
        reading.warnings.append(
            f"the log is damaged. This is what a repair would leave, with {counted(len(plan.held), 'job')} "
            f"put on hold and {len(plan.lost):,} lost"
        )
    return reading
