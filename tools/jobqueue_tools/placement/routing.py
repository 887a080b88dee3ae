"""Where each file of a copy goes: into the new spool, or to the place that its schedd's configuration names."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.spool import layout
from jobqueue.spool.alternate import KNOB, alternate_spools
from jobqueue.spool.settings import CREDENTIAL_KNOBS, Settings
from jobqueue.text import counted, some_of
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import OUTSIDE, Entry, Missing, with_parents
from jobqueue_tools.placement.destination import Destination

# For each path in a copy, the folder under which it is written and its entry there.
Targets = dict[str, tuple[Path, Entry]]


def entries_by_root(targets: Targets, spool: Path) -> dict[Path, list[Entry]]:
    """The spool is always among them."""
    found: dict[Path, dict[str, Entry]] = {spool: {}}
    for root, entry in targets.values():
        found.setdefault(root, {})[entry.path] = entry
    return {root: list(with_parents(entries, Entry).values()) for root, entries in found.items()}


class Routes:
    """Nothing outside the spool is overwritten. What cannot go to its place stays in the spool, under ``OUTSIDE``."""

    def __init__(
        self,
        image: SpoolImage,
        destination: Destination,
        map_paths: Mapping[str, str],
        *,
        is_move: bool,
        idle_since: float = 0,
    ) -> None:
        """A sandbox, history file or credential in the way joins ``leftovers``, if untouched since ``idle_since``."""
        self._idle_since, self.leftovers = idle_since, dict[Path, Path]()  # each with the folder that it lies under
        origin = image.manifest.origin
        self._origin, self._was, self._spool = origin, Settings(origin.settings), destination.path
        is_in_place = not is_move and str(destination.path) == origin.path
        # A trial in some other folder must not write where the real schedd keeps its files.
        self.settings = destination.settings_with(origin) if is_in_place else destination.spool.settings
        self._is_in_place, self._carried = is_in_place, {entry.path for entry in image.manifest.entries}
        self._takes_origins_place = is_in_place or is_move
        self._mapped = {os.path.normpath(old): os.path.normpath(new) for old, new in map_paths.items()}
        self.old_alternates = alternate_spools(image.state, self._was)
        self.new_alternates = alternate_spools(image.state, self.settings)
        self.targets: Targets = {}
        self.elsewhere: set[str] = set()
        self.in_the_way: list[Missing] = []
        self._unplaced: list[str] = []
        self._defaulted: set[str] = set()
        sandboxes = defaultdict[tuple[str, str], list[Entry]](list)
        for entry in image.manifest.entries:
            if (job := layout.owner_of(entry.path)) and job in self.new_alternates:
                sandboxes[self.new_alternates[job], layout.group_of(entry.path)].append(entry)
            elif entry.owner or not entry.path.startswith(OUTSIDE):  # the others were made up
                self._route(entry)
        for (root, _), entries in sandboxes.items():
            self._route_sandbox(Path(root), entries)

    def warnings(self) -> Iterator[str]:
        if self._unplaced:
            yield (
                f"{counted(len(self._unplaced), 'file')} from outside the spool went to {self._spool / OUTSIDE}, since "
                f"the place is taken, or was not named with {argument('map_paths')}: {some_of(self._unplaced, 4)}"
            )
        if self.old_alternates and KNOB not in self.settings.knobs:
            self._defaulted.add(KNOB)
        for knob in sorted(self._defaulted):
            yield f"{knob} was {self._was.text(knob)}, and is not known here, so its files go into the spool"

    def _route(self, entry: Entry) -> None:
        is_outside = entry.path.startswith(OUTSIDE + "/")
        was_at = entry.path.removeprefix(OUTSIDE) if is_outside else f"{self._origin.path}/{entry.path}"
        history = self._history_place(was_at)
        wanted = history or (self._included_place(was_at) if is_outside else None)
        is_credential = entry.kind == "file" and any(
            was_at.startswith(f"{os.path.normpath(folder)}/")
            for folder in filter(None, map(self._was.text, CREDENTIAL_KNOBS))
        )
        is_replaceable = history or (is_credential and wanted and not _is_there(entry, wanted[1]))
        if wanted and self._is_in_place and not is_outside and self._has_grown_since(entry, wanted[1]):
            self._send(entry, self._spool, OUTSIDE + was_at)
        elif wanted and wanted[1].is_relative_to(self._spool):
            self._send(entry, self._spool, str(wanted[1].relative_to(self._spool)))
        elif wanted and (_is_free(*wanted) or (is_replaceable and self._is_leftover(*wanted))):
            self._send(entry, wanted[0], str(wanted[1].relative_to(wanted[0])))
            self.elsewhere.add(str(wanted[0] / wanted[1].relative_to(wanted[0]).parts[0]))
        elif not (wanted and _is_there(entry, wanted[1])):
            is_unplaced = is_outside or wanted is not None
            self._send(entry, self._spool, OUTSIDE + was_at if is_unplaced else entry.path)
            if is_unplaced and entry.kind != "directory":
                self._unplaced.append(was_at)

    def _has_grown_since(self, entry: Entry, history: Path) -> bool:
        """Has a later form of a history file survived in the spool, under its own name or a rotated one?"""
        later = (path for path in layout.with_rotated(history) if path == history or path.name not in self._carried)
        return any(path.stat().st_size >= entry.size and path.stat().st_mtime > entry.modified for path in later)

    def _route_sandbox(self, root: Path, entries: list[Entry]) -> None:
        """A sandbox goes whole or not at all, since nothing is written into a folder that a user owns."""
        group = entries[0].path
        if root == self._spool or _is_free(root, root / group) or self._is_leftover(root, root / group):
            for entry in entries:
                self._send(entry, root, entry.path)
            self.elsewhere |= {str(root)} - {str(self._spool)}
        elif not all(_is_there(entry, root / entry.path) for entry in entries):
            for entry in entries:
                self._send(entry, self._spool, f"{OUTSIDE}{root}/{entry.path}")
            reason = f"{root / group} exists and differs, so the copy's stays in {self._spool}"
            self.in_the_way.append(Missing.at(group, reason))

    def _is_leftover(self, root: Path, path: Path) -> bool:
        if (
            not self._idle_since
            or not os.path.lexists(path)
            or path.parent.resolve() != root.resolve() / path.parent.relative_to(root)
        ):
            return False
        inside = (f"{folder}/{name}" for folder, *names in os.walk(path) for name in chain(*names))
        if is_idle := all(os.lstat(one).st_ctime < self._idle_since for one in (str(path), *inside)):
            self.leftovers[path] = root
        return is_idle

    def _send(self, entry: Entry, root: Path, path: str) -> None:
        self.targets[entry.path] = (root, entry if path == entry.path else entry.model_copy(update={"path": path}))

    def _history_place(self, was_at: str) -> tuple[Path, Path] | None:
        """The folder to write under, and the whole path."""
        folder, _, name = was_at.rpartition("/")
        for knob, default in layout.HISTORY_KNOBS.items():
            old = self._was.text(knob) or f"{self._origin.path}/{default}"
            old_folder, _, old_name = os.path.normpath(old).rpartition("/")
            if folder == old_folder and layout.is_history(name, old_name):
                new = self.settings.path(knob) or self._spool / (old_name if folder == self._origin.path else default)
                if knob not in self.settings.knobs and folder != self._origin.path:
                    self._defaulted.add(knob)
                return new.parent, new.with_name(new.name + name.removeprefix(old_name))
        return None

    def _included_place(self, was_at: str) -> tuple[Path, Path] | None:
        moved = {
            os.path.normpath(old): os.path.normpath(new)
            for knob in CREDENTIAL_KNOBS
            if (old := self._was.text(knob)) and (new := self.settings.text(knob))
        }
        stays = {path: path for path in self._origin.included} if self._takes_origins_place else {}
        for prefixes in (moved, self._mapped, stays):
            for old in sorted(prefixes, key=len, reverse=True):
                if was_at == old or was_at.startswith(old + "/"):
                    top = Path(prefixes[old])
                    # A folder that exists is written into, since it may be a mount point or a link.
                    root = top if top.is_dir() and was_at != old else top.parent
                    return root, Path(prefixes[old] + was_at[len(old) :])
        return None


def _is_free(root: Path, path: Path) -> bool:
    """Nothing is there, and no link or file lies on the way to it."""
    between = (parent for parent in path.parents if parent != root and parent.is_relative_to(root))
    is_open = all(not os.path.lexists(one) or (one.is_dir() and not one.is_symlink()) for one in between)
    return is_open and not os.path.lexists(path)


def _is_there(entry: Entry, path: Path) -> bool:
    if entry.kind == "directory":
        return path.is_dir()
    if entry.kind == "link":
        return path.is_symlink() and os.readlink(path) == entry.target
    status = path.lstat() if path.is_file() else None
    return status is not None and status.st_size == entry.length and abs(status.st_mtime - entry.modified) < 1e-3
