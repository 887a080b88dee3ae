"""A disk behind `jobqueue.disk` that remembers what was synced, and can show what a power cut would leave.

Every step still happens on the real file system, so that the code under test reads its own writes.
"""

import errno
import fcntl
import itertools
import os
import random
import sys
from dataclasses import dataclass, field
from pathlib import Path

from jobqueue import disk
from jobqueue.store.open_log import OpenLog

SYNCS = ("sync", "sync_whole", "sync_directory")
STEPS = ("create", "write", "truncate", "rename", "link", "remove", "make_directory", "remove_directory", *SYNCS)


@dataclass(eq=False)
class Node:
    """`durable` is bytes for a file, and for a directory its nodes by name."""

    durable: object
    pending: list = field(default_factory=list)


@dataclass(eq=False)
class Naming:
    """One atomic change to one directory or two: (directory, name, node or None)."""

    changes: list


class Killed(BaseException):
    pass


class SimulatedDisk:
    def __init__(self, root, monkeypatch, *, before_step=None, skipped_sync=None):
        self.root, self.steps, self.sync_sites = root, 0, set()
        self.before_step, self.skipped_sync = before_step, skipped_sync
        self.fail_at = self.kill_when = None
        self.failed, self.retried_sync = None, False
        self._nodes, self._namings = {}, []
        self._top = self._adopt(root)
        for name in STEPS:
            monkeypatch.setattr(disk, name, self._wrapped(name, getattr(disk, name)))
        monkeypatch.setattr(disk, "write_synced", self._write_synced)

    def _write_synced(self, descriptor, data):
        """Without its flag, or after bytes that were not synced, it is only a write."""
        is_synced = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DSYNC and not self._node(descriptor).pending
        disk.write(descriptor, data)
        if is_synced:
            disk.sync(descriptor)

    def _adopt(self, path):
        content = {child.name: self._adopt(child) for child in path.iterdir()} if path.is_dir() else path.read_bytes()
        return self._nodes.setdefault(path.stat().st_ino, Node(content))

    def _node(self, file):
        return self._nodes[os.stat(file).st_ino]

    def _wrapped(self, name, real):
        def step(*arguments):
            caller = sys._getframe(2 if sys._getframe(1).f_code.co_name == "_write_synced" else 1)
            site = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
            self.steps += 1
            if self.before_step:
                self.before_step()
            if self.kill_when and self.kill_when(name):
                self.kill_when = None
                raise Killed
            # Another writer of a shared spool may go on, and so may the same one with another file.
            attempt = (name, site, _writer_of(caller), name in SYNCS and self._node(arguments[0]))
            self.retried_sync |= name in SYNCS and self.failed == attempt
            if self.steps == self.fail_at:
                self.failed = attempt
                self._fail(name, real, *arguments)
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            if name in SYNCS:
                self.sync_sites.add(site)
                return None if site == self.skipped_sync else self._sync(self._node(arguments[0]))
            return self._do(name, real, *arguments)

        return step

    def _fail(self, name, real, target, *rest):
        if name == "write":
            self._do(name, real, target, rest[0][: len(rest[0]) // 2])
        elif name in ("sync", "sync_whole"):
            self._node(target).pending.clear()  # as Linux does: the pages look clean, and are never written

    def _do(self, name, real, target, *rest):
        if name in ("write", "truncate"):
            change = (os.fstat(target).st_size, rest[0]) if name == "write" else (rest[0], None)
            self._node(target).pending.append(change)
            return real(target, *rest)
        moved = self._node(target) if name in ("rename", "link") else None
        result = real(target, *rest)
        if name in ("create", "make_directory"):
            self._nodes[target.stat().st_ino] = Node(b"" if name == "create" else {})
            changes = [(target, self._node(target))]
        else:
            changes = [(target, None)] * (name != "link") + [(path, moved) for path in rest]
        self._namings.append(Naming([(self._node(path.parent), path.name, node) for path, node in changes]))
        return result

    def _sync(self, node):
        if isinstance(node.durable, bytes):
            node.durable, node.pending = _written(node.durable, node.pending), []
            return
        for naming in [one for one in self._namings if any(change[0] is node for change in one.changes)]:
            for directory, name, child in naming.changes:
                directory.durable = directory.durable | {name: child}
            # An older change to the same name can no longer come after this one.
            earlier = self._namings[: self._namings.index(naming)]
            for other in earlier:
                other.changes = [one for one in other.changes if one[:2] not in [ours[:2] for ours in naming.changes]]
            self._namings.remove(naming)

    def after_power_cut(self, seed):
        """The tree as dictionaries. Seed 0 loses all that was not synced, 1 keeps names alone, 2 writes alone."""
        chance, listings = random.Random(seed), {}
        for naming in self._namings:
            if seed == 1 or (seed > 2 and chance.random() < 0.5):
                for directory, name, child in naming.changes:
                    listings.setdefault(directory, dict(directory.durable))[name] = child
        images = {}

        def image(node):
            if isinstance(node.durable, dict):
                return {name: image(child) for name, child in listings.get(node, node.durable).items() if child}
            if node not in images:
                writes = [change for change in node.pending if seed == 2 and change[1] is not None]
                images[node] = _written(node.durable, _surviving(node.pending, chance) if seed > 2 else writes)
            return images[node]

        return image(self._top)


def _surviving(pending, chance):
    """Writes land in order. The last is torn, perhaps with zeros for its rest, and a truncation may be lost."""
    kept = [
        change
        for change in pending[: chance.randint(0, len(pending))]
        if change[1] is not None or chance.random() < 0.5
    ]
    if kept and kept[-1][1] and chance.random() < 0.7:
        offset, data = kept.pop()
        part = data[: chance.randrange(len(data))]
        kept.append((offset, part.ljust(len(data), b"\0") if chance.random() < 0.5 else part))
    return kept


def _written(content, changes):
    for offset, data in changes:
        head = content[:offset].ljust(offset, b"\0")
        content = head if data is None else head + data + content[offset + len(data) :]
    return content


_numbers = itertools.count()


def laid_out(image, parent):
    """Write a tree from `after_power_cut` into a new directory."""

    def write(content, path):
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.mkdir()
            for name, child in content.items():
                write(child, path / name)

    write(image, path := parent / f"image-{next(_numbers)}")
    return path


def _writer_of(frame):
    """The store's open log on whose behalf a frame runs, if any."""
    while frame and not isinstance(frame.f_locals.get("self"), OpenLog):
        frame = frame.f_back
    return frame and id(frame.f_locals["self"])
