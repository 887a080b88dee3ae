"""Planning a merge at its destination. Nothing here writes a file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from jobqueue.classad import values
from jobqueue.errors import RefusedError
from jobqueue.log import identity, keys, records
from jobqueue.log.file import LogFile
from jobqueue.model import cluster_counter
from jobqueue.model.state import State
from jobqueue.model.table import JobTable, RememberingState
from jobqueue.spool import layout
from jobqueue.spool.alternate import alternate_spools
from jobqueue.spool.job_files import spooled_paths
from jobqueue.spool.settings import Settings
from jobqueue.store.recovery import load_for_writing
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Entry, Missing
from jobqueue_tools import naming
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.relocation import Changes, Relocation, Relocator
from jobqueue_tools.placement.routing import Routes
from jobqueue_tools.transfer.claims import Running, plan_claims
from jobqueue_tools.transfer.holding import absent_files, hold_jobs_without_files
from jobqueue_tools.transfer.merging import fitting, renumbering
from jobqueue_tools.transfer.merging.event_logs import EventLog, clusters_in_node_logs
from jobqueue_tools.transfer.merging.journal import MergeReport
from jobqueue_tools.transfer.merging.units import LINKS, links
from jobqueue_tools.transfer.options import HAS_ACCOUNTS, RestoreOptions, run_check
from jobqueue_tools.transfer.planning import ABOUT_NEEDS, plan_needs, require_accounts, require_room
from jobqueue_tools.transfer.taking_over import plan_jobs

_ASKED_OF_INCOMING = (*LINKS, *ABOUT_NEEDS, "Out", "Err", "Managed", "CurrentHosts")


@dataclass(frozen=True)
class MergeOptions(RestoreOptions):
    rewrite_event_logs: bool = False
    takes_all: bool = False  # of the source, and so the records of users without jobs too
    is_retiring: bool = False  # the source gives the jobs up


def new_queue(uid_domain: str | None, first_cluster: int) -> State:
    state = State()
    state.apply(cluster_counter.raising_to(first_cluster, state))
    state.apply(identity.of_new_queue())
    if uid_domain:
        state.apply(records.setting(keys.HEADER, "UidDomain", values.encode(uid_domain)))
    return state


class Plan:
    """Afterwards the image has only the incoming clusters, under their new numbers, and ``here`` its new records."""

    def __init__(
        self,
        image: SpoolImage,
        destination: Destination,
        log: LogFile | None,
        options: MergeOptions,
        report: MergeReport,
    ) -> None:
        self.image, self._destination, self._options, self._report = image, destination, options, report
        self._changes, self._settings = Changes(), destination.spool.settings
        image.state = RememberingState(image.state, _ASKED_OF_INCOMING)
        self._plan_as_a_restore()
        domain = self._settings.text("UID_DOMAIN") or values.as_str(image.state.value(keys.HEADER, "UidDomain"))
        self.here = load_for_writing(log)[0] if log else new_queue(domain, self._settings.numbering.first)
        self._is_same_queue = log is not None and log.is_of_queue(image.manifest.position)
        self.event_logs: list[EventLog] = []
        self.numbers = self._fit_in()
        self._renumber()
        self.routes = self._route()
        report.checks.append(run_check("the destination has room", self._require_room))
        if options.is_retiring:
            report.checks.append(run_check(HAS_ACCOUNTS, lambda: require_accounts(report, options)))
        report.changes = list(self._changes.kinds.values())

    def newly_missing(self) -> list[Missing]:
        """Whole only once the image's contents have been read."""
        return [renumbering.renumbered_missing(one, self.numbers) for one in self.image.missing]

    def _plan_as_a_restore(self) -> None:
        """Under the old numbers, by which event logs and slots know the jobs."""
        image, options, report = self.image, self._options, self._report
        manifest, place = image.manifest, str(self._destination.path)
        lacking = [*image.missing, *absent_files(image, replace(options, is_trial=True))]
        alternates = alternate_spools(image.state, Settings(manifest.origin.settings))
        carried = {entry.path for entry in manifest.entries} | {one.path for one in lacking}
        self._relocator = relocator = Relocator(
            options.relocation, image.state, manifest.origin.path, carried, place, self._changes, (alternates, {})
        )
        relocator.rewrite_log()
        running = Running(image.state, is_here=relocator.new_spool == place)
        plan_jobs(image, self._destination.spool, options, running, report)
        hold_jobs_without_files(image, lacking, options, report)
        plan_claims(image.state, running, report)
        plan_needs(image, self._destination, relocator.new_spool, report)

    def _fit_in(self) -> dict[int, int]:
        state, report, spool = self.image.state, self._report, self._destination.spool
        incoming, present = JobTable(state), JobTable(self.here)
        fitting.require_not_here(incoming, present, is_same_queue=self._is_same_queue)
        if self._is_same_queue and not self._options.rerun_finished:
            fitting.require_not_completed_here(incoming, spool)
        clusters = keys.cluster_numbers(state.all_keys()) - {0}
        # A node whose manager has left must not become the node of another.
        named = {other for _, other in links(incoming) if 0 < other < cluster_counter.stored(state)}
        files = spool.sandboxes() | spool.cluster_files() if spool.directory.is_dir() else {}
        their_counter = max(self.image.manifest.next_cluster, cluster_counter.stored(state))
        theirs = {their_counter - 1, *clusters_in_node_logs(state)}
        numbers, report.next_cluster = renumbering.new_numbers(
            clusters | named, theirs, self.here, keys.cluster_numbers(files.values()), self._settings.numbering
        )
        self.here.apply(cluster_counter.raising_to(report.next_cluster, self.here))
        report.clusters = {old: numbers[old] for old in sorted(clusters)}
        report.warnings += fitting.warnings(incoming, present, numbers, self._settings.text("UID_DOMAIN"))
        fitting.add_records(state, self.here, report, of_all=self._options.takes_all)
        rewrite = self._options.rewrite_event_logs
        self.event_logs, obstacles = fitting.plan_event_logs(state, self.here, numbers, report, rewrite=rewrite)

        def require_no_obstacle() -> None:
            if obstacles:
                raise RefusedError("\n".join(obstacles[:20]), code="event-logs")

        report.checks.append(run_check("every DAG can go on", require_no_obstacle))
        return numbers

    def _renumber(self) -> None:
        image, numbers, report = self.image, self.numbers, self._report
        origin, own = image.manifest.origin, [key for key in image.state.all_keys() if keys.cluster_number(key)]
        schedd = origin.settings.get("SCHEDD_NAME") or f"{origin.host}:{origin.path}"
        incoming, image.state = image.state.only(own), State()
        image.state = renumbering.renumbered_state(incoming, numbers, schedd)
        listed = (entry for entry in image.manifest.entries if layout.owner_of(entry.path))
        image.manifest.entries = [renumbering.renumbered_entry(entry, numbers) for entry in listed]
        image.contents = self._renumbered_contents(image.contents)
        for ids in (report.held, report.restarted, report.reconnecting, report.rerun, report.unverified):
            ids[:] = renumbering.renumbered_ids(ids, numbers)
        report.warnings = [naming.renumbered(warning, numbers) for warning in report.warnings]
        report.paused_factories = [numbers[old] for old in report.paused_factories]
        report.missing = [renumbering.renumbered_missing(one, numbers) for one in report.missing]

    def _renumbered_contents(
        self, contents: Iterable[tuple[Entry, Iterator[bytes]]]
    ) -> Iterator[tuple[Entry, Iterator[bytes]]]:
        for entry, content in contents:
            relocated = self._relocator.rewrite_file(entry, content)
            yield (
                renumbering.renumbered_entry(entry, self.numbers),
                renumbering.renumbered_content(entry, relocated, self.numbers),
            )

    def _route(self) -> Routes:
        """Only now, since ALTERNATE_JOB_SPOOL may go by a cluster's number."""
        image, spool = self.image, self._relocator.new_spool
        routes = Routes(image, self._destination, {}, is_move=True)
        if routes.new_alternates:
            carried = set(spooled_paths(image.state))
            Relocator(
                Relocation(), image.state, spool, carried, spool, self._changes, ({}, routes.new_alternates)
            ).rewrite_log()
            for log in self.event_logs:
                if (job := layout.owner_of(log.path.removeprefix(spool + "/"))) and job in routes.new_alternates:
                    log.path = routes.new_alternates[job] + log.path.removeprefix(spool)
        hold_jobs_without_files(image, routes.in_the_way, self._options, self._report)
        self._report.placed_outside = sorted(routes.elsewhere)
        return routes

    def _require_room(self) -> None:
        size = self.image.state.log_size_estimate() + self.here.log_size_estimate()
        require_room(self._destination, self.routes.entries_by_root(), size)
