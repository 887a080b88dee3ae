"""The spool that is to be changed, and the pending changes to it, real or for a dry run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from jobqueue.arguments import argument
from jobqueue.errors import RefusedError
from jobqueue.model.state import State
from jobqueue.repository_links import links_in
from jobqueue.spool.host import locate
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import require_stopped
from jobqueue.spool.settings import Configured
from jobqueue.store import recovery
from jobqueue.store.open_log import KEEP_GENERATIONS, LogOptions
from jobqueue.store.pending import CommittedState, PendingChanges
from jobqueue.store.store import Store, has_long_line, raw_transaction, require_current
from jobqueue_replay.protected import Protection
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use


@dataclass(frozen=True)
class Target:
    spool: Spool
    assume_stopped: bool = False
    dry_run: bool = False


@dataclass
class Outcome:
    jobs: list[str] = field(default_factory=list)
    factories: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@contextmanager
def changing(target: Target, warnings: list[str], *, create: bool = False) -> Iterator[PendingChanges]:
    """Changes that are committed when the block ends, or, in a dry run, thrown away."""
    spool = target.spool
    warnings += spool.notices
    if not target.dry_run:
        # No compaction by itself: that would rotate away history which the administrator may be about to need.
        with open_store(target, create=create, shared=is_shared(spool)) as store:
            with raw_transaction(store) as pending:
                yield pending
            if has_long_line(store):
                store.compact()
                warnings.append("the log had a line past the limit of 64 MiB, so it was compacted")
        return
    require_current(spool)
    warnings += would_be_refused(spool, assume_stopped=target.assume_stopped)
    state = State()
    if not create or spool.log.exists():
        with spool.open_log() as log:
            state = recovery.load_for_writing(log)[0]
    yield PendingChanges(CommittedState(state, spool.settings))


def would_be_refused(spool: Spool, *, assume_stopped: bool) -> list[str]:
    """A dry run of a change in place works beside a schedd, with this warning."""
    try:
        ownership.require(Use.EDIT, facts_of(spool))
        require_stopped(spool, assume_stopped=assume_stopped)
    except RefusedError as error:
        return [f"without {argument('dry_run', True)} this would be refused: {error}"]
    return []


def tell_of_an_edit(spool: Spool) -> None:
    """Repositories take a fenced or protected spool to be as they last saw it. No edit waits for one that is away."""
    if (spool.fence or (protection := Protection.of(spool))) and links_in(spool.directory):
        from jobqueue_tools.safety.telling import require_not_superseded, tell_repositories  # they are slow to import

        if not spool.fence and protection:
            require_not_superseded(spool, protection.repository)
        tell_repositories(spool, lambda repository: repository.clear_clean_stop())


def is_shared(spool: Spool) -> bool:
    """Have shared stores had it open? They may have now, or may come at any moment."""
    return spool.lock_file.with_suffix(".turn").exists()


def open_store(target: Target, *, create: bool = False, keep: int = KEEP_GENERATIONS, shared: bool = False) -> Store:
    require_current(target.spool)
    spool = locate(Configured(target.spool.directory, target.spool.settings.knobs), target.spool.log)
    ownership.require(Use.EDIT, facts_of(spool))
    tell_of_an_edit(spool)
    return Store(spool, LogOptions(create, target.assume_stopped, keep=keep, shared=shared))
