"""A spool that gives jobs up. It is fenced from before the jobs arrive until it has let them go."""

import os
import time
from contextlib import suppress
from pathlib import Path

from jobqueue import disk
from jobqueue.classad import values
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.spool import fence, layout, provenance
from jobqueue.spool.alternate import alternate_spools
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.layout import Spool
from jobqueue.store import recovery
from jobqueue.store.indexes import SUBMIT_KEY
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_tools.transfer import journal
from jobqueue_tools.transfer.journal import Journal
from jobqueue_tools.transfer.report import MergeReport


class Giving:
    def __init__(self, spool: Spool, log: LogFile, given: SpoolImage, went_to: str, *, gives_all: bool) -> None:
        part, position = given.state, given.manifest.position
        self._spool, self._log, self._end = spool, log, position.offset
        self._keys = [key for key in part.all_keys() if keys.cluster_number(key)]
        self._alternates = set(alternate_spools(part, spool.settings).values())
        self._resumed = journal.under_way(spool, Kind.GIVING)
        self.record = self._resumed or Journal(
            id=journal.new_id(),
            source=position,
            submitted=journal.clusters_by_date(part),
            destination=went_to,
            retires_all=gives_all,
            stand_ins={mark: key.decode() for mark, key in provenance.stand_ins(part).items()},
        )
        self._is_fenced = False
        submit_keys = list(filter(None, (part.value(key, SUBMIT_KEY) for key in part.cluster_keys())))
        self._moved_keys = provenance.note_moved_keys(part, submit_keys, went_to, int(time.time()))

    def fence(self) -> None:
        if not self._is_fenced:
            went_to = self.record.destination
            reason = f"it is giving jobs to {went_to}. If that was interrupted, run it again"
            journal.note(self._spool, Kind.GIVING, self.record)
            fence.put_up(self._spool.version_file, Fence(Kind.GIVING, reason, went_to), on_top=True)
            self._is_fenced = True

    def call_off(self) -> None:
        """When it is certain that this attempt has brought nothing. An earlier one may have."""
        if self._is_fenced and not self._resumed:
            fence.lift(self._spool.version_file)
            with suppress(OSError):
                disk.remove(self._spool.beside_log(Kind.GIVING))

    def let_go(self, report: MergeReport) -> None:
        spool, record = self._spool, self.record
        record.report = report
        journal.note(spool, Kind.GIVING, record)
        if self._keys:
            self._commit(report.clusters)
        self._set_files_aside()
        journal.keep(spool, Kind.GIVING, record)
        if record.retires_all:
            moved = Fence(Kind.MOVED, f"its jobs were merged into {record.destination}", record.destination)
            fence.put_up(spool.version_file, moved)
        else:
            fence.lift(spool.version_file)
        with suppress(OSError):
            disk.remove(spool.beside_log(Kind.GIVING))

    def _commit(self, numbers: dict[int, int]) -> None:
        """The jobs leave as they are, so nothing takes them for removed."""
        if self._end < self._log.size:
            recovery.set_tail_aside(self._spool, self._log, self._end)
        lines = [self._moved_keys]
        for key in keys.clusters_among(self._keys):
            number = numbers[keys.cluster_number(key)]
            where_to = {provenance.MOVED_TO: self.record.destination, provenance.MOVED_TO_CLUSTER: number}
            lines.append(records.changes(key, {name: values.encode(value) for name, value in where_to.items()}))
        lines += map(records.destroy, sorted(self._keys, key=keys.is_cluster))
        disk.append(self._spool.log.resolve(), records.transaction(lines, durable=True))

    def _set_files_aside(self) -> None:
        for root in (self._spool.directory, *map(Path, self._alternates)):
            there = Spool.at(root / layout.LOG_NAME)
            aside = there.beside_log(f"moved-{self.record.id}")
            for path, owner in (there.sandboxes() | there.cluster_files()).items():
                if keys.cluster_number(owner) in self.record.submitted and not os.path.lexists(aside / path):
                    disk.ensure_directory((aside / path).parent, 0o700)
                    disk.rename(root / path, aside / path)
