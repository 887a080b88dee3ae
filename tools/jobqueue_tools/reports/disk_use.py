"""The size of everything in a folder. No link is followed."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass


@dataclass(slots=True)
class Size:
    bytes: int = 0  # of files and links, by their lengths
    disk_bytes: int = 0  # the blocks that they and their folders take
    changed: float = 0

    def add(self, other: "Size") -> None:
        self.bytes, self.disk_bytes = self.bytes + other.bytes, self.disk_bytes + other.disk_bytes
        self.changed = max(self.changed, other.changed)


class Measure:
    """A file with several names counts once, under the first that is met."""

    def __init__(self) -> None:
        self.unreadable: list[str] = []
        self._linked: set[tuple[int, int]] = set()

    def groups_in(self, root: str, group_of: Callable[[str], str | None]) -> dict[str, Size]:
        """``group_of`` is asked of each path, from the top down, until it names a group for all that lies below."""
        sizes: dict[str, Size] = {}
        pending: list[tuple[str, str | None]] = [("", None)]
        while pending:
            folder, outer = pending.pop()
            for name, status in self._entries(os.path.join(root, folder)):
                path = folder + name
                group = outer or group_of(path)
                if stat.S_ISDIR(status.st_mode):
                    pending.append((path + "/", group))
                sizes.setdefault(group or ("." if stat.S_ISDIR(status.st_mode) else path), Size()).add(
                    self._size(status)
                )
        return sizes

    def _entries(self, folder: str) -> list[tuple[str, os.stat_result]]:
        found = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):  # a live schedd has taken it away
                        found.append((entry.name, entry.stat(follow_symlinks=False)))
        except FileNotFoundError:
            pass
        except OSError as error:
            self.unreadable.append(f"{folder[:300].rstrip('/')}: {error.strerror}")
        return sorted(found)

    def _size(self, status: os.stat_result) -> Size:
        is_folder, identity = stat.S_ISDIR(status.st_mode), (status.st_dev, status.st_ino)
        if status.st_nlink > 1 and not is_folder:
            if identity in self._linked:
                return Size(changed=status.st_ctime)
            self._linked.add(identity)
        return Size(0 if is_folder else status.st_size, status.st_blocks * 512, status.st_ctime)
