"""From a salvaged log to a queue that a schedd loads whole, in which nothing runs with half an ad."""

import time
from dataclasses import dataclass, field

from jobqueue.classad import values
from jobqueue.log import keys, records
from jobqueue.model import ads, codes, lifecycle
from jobqueue.model.factories import factory_of
from jobqueue.model.job import JobAd
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.text import to_text
from jobqueue_replay.salvage.job_inventory import Census, take_census
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.schedd import startup
from jobqueue_replay.sources.source import Source
from jobqueue_tools.repairing.fallback_copies import Donor, donors, require_same_queue


@dataclass
class Mending:
    salvage: Salvage
    census: Census
    state: State
    held: dict[bytes, str] = field(default_factory=dict)
    lost: dict[bytes, tuple[str, JobAd]] = field(default_factory=dict)
    recovered: list[tuple[bytes, list[str], str]] = field(default_factory=list)  # ad, attributes, from where
    paused: list[int] = field(default_factory=list)
    next_cluster: int | None = None  # if the counter had to be raised
    needed: bool = False


def mend(source: Source, backup: Source | None = None) -> Mending:
    log = source.current
    if backup:
        require_same_queue(log, backup)
    salvage = Salvage(log).read()
    census = take_census(salvage)
    mending = Mending(salvage, census, State(salvage.ads))
    mending.needed = bool(
        salvage.flaws
        or salvage.editor_marks
        or census.faults
        or census.adopted
        or startup.above_counter(salvage) is not None
        or startup.factory_above_counter(salvage)
    )
    if mending.needed:
        suspects = _suspects(salvage, census)
        highest = _take_from_donors(mending, suspects, source, backup)
        _make_loadable(mending, suspects)
        _hold(mending, suspects)
        _raise_counter(mending, highest)
    return mending


def _suspects(salvage: Salvage, census: Census) -> dict[bytes, str]:
    """The job and cluster ads that may not be whole, and why."""
    suspects = {key: f"the job {fault}" for key, fault in census.faults.items()}
    suspects |= dict.fromkeys(census.adopted, "the record that created the ad is lost")
    for flaw in salvage.flaws:
        reason = f"the log was damaged at line {salvage.log.line_at(flaw.offset)} ({flaw.code})"
        suspects |= {key: reason for key in flaw.keys if keys.is_job(key) or keys.is_cluster(key)}
    return suspects


def _take_from_donors(mending: Mending, suspects: dict[bytes, str], source: Source, backup: Source | None) -> int:
    """Fill in what is missing. Returns the highest cluster counter seen."""
    salvage, state = mending.salvage, mending.state
    # A transaction that was dropped whole took nothing from the ads before it.
    intact = {key for flaw in salvage.flaws if flaw.dropped for key in flaw.keys} - mending.census.faults.keys()
    intact -= {key for flaw in salvage.flaws if not flaw.dropped for key in flaw.keys}
    wanted = {key for key in suspects if key in state.ads} - intact
    wanted |= {keys.cluster_of(key) for key in mending.census.faults}
    may_hide_ads = any(flaw.wide for flaw in salvage.flaws)
    highest = 0
    for donor in donors(source, backup, salvage.log, wanted) if wanted or may_hide_ads else ():
        highest = max(highest, donor.next_cluster())
        for key in sorted(wanted, key=keys.numbers):
            if (known := donor.last_known(key)) and (_fill(mending, key, known, donor) or donor.log is not salvage.log):
                wanted.discard(key)
        if may_hide_ads and donor.log is not salvage.log:
            may_hide_ads = False
            if donor.log.generation >= salvage.log.generation - 1:
                _take_vanished(mending, suspects, donor)
        if not (wanted or may_hide_ads):
            break
    return highest


def _fill(mending: Mending, key: bytes, known: bytes, donor: Donor) -> bool:
    ours = mending.state.ads.get(key)
    present = ads.attributes(ours or ads.types(known))
    # What the log itself has deleted since stays deleted, unless the job cannot be loaded without it.
    deleted = {line.strip().lower() for line in (ours or b"").split(b"\n") if line.endswith(b" ")}
    deleted -= {b"owner", b"user", b"jobuniverse", b"clusterid", b"procid"}
    settled = present.keys() | deleted
    missing = dict(pair for lower, pair in ads.attributes(known).items() if lower not in settled)
    if missing:
        mending.state.ads.setdefault(key, ads.types(known))
        mending.state.apply(records.changes(key, missing))
        mending.recovered.append((key, list(map(to_text, missing)), donor.log.name))
    return bool(missing)


