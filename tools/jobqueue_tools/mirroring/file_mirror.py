"""A standby's other files."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import WriteError
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue.spool.layout import Spool
from jobqueue_replay.archive.image import FileSet
from jobqueue_replay.archive.manifest import OUTSIDE, Entry, Missing, with_parents
from jobqueue_replay.archive.reading import BadFileError
from jobqueue_replay.repository.contents import Contents
from jobqueue_replay.repository.listing import Groups, SavedFiles, Stored
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.vault import BadPieceError
from jobqueue_tools.mirroring import units
from jobqueue_tools.mirroring.listing_tail import ListingTail, latest_listed
from jobqueue_tools.mirroring.log_mirror import LogMirror
from jobqueue_tools.mirroring.record import Record
from jobqueue_tools.placement.destination import STAGING_NAME
from jobqueue_tools.placement.files import Accounts, place, staging_area

_BATCH_BYTES, _BATCH_UNITS = 256 << 20, 500


class FileMirror:
    def __init__(self, spool: Spool, record: Record, log: LogMirror, meanwhile: Callable[[], None]) -> None:
        self._spool, self._record, self._log, self._meanwhile = spool, record, log, meanwhile
        self._root = os.path.realpath(spool.directory)
        self._tail: ListingTail | None = None
        self._placed: Groups | None = None  # the listed files that the spool is known to have
        self._unlisted: set[str] = set()  # units that the spool has, and the listings do not
        self._failed: dict[str, Missing] = {}

    @property
    def saved(self) -> SavedFiles:
        return self._tail.saved if self._tail else SavedFiles()

    def look(self, repository: Repository) -> set[str] | None:
        """The units that may have changed, or None if there is no new listing."""
        if not (chain := latest_listed(repository)):
            return None
        if self._placed is None:
            self._placed = {}
            if (was := self._record.listings) and (earlier := ListingTail(chain)).position[:2] == was[:2]:
                earlier.read(chain, up_to=was[2])
                self._placed = {} if earlier.fault else earlier.saved.groups
            self._unlisted = self._units_here()
        if not self._tail or not self._tail.is_of(chain):
            self._tail = ListingTail(chain)
        if not self._tail.read(chain):
            return None
        return units.differing(self._placed, self.saved.groups) | {
            *map(units.unit_of, self._failed),
            *self._record.in_hand,
        }

    def catch_up(self, repository: Repository, changed: set[str] | None) -> None:
        """The log must have been caught up since ``look``."""
        record, tail = self._record, self._tail
        if tail and changed is not None and tail.saved.last:
            wanted = units.units_in(tail.saved.groups, changed)
            self._unlisted = (self._unlisted | changed) - set(map(units.unit_of, tail.saved.groups))
            self._failed = {}
            for batch in _batches(wanted):
                self._bring(repository, batch)
            self._placed = dict(tail.saved.groups)
            record.listings = None if self._failed or tail.fault else tail.position
            record.in_hand = []
            record.missing = [*tail.saved.last.missing, *self._failed.values()]
        if tail and tail.saved.last:
            self._clear_unlisted()
            record.set_aside = None
        record.trouble = str(tail.fault) if tail and tail.fault else None

    def _units_here(self) -> set[str]:
        histories = layout.HISTORY_KNOBS.values()
        names = os.listdir(self._root)
        others = (name for name in names if name == OUTSIDE or any(layout.is_history(name, one) for one in histories))
        return {*self._spool.sandboxes(), *self._spool.cluster_files(), *others}

    def _bring(self, repository: Repository, batch: dict[str, list[Stored]]) -> None:
        here, entries = dict[str, set[int]](), dict[str, Stored]()
        for unit, listed in list(batch.items()):
            self._meanwhile()
            files = [entry for entry in listed if entry.kind == "file"]
            here |= {entry.path: units.chunks_here(self._root, entry) for entry in files}
            is_whole = all(len(here[entry.path]) == len(entry.chunks) for entry in files)
            if is_whole and not layout.is_digest(unit) and units.has_shape(self._root, unit, listed):
                del batch[unit]
            else:
                entries |= {entry.path: entry for entry in listed}
        if not batch:
            return
        accounts, bad = Accounts(self._record.origin, self._spool.directory), list[Missing]()
        contents = Contents(repository, [_without(entry, here.get(entry.path, set())) for entry in entries.values()])
        streams = (
            (entries[part.path], self._content(entries[part.path], part, contents, here[part.path], bad))
            for part in contents.files
        )
        listing = list[Entry](with_parents(entries, Stored).values())
        rewrite = self._log.relocator_for(State()).rewrite_file
        with staging_area(self._spool.directory / STAGING_NAME) as staged:
            files_of = FileSet(self._record.origin, listing, streams, bad)
            place({staged: listing}, lambda entry: staged / entry.path, files_of, accounts, rewrite)
            self._failed |= {one.entry_path: one for one in bad}
            swapped = [unit for unit in batch if os.path.lexists(staged / unit)]
            for unit in swapped:
                self._take_away(unit, staged.parent)
                disk.ensure_directory(Path(self._root, unit).parent, 0o755, accounts.of_condor(0o755))
                disk.rename(staged / unit, Path(self._root, unit))
            for folder in {Path(self._root, unit).parent for unit in swapped}:
                disk.sync_directory(folder)

    def _content(
        self, entry: Stored, lacking: Stored, contents: Contents, here: set[int], bad: list[Missing]
    ) -> Iterator[bytes]:
        fetched = contents.of(lacking)
        try:
            local = units.open_here(self._root, entry) if here else None
            for number, (offset, chunk) in enumerate(units.with_offsets(entry)):
                self._meanwhile()
                if number not in here:
                    yield next(fetched)
                elif local and hashlib.sha256(content := local.read(offset, chunk.size)).hexdigest() == chunk.digest:
                    yield content
                else:
                    raise BadFileError
        except BadPieceError:
            bad.append(Missing.at(entry.path, "its backup is missing or altered"))
        except BadFileError:
            bad.append(Missing.at(entry.path, "someone changed the standby's copy while it was read"))

    def _clear_unlisted(self) -> None:
        """A job keeps its files for as long as it is in the queue, whatever has become of them at the source."""
        state = self._log.state
        gone = {unit for unit in self._unlisted if not _is_of_a_job_in(state, unit)}
        self._unlisted -= gone
        if present := [
            unit for unit in gone if not layout.is_numbered_folder(unit) and os.path.lexists(f"{self._root}/{unit}")
        ]:
            with staging_area(self._spool.directory / STAGING_NAME) as staged:
                for unit in present:
                    self._take_away(unit, staged.parent)
                    for folder in Path(unit).parents[:-1]:
                        with suppress(OSError):  # it holds other jobs' files
                            disk.remove_directory(self._root / folder)

    def _take_away(self, unit: str, scratch: Path) -> None:
        old = Path(self._root, unit)
        if os.path.realpath(old.parent) != str(old.parent):
            raise WriteError(f"{old.parent} is a link, and nothing is written through one")
        if not os.path.lexists(old):
            return
        kept = Path(self._root, self._record.set_aside, unit) if self._record.set_aside else None
        if kept and not os.path.lexists(kept):
            disk.ensure_directory(kept.parent, 0o700)
            disk.rename(old, kept)
            disk.sync_directory(kept.parent)
        elif old.is_dir() and not old.is_symlink():
            disk.rename(old, scratch / "old")
            disk.remove_tree(scratch / "old")
        else:
            disk.remove(old)


def _is_of_a_job_in(state: State, unit: str) -> bool:
    owner = layout.owner_of(unit)
    return owner is not None and owner in state and not layout.is_transient_sandbox(unit)


def _without(entry: Stored, numbers: set[int]) -> Stored:
    chunks = [chunk for number, chunk in enumerate(entry.chunks) if number not in numbers]
    spared = sum(entry.chunks[number].size for number in numbers)
    return entry.model_copy(update={"chunks": chunks, "size": entry.size - spared})


def _batches(wanted: dict[str, list[Stored]]) -> Iterator[dict[str, list[Stored]]]:
    """In batches a kill loses little, and the disk need not hold everything twice."""
    batch, size = dict[str, list[Stored]](), 0
    for unit in sorted(
        wanted, key=lambda unit: next((one.chunks[0][2:] for one in wanted[unit] if one.chunks), ("", 0))
    ):
        batch[unit], size = wanted[unit], size + sum(entry.size for entry in wanted[unit])
        if size > _BATCH_BYTES or len(batch) >= _BATCH_UNITS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch
