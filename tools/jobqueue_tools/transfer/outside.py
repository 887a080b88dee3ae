"""At a promotion: the files that this host's configuration wants elsewhere than the standby has kept them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import WriteError
from jobqueue.spool import layout
from jobqueue.spool.job_files import spooled_paths
from jobqueue_replay.archive import reading
from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.archive.manifest import OUTSIDE, Entry
from jobqueue_replay.archive.reading import BadFileError
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.files import Accounts, Moves, move_in
from jobqueue_tools.placement.relocation import Changes, Relocation, Relocator
from jobqueue_tools.placement.routing import Routes
from jobqueue_tools.staging import dated
from jobqueue_tools.transfer.writing import stage


class Outside:
    """They are copied, and the standby's own copies go only once the promotion is done."""

    def __init__(self, image: SpoolImage, destination: Destination, relocation: Relocation, since: float) -> None:
        """What has lain untouched since the spool became a standby is its own, from its time as a primary."""
        self._image, self._destination, self._relocation = image, destination, relocation
        self._root = os.path.realpath(destination.path)
        self.routes = Routes(image, destination, relocation.map_paths, is_move=True, idle_since=since)
        self._targets = {
            path: (root, entry)
            for path, (root, entry) in self.routes.targets.items()
            if root != destination.path or not (entry.path.startswith(OUTSIDE) or os.path.lexists(root / entry.path))
            if os.path.lexists(f"{self._root}/{path}")
        }

    def rewrite_log(self) -> None:
        state, blocked = self._image.state, {layout.owner_of(one.path) for one in self.routes.in_the_way}
        if alternates := {job: root for job, root in self.routes.new_alternates.items() if job not in blocked}:
            here = self._relocation.new_spool or str(self._destination.path)
            carried = set(spooled_paths(state)) & {entry.path for entry in self._image.manifest.entries}
            Relocator(Relocation(), state, here, carried, here, Changes(), ({}, alternates)).rewrite_log()

    def copy(self) -> None:
        name = f"{layout.LOG_NAME}.{dated('replaced')}"
        for path, root in self.routes.leftovers.items():
            disk.ensure_directory((aside := root / name / path.relative_to(root)).parent, 0o700)
            disk.rename(path, aside)
        origin = self._image.manifest.origin
        accounts = Accounts(origin, self._destination.path)
        listed = [entry for entry in self._image.manifest.entries if entry.path in self._targets]
        files = FileSet(origin, listed, ((one, self._content(one)) for one in listed if one.kind == "file"), [])
        with ExitStack() as held:
            staged, _ = stage(held, files, self._targets, self._destination, accounts)
            for root, tree in staged.items():
                move_in(tree, root, Moves())

    def clear_away(self) -> None:
        for path, (_, entry) in self._targets.items():
            with suppress(OSError):
                if layout.owner_of(path):
                    if path == layout.group_of(path):
                        disk.remove_tree(Path(self._root, path))
                elif entry.kind != "directory" and os.path.realpath(file := f"{self._root}/{path}") == file:
                    disk.remove(Path(file))

    def _content(self, entry: Entry) -> Iterator[bytes]:
        path = f"{self._root}/{entry.path}"
        try:
            if file := reading.open_file(path, entry, os.lstat(path)):
                with file:
                    yield from file.chunks()
        except BadFileError as error:
            raise WriteError(f"cannot copy {path}: {error}") from None