def _take_vanished(mending: Mending, suspects: dict[bytes, str], donor: Donor) -> None:
    """Ads that the donor ends with, and that the damaged log neither has nor destroys."""
    vanished = donor.ads.keys() - mending.state.ads.keys() - mending.salvage.destroyed
    for key in sorted(vanished - startup.cleared_away(JobTable(donor)), key=keys.numbers):
        _fill(mending, key, donor.ads[key], donor)
        mending.census.ignored.pop(key, None)
        if keys.is_job(key) or keys.is_cluster(key):
            suspects[key] = "the ad was missing from the damaged log, and was taken from an older copy"


def _make_loadable(mending: Mending, suspects: dict[bytes, str]) -> None:
    state = mending.state
    for key in startup.unloadable(JobTable(state)):
        job, (cluster, proc) = JobAd.of(state, key), keys.numbers(key)
        owner = job.string(b"owner") or (job.string(b"user") or "").partition("@")[0]
        if not owner:
            mending.lost[key] = ("nothing says who owns it" if job.cluster else "its cluster ad is lost", job)
            del state.ads[key]
            continue
        needed = {b"ClusterId": b"%d" % cluster, b"ProcId": b"%d" % proc, b"Owner": values.encode(owner)}
        suspects.setdefault(key, "the job's ad was not whole")
        if job.integer(b"jobuniverse") not in codes.UNIVERSES:
            needed[b"JobUniverse"] = b"%d" % codes.VANILLA
            suspects[key] += "; its JobUniverse is lost, and vanilla is a guess"
        shared = {name: value for name, value in needed.items() if name != b"ProcId"}
        cluster_key = keys.cluster_of(key)
        state.ads.setdefault(cluster_key, ads.JOB_TYPES)
        lacking = {name: value for name, value in shared.items() if not state.value(cluster_key, name.lower())}
        state.apply(records.changes(cluster_key, lacking) + records.changes(key, needed))


def _hold(mending: Mending, suspects: dict[bytes, str]) -> None:
    state, members, now = mending.state, mending.salvage.members(), int(time.time())
    reasons = {key: reason for key, reason in suspects.items() if keys.is_job(key) and key in state.ads}
    for cluster in filter(keys.is_cluster, suspects):
        for key in members[cluster]:
            reasons.setdefault(key, suspects[cluster])
        factory = factory_of(cluster, state.ads.get(cluster, b""))
        if factory and factory.unfinished and not factory.paused:
            state.apply(records.changes(cluster, lifecycle.pause_factory(f"jobqueue repair: {suspects[cluster]}")))
            mending.paused.append(factory.cluster)
    # One command usually changes a whole cluster, so the lost part of a transaction may have been meant for the rest.
    # Holding those that are idle costs no work.
    for flaw in mending.salvage.flaws:
        for cluster in {keys.cluster_of(key) for key in flaw.keys if flaw.in_transaction and keys.is_job(key)}:
            for key in members.pop(cluster, ()):
                if key not in reasons and JobAd.of(state, key).status == codes.IDLE:
                    reasons[key] = "a damaged transaction changed other jobs of its cluster"
    for key in sorted(reasons, key=keys.numbers):
        job, reason = JobAd.of(state, key), reasons[key]
        if job.status == codes.HELD:
            reason += f"; it was on hold already: {job.string(b'holdreason')}"
        elif job.status not in (None, codes.IDLE):
            reason += f"; it was {codes.status_name(job.status)}"
        mending.held[key] = reason
        text = f"jobqueue repair: {reason}. Check the job's attributes before you release it"
        state.apply(records.changes(key, lifecycle.hold(job, now, text)))


def _raise_counter(mending: Mending, highest: int) -> None:
    state, salvage = mending.state, mending.salvage
    left = (keys.numbers(key)[0] + 1 for key in salvage.destroyed | mending.lost.keys())
    needed = min(max(highest, state.next_cluster(), max(left, default=0)), 2**31 - 1)
    if needed != startup.stored_counter(state):
        state.ads.setdefault(keys.HEADER, ads.JOB_TYPES)
        state.apply(records.changes(keys.HEADER, {b"NextClusterNum": b"%d" % needed}))
        mending.next_cluster = needed
