"""When a transaction was committed: by its stamp, by when a backup saw it, or estimated from what it sets."""

from bisect import bisect_left
from datetime import datetime, tzinfo
from typing import NamedTuple

from jobqueue.arguments import argument
from jobqueue.log import records
from jobqueue.log.records import Records
from jobqueue.log.scanner import COMMIT_LINE_START, Commit
from jobqueue.memo import Memo
from jobqueue_replay.times import format_duration

ESTIMATE_NOTE = (
    "this log has no time stamps, so times are estimates from its time attributes. "
    "Set SCHEDD_JOB_QUEUE_TIMESTAMPS = true for exact ones"
)
_STAMP = records.pattern(rb"<commit> # ?(.{19})(\.\d{1,6})?")
_WELL_FORMED = records.pattern(rb"<stamp>")
_TIME_ATTRIBUTE = records.pattern(
    rb"<set> [^ ]+ (?:EnteredCurrentStatus|QDate|CompletionDate|JobFinishedHookDone|LastJobLeaseRenewal"
    rb"|LastRejMatchTime|LastMatchTime|LastVacateTime|ShadowBday|JobCurrentStartDate|JobCurrentStartExecutingDate"
    rb"|JobMaterializeDate|StageInFinish|StageOutFinish|DAG_AdUpdateTime) ([1-9][0-9]{8,9})\n"
)
_STATUS_TIME = records.pattern(rb"\n<set> [1-9][^ ]+ EnteredCurrentStatus ([1-9][0-9]{8,9})\n")
_STAMPED = COMMIT_LINE_START + b"#"
_ZONE_SLACK = 1500


class Time(NamedTuple):
    seconds: float
    exact: bool


class Clock:
    def __init__(self, zone: tzinfo | None, observed_times: list[tuple[int, int, float]] | None = None) -> None:
        self._zone, self._observed_times = zone, observed_times or []
        self.latest: Time | None = None
        self.saw_exact = False
        self.zone_warning: str | None = None
        self._zone_checked = False
        self._seconds = Memo(self._readings, most=64)

    def time_of(self, commit: Commit) -> Time | None:
        """The commit's own time, if it tells one. Ask in the order of the log."""
        stamped = -1 if commit.may_be_wanted else commit.records.rfind(_STAMPED)
        if stamped >= 0 and (end := commit.records.index(b"\n", stamped + 1) + 1) < len(commit.records):
            # Several commits, of which the last have no stamps.
            self.time_of(commit._replace(records=Records(commit.records[:end])))
            commit = commit._replace(records=Records(commit.records[end:]))
        exact = self._stamp(commit) or self._observed_time(commit)
        if exact is not None:
            self.latest, self.saw_exact = tuple.__new__(Time, (exact, True)), True  # a third of the usual cost
        elif found := _TIME_ATTRIBUTE.findall(commit.records):
            self.latest = Time(max(max(map(int, found)), self.latest.seconds if self.latest else 0), False)
        else:
            return None
        return self.latest

    def estimate(self) -> Time | None:
        """Estimate the time of a commit that tells none."""
        return self.latest._replace(exact=False) if self.latest else None

    def _stamp(self, commit: Commit) -> float | None:
        found = commit.enclosed and _STAMP.match(commit.records, commit.records.rfind(COMMIT_LINE_START) + 1)
        if not found or (both := self._seconds[found[1]]) is None:
            return None
        fraction = float(found[2] or 0)
        seconds, repeated = both[0] + fraction, both[1] + fraction
        if repeated > seconds:  # the hour that the end of summer time repeats
            hints = [*map(int, _TIME_ATTRIBUTE.findall(commit.records)), self.latest.seconds if self.latest else 0]
            seconds = repeated if max(hints) > seconds + 5 else seconds
        if not self._zone_checked and commit.may_be_wanted and (entered := _STATUS_TIME.search(commit.records)):
            self._zone_checked = True
            if (apart := abs(int(entered[1]) - seconds)) > _ZONE_SLACK:
                self.zone_warning = (
                    f"the log's stamps are {format_duration(apart + 30)} away from its time attributes, "
                    f"so they were probably written in another time zone. Name it with {argument('log_timezone')}"
                )
        return seconds

    def _readings(self, stamp: bytes) -> tuple[float, float] | None:
        """They differ in an hour that is repeated."""
        if not _WELL_FORMED.fullmatch(stamp):
            return None
        try:
            local = datetime.fromisoformat(stamp.decode()).replace(tzinfo=self._zone)
            return local.timestamp(), local.replace(fold=1).timestamp()
        except (ValueError, OverflowError):
            return None

    def _observed_time(self, commit: Commit) -> float | None:
        index = bisect_left(self._observed_times, commit.end, key=lambda observed: observed[1])
        if index < len(self._observed_times) and self._observed_times[index][0] < commit.end:
            return self._observed_times[index][2]
        return None
