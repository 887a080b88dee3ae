"""The sandboxes and factory files of jobs that come back. A schedd deletes them when it removes a job."""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.log.keys import Key
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue_replay.archive.image import FileSet
from jobqueue_replay.archive.manifest import Entry, with_parents
from jobqueue_replay.sources.source import Source
from jobqueue_tools.placement.destination import STAGING_NAME
from jobqueue_tools.placement.files import Accounts, place, staging_area
from jobqueue_tools.placement.relocation import Relocation
from jobqueue_tools.placement.relocator import Changes, Relocator, uid_domains


class Files:
    """Making this relocates the ads. ``needed`` has the places in a spool that they rely on."""

    def __init__(
        self, back: State, needed: dict[str, str], today: State, directory: Path, backup: Source | None
    ) -> None:
        self._directory = directory
        self._saved = backup.last_files_of(set(back.all_keys())) if backup else None
        self.in_backup = (
            {entry.path for entry in self._saved.entries if _is_group(entry.path)} if self._saved else set()
        )
        here = {where for where in needed if where in self.in_backup or (directory / where).exists()}
        self.spool = _path_of_spool(today, directory)
        old, new = uid_domains(back), uid_domains(today)
        options = Relocation(old_uid_domain=old[0], uid_domain=new[0]) if len(old) == len(new) == 1 else Relocation()
        self._relocator = Relocator(options, back, self.spool, here, self.spool, Changes())
        self._relocator.rewrite_log()
        # The paths that cannot be had, each with whose it is.
        self.lacking = {
            path: layout.owner_of(where)
            for where, path in needed.items()
            if where not in here and not os.path.exists(path)
        }
        for one in self._saved.missing if self._saved else ():
            if (owner := layout.owner_of(one.path)) and owner in back and not (directory / one.path).exists():
                self.lacking[str(directory / one.path)] = owner

    def absent(self, owners: set[Key]) -> list[str]:
        """The places that the backup has, and the spool does not."""
        groups = (path for path in sorted(self.in_backup) if layout.owner_of(path) in owners)
        return [path for path in groups if not (self._directory / path).exists()]

    def is_incomplete(self, group: str, place: str) -> bool:
        """Does a sandbox lack something that another has at its top in the backup?"""
        return not all(os.path.lexists(self._directory / place / name) for name in (".", *self._top_names[group]))

    @cached_property
    def _top_names(self) -> dict[str, list[str]]:
        names = defaultdict[str, list[str]](list)
        for folder, _, name in (entry.path.rpartition("/") for entry in (self._saved.entries if self._saved else ())):
            names[folder].append(name)
        return names

    def bring(self, places: Mapping[str, str]) -> None:
        """Copy files from their places in the backup to places in the spool. It can be done once."""
        if not (saved := self._saved) or not places:
            return
        moved = {
            entry.path: entry.model_copy(update={"path": places[group] + entry.path.removeprefix(group)})
            for entry in saved.entries
            if (group := layout.group_of(entry.path)) in places
        }
        entries = list(with_parents({entry.path: entry for entry in moved.values()}, Entry).values())
        with write_errors(self._directory), staging_area(self._directory / STAGING_NAME) as staged:
            place(
                {staged: entries},
                lambda entry: staged / moved[entry.path].path if entry.path in moved else None,
                FileSet(saved.origin, entries, saved.contents, saved.missing),
                Accounts(saved.origin, self._directory),
                self._relocator.rewrite_file,
            )
            made = {group for group in places.values() if (self._directory / group).is_dir()}
            for group in places.values():
                if group in made:
                    _take_over(self._directory / group, staged / group, staged.parent / "made")
                _move_in(staged, self._directory, Path(group))


def _path_of_spool(today: State, directory: Path) -> str:
    """The queue may have been moved since the removal. Today's jobs know the spool's path best: it may be mounted."""
    known = (
        path.removesuffix("/" + where)
        for where, path in spooled_paths(today).items()
        if (directory / where).exists() and path.endswith("/" + where)
    )
    return next(known, os.path.abspath(directory))


def _is_group(path: str) -> bool:
    return layout.owner_of(path) is not None and layout.owner_of(path.rpartition("/")[0]) is None


def _take_over(made: Path, staged: Path, scratch: Path) -> None:
    """A schedd makes a new job's sandbox at once, with its event log. Nothing is written into that: it is a user's."""
    disk.rename(made, scratch)
    for name in os.listdir(scratch):
        with suppress(OSError):  # a folder of the backup's is in its way
            disk.rename(scratch / name, staged / name)
    disk.remove_tree(scratch)


def _move_in(staged: Path, directory: Path, group: Path) -> None:
    """Move the highest part of a path that the spool lacks."""
    lacking = next((part for part in (*reversed(group.parents), group) if not os.path.lexists(directory / part)), None)
    if lacking:
        disk.rename(staged / lacking, directory / lacking)
        disk.sync_directory((directory / lacking).parent)
