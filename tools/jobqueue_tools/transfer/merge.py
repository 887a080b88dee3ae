"""``merge`` and ``split``, which are one workflow."""

import os
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import IO

from jobqueue import second_core
from jobqueue.arguments import argument
from jobqueue.disk import write_errors
from jobqueue.errors import InvalidValueError, JobQueueError, NoSuchJobError, RefusedError
from jobqueue.log import keys
from jobqueue.model.replay import ReplayResult
from jobqueue.spool import layout
from jobqueue.spool.fence import Kind
from jobqueue.spool.layout import Spool, StrPath
from jobqueue.spool.liveness import require_stopped
from jobqueue.spool.lock import locked
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Entry, with_parents
from jobqueue_replay.archive.snapshot import packed
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import ImageRequest, Source
from jobqueue_replay.times import When, as_target
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.staging import require_unchanged
from jobqueue_tools.transfer import migrate
from jobqueue_tools.transfer.merging import journal, units
from jobqueue_tools.transfer.merging.giving import Giving
from jobqueue_tools.transfer.merging.journal import MergeReport
from jobqueue_tools.transfer.merging.planning import MergeOptions
from jobqueue_tools.transfer.merging.taking import take_in
from jobqueue_tools.transfer.options import Precondition, require_all, run_check
from jobqueue_tools.transfer.remote import MAY_HAVE_ARRIVED, parse_remote, run_there


@second_core.one_reader()
def merge(
    source: StrPath | IO[bytes],
    spool: StrPath,
    jobs: Iterable[str] = (),
    *,
    constraint: str | None = None,
    at: When | None = None,
    relocation: Relocation | None = None,
    retire_source: bool = False,
    keep_claims: bool | None = None,
    allow_overlap: bool = False,
    rewrite_event_logs: bool = False,
    pool: str | None = None,
    hold_unverified: bool = False,
    log_timezone: tzinfo | None = None,
    rerun_finished: bool = False,
    allow_missing_accounts: bool = False,
    key_file: StrPath | None = None,
    log: StrPath | None = None,
    new_log: StrPath | None = None,
    rsh: str = "ssh",
    remote_jobqueue: str = "jobqueue",
    assume_stopped: bool = False,
    dry_run: bool = False,
) -> MergeReport:
    """``jobs`` are clusters, jobs and owners; with neither them nor a constraint, all come. ``spool`` may be remote."""
    names = list(jobs)
    options = MergeOptions(
        relocation or Relocation(),
        keep_claims,
        rerun_finished,
        assume_stopped,
        dry_run,
        allow_missing_accounts=allow_missing_accounts,
        new_log=new_log,
        allow_overlap=allow_overlap,
        pool=pool,
        hold_unverified=hold_unverified,
        rewrite_event_logs=rewrite_event_logs,
        takes_all=not names and constraint is None,
        is_retiring=retire_source,
    )
    with using_key(key_file), ExitStack() as held:
        run = _Run(held.enter_context(open_source(source, log)), spool, options, held)
        return run.merge(names, constraint, ImageRequest(as_target(at), log_timezone), (rsh, remote_jobqueue))


def split(
    spool: StrPath,
    destination: StrPath,
    jobs: Iterable[str] = (),
    *,
    constraint: str | None = None,
    relocation: Relocation | None = None,
    keep_claims: bool | None = None,
    allow_overlap: bool = False,
    rewrite_event_logs: bool = False,
    allow_missing_accounts: bool = False,
    log: StrPath | None = None,
    new_log: StrPath | None = None,
    rsh: str = "ssh",
    remote_jobqueue: str = "jobqueue",
    assume_stopped: bool = False,
    dry_run: bool = False,
) -> MergeReport:
    """A merge of some jobs, which their source gives up. ``destination`` is a directory or ``HOST:DIRECTORY``."""
    if not (names := list(jobs)) and constraint is None:
        raise InvalidValueError(f"name clusters, jobs or owners, or give {argument('constraint')}")
    return merge(
        spool,
        destination,
        names,
        constraint=constraint,
        relocation=relocation,
        retire_source=True,
        keep_claims=keep_claims,
        allow_overlap=allow_overlap,
        rewrite_event_logs=rewrite_event_logs,
        allow_missing_accounts=allow_missing_accounts,
        log=log,
        new_log=new_log,
        rsh=rsh,
        remote_jobqueue=remote_jobqueue,
        assume_stopped=assume_stopped,
        dry_run=dry_run,
    )


