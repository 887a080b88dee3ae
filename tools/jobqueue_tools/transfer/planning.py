"""The part of planning that all transfers share. Nothing here writes a file."""

import os
from dataclasses import replace

from jobqueue.arguments import argument
from jobqueue.errors import RefusedError
from jobqueue.model import cluster_counter
from jobqueue.model.state import State
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.needs import lacking_credentials, needs_of
from jobqueue_tools.placement.routing import entries_by_root
from jobqueue_tools.safety import holds
from jobqueue_tools.safety.copied_jobs import CopiedJobs, take_claimed_as_running
from jobqueue_tools.safety.evidence import Pool, Since, Standing, gather
from jobqueue_tools.safety.id_gap import after_gap
from jobqueue_tools.safety.outcomes import Rules, judge
from jobqueue_tools.transfer.plan import Order, Placement, Plan, Precondition, run_check

HAS_ACCOUNTS = "every owner has an account there"  # the name of a check
_BLOCK_BYTES = 4096


def plan_jobs(
    image: SpoolImage, standing: Standing, queue: State, placement: Placement, destination: Destination, order: Order
) -> Plan:
    """Ask what becomes of each job. ``queue`` is the planner's own copy of the image's state, with the new paths."""
    if standing.since is Since.UNKNOWN:
        take_claimed_as_running(queue)
    origin, arrival, jobs = image.manifest.origin, order.arrival, CopiedJobs(queue)
    rules = Rules(
        order.purpose,
        keeps_claims=arrival.keep_claims is not False,
        is_here=placement.spool == str(destination.path),
        rerun_finished=order.rerun_finished,
        hold_unverified=order.inquiry.hold_unverified,
    )
    collector = order.inquiry.collector(destination.spool.settings.knobs, origin.settings)
    evidence = gather(
        image,
        jobs,
        destination.spool,
        order.purpose,
        standing=standing,
        settings=placement.settings,
        missing=placement.missing,
        pool=Pool(collector, is_required=bool(order.inquiry.pool) and not order.is_automatic) if collector else None,
        reconnects_here=rules.keeps_claims and rules.is_here,
    )
    brought = {f"{root}/{entry.path}" for root, entry in placement.targets.values()}
    if rules.is_here and standing.since is not Since.NOT_ASKED:
        evidence = replace(
            evidence, lacking_credentials=lacking_credentials(queue, destination.spool.settings, brought)
        )
    outcomes = judge(jobs, evidence, rules)
    del jobs  # its columns are as large as those that come next
    needs = needs_of(queue, destination.settings_with(origin), placement.spool, brought)
    warnings = [*image.warnings, *placement.warnings, *evidence.warnings, *outcomes.warnings]
    warnings += holds.apply_outcomes(queue, outcomes, allow_overlap=arrival.allow_overlap)
    warnings += needs.warnings
    if os.geteuid() != 0 and {entry.owner for entry in image.manifest.entries} - {origin.log.owner, ""}:
        warnings.append("only root can give sandboxes back to their owners; all files will be yours")
    return Plan(
        destination=destination.path,
        manifest=image.manifest,
        standing=standing,
        reached=image.reached,
        queue=queue,
        generation=evidence.last_generation + 1,
        next_cluster=outcomes.next_cluster,
        placement=placement,
        outcomes=outcomes,
        needs=needs,
        warnings=warnings,
    )


def unseen_seconds(plan: Plan) -> int | None:
    """For how long a schedd may have given out cluster numbers that nothing here knows of."""
    return plan.outcomes.age_s if plan.outcomes.has_window or plan.standing.is_old_copy else None


def with_counter(plan: Plan, destination: Destination, present: State | None, id_gap: int | None) -> Plan:
    """Raise the cluster counter above all that the queue, or the one ``present`` there, may have given out."""
    queue, window, warnings = plan.queue, unseen_seconds(plan), plan.warnings
    numbering = destination.settings_with(plan.manifest.origin).numbering
    counter = cluster_counter.next_unused(queue, numbering)
    if not numbering.last:  # where numbers wrap, a higher one is no later one
        used = max(plan.next_cluster, cluster_counter.next_unused(present, numbering) if present else 0)
        counter = min(max(counter, used + (counter - used) % numbering.step), cluster_counter.HIGHEST)
        if window or id_gap:
            counter = after_gap(counter, window or 0, numbering, id_gap)
    elif window:
        warnings = [*warnings, "cluster numbers wrap here, so any that were given out after the copy will come again"]
    if counter != cluster_counter.stored(queue):
        queue.apply(cluster_counter.raising_to(counter, queue))
    return replace(plan, next_cluster=counter, warnings=warnings)


def check_accounts(plan: Plan, order: Order) -> Precondition:
    def require_accounts() -> None:
        if (missing := plan.needs.missing_accounts) and not order.allow_missing_accounts:
            raise RefusedError(
                f"{counted(len(missing), 'owner')} without an account at the destination: "
                f"{some_of(missing)}. Create them, or give {argument('allow_missing_accounts', True)}",
                code="missing-accounts",
            )

    return run_check(HAS_ACCOUNTS, require_accounts)


def check_room(placement: Placement, destination: Destination, log_bytes: int) -> Precondition:
    def require_room() -> None:
        for root, entries in entries_by_root(placement.targets, destination.path).items():
            size = sum(entry.size + _BLOCK_BYTES for entry in entries)
            destination.require_room(root, size + (log_bytes if root == destination.path else 0))

    return run_check("the destination has room", require_room)
