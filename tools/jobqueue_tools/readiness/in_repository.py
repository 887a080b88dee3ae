"""What a repository tells of its queue's protection, to any host."""

import shutil
from collections.abc import Iterator

from jobqueue.errors import JobQueueError
from jobqueue.text import size_in_words, some_of
from jobqueue_replay.repository import hosts
from jobqueue_replay.repository.hosts import Check, HostReport, Sign
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import directory_of
from jobqueue_replay.times import format_duration
from jobqueue_tools.backups.watching.status import status_in
from jobqueue_tools.readiness.checks import host_of, judged

REPORT_SECONDS = 600  # between two examinations by an agent
_OLDEST_BACKUP_SECONDS, _MOST_LAG_SECONDS = 60, 30
_LEAST_ROOM = 256 << 20
_OF_KEYS = ("missing-key", "wrong-key", "bad-key", "not-encrypted")


def failure_to_open(error: JobQueueError) -> Check:
    if error.code in _OF_KEYS:
        return judged("key", "", error, "put the right file back, or name it with `jobqueue protect --key-file FILE`")
    return judged("repository", "", error, "mount it, or start its server. Until then no job starts")


def backup_check(repository: Repository) -> Check:
    status = status_in(repository, _OLDEST_BACKUP_SECONDS)
    good = f"it is {format_duration(status.age_s)} old, and lacks nothing"
    return judged("backup", good, "; ".join(status.problems), "`jobqueue backups status` has the details")


def room_check(repository: Repository) -> Check:
    """Each compaction starts a chain, and a failover a timeline."""
    if not (folder := directory_of(repository.location)):
        return judged("room", "its server does not tell how much there is", None, "")
    free, needed = shutil.disk_usage(folder).free, max(2 * repository.current.newest.end, _LEAST_ROOM)
    fault = free < needed and f"only {size_in_words(free)} are free, and it should have {size_in_words(needed)}"
    fix = "make room, or run `jobqueue backups prune --older-than 1d` and lower JOBQUEUE_KEEP"
    return judged("room", f"{size_in_words(free)} are free", fault, fix)


class Hosts:
    """Every age here is told by the primary's heartbeats, so no two clocks are compared."""

    def __init__(self, repository: Repository) -> None:
        self._location, last = repository.location, repository.timelines[-1]
        self.head, self.primary = last.head, str(last.owner.writer)
        self.beat = last.head.beat if last.head else 0
        self._signs = [sign for sign in hosts.published(repository.vault, Sign) if sign.spool != self.primary]
        self._reports = {report.spool: report for report in hosts.published(repository.vault, HostReport)}

    @property
    def standbys(self) -> list[str]:
        """Those that are alive, and caught up."""
        return [sign.spool for sign in self._signs if not self._fault_of(sign)]

    def report_of(self, spool: str) -> HostReport | None:
        """Unless it is from the host's other role, or too old."""
        report, role = self._reports.get(spool), "primary" if spool == self.primary else "standby"
        return report if report and report.role == role and abs(self.beat - report.beat) < 3 * REPORT_SECONDS else None

    def standby_check(self) -> Check:
        faults = [f"{host_of(sign.spool)} {fault}" for sign in self._signs if (fault := self._fault_of(sign))]
        if not self._signs:
            return judged(
                "standby",
                "",
                "there is none",
                f"start the old primary again, or run on another host: jobqueue protect {self._location} --standby",
            )
        good = "; ".join([f"{some_of(list(map(host_of, self.standbys)))} has caught up", *faults])
        return judged("standby", good, not self.standbys and "; ".join(faults), "run `jobqueue doctor` there")

    def checks_of(self, spool: str) -> Iterator[Check]:
        """These are the checks that the host has last published."""
        if report := self.report_of(spool):
            yield from report.checks
        else:
            lacking = judged("report", "", "it has not examined itself lately", "run `jobqueue doctor` there")
            yield lacking.model_copy(update={"host": host_of(spool)})

    def _fault_of(self, sign: Sign) -> str | None:
        if sign.trouble:
            return f"cannot catch up: {sign.trouble}"
        behind = abs(self.beat - sign.beat)
        return f"has been silent or behind for {format_duration(behind)}" if behind > _MOST_LAG_SECONDS else None
