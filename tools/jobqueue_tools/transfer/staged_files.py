"""Staging a plan's files beside the places that they go to, so that publishing them takes only renames."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from jobqueue import disk
from jobqueue.spool import layout
from jobqueue.text import some_of
from jobqueue_replay.archive.image import FileSet
from jobqueue_replay.archive.manifest import Entry
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.placement.files import Accounts, place, staging_area
from jobqueue_tools.placement.relocator import Changes
from jobqueue_tools.placement.routing import entries_by_root
from jobqueue_tools.transfer.plan import Plan

AnyPlan = TypeVar("AnyPlan", bound=Plan)


class Staged(NamedTuple):
    trees: dict[Path, Path]  # for each folder that files go to. The spool is always among them
    accounts: Accounts


def stage_files(plan: AnyPlan, files: FileSet, destination: Destination, held: ExitStack) -> tuple[AnyPlan, Staged]:
    """Each file is read back. The plan that is returned also has what only the files' content could tell."""
    targets, accounts, trees = plan.placement.targets, destination.accounts(files.origin), {}
    listed, changes = entries_by_root(targets, destination.path), Changes(plan.placement.changes)
    for root, entries in listed.items():
        if root != destination.path and not root.exists():
            disk.ensure_directory(root, 0o755)
            if any(layout.owner_of(entry.path) or entry.owner == files.origin.log.owner for entry in entries):
                disk.set_access(root, accounts.of_condor(0o755))  # the schedd will write there
        trees[root] = held.enter_context(staging_area(destination.staging_in(root)))

    def path_of(entry: Entry) -> Path | None:
        target = targets.get(entry.path)
        return trees[target[0]] / target[1].path if target else None

    def rewrite(entry: Entry, content: Iterator[bytes]) -> Iterable[bytes]:
        return plan.placement.rewrite(entry, content, changes)

    had = place({trees[root]: listed[root] for root in listed}, path_of, files, accounts, rewrite)
    had |= {one.entry_path for one in files.missing}
    if vanished := [path for path, (_, entry) in targets.items() if entry.kind == "file" and path not in had]:
        plan = replace(plan, warnings=[*plan.warnings, f"deleted while the copy was being made: {some_of(vanished)}"])
    return after_reading(plan, files, changes), Staged(trees, accounts)


def after_reading(plan: AnyPlan, files: FileSet, changes: Changes) -> AnyPlan:
    return replace(plan, placement=replace(plan.placement, changes=changes.listed())).without(files.missing)
