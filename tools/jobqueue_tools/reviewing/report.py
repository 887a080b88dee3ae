"""What ``review`` reports. docs/scripting.md lists the fields."""

from pydantic import BaseModel

from jobqueue_tools.undeleting.report import Outcome


class Case(BaseModel):
    job: str  # or a factory's cluster
    owner: str | None
    why: str
    evidence: str
    advice: str
    removed: bool = False  # by the site's policy, while it waited


class ReviewReport(BaseModel):
    dry_run: bool
    jobs: list[Case] = []  # those that are selected, and still wait
    lost: list[str] = []
    lost_owners: dict[str, str] = {}  # where they are known
    reconnecting: list[str] = []  # running jobs that will wait for review only if they cannot reconnect
    released: list[str] = []
    held_as_before: list[str] = []  # they were on hold for another cause, which stands
    finished: list[str] = []
    new_ids: dict[str, str] = {}  # of removed jobs that a live schedd has been given again
    not_settled: list[Outcome] = []
    letters: list[str] = []
    waiting: int = 0  # in the whole queue
    warnings: list[str] = []
