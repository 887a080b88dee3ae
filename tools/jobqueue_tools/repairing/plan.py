"""From a salvaged log to a queue that a schedd loads whole, in which nothing runs with half an ad."""

import time
from dataclasses import dataclass, field

from jobqueue.classad import values
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.model import cluster_counter, codes, kinds, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.cluster_counter import Numbering
from jobqueue.model.factories import factory_of
from jobqueue.model.review import Why
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue_replay.salvage.job_inventory import JobInventory, take_inventory
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.schedd import startup
from jobqueue_replay.sources.source import Source
from jobqueue_tools.repairing.fallback_copies import NEVER_DELETED, FallbackCopy, fallback_copies, require_same_queue


@dataclass
class RepairPlan:
    salvage: Salvage
    inventory: JobInventory
    state: State
    held: dict[Key, str] = field(default_factory=dict)
    lost: dict[Key, tuple[str, Ad]] = field(default_factory=dict)
    recovered: list[tuple[Key, list[str], str]] = field(default_factory=list)  # ad, attributes, from where
    paused: list[int] = field(default_factory=list)
    next_cluster: int | None = None  # if the counter had to be raised
    needed: bool = False


def plan_repair(source: Source, backup: Source | None = None) -> RepairPlan:
    log, numbering = source.current, source.settings.numbering
    if backup:
        require_same_queue(log, backup)
    salvage = Salvage(log).read()
    inventory = take_inventory(salvage, numbering)
    plan = RepairPlan(salvage, inventory, salvage.state)
    plan.needed = bool(
        salvage.damage
        or salvage.editor_marks
        or inventory.faults
        or inventory.adopted
        or startup.above_counter(salvage.state, numbering) is not None
        or startup.factory_above_counter(salvage.state, numbering)
    )
    if plan.needed:
        suspects = _suspects(salvage, inventory)
        highest = _take_from_copies(plan, suspects, source, backup)
        _make_loadable(plan, suspects)
        _hold(plan, suspects)
        _raise_counter(plan, highest, numbering)
    return plan


def _suspects(salvage: Salvage, inventory: JobInventory) -> dict[Key, str]:
    """The job and cluster ads that may not be whole, and why."""
    suspects = {key: f"the job {fault}" for key, fault in inventory.faults.items()}
    suspects |= dict.fromkeys(inventory.adopted, "the record that created the ad is lost")
    for damage in salvage.damage:
        reason = f"the log was damaged at line {salvage.log.line_at(damage.offset)} ({damage.code})"
        suspects |= {key: reason for key in damage.keys if keys.is_job(key) or keys.is_cluster(key)}
    return suspects


def _take_from_copies(plan: RepairPlan, suspects: dict[Key, str], source: Source, backup: Source | None) -> int:
    """Fill in what is missing. Returns the highest cluster counter seen."""
    salvage, state = plan.salvage, plan.state
    # A transaction that was dropped whole took nothing from the ads before it.
    intact = {key for damage in salvage.damage if damage.dropped for key in damage.keys} - plan.inventory.faults.keys()
    intact -= {key for damage in salvage.damage if not damage.dropped for key in damage.keys}
    wanted = {key for key in suspects if key in state} - intact
    wanted |= {keys.cluster_of(key) for key in plan.inventory.faults}
    may_hide_ads = any(damage.may_hide_records for damage in salvage.damage)
    highest = 0
    # The log's own past has more than its end only where it has deleted something that a job needs.
    deleted = {name for ad in filter(None, map(state.ad, wanted)) for name in ad.deleted_names()}
    has_past = plan.inventory.faults or plan.inventory.ignored or wanted & salvage.destroyed or deleted & NEVER_DELETED
    copies = fallback_copies(source, backup, salvage.log, wanted, with_own_past=bool(has_past))
    for copy in copies if wanted or may_hide_ads else ():
        highest = max(highest, cluster_counter.next_unused(copy.state, source.settings.numbering))
        for key in sorted(wanted, key=keys.numbers):
            if (known := copy.last_known(key)) and (_fill(plan, known, copy) or copy.log is not salvage.log):
                wanted.discard(key)
        if may_hide_ads and copy.log is not salvage.log:
            may_hide_ads = False
            if copy.log.generation >= salvage.log.generation - 1:
                _take_vanished(plan, suspects, copy)
        if not (wanted or may_hide_ads):
            break
    return highest


def _fill(plan: RepairPlan, known: Ad, copy: FallbackCopy) -> bool:
    """Give an ad the attributes that it lacks and an older form of it has."""
    ours = plan.state.ad(known.key) or _empty_like(known)
    # What the log itself has deleted since stays deleted, unless the job cannot be loaded without it.
    if missing := ours.lacking_of(known, even_if_deleted=NEVER_DELETED):
        plan.state.apply(records.joined([known.creation(), records.changes(known.key, missing)]))
        plan.recovered.append((known.key, list(missing), copy.log.name))
    return bool(missing)


