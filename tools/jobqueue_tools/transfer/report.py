"""What a transfer reports. docs/scripting.md lists the fields."""

from typing import Any, Self

from pydantic import BaseModel, Field

from jobqueue.log import keys
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.placement.relocator import Change
from jobqueue_tools.safety.evidence import Since
from jobqueue_tools.transfer.plan import Plan, Precondition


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
    held_unless_reconnected: list[str] = []  # of those
    lease_left_s: int | None = None  # the least that any of them has, by the copy
    held: list[str] = []
    lost: list[str] = []  # jobs that are known to have been submitted since
    unverified: list[str] = []  # jobs of which nothing tells whether they have started or finished since
    window_s: int | None = None  # since the copy, unless its schedd is known to have done nothing more
    is_taken_as_latest: bool = False  # its schedd had stopped, and nothing shows that it ran again
    paused_factories: list[int] = []
    next_cluster: int = 0
    missing_accounts: list[str] = []
    needed_paths: list[str] = []
    missing_paths: list[str] = []
    missing: list[Missing] = []  # the files that did not come
    placed_outside: list[str] = []
    already_there: bool = False
    set_aside: str | None = None
    lives_at: str | None = None  # the queue does, so the destination is fenced
    is_source_kept: bool = False  # because the user asked for that
    shut_out: list[str] = []  # the other copies that can start no more
    retired: str | None = None
    not_retired: str | None = None  # why the source is as it was, although the move was made
    warnings: list[str] = []

    @classmethod
    def of(cls, plan: Plan, *, dry_run: bool, **more: Any) -> Self:
        manifest, outcomes, held = plan.manifest, plan.outcomes, plan.outcomes.all_held
        files = [entry for entry in manifest.entries if entry.kind == "file"]
        leases = {key: left for key, left in outcomes.reconnecting.items() if key not in held}
        return cls(
            dry_run=dry_run,
            destination=str(plan.destination),
            position=manifest.position.to_json(),
            reached=plan.reached.to_json() if plan.reached else None,
            jobs=manifest.jobs,
            files=len(files),
            file_bytes=sum(entry.size for entry in files),
            checks=list(plan.checks),
            changes=list(plan.placement.changes),
            restarted=keys.ids(outcomes.restarted),
            rerun=keys.ids(outcomes.rerun),
            reconnecting=keys.ids(leases),
            held_unless_reconnected=keys.ids(outcomes.held_unless_reconnected & leases.keys()),
            lease_left_s=min(map(int, leases.values()), default=None),
            held=keys.ids(held),
            lost=keys.ids(outcomes.lost),
            unverified=keys.ids(outcomes.unverified),
            window_s=outcomes.age_s if outcomes.has_window else None,
            is_taken_as_latest=plan.standing.is_old_copy
            and plan.standing.since is Since.UNWATCHED
            and not outcomes.has_window,
            paused_factories=list(map(keys.cluster_number, [*outcomes.paused, *outcomes.lacks.paused])),
            next_cluster=plan.next_cluster,
            missing_accounts=plan.needs.missing_accounts,
            needed_paths=plan.needs.paths,
            missing_paths=plan.needs.missing_paths,
            missing=list(outcomes.lacks.files),
            placed_outside=list(plan.placement.outside),
            already_there=plan.already_there,
            lives_at=plan.standing.lives_at,
            warnings=list(plan.warnings),
            **more,
        )

    @property
    def needs_review(self) -> bool:
        return bool(
            self.has_held
            or self.lost
            or self.missing
            or self.not_retired
            or (self.lives_at and not self.is_source_kept)
        )

    @property
    def has_held(self) -> bool:
        return bool(self.held or self.paused_factories)


class PromoteReport(RestoreReport):
    timeline: int | None = None  # the one that this spool now has
    report_file: str | None = None
    unfinished: str | None = None  # what failed after the fence was lifted
    # On a protected host.
    reconnected: list[str] | None = None
    still_trying: list[str] = Field(default_factory=list)  # to reconnect
    pause_s: float | None = None  # from the old schedd's last sign of life to the new one's first answer

    @property
    def needs_review(self) -> bool:
        return super().needs_review or bool(self.unfinished or self.out_of_touch)

    @property
    def out_of_touch(self) -> list[str]:
        """The running jobs that have not reconnected, and are held for that."""
        doubted = set(self.held_unless_reconnected).difference(self.reconnected) if self.reconnected is not None else ()
        return [job for job in self.reconnecting if job in doubted]


class MergeReport(RestoreReport):
    """Ids are the destination's, except those in ``lost``."""

    clusters: dict[int, int] = Field(default_factory=dict)  # from the old number to the new
    finished_clusters: dict[int, int] = Field(default_factory=dict)  # the same, for the records that come along
    widened: list[str] = Field(default_factory=list)
    records_added: list[str] = Field(default_factory=list)  # of users and projects
    event_logs: list[str] = Field(default_factory=list)  # that are rewritten
    stale_event_logs: list[str] = Field(default_factory=list)  # that keep old ids
    map_file: str | None = None
    source_fenced: bool = False
