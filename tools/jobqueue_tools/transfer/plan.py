"""What a transfer is asked to do, and what it will do. Neither changes once it has been made."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from jobqueue.errors import InvalidValueError, JobQueueError, RefusedError
from jobqueue.model.state import State
from jobqueue.spool.settings import Settings
from jobqueue_replay.archive.manifest import Entry, Manifest, Missing
from jobqueue_replay.times import ReachedPosition
from jobqueue_tools.placement.needs import Needs
from jobqueue_tools.placement.relocator import Change, Changes
from jobqueue_tools.placement.routing import Targets
from jobqueue_tools.safety import holds
from jobqueue_tools.safety.evidence import Purpose, Standing
from jobqueue_tools.safety.missing_files import lacks_of
from jobqueue_tools.safety.outcomes import Outcomes
from jobqueue_tools.transfer.options import Arrival, Inquiry

Rewrite = Callable[[Entry, Iterator[bytes], Changes], Iterable[bytes]]


@dataclass(frozen=True)
class Order:
    purpose: Purpose
    arrival: Arrival = field(default_factory=Arrival)
    inquiry: Inquiry = field(default_factory=Inquiry)
    dry_run: bool = False
    rerun_finished: bool = False
    id_gap: int | None = None
    allow_missing_accounts: bool = False
    retire_source: bool = False  # the source is a spool, and gives the jobs up
    is_automatic: bool = False  # so that not even a collector that the user has named is waited for
    # For a merge.
    rewrite_event_logs: bool = False
    takes_all: bool = False  # of the source, and so the records of users without jobs too

    def __post_init__(self) -> None:
        if self.id_gap is not None and self.id_gap < 0:
            raise InvalidValueError("the gap in cluster numbers cannot be negative")


class Precondition(BaseModel):
    name: str
    ok: bool
    code: str | None = None
    message: str | None = None


def run_check(name: str, test: Callable[[], object]) -> Precondition:
    try:
        test()
    except JobQueueError as error:
        return Precondition(name=name, ok=False, code=error.code, message=str(error))
    return Precondition(name=name, ok=True)


def require_all(checks: Iterable[Precondition]) -> None:
    if failed := [check for check in checks if not check.ok]:
        raise RefusedError("\n".join(str(check.message) for check in failed), code=failed[0].code)


@dataclass(frozen=True)
class Placement:
    """Where the queue's files go, and what has changed in its ads for that."""

    spool: str  # as the schedd will name it
    targets: Targets = field(default_factory=dict)
    rewrite: Rewrite = lambda _entry, content, _changes: content
    settings: Settings | None = None  # that the targets follow, if they are not the destination's own
    outside: Sequence[str] = ()  # the places outside the spool among the targets
    missing: Sequence[Missing] = ()  # what the copy lacks, or cannot be put in its place
    changes: Sequence[Change] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    destination: Path
    manifest: Manifest  # of the copy
    standing: Standing
    reached: ReachedPosition | None
    queue: State  # the copy's ads, as they will be
    generation: int  # the first that the copy's queue is not known to have had
    next_cluster: int
    placement: Placement
    outcomes: Outcomes
    needs: Needs
    checks: Sequence[Precondition] = ()
    warnings: Sequence[str] = ()
    already_there: bool = False  # an earlier attempt has published all of it

    def without(self, files: Iterable[Missing]) -> Self:
        """A file can turn out bad while it is copied. Then its job is held too."""
        known = {one.path for one in self.outcomes.lacks.files}
        more = lacks_of(self.queue, (one for one in files if one.path not in known))
        if not more.files:
            return self
        warnings = holds.apply_lacks(queue := State(self.queue), more, self.outcomes.time)
        outcomes = replace(self.outcomes, lacks=self.outcomes.lacks + more)
        return replace(self, queue=queue, outcomes=outcomes, warnings=[*self.warnings, *warnings])
