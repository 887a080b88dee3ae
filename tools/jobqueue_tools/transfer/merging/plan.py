"""What a merge will do at its destination. Nothing here writes a file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from jobqueue.classad import values
from jobqueue.errors import RefusedError
from jobqueue.log import identity, keys, records
from jobqueue.log.file import LogFile
from jobqueue.model import cluster_counter
from jobqueue.model.review import Why
from jobqueue.model.state import State
from jobqueue.model.table import JobTable, RememberingState
from jobqueue.spool import layout
from jobqueue.spool.alternate import alternate_spools
from jobqueue.spool.history_file import next_rotated
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Settings
from jobqueue.store.recovery import load_for_writing
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Entry, Missing
from jobqueue_tools import naming
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.needs import ABOUT_NEEDS
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.placement.relocator import Changes, Relocator
from jobqueue_tools.placement.routing import Routes
from jobqueue_tools.safety.evidence import Standing, absent_files
from jobqueue_tools.safety.holds import hold_also
from jobqueue_tools.safety.id_gap import after_gap
from jobqueue_tools.safety.outcomes import Hold
from jobqueue_tools.transfer.capacity import check_capacity
from jobqueue_tools.transfer.journal import EventLog
from jobqueue_tools.transfer.merging import finished, fitting, renumbering
from jobqueue_tools.transfer.merging.event_logs import clusters_in_node_logs
from jobqueue_tools.transfer.merging.units import LINKS, links
from jobqueue_tools.transfer.plan import Order, Placement, Plan, Precondition
from jobqueue_tools.transfer.planning import check_accounts, check_room, plan_jobs, unseen_seconds

_ASKED_OF_INCOMING = (*LINKS, *ABOUT_NEEDS, "Out", "Err", "Managed", "CurrentHosts")
_SAME_KEY = Hold(Why.SAME_KEY, "the destination has had a job with the same key, so its work may be done twice")


@dataclass(frozen=True, kw_only=True)
class MergePlan(Plan):
    """``queue`` has only the incoming clusters, and it and ``outcomes`` have their new numbers."""

    here: State  # the destination's own queue, with the new counter and the records that it gains
    numbers: Mapping[int, int]  # from the old to the new, also of clusters that the incoming ones only name
    clusters: Sequence[int]  # that come, by their old numbers
    records_added: Sequence[str]  # of users and projects
    event_logs: Sequence[EventLog]  # that get the new numbers
    stale_event_logs: Sequence[str]  # that keep the old ones

    def without(self, files: Iterable[Missing]) -> Self:
        """The files have their old paths."""
        coming = _of_clusters(files, set(self.clusters))
        return super().without(renumbering.renumbered_missing(one, self.numbers) for one in coming)


def plan_merge(
    image: SpoolImage, standing: Standing, place: Destination, log: LogFile | None, order: Order
) -> MergePlan:
    """``log`` is the destination's, unless that is new."""
    # First as for a restore, under the old numbers, by which event logs and slots know the jobs.
    incoming = RememberingState(image.state, _ASKED_OF_INCOMING)
    plan = plan_jobs(image, standing, incoming, _relocate(image, incoming, place, order), place, order)
    plan = _with_history(_routed(_renumbered(_fitted(plan, place.spool, log, order)), image, place), place)
    checks = [
        *plan.checks,
        check_room(plan.placement, place, plan.queue.log_size_estimate() + plan.here.log_size_estimate()),
        *check_capacity(plan, place.spool.settings, plan.here),
    ]
    return replace(plan, checks=checks + ([check_accounts(plan, order)] if order.retire_source else []))


def _relocate(image: SpoolImage, incoming: State, place: Destination, order: Order) -> Placement:
    origin, changes, clusters = image.manifest.origin, Changes(), keys.cluster_numbers(incoming.cluster_keys())
    missing = [*_of_clusters(image.missing, clusters), *absent_files(image, incoming, counts_this_host=False)]
    carried = {entry.path for entry in image.manifest.entries} | {one.path for one in missing}
    alternates = alternate_spools(incoming, Settings(origin.settings))
    relocator = Relocator(
        order.arrival.relocation, incoming, origin.path, carried, str(place.path), changes, (alternates, {})
    )
    relocator.rewrite_log()
    return Placement(
        relocator.new_spool,
        rewrite=relocator.rewrite_file,
        missing=missing,
        changes=changes.listed(),
        warnings=place.spool.notices,
    )


def _of_clusters(files: Iterable[Missing], clusters: set[int]) -> Iterator[Missing]:
    """The files of some clusters, and the folders above any sandboxes."""
    for one in files:
        owner = layout.owner_of(one.path)
        if keys.cluster_number(owner) in clusters if owner else one.path[:1].isdigit():
            yield one


