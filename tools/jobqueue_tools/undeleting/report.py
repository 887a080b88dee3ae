"""What ``undelete`` reports."""

from collections.abc import Iterable

from pydantic import BaseModel

from jobqueue.log import keys
from jobqueue.log.keys import Key


class Outcome(BaseModel):
    job: str  # or a factory's cluster
    reason: str


class UndeleteReport(BaseModel):
    dry_run: bool
    jobs: list[str] = []
    factories: list[int] = []
    released: list[str] = []
    new_ids: dict[str, str] = {}  # beside a live schedd, by the old ones
    completed: list[str] = []  # passed over
    passed_over: list[Outcome] = []  # they need not, or must not, come back
    not_back: list[Outcome] = []
    kept_on_hold: list[Outcome] = []  # they are not safe to release
    files_restored: list[str] = []
    files_missing: list[str] = []
    warnings: list[str] = []

    @property
    def needs_review(self) -> bool:
        return bool(self.not_back or self.kept_on_hold)


def outcomes(ads: Iterable[Key], reason: str) -> list[Outcome]:
    names = (
        str(keys.cluster_number(key)) if keys.is_cluster(key) else key.decode() for key in sorted(ads, key=keys.numbers)
    )
    return [Outcome(job=name, reason=reason) for name in names]