def receive(stream: IO[bytes], spool: StrPath, options: MergeOptions) -> MergeReport:
    """The far end of one over ssh. Its snapshot comes plain, whatever key this host has."""
    with using_key(""), open_source(stream) as source:
        image, destination = source.read_image(ImageRequest()), _destination(spool, options)
        return take_in(image, destination, replace(options, is_move=True), lambda: None)


def _destination(spool: StrPath, options: MergeOptions) -> Destination:
    return Destination(spool, options.new_log, assume_stopped=options.assume_stopped)


class _Run:
    def __init__(self, source: Source, where: StrPath, options: MergeOptions, held: ExitStack) -> None:
        self._source, self._origin, self._where, self._options = source, source.live_spool, where, options
        self._remote, self._went_to = parse_remote(os.fspath(where)), migrate.name_of(os.fspath(where))
        self._giving: Giving | None = None
        self._checks: list[Precondition] = []
        self._queue: ReplayResult | None = None
        if options.is_retiring and not self._origin:
            message = f"{source.name} is not a spool's current log, so it cannot give its jobs up"
            raise RefusedError(message, code="read-only")
        if self._origin:
            self._check_source(self._origin, held)

    def merge(
        self, names: list[str], constraint: str | None, request: ImageRequest, shell: tuple[str, str]
    ) -> MergeReport:
        origin, options, at = self._origin, self._options, request.at
        if at is not None and options.is_retiring:
            raise InvalidValueError(f"{argument('at')} and {argument('retire_source', True)} cannot go together")
        image = self._source.read_image(replace(request, queue=self._queue))
        self._queue = None
        if origin and not self._may_be_a_copy(origin):  # it has been seen to be stopped
            image.end_is_known = True
            if at is None:
                image.manifest.time = time.time()
        resumed = journal.under_way(origin, Kind.GIVING) if origin else None
        # What an attempt has begun with counts, whatever is selected now.
        clusters, widened = (
            (set(resumed.submitted), []) if resumed else units.whole_units(image.state, names, constraint)
        )
        if not clusters:
            raise NoSuchJobError("no job matches; nothing was changed")
        everyone = set(image.state.job_keys())
        _narrow(image, clusters)
        if origin and options.is_retiring and not options.dry_run:
            position, log = image.manifest.position, self._source.current
            self._giving = Giving(origin, log, image.state, position, self._went_to, gives_all=options.takes_all)
        is_stuck = options.is_retiring or (origin is not None and origin.fence is not None and at is None)
        options = replace(options, keep_claims=is_stuck if options.keep_claims is None else options.keep_claims)
        report = resumed.report if resumed and resumed.report else self._send(image, options, shell)
        report.checks[:0], report.widened = self._checks, widened
        report.lost = [job for job in report.lost if keys.of_job(job) not in everyone]
        if self._giving:
            self._let_go(self._giving, report)
        elif origin and not options.is_retiring:
            report.warnings.append(
                "the source still has these jobs. If a schedd starts on it too, they run twice; "
                f"see {argument('retire_source', True)}"
            )
        return report

    def _may_be_a_copy(self, origin: Spool) -> bool:
        """Of a queue that has gone on. No evidence is looked for over ssh, so there ``assume_stopped`` counts."""
        is_standby = origin.fence is not None and origin.fence.kind is Kind.STANDBY
        return is_standby or (os.path.lexists(origin.address_file) and not self._remote)

    def _check_source(self, origin: Spool, held: ExitStack) -> None:
        options, standing = self._options, origin.fence
        if not self._remote and Path(self._where).resolve().is_relative_to(origin.directory.resolve()):
            raise RefusedError(f"{self._where} is the source itself, or lies inside it", code="destination-not-empty")
        is_ours = (
            standing and standing.kind is Kind.GIVING and standing.went_to == self._went_to and options.is_retiring
        )
        may_give = (
            (Kind.MANUAL, Kind.SUPERSEDED) if options.is_retiring else (Kind.MANUAL, Kind.SUPERSEDED, Kind.STANDBY)
        )
        if standing and standing.kind not in may_give and not is_ours:
            raise standing.refusal(origin.directory)

        def require_no_writer() -> None:
            require_stopped(origin, assume_stopped=options.assume_stopped)
            if options.is_retiring and not options.dry_run:
                migrate.require_writable(origin)
                with write_errors(origin.directory):
                    held.enter_context(locked(origin.lock_file))

        self._checks.append(run_check("the source's schedd is stopped", require_no_writer))
        if options.is_retiring:
            self._checks.append(run_check("the log is sound", self._require_sound))
        if not options.dry_run:
            require_all(self._checks)

    def _require_sound(self) -> None:
        self._queue = migrate.require_sound(self._source)

    def _before_publishing(self) -> None:
        if self._origin:
            require_stopped(self._origin, assume_stopped=self._options.assume_stopped)
            require_unchanged(self._origin.log, self._source.current)
        if self._giving:
            with write_errors(self._source.name):
                self._giving.fence()

    def _send(self, image: SpoolImage, options: MergeOptions, shell: tuple[str, str]) -> MergeReport:
        if not self._remote:
            destination = _destination(self._where, options)
            try:
                return take_in(image, destination, options, self._before_publishing)
            except RefusedError:
                if not destination.has_new_log():
                    self._call_off()
                raise
        if not image.end_is_known:
            raise RefusedError(f"only a stopped spool can be sent to {self._remote.host}; merge a copy there")
        snapshot = packed(image, None if options.dry_run else self._before_publishing)
        flags = {"--rewrite-event-logs": options.rewrite_event_logs, "--retire-source": options.is_retiring}
        words = ["merge", "--receive", "all" if options.takes_all else "some", *filter(flags.get, flags)]
        try:
            report = run_there(self._remote, words, snapshot, options, *shell, MergeReport)
        except JobQueueError as error:
            if error.code not in MAY_HAVE_ARRIVED:
                self._call_off()
            raise
        report.destination = f"{self._remote.host}:{report.destination}"
        report.warnings[:0] = image.warnings
        return report

    def _call_off(self) -> None:
        if self._giving:
            with write_errors(self._source.name):
                self._giving.call_off()

    def _let_go(self, giving: Giving, report: MergeReport) -> None:
        report.source_fenced = giving.record.retires_all
        try:
            self._before_publishing()
            with write_errors(self._source.name):
                giving.let_go(report)
        except JobQueueError as error:  # the jobs have arrived, so this is no refusal
            report.not_retired = f"{error}. Run the same command again"


def _narrow(image: SpoolImage, clusters: set[int]) -> None:
    """To some clusters and their files. The history files stay with the source."""

    def comes(path: str) -> bool:
        return (owner := layout.owner_of(path)) is not None and keys.cluster_number(owner) in clusters

    image.state, manifest = units.part_with(image.state, clusters), image.manifest
    manifest.jobs = len(image.state.job_keys())
    listed = {entry.path: entry for entry in manifest.entries if comes(entry.path)}
    manifest.entries = list(with_parents(listed, Entry).values())
    image.contents = (item for item in image.contents if comes(item[0].path))
    image.missing[:] = [one for one in image.missing if comes(one.path) or (not one.job and one.path[:1].isdigit())]