def _fitted(plan: Plan, spool: Spool, log: LogFile | None, order: Order) -> MergePlan:
    """Refuse jobs that the destination has or had, and find the others numbers that are free there."""
    queue, domain = plan.queue, spool.settings.text("UID_DOMAIN")
    here = load_for_writing(log)[0] if log else _new_queue(queue, spool.settings)
    incoming, present = JobTable(queue), JobTable(here)
    is_same_queue = log is not None and log.is_of_queue(plan.manifest.position)
    fitting.require_not_here(incoming, present, is_same_queue=is_same_queue)
    if is_same_queue and not order.rerun_finished:
        fitting.require_not_completed_here(incoming, spool)
    if not order.rerun_finished and (doubled := fitting.with_keys_in_use(incoming, here, spool)):
        plan = replace(plan, outcomes=hold_also(queue, plan.outcomes, doubled, _SAME_KEY))

    clusters = keys.cluster_numbers(queue.all_keys()) - {0}
    # A node whose manager has left must not become the node of another.
    named = {other for _, other in links(incoming) if 0 < other < cluster_counter.stored(queue)}
    files = spool.sandboxes() | spool.cluster_files() if spool.directory.is_dir() else {}
    their_counter = max(plan.next_cluster, cluster_counter.stored(queue))
    if not spool.settings.numbering.last and ((seconds := unseen_seconds(plan)) or order.id_gap):
        # Users' event logs and output files may have numbers that the source gave out after the copy.
        their_counter = after_gap(their_counter, seconds or 0, spool.settings.numbering, order.id_gap)
    used_there = {their_counter - 1, *clusters_in_node_logs(queue)}
    numbers, counter = renumbering.new_numbers(
        clusters | named | set(plan.standing.finished),
        used_there,
        here,
        keys.cluster_numbers(files.values()),
        spool.settings.numbering,
    )
    here.apply(cluster_counter.raising_to(counter, here))

    warnings = [*plan.warnings, *fitting.warnings(incoming, present, numbers, domain)]
    records_added, disabled = fitting.add_records(queue, here, of_all=order.takes_all)
    warnings += (f"{name} was disabled at the source, and is enabled here" for name in disabled)
    logs = fitting.plan_event_logs(queue, here, numbers, rewrite=order.rewrite_event_logs)
    obstacle = {"code": "event-logs", "message": "\n".join(logs.obstacles[:20])} if logs.obstacles else {}
    checks = [Precondition(name="every DAG can go on", ok=not obstacle, **obstacle)]
    return MergePlan(
        **vars(replace(plan, next_cluster=counter, warnings=warnings, checks=checks)),
        here=here,
        numbers=numbers,
        clusters=sorted(clusters),
        records_added=records_added,
        event_logs=logs.rewritten,
        stale_event_logs=logs.stale,
    )


def _new_queue(incoming: State, settings: Settings) -> State:
    state = State()
    state.apply(cluster_counter.raising_to(settings.numbering.first, state))
    state.apply(identity.of_new_queue())
    if domain := settings.text("UID_DOMAIN") or values.as_str(incoming.value(keys.HEADER, "UidDomain")):
        state.apply(records.setting(keys.HEADER, "UidDomain", values.encode(domain)))
    return state


def _renumbered(plan: MergePlan) -> MergePlan:
    origin, numbers, relocated = plan.manifest.origin, plan.numbers, plan.placement.rewrite
    schedd = origin.settings.get("SCHEDD_NAME") or f"{origin.host}:{origin.path}"
    incoming = plan.queue.only(key for key in plan.queue.all_keys() if keys.cluster_number(key))

    def rewrite(entry: Entry, content: Iterator[bytes], changes: Changes) -> Iterable[bytes]:
        if entry.path == finished.PATH:
            return finished.renumbered(content, numbers)
        return renumbering.renumbered_content(entry, relocated(entry, content, changes), numbers)

    return replace(
        plan,
        queue=renumbering.renumbered_state(incoming, numbers, schedd),
        outcomes=renumbering.renumbered_outcomes(plan.outcomes, numbers),
        placement=replace(plan.placement, rewrite=rewrite),
        warnings=[naming.renumbered(warning, numbers) for warning in plan.warnings],
    )


def _routed(plan: MergePlan, image: SpoolImage, place: Destination) -> MergePlan:
    """This comes last, since ALTERNATE_JOB_SPOOL may go by a cluster's number."""
    queue, spool, changes = plan.queue, plan.placement.spool, Changes(plan.placement.changes)
    listed = (entry for entry in plan.manifest.entries if layout.owner_of(entry.path))
    entries = {entry.path: renumbering.renumbered_entry(entry, plan.numbers) for entry in listed}
    manifest = plan.manifest.model_copy(update={"entries": list(entries.values())})
    routes = Routes(replace(image, manifest=manifest, state=queue), place, {}, is_move=True)
    if alternates := routes.new_alternates:
        Relocator(Relocation(), queue, spool, set(spooled_paths(queue)), spool, changes, ({}, alternates)).rewrite_log()

    def at_its_place(log: EventLog) -> EventLog:
        job = layout.owner_of(log.path.removeprefix(spool + "/"))
        return (
            log.model_copy(update={"path": alternates[job] + log.path.removeprefix(spool)})
            if job in alternates
            else log
        )

    targets = {old: routes.targets[entry.path] for old, entry in entries.items() if entry.path in routes.targets}
    placement = replace(plan.placement, targets=targets, outside=sorted(routes.elsewhere), changes=changes.listed())
    routed = replace(plan, placement=placement, event_logs=list(map(at_its_place, plan.event_logs)))
    return Plan.without(routed, routes.in_the_way)  # those have their new paths already


def _with_history(plan: MergePlan, place: Destination) -> MergePlan:
    if not (entry := next((entry for entry in plan.manifest.entries if entry.path == finished.PATH), None)):
        return plan
    if not (history := place.spool.history):
        raise RefusedError("finished jobs' keys and results are kept in a history file, and the destination has none")
    root = place.path if history.parent.resolve() == place.path.resolve() else history.parent
    targets = {
        **plan.placement.targets,
        entry.path: (root, entry.model_copy(update={"path": next_rotated(history).name})),
    }
    return replace(plan, placement=replace(plan.placement, targets=targets))
