"""A destination without jobs, which gets a whole queue. Its log is published last."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace

from jobqueue import disk, repository_links
from jobqueue.arguments import argument
from jobqueue.classad import values
from jobqueue.disk import write_errors
from jobqueue.errors import RefusedError
from jobqueue.log import identity, keys
from jobqueue.model.state import State
from jobqueue.spool import fence, layout
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.generations import publish_generation
from jobqueue.spool.layout import LOG_NAME, VERSION_NAME, VERSION_TEXT, Spool, StrPath
from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.repository.storage import directory_of
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.files import Moves, digest_of, holds, move_in
from jobqueue_tools.placement.relocator import Changes, Relocator
from jobqueue_tools.placement.routing import Routes
from jobqueue_tools.safety.evidence import Purpose, Standing, absent_files
from jobqueue_tools.safety.lost_jobs import note_lost
from jobqueue_tools.transfer.capacity import check_capacity
from jobqueue_tools.transfer.ends.base import LocalEnd
from jobqueue_tools.transfer.plan import Order, Placement, Plan, Precondition, run_check
from jobqueue_tools.transfer.planning import check_accounts, check_room, plan_jobs, with_counter
from jobqueue_tools.transfer.report import RestoreReport
from jobqueue_tools.transfer.staged_files import Staged, after_reading


class NewSpool(LocalEnd[Plan, RestoreReport]):
    report_kind = RestoreReport

    def __init__(self, where: StrPath, order: Order) -> None:
        super().__init__(Destination(where, order.arrival.new_log, assume_stopped=order.arrival.assume_stopped), order)
        self._is_move, self._moves = order.purpose is Purpose.MOVE, Moves()

    def plan(self, image: SpoolImage, standing: Standing) -> Plan:
        # With another master's lock in it, the master here would not start the schedd. Older copies can hold one.
        entries = [entry for entry in image.manifest.entries if not layout.is_ha_lock(entry.path)]
        image = replace(image, manifest=image.manifest.model_copy(update={"entries": entries}))
        queue = State(image.state)
        return self._checked(plan_jobs(image, standing, queue, self._relocate(image, queue), self.place, self.order))

    def _relocate(self, image: SpoolImage, queue: State) -> Placement:
        place, relocation, is_trial = self.place, self.order.arrival.relocation, self.order.purpose is Purpose.TRIAL
        routes, changes = Routes(image, place, relocation.map_paths, is_move=self._is_move), Changes()
        carried = {entry.path for entry in image.manifest.entries}
        alternates = (routes.old_alternates, routes.new_alternates)
        relocator = Relocator(
            relocation, queue, image.manifest.origin.path, carried, str(place.path), changes, alternates
        )
        relocator.rewrite_log()
        return Placement(
            relocator.new_spool,
            routes.targets,
            relocator.rewrite_file,
            routes.settings,
            outside=sorted(routes.elsewhere),
            missing=[*image.missing, *routes.in_the_way, *absent_files(image, queue, counts_this_host=not is_trial)],
            changes=changes.listed(),
            warnings=[*filter(None, [place.spool.location_warning]), *(() if is_trial else routes.warnings())],
        )

    def _checked(self, plan: Plan) -> Plan:
        place, origin, present = self.place, plan.manifest.origin, None
        vacant = run_check("the destination holds no jobs", place.require_no_jobs)
        if vacant.ok or vacant.code == "destination-not-empty":
            present = place.queue()
        is_in_place = not self._is_move and str(place.path) == origin.path
        if vacant.ok and not is_in_place:
            vacant = run_check(vacant.name, place.require_no_sandboxes)
        plan = with_counter(plan, place, present.state if present else None, self.order.id_gap)
        if (
            self._is_move
            and present
            and not (plan.outcomes.has_window and place.spool.fence)  # a fenced copy has none of the holds for that
            and values.as_str(present.state.value(keys.HEADER, identity.COPY)) == plan.standing.mark
        ):
            return replace(plan, already_there=True)
        plan.queue.apply(identity.of_new_copy(plan.standing.mark))
        plan.queue.apply(identity.of_copy_from(plan.manifest.position.generation, plan.manifest.position.offset))

        room, warnings = check_room(plan.placement, place, plan.queue.log_size_estimate()), list(plan.warnings)
        checks = [run_check("no schedd uses the destination", place.require_stopped), vacant, room]
        if not (unfenced := run_check("the destination is not fenced", place.require_no_fence)).ok:
            checks.append(unfenced)
        if origin.log_path and not place.is_log_placed:
            fact, flag = f"this queue's log was kept outside its spool, at {origin.log_path}", argument("new_log")
            if is_in_place:
                message = f"{fact}. Say where JOB_QUEUE_LOG points now with {flag}, or a schedd would not find it"
                checks.append(
                    Precondition(name="the log has its place", ok=False, code="log-elsewhere", message=message)
                )
            else:
                warnings.append(f"{fact}, and goes inside the new one. If JOB_QUEUE_LOG is set, give {flag}")
        checks += check_capacity(plan, place.spool.settings)
        if self._is_move:
            checks.append(check_accounts(plan, self.order))
        return replace(plan, checks=checks, warnings=warnings)

    def looked_through(self, plan: Plan, files: FileSet) -> Plan:
        changes = Changes(plan.placement.changes)
        for entry, content in files.contents:
            meant = digest_of(plan.placement.rewrite(entry, content, changes))
            root, placed = plan.placement.targets.get(entry.path, (None, entry))
            # A copy of a source that was kept has its fence in that file.
            if (
                plan.already_there
                and root
                and entry.path != VERSION_NAME
                and not holds(root / placed.path, meant, entry.holes)
            ):
                message = f"{root} holds this queue, but its {placed.path} is missing or differs"
                raise RefusedError(f"{message}. Choose a new or empty directory", code="destination-not-empty")
        return after_reading(plan, files, changes)

    def confirm(self, plan: Plan) -> None:
        """An earlier move may have kept its source, and so fenced this copy."""
        if not plan.standing.lives_at and (standing := self.place.spool.fence) and standing.kind is Kind.COPY:
            with write_errors(self.place.path):
                fence.lift(self.place.spool.version_file)

    def prepare(self, plan: Plan, held: ExitStack) -> None:
        self.place.prepare()

    def stage_log(self, plan: Plan, staged: Staged) -> None:
        spool, accounts = staged.trees[self.place.path], staged.accounts
        # Only while that file is missing does a schedd move the sandboxes of a flat spool to their places.
        is_flat = any(layout.flat_owner_of(entry.path) for entry in plan.manifest.entries)
        if not os.path.lexists(spool / VERSION_NAME) and not is_flat:
            disk.write_file(spool / VERSION_NAME, [VERSION_TEXT], accounts.of_condor(0o644))
        if place := plan.standing.lives_at:
            fence.put_up(
                spool / VERSION_NAME, Fence(Kind.COPY, f"it is a copy of the queue that lives at {place}", place)
            )
            disk.set_access(spool / VERSION_NAME, accounts.of_condor(0o644))
        for link in plan.standing.repositories:
            # A folder of another host is none here.
            if (folder := directory_of(link.location)) is None or folder.is_dir():
                repository_links.note(spool, link, accounts.of_condor(0o644))
        note_lost(spool, plan.outcomes.lost, accounts.of_condor(0o600))
        disk.set_access(spool, accounts.of_spool)  # before the log, with which the folder is synced
        # A generation of its own, so that backups, indexes and cursors of this queue can go on.
        birth = plan.manifest.position.birth or int(time.time())
        publish_generation(
            Spool(spool, spool / LOG_NAME), plan.queue, plan.generation, birth, access=accounts.of_condor(0o600)
        )

    def publish(self, plan: Plan, staged: Staged) -> RestoreReport:
        for root, tree in staged.trees.items():
            if root != self.place.path:
                move_in(tree, root, self._moves)
        aside = self.place.publish(staged.trees[self.place.path], staged.accounts.of_spool)
        return RestoreReport.of(plan, dry_run=False, set_aside=str(aside) if aside else None)

    def take_back(self, error: BaseException) -> None:
        if not self.place.has_new_log():
            self._moves.undo()
