"""One thing that happened to one job."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

from jobqueue.classad import secrets, values
from jobqueue.classad.jsonform import json_value
from jobqueue.classad.types import Name, Value
from jobqueue.job import Job
from jobqueue.log import keys
from jobqueue.log.keys import JobId
from jobqueue.log.position import Position
from jobqueue.model import codes, kinds
from jobqueue.model.ad import Ad
from jobqueue.spool import provenance
from jobqueue.text import to_text
from jobqueue_replay.sources.clock import Time
from jobqueue_replay.times import format_duration, iso

# What the schedd, shadow, starter and store keep up to date by themselves. Users' own names start alike, as LastError.
ROUTINE_NAMES = re.compile(
    r"""last(job(status|leaserenewal|failed)|(hold|release|vacate)reason((sub)?code)?|(match|suspension|vacate)time
        |rejmatch\w+|publicclaimids?|remote(hosts?|pool|wallclocktime|statusupdate)|(checkpoint|ckpt)(time|platform|server))
    |num(ckpts|holds(byreason)?|job(completions|cooldowns|matches|reconnects|starts)|restarts|systemholds|pids
        |shadow(exceptions|starts)|vacates\w*|(in|out)puttransferstarts)
    |(cumulative)?remote((sys|user)cpu|wallclocktime)|remote(hosts?|pool|slotid)|total(suspensions|jobreconnectattempts)
    |(committed|cumulative)(slot|suspension|transfer)?time|(recent)?(block(read|write)(s|k?bytes)|stats(lifetime|tick|lastupdate)\w*)
    |bytes(sent|recvd)|start(d|er)(ipaddr|principal|sendsalives)|shadowbday|machineattr\w+\d|match_\w+|submit_\w+
    |dag(man)?_\w+|autocluster(id|attrs)|activation\w*duration|exit(bysignal|code|reason|signal|status)
    |stage(in|out)(start|finish)|vacatereason((sub)?code)?|jobcurrent(start|finish|reconnect)\w*|jobmaterialize\w+
    |scratchdirfilecount|initial(jobstatus|waitduration)|origmaxhosts|publicclaimids?|\w+(_raw|eventlogged)
    |transfer(ring(in|out)put|queued|(in|out)(queued|started|finished)|(in|out)put(stats|filecounts))
    |(cpus|disk|memory|gpus\w*)(provisioned|usage)|currenthosts|imagesize|(resident|proportional)setsize(kb)?|jobruncount
    |job(last)?startdate|jobfinishedhookdone|jobpreparingtasks|enteredcurrentstatus|completiondate|wallclockcheckpoint
    |firstjobmatchdate|terminationpending|spooledoutputfiles|executedirwasencrypted|iowait|toe|jobstatus
    |jobqueue(moved\w+|claim|leaseend|leaving)""",
    re.VERBOSE,
)
KINDS = """submitted present started placed evicted suspended resumed held released edited updated completed removed
left recorded gap""".split()
NOTABLE = [kind for kind in KINDS if kind != "updated"]
OF_STATUS = [kind for kind in NOTABLE if kind not in ("placed", "edited")]

Changed = dict[Name, tuple[Value | None, Value | None]]


class Event:
    """``event`` is one of the words in docs/python.md. Only a ``gap`` has no job."""

    __slots__ = ("_after", "_before", "_names", "_time", "event", "position")

    def __init__(
        self,
        event: str,
        position: Position,
        time: Time | None,
        before: Ad | None = None,
        after: Ad | None = None,
        names: Collection[Name] | None = (),
    ) -> None:
        self.event, self.position, self._time = event, position, time
        self._before, self._after, self._names = before, after, names

    @property
    def job(self) -> JobId | None:
        ad = self._after or self._before
        return JobId(*keys.numbers(ad.key)) if ad else None

    @property
    def ad(self) -> Job | None:
        """The job just after the event, or as it left."""
        ad = self._after or self._before
        return Job(ad) if ad else None

    @property
    def time(self) -> float | None:
        return self._time.seconds if self._time else None

    @property
    def estimated(self) -> bool:
        return not (self._time and self._time.exact)

    @property
    def changes(self) -> dict[str, dict[str, Any]]:
        """``{name: {"old", "new"}}``, with values as in ``condor_q -json``. Secrets are left out."""
        return changes_as_json(changed_in(self))

    @property
    def detail(self) -> str:
        """The event in words. It can hold any text of the job's."""
        job = self._after or self._before
        if job is None:
            return "some history is missing here, so what follows is a comparison"
        return _IN_WORDS[self.event](job) if self.event in _IN_WORDS else describe(changed_in(self))

    def to_json(self) -> dict[str, Any]:
        return {
            "event": self.event,
            "job": self.job and str(self.job),
            "position": self.position.to_json(),
            "time": None if self.time is None else iso(self.time),
            "estimated": self.estimated,
            "detail": self.detail,
            "changes": self.changes,
        }

    def __repr__(self) -> str:
        return f"<Event {self.event} {self.job} at {self.position}>"


