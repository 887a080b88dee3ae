"""What a restore or a move is asked to do, and what it reports."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel

from jobqueue.errors import InvalidValueError, JobQueueError, RefusedError
from jobqueue.spool.layout import StrPath
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.placement.relocation import Change, Relocation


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
    reconnecting: list[str] = []  # running jobs that keep their claims
    lease_left_s: int | None = None  # the least that any of them has, by the copy
    held: list[str] = []
    lost: list[str] = []  # jobs that are known to have been submitted since
    unverified: list[str] = []  # jobs of which nothing tells whether they have started or finished since
    window_s: int | None = None  # since the copy, unless its schedd is known to have done nothing more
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

    @classmethod
    def on(cls, image: SpoolImage, destination: StrPath, *, dry_run: bool) -> Self:
        files = [entry for entry in image.manifest.entries if entry.kind == "file"]
        return cls(
            dry_run=dry_run,
            destination=os.fspath(destination),
            position=image.manifest.position.to_json(),
            reached=image.reached.to_json() if image.reached else None,
            jobs=image.manifest.jobs,
            files=len(files),
            file_bytes=sum(entry.size for entry in files),
            warnings=image.warnings,
        )

    def leave_out_held(self) -> None:
        held = set(self.held)
        self.reconnecting = [job for job in self.reconnecting if job not in held]
        self.unverified = [job for job in self.unverified if job not in held]

    @property
    def needs_review(self) -> bool:
        return bool(self.held or self.lost or self.paused_factories or self.missing or self.not_retired)


@dataclass(frozen=True)
class RestoreOptions:
    relocation: Relocation = field(default_factory=Relocation)
    keep_claims: bool | None = None  # None: only on the copy's own host, and without a relocation
    rerun_finished: bool = False
    assume_stopped: bool = False
    dry_run: bool = False
    # For a move: owners must have accounts, and a spool that an earlier attempt published counts as done.
    is_move: bool = False
    allow_missing_accounts: bool = False
    new_log: StrPath | None = None
    is_trial: bool = False  # of a backup, for which files that only the live host has do not count
    allow_overlap: bool = False  # jobs that lose their claims may start again at once
    pool: str | None = None  # a collector to ask what is running
    id_gap: int | None = None
    hold_unverified: bool = False

    def __post_init__(self) -> None:
        if self.id_gap is not None and self.id_gap < 0:
            raise InvalidValueError("the gap in cluster numbers cannot be negative")


HAS_ACCOUNTS = "every owner has an account there"  # the name of a check


def run_check(name: str, test: Callable[[], object]) -> Precondition:
    try:
        test()
    except JobQueueError as error:
        return Precondition(name=name, ok=False, code=error.code, message=str(error))
    return Precondition(name=name, ok=True)


def require_all(checks: list[Precondition]) -> None:
    if failed := [check for check in checks if not check.ok]:
        raise RefusedError("\n".join(str(check.message) for check in failed), code=failed[0].code)
