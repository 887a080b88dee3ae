"""An access point's files other than its logs: which they are, and reading them, beside a live schedd too.

One odd file never stops the others. It is left out, and named in ``missing``.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from jobqueue.errors import InvalidValueError, UnreadableError
from jobqueue.log.keys import Key
from jobqueue.repository_links import links_in
from jobqueue.spool import layout
from jobqueue.spool.layout import LOG_NAME, Spool, StrPath
from jobqueue.spool.settings import CREDENTIAL_KNOBS
from jobqueue_replay.archive import reading
from jobqueue_replay.archive.manifest import OUTSIDE, Entry, Missing, Origin, with_parents
from jobqueue_replay.archive.reading import BadFileError, OpenFile

# Well inside what the system allows, since a destination's path may be longer than the spool's.
MAX_DEPTH, MAX_PATH_BYTES = 200, 3000
_LEFT_BEHIND = (*layout.RUNTIME_NAMES, "lost+found", LOG_NAME)
_OF_A_CREDMON = ("pid", "CREDMON_COMPLETE")  # they describe a running one


class SpoolFiles:
    def __init__(
        self,
        spool: Spool,
        *,
        alternates: Mapping[Key, str] | None = None,
        included: Collection[str] = (),
        leave_out: StrPath | None = None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """``alternates`` says under which other folder each job has its sandbox."""
        self._spool, self._alternates, self._included, self._meanwhile = spool, alternates or {}, included, meanwhile
        self._root = os.path.realpath(spool.directory)
        self._left_out = {os.path.realpath(leave_out) + end for end in ("", ".tmp")} if leave_out else set()
        self._left_out |= {
            f"{os.path.realpath(one)}/{name}" for one in credential_folders(spool) for name in _OF_A_CREDMON
        }
        self._found: dict[str, Entry] = {}
        self._places: dict[str, str] = {}
        self.statuses: dict[str, os.stat_result] = {}
        self.missing: list[Missing] = []
        self.warnings = list(filter(None, [spool.copy_warning]))

    def entries(self, top: Collection[str] | None = None) -> list[Entry]:
        """Everything under the given top-level names, or all. A directory comes before what it holds."""
        if not self._spool.copy_warning:
            for name in filter(self._is_copied, self._top_names() if top is None else top):
                self._walk(name, f"{self._root}/{name}")
            for root in sorted(set(self._alternates.values())):
                self._walk_alternate(root, top)
        if top is None:
            self._walk_outside()
        return list(with_parents(self._found, Entry).values())

    def open(self, entry: Entry) -> OpenFile | None:
        """A listed file as it is now. None if it has gone, or has joined ``missing``."""
        try:
            return reading.open_file(self._places[entry.path], entry, self.statuses[entry.path])
        except BadFileError as error:
            self.leave_out(entry.path, error)
            return None

    def read(self, entry: Entry) -> tuple[Entry, Iterator[bytes]] | None:
        if not (file := self.open(entry)):
            return None

        def content() -> Iterator[bytes]:
            try:
                with file:
                    yield from file.chunks()
            except BadFileError as error:
                self.leave_out(entry.path, error)

        return file.entry, content()

    def leave_out(self, path: str, reason: object) -> None:
        self.missing.append(Missing.at(path, str(reason)))

    def _top_names(self) -> list[str]:
        try:
            return os.listdir(self._root)
        except OSError as error:
            raise UnreadableError(f"cannot read {self._root}: {error.strerror}") from error

    def _is_copied(self, name: str) -> bool:
        if name.startswith(layout.REVIEW_PREFIXES):
            return not name.endswith(".tmp")
        log = self._spool.log.name
        return not (name == log or name.startswith((*_LEFT_BEHIND, log + ".")) or layout.is_ha_lock(name))

    def _walk_alternate(self, root: str, top: Collection[str] | None) -> None:
        """Its sandboxes get the paths that they would have in the spool. Another schedd may share the folder."""
        real, paths = os.path.realpath(root), [""]
        if real == self._root:
            return
        for depth in range(3):
            listed = ((path, self._children(root + path, real + path)) for path in paths)
            paths = [f"{path}/{name}" for path, names in listed for name in names if depth == 2 or name.isdigit()]
            paths = [path for path in paths if top is None or path.split("/")[1] in top]
        for path in (path[1:] for path in paths):
            if (job := layout.owner_of(path)) and self._alternates.get(job) == root:
                if path in self._found:  # from before the knob was set
                    self._found = {key: one for key, one in self._found.items() if layout.group_of(key) != path}
                self._walk(path, f"{real}/{path}")

    def _walk_outside(self) -> None:
        for knob in layout.HISTORY_KNOBS:
            current = self._spool.settings.path(knob)
            if current and not current.parent.resolve().is_relative_to(self._root):
                try:
                    for file in layout.with_rotated(Path(os.path.abspath(current))):
                        self._walk(f"{OUTSIDE}{file}", os.path.realpath(file))
                except OSError as error:
                    self.leave_out(os.path.abspath(current), reading.reason_of(error))
        for path in self._included:
            if not os.path.exists(path):
                self.leave_out(path, "it was to be included, and is not there")
            elif not Path(path).resolve().is_relative_to(self._root):
                self._walk(OUTSIDE + path, os.path.realpath(path))

    def _walk(self, path: str, place: str) -> None:
        try:
            unvisited = [(path, place, *reading.look_at(place))]
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            self.leave_out(path, reading.reason_of(error))
            return
        while unvisited:
            self._meanwhile()
            path, place, status, target = unvisited.pop()
            if path.count("/") >= MAX_DEPTH or len(os.fsencode(path)) > MAX_PATH_BYTES:
                self.leave_out(path, f"it lies more than {MAX_DEPTH} folders or {MAX_PATH_BYTES:,} bytes deep")
            elif place not in self._left_out and (entry := reading.entry_of(path, status, target)):
                self._note(entry, place, status)
                if target and not os.path.realpath(place).startswith(self._root + "/") and place.startswith(self._root):
                    self.warnings.append(f"{place} is a link out of the spool; the link is copied, but not {target}")
                if entry.kind == "directory" and place != self._root:
                    children = self._children(path, place).items()
                    unvisited += [(f"{path}/{name}", f"{place}/{name}", *found) for name, found in children]

    def _note(self, entry: Entry, place: str, status: os.stat_result) -> None:
        try:
            self._found[entry.path] = reading.without_holes(place, entry, status)
            self._places[entry.path], self.statuses[entry.path] = place, status
        except BadFileError as error:
            self.leave_out(entry.path, error)

    def _children(self, path: str, place: str) -> dict[str, tuple[os.stat_result, str]]:
        try:
            return reading.look_into(place)
        except BadFileError as error:
            self.leave_out(path, error)
            return {}


def paths_to_include(given: Iterable[StrPath]) -> list[str]:
    """Absolute, and without those that lie in another."""
    paths = {Path(os.path.abspath(path)) for path in ([given] if isinstance(given, str | os.PathLike) else given)}
    if Path("/") in paths:
        raise InvalidValueError("/ cannot be included; name the files or folders that are wanted")
    return sorted(str(path) for path in paths if not paths.intersection(path.parents))


def credential_folders(spool: Spool) -> list[str]:
    """Those that this host's schedd has, and that this account can read."""
    folders = filter(None, map(spool.settings.text, CREDENTIAL_KNOBS))
    return [folder for folder in folders if os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)]


def origin_of(spool: Spool, log: os.stat_result, included: Iterable[str] = ()) -> Origin:
    return Origin(
        host=os.uname().nodename,
        path=os.path.abspath(spool.directory),
        directory=reading.ownership(spool.directory.stat()),
        log=reading.ownership(log),
        log_path=os.path.abspath(spool.log) if spool.has_log_elsewhere else None,
        settings=dict(spool.settings.knobs),
        included=list(included),
        address=spool.address,
        repositories=_repositories_of(spool),
        linked_history=dict(_linked_history(spool)),
    )


def _repositories_of(spool: Spool) -> list[str]:
    with suppress(UnreadableError):  # a copy is made all the same
        return [link.location for link in links_in(spool.directory)]
    return []


def _linked_history(spool: Spool) -> Iterator[tuple[str, str]]:
    """The history files that lie inside the spool, although their knobs reach it by another path."""
    root = spool.directory.resolve()
    for knob in layout.HISTORY_KNOBS:
        if (path := spool.settings.path(knob)) and (real := path.parent.resolve() / path.name).is_relative_to(root):
            inside = real.relative_to(root)
            if os.path.abspath(path) != os.path.abspath(spool.directory / inside):
                yield knob, str(inside)
