"""Carrying a planned restore out: stage the files and the log, prove them, and publish them with the log last."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from jobqueue import disk
from jobqueue.spool import layout
from jobqueue.spool.layout import LOG_NAME, VERSION_NAME, VERSION_TEXT
from jobqueue.text import some_of
from jobqueue_replay.archive.image import FileSet, SpoolImage
from jobqueue_replay.archive.manifest import Entry, Origin
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.files import Accounts, Moves, move_in, place, staging_area
from jobqueue_tools.placement.relocation import Relocator
from jobqueue_tools.placement.routing import Routes, Targets, entries_by_root
from jobqueue_tools.staging import prove_log
from jobqueue_tools.transfer.holding import hold_jobs_without_files
from jobqueue_tools.transfer.options import RestoreOptions, RestoreReport


def write_spool(
    image: SpoolImage,
    destination: Destination,
    routes: Routes,
    relocator: Relocator,
    options: RestoreOptions,
    report: RestoreReport,
    before_publishing: Callable[[], None],
) -> None:
    manifest, moves = image.manifest, Moves()
    accounts = Accounts(manifest.origin, destination.path if destination.exists else None)
    destination.prepare()
    with ExitStack() as held:
        files = FileSet(manifest.origin, manifest.entries, image.contents, image.missing)
        staged, had = stage(held, files, routes.targets, destination, accounts, relocator.rewrite_file)
        had |= {one.entry_path for one in image.missing}
        if vanished := [entry.path for entry in manifest.entries if entry.kind == "file" and entry.path not in had]:
            report.warnings.append(f"deleted while the copy was being made: {some_of(vanished)}")
        hold_jobs_without_files(image, image.missing, options, report)
        spool = staged.pop(destination.path)
        _stage_log(spool, image, accounts)
        before_publishing()
        try:
            for root, tree in staged.items():
                move_in(tree, root, moves)
            aside = destination.publish(spool, accounts.of_condor(manifest.origin.directory.mode | 0o700))
        except BaseException:
            if not destination.has_new_log():
                moves.undo()
            raise
    report.set_aside = str(aside) if aside else None


def stage(
    held: ExitStack,
    files: FileSet,
    targets: Targets,
    destination: Destination,
    accounts: Accounts,
    rewrite: Callable[[Entry, Iterator[bytes]], Iterable[bytes]] = lambda _, content: content,
) -> tuple[dict[Path, Path], set[str]]:
    """Returns the staged tree for each folder that files go to, and the paths of the files that the copy had."""
    trees = entries_by_root(targets, destination.path)
    staged = _staging_areas(held, trees, destination, accounts, files.origin)

    def path_of(entry: Entry) -> Path | None:
        target = targets.get(entry.path)
        return staged[target[0]] / target[1].path if target else None

    return staged, place({staged[root]: trees[root] for root in trees}, path_of, files, accounts, rewrite)


def _staging_areas(
    held: ExitStack, trees: dict[Path, list[Entry]], destination: Destination, accounts: Accounts, origin: Origin
) -> dict[Path, Path]:
    staged = {}
    for root, entries in trees.items():
        if root != destination.path and not root.exists():
            disk.ensure_directory(root, 0o755)
            if any(layout.owner_of(entry.path) or entry.owner == origin.log.owner for entry in entries):
                disk.set_access(root, accounts.of_condor(0o755))  # the schedd will write there
        staged[root] = held.enter_context(staging_area(destination.staging_in(root)))
    return staged


def _stage_log(staged: Path, image: SpoolImage, accounts: Accounts) -> None:
    # Only while that file is missing does a schedd move the sandboxes of a flat spool to their places.
    is_flat = any(layout.flat_owner_of(entry.path) for entry in image.manifest.entries)
    if not os.path.lexists(staged / VERSION_NAME) and not is_flat:
        disk.write_file(staged / VERSION_NAME, [VERSION_TEXT], accounts.of_condor(0o644))
    # A generation of its own, so that backups, indexes and cursors of this queue can go on.
    lines = image.state.compacted(image.manifest.last_generation + 1, image.manifest.position.birth or int(time.time()))
    disk.write_file(staged / LOG_NAME, lines, accounts.of_condor(0o600))
    prove_log(staged / LOG_NAME, image.state)