def owner_and_command(job: Ad, before: str = "") -> str:
    owner, command = job.string("Owner") or job.string("User"), job.string("Cmd")
    if not owner:
        return command or ""
    return f"{before}{owner}: {command}" if command else before + owner


def _arrival(job: Ad, plain_status: int | None) -> str:
    what = owner_and_command(job, "by ")
    if former := job.integer(provenance.FORMER_CLUSTER):
        what += f"; merged from cluster {former} of {job.string(provenance.FORMER_SCHEDD) or 'another queue'}"
    if (status := job.status) and status == plain_status:
        return what
    return f"{codes.status_name(status)}, {what}".removesuffix(", ")


def _place(job: Ad) -> str:
    if host := job.string("RemoteHost"):
        return f"on {host}"
    return "on the access point" if job.integer("JobUniverse") in kinds.LOCAL_UNIVERSES else ""


def _eviction(job: Ad) -> str:
    if (job.integer("NumJobCompletions") or 0) >= (job.integer("NumJobStarts") or 1):
        return ", ".join(filter(None, ["it ended by itself, and is to run again", _exit(job)]))
    return job.string("VacateReason") or ""


def _departure(job: Ad) -> str:
    if place := job.string(provenance.MOVED_TO):
        number = job.integer(provenance.MOVED_TO_CLUSTER)
        return f"moved to {place}" + (f", as {number}.{keys.numbers(job.key)[1]}" if number else "")
    return f"left the queue, {codes.status_name(job.status)}"


def _exit(job: Ad) -> str:
    by_signal = job.integer("ExitBySignal")
    number = job.integer("ExitSignal" if by_signal else "ExitCode")
    return "" if number is None else f"{'signal' if by_signal else 'exit code'} {number}"


def _as_recorded(job: Ad) -> str:
    seconds, host = job.integer("RemoteWallClockTime"), job.string("LastRemoteHost")
    how = _exit(job) if job.status == codes.COMPLETED else job.string("RemoveReason")
    run = f"ran {format_duration(seconds)}" if seconds else None
    parts = [codes.status_name(job.status), how, run, host and f"last on {host}", owner_and_command(job, "by ")]
    return f"in history: {', '.join(filter(None, parts))}"


_IN_WORDS: dict[str, Callable[[Ad], str]] = {
    "submitted": lambda job: _arrival(job, codes.IDLE),
    "present": lambda job: _arrival(job, None),
    "started": _place,
    "placed": _place,
    "evicted": _eviction,
    "held": lambda job: job.string("HoldReason") or "",
    "released": lambda job: job.string("ReleaseReason") or "",
    "removed": lambda job: job.string("RemoveReason") or "",
    "completed": _exit,
    "left": _departure,
    "recorded": _as_recorded,
}


def changed_in(event: Event) -> Changed:
    return changed_values(event._before, event._after, event._names)


def job_id(event: Event) -> str | None:
    """``str(event.job)``, in a fifth of the time."""
    ad = event._after or event._before
    return ad.key.decode() if ad else None


def told_time(event: Event) -> Time | None:
    return event._time


def sides(event: Event) -> tuple[Ad | None, Ad | None]:
    """The job before and after the event."""
    return event._before, event._after


def changed_values(before: Ad | None, after: Ad | None, names: Collection[Name] | None = None) -> Changed:
    """The attributes whose meaning differs, among the given names or all."""
    if names is None:
        old, new = before.attributes() if before else {}, after.attributes() if after else {}
        pairs = {
            name: (old[lower][1] if lower in old else None, new[lower][1] if lower in new else None)
            for lower, (name, _) in (old | new).items()
        }
        return {name: pair for name, pair in pairs.items() if _is_change(*pair)}
    changed: Changed = {}
    for name in names:
        was, now = before.raw(name) if before else None, after.raw(name) if after else None
        if was != now and not secrets.is_secret(name) and _is_change(was, now):
            changed[name] = was, now
    return changed


def describe(changed: Changed) -> str:
    return ", ".join(f"{name}: {_shown(old)} -> {_shown(new)}" for name, (old, new) in changed.items())


def changes_as_json(changed: Changed) -> dict[str, dict[str, Any]]:
    return {name: {"old": json_value(old), "new": json_value(new)} for name, (old, new) in changed.items()}


def _shown(value: Value | None) -> str:
    return to_text(value) if value else "(none)"


@lru_cache(maxsize=4096)
def _is_change(old: Value | None, new: Value | None) -> bool:
    """One that can be told."""
    if secrets.is_claim_id(old) or secrets.is_claim_id(new):
        return False
    if old is None or new is None or old == new:
        return old != new
    # A schedd's compaction respells values: 3.000000 as 3.0, a+b as a + b.
    return json_value(old) != json_value(new) or values.tidy(old).isdigit() != values.tidy(new).isdigit()
