"""What a restore or a move is asked to do, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel

from jobqueue.errors import JobQueueError, RefusedError
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.restoring.relocation import Change, Relocation


class Precondition(BaseModel):
    name: str
    ok: bool
    code: str | None = None
    message: str | None = None


class RestoreReport(BaseModel):
    dry_run: bool
    destination: str
    position: dict[str, int]
    reached: dict[str, object] | None = None
    jobs: int
    files: int
    file_bytes: int
    checks: list[Precondition] = []
    changes: list[Change] = []
    restarted: list[str] = []  # running jobs that lose their claims
    rerun: list[str] = []  # jobs that are known to have finished or left since
    held: list[str] = []
    paused_factories: list[int] = []
    next_cluster: int = 0
    missing_accounts: list[str] = []
    needed_paths: list[str] = []
    missing_paths: list[str] = []
    missing: list[Missing] = []  # the files that did not come
    placed_outside: list[str] = []
    already_there: bool = False
    set_aside: str | None = None
    retired: str | None = None
    not_retired: str | None = None  # why the source is as it was, although the move was made
    warnings: list[str] = []

    @property
    def needs_review(self) -> bool:
        return bool(self.held or self.paused_factories or self.missing or self.not_retired)


@dataclass(frozen=True)
class RestoreOptions:
    relocation: Relocation = field(default_factory=Relocation)
    keep_claims: bool | None = None  # None: only for a recovery in place
    rerun_finished: bool = False
    assume_stopped: bool = False
    dry_run: bool = False
    # For a move: owners must have accounts, and a spool that an earlier attempt published counts as done.
    is_move: bool = False
    allow_missing_accounts: bool = False
    new_log: StrPath | None = None
    is_trial: bool = False  # of a backup, for which files that only the live host has do not count


def run_check(name: str, test: Callable[[], object]) -> Precondition:
    try:
        test()
    except JobQueueError as error:
        return Precondition(name=name, ok=False, code=error.code, message=str(error))
    return Precondition(name=name, ok=True)


def require_all(checks: list[Precondition]) -> None:
    if failed := [check for check in checks if not check.ok]:
        raise RefusedError("\n".join(str(check.message) for check in failed), code=failed[0].code)