def _empty_like(ad: Ad) -> Ad:
    (scratch := State()).apply(ad.creation())
    return scratch.job(ad.key)


def _take_vanished(plan: RepairPlan, suspects: dict[Key, str], copy: FallbackCopy) -> None:
    """Ads that the copy ends with, and that the damaged log neither has nor destroys."""
    vanished = copy.state.all_keys() - plan.state.all_keys() - plan.salvage.destroyed
    for key in sorted(vanished - startup.cleared_away(JobTable(copy.state)), key=keys.numbers):
        _fill(plan, copy.state.job(key).over(None), copy)
        plan.inventory.ignored.pop(key, None)
        if keys.is_job(key) or keys.is_cluster(key):
            suspects[key] = "the ad was missing from the damaged log, and was taken from an older copy"


def _make_loadable(plan: RepairPlan, suspects: dict[Key, str]) -> None:
    state = plan.state
    for key in startup.unloadable(JobTable(state)):
        job, (cluster, proc) = state.job(key), keys.numbers(key)
        owner = job.string("Owner") or (job.string("User") or "").partition("@")[0]
        if not owner:
            plan.lost[key] = ("nothing says who owns it" if job.has_cluster_ad else "its cluster ad is lost", job)
            state.apply(records.destroy(key))
            continue
        needed = {"ClusterId": values.encode(cluster), "ProcId": values.encode(proc), "Owner": values.encode(owner)}
        suspects.setdefault(key, "the job's ad was not whole")
        if job.integer("JobUniverse") not in codes.UNIVERSES:
            needed["JobUniverse"] = values.encode(codes.VANILLA)
            suspects[key] += "; its JobUniverse is lost, and vanilla is a guess"
        shared = {name: value for name, value in needed.items() if name != "ProcId"}
        cluster_key = keys.cluster_of(key)
        lacking = {name: value for name, value in shared.items() if not state.value(cluster_key, name)}
        state.apply(
            records.joined(
                [records.create(cluster_key), records.changes(cluster_key, lacking), records.changes(key, needed)]
            )
        )


def _hold(plan: RepairPlan, suspects: dict[Key, str]) -> None:
    state, members, now = plan.state, plan.salvage.members(), int(time.time())
    reasons = {key: reason for key, reason in suspects.items() if keys.is_job(key) and key in state}
    for cluster in filter(keys.is_cluster, suspects):
        for key in members[cluster]:
            reasons.setdefault(key, suspects[cluster])
        factory = factory_of(state.ad(cluster))
        if factory and factory.is_making_jobs:
            state.apply(records.changes(cluster, lifecycle.pause_factory(f"jobqueue repair: {suspects[cluster]}")))
            plan.paused.append(factory.cluster)
    # One command usually changes a whole cluster, so the lost part of a transaction may have been meant for the rest.
    # Holding those that are idle costs no work.
    for damage in plan.salvage.damage:
        for cluster in {keys.cluster_of(key) for key in damage.keys if damage.in_transaction and keys.is_job(key)}:
            for key in members.pop(cluster, ()):
                if key not in reasons and state.job(key).status == codes.IDLE:
                    reasons[key] = "a damaged transaction changed other jobs of its cluster"
    for key in kinds.with_all_nodes(JobTable(state), set(reasons)):
        reasons.setdefault(key, "another node of this parallel job is held")
    for key in sorted(reasons, key=keys.numbers):
        job, reason = state.job(key), reasons[key]
        if job.status not in (None, codes.IDLE, codes.HELD):
            reason += f"; it was {codes.status_name(job.status)}"
        plan.held[key] = reason
        if job.status == codes.HELD:
            plan.held[key] += f"; it was on hold already: {job.string('HoldReason')}"
        text = f"jobqueue repair: {reason}. Check the job's attributes before you release it"
        state.apply(records.changes(key, lifecycle.hold_for_review(job, now, Why.DAMAGED, text)))


def _raise_counter(plan: RepairPlan, highest: int, numbering: Numbering) -> None:
    state, salvage = plan.state, plan.salvage
    if numbering.last and cluster_counter.stored(state):
        return  # numbers wrap, so a higher one is no later one
    left = (keys.cluster_number(key) + numbering.step for key in salvage.destroyed | plan.lost.keys())
    needed = min(
        max(highest, cluster_counter.next_unused(state, numbering), max(left, default=0)), cluster_counter.HIGHEST
    )
    if needed != cluster_counter.stored(state):
        state.apply(cluster_counter.raising_to(needed, state))
        plan.next_cluster = needed
