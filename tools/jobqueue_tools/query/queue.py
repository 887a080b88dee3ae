"""Reading a queue in the way that a user asks for."""

from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.classad import values
from jobqueue.errors import InvalidValueError
from jobqueue.log import keys
from jobqueue.log.position import Position
from jobqueue.log.scanner import require_log
from jobqueue.model import stored
from jobqueue.model.replay import ReplayResult
from jobqueue.model.state import State
from jobqueue.model.totals import Totals, totals_of
from jobqueue.text import counted
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import ReachedPosition, ReplayTarget
from jobqueue_tools.query.sqlite_index import caught_up


@dataclass(frozen=True)
class View:
    """At most one of ``at``, ``index`` and ``salvage`` is set."""

    at: ReplayTarget | None = None
    zone: tzinfo | None = None
    index: Path | None = None  # is caught up, and answers
    salvage: bool = False  # as a repair would leave it


@dataclass
class Status:
    totals: Totals
    position: Position | None  # a dump has none
    modified: float
    warnings: list[str]
    reached: ReachedPosition | None = None
    uid_domain: str | None = None


def read_queue(source: Source, view: View) -> tuple[ReplayResult, ReachedPosition | None]:
    if view.index and source.is_dump:
        raise InvalidValueError(f"{argument('index')} needs a log, and {source.name} is a dump")
    if view.index:
        with caught_up(source, view.index, view.zone) as (index, update):
            state = stored.load_into(State(), index.ads())
            return ReplayResult(state, update.position, source.current.modified, update.warnings), None
    if view.salvage:
        return _salvaged(source), None
    return source.replay(view.at, view.zone)


def read_status(source: Source, view: View, *, with_domain: bool = False) -> Status:
    if view.index and not (with_domain or source.is_dump):  # it counts without giving out every ad
        with caught_up(source, view.index, view.zone) as (index, update):
            return Status(index.totals(), update.position, source.current.modified, update.warnings)
    queue, reached = read_queue(source, view)
    domain = _uid_domain(queue.state) if with_domain else None
    position = None if source.is_dump else queue.position
    return Status(totals_of(queue.state), position, queue.modified, queue.warnings, reached, domain)


def _uid_domain(state: State) -> str | None:
    users = (values.as_str(state.value(key, "User")) or "" for key in sorted(state.cluster_keys(), key=keys.numbers))
    return next((user.rpartition("@")[2] for user in users if "@" in user), None)


def _salvaged(source: Source) -> ReplayResult:
    from jobqueue_tools.repairing.plan import plan_repair

    require_log(log := source.current)
    plan = plan_repair(source)
    queue = ReplayResult(plan.state, log.position(plan.salvage.end), log.modified)
    if plan.needed:
        queue.warnings.append(
            f"the log is damaged. This is what a repair would leave, with {counted(len(plan.held), 'job')} "
            f"put on hold and {len(plan.lost):,} lost"
        )
    return queue
