"""Bringing an index in sync with its source, a round at a time."""

import time
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Self

from jobqueue import second_core
from jobqueue.arguments import argument
from jobqueue.errors import InvalidValueError
from jobqueue.spool.layout import StrPath
from jobqueue_replay.index.catching_up import Index, Update
from jobqueue_replay.index.sqlite.tables import SqliteTables
from jobqueue_replay.servers import is_server
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import Source
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use

if TYPE_CHECKING:  # psycopg is an extra
    from jobqueue_replay.index.postgres.tables import PostgresTables

Fault = tuple[str, str]  # a verdict, and its reason

_NOT_FOLLOWED = "nothing follows it into the index, so jobs may have started since"
_TIDY_SECONDS = 600
_MANY_EVENTS = 5000
_HISTORY_PAUSE, _LONGEST_PAUSE = 5, 300  # a copy's history is fetched whole, so it rests five times as long


@dataclass(frozen=True)
class Order:
    source: StrPath
    log: StrPath | None
    database: str  # a file, or a URL
    zone: tzinfo | None = None
    name: str | None = None
    keep: float | None = None  # seconds, or infinity. None leaves it as it is
    rebuild: bool = False
    supersede: bool = False
    dry_run: bool = False

    def require_valid(self) -> None:
        if self.keep is not None and not is_server(self.database):
            raise InvalidValueError(f"{argument('keep_for')} is for PostgreSQL. An SQLite index keeps everything")
        if self.name is not None and not (0 < len(self.name) <= 255 and self.name.isprintable()):
            raise InvalidValueError("an access point's name is up to 255 printable characters")


class Writer:
    """One connection to the index. In PostgreSQL, it holds the access point's lock until it is closed."""

    def __init__(self, order: Order, source: Source) -> None:
        self._order, self._is_first = order, True
        self._history_mark: object = object()
        self._history_due = self._tidy_due = 0.0
        self.server = _connected(order, source) if is_server(order.database) else None
        self._index = Index(self.server or SqliteTables(Path(order.database)))
        self.name, self.jobs = self._index.tables.name, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.server:
            self.server.close()

    def round(
        self, source: Source, looked: float, *, is_followed: bool, fault: Fault | None, doubt: str | None
    ) -> Update:
        """``looked`` is when the source was opened, on the monotonic clock."""
        order, tables, is_first = self._order, self._index.tables, self._is_first
        with tables.transaction(dry_run=order.dry_run):
            if self.server and is_first and order.keep is not None:
                self.server.keep_for(order.keep)
            if tables.progress() is None:  # as after `forget_access_point`
                self._history_mark = object()
            update = self._index.catch_up(
                source, order.zone, rebuild=is_first and order.rebuild, supersede=is_first and order.supersede
            )
            mark = self._take_finished(source, update)
            self.jobs = tables.job_count()
            if self.server:
                from jobqueue_replay.index.postgres.access_point import Heartbeat

                lasting = [*update.warnings, *source.warnings(lambda: self.jobs)]
                self.server.access_point.beat(source, Heartbeat(looked, is_followed, fault, doubt, lasting))
        self._is_first, self._history_mark = False, mark
        if self.server and not order.dry_run and (time.monotonic() > self._tidy_due or update.events > _MANY_EVENTS):
            self.server.tidy(has_loaded=update.events > _MANY_EVENTS)
            self._tidy_due = time.monotonic() + _TIDY_SECONDS
        return update

    def has_history_to_take(self, source: Source) -> bool:
        return self._is_to_take(source.history_mark())

    def _is_to_take(self, history_mark: object) -> bool:
        return history_mark != self._history_mark and time.monotonic() >= self._history_due

    def _take_finished(self, source: Source, update: Update) -> object:
        """Returns the mark of the history files that are taken once this round commits."""
        mark, began = source.history_mark(), time.monotonic()
        if not self._is_to_take(mark):
            return self._history_mark
        is_read = self._index.take_finished(source, update)
        if not source.live_spool:
            self._history_due = (now := time.monotonic()) + min(_HISTORY_PAUSE * (now - began), _LONGEST_PAUSE)
        return mark if is_read else object()


@second_core.keeping_helpers()
def index_once(order: Order) -> tuple[Update, Writer]:
    order.require_valid()
    looked = time.monotonic()
    with open_source(order.source, order.log) as source, Writer(order, source) as writer:
        return writer.round(source, looked, is_followed=False, fault=as_the_past(source), doubt=_NOT_FOLLOWED), writer


def as_the_past(source: Source) -> Fault | None:
    return (
        None
        if source.live_spool
        else ("unknown", f"{source.name} is a record of the past, and jobs may have started since")
    )


def _connected(order: Order, source: Source) -> "PostgresTables":
    from jobqueue_replay.index.postgres.server import Server
    from jobqueue_replay.index.postgres.tables import PostgresTables

    if not (name := order.name or source.schedd_name() or source.host()):
        raise InvalidValueError(f"give the access point a name, with {argument('name')}")
    require_unfenced(source)
    tables = PostgresTables(Server(order.database), name)
    try:
        tables.lock(source, supersede=order.supersede or order.rebuild, dry_run=order.dry_run)
    except BaseException:
        tables.close()
        raise
    return tables


def require_unfenced(source: Source) -> None:
    """A standby, or a spool that its queue has left, does not speak for the access point."""
    if source.live_spool:
        ownership.require(Use.INDEX, facts_of(source.live_spool))
