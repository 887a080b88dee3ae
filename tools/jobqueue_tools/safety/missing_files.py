"""Which jobs and factories cannot run without the files that a copy lacks."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds, lifecycle
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.job_files import sandboxed_jobs
from jobqueue.text import printable
from jobqueue_replay.archive.manifest import Missing


@dataclass(frozen=True)
class Lacks:
    """Each job and each factory's cluster has its reason."""

    files: Sequence[Missing] = ()
    held: Mapping[Key, str] = field(default_factory=dict)
    paused: Mapping[Key, str] = field(default_factory=dict)

    def __add__(self, more: "Lacks") -> "Lacks":
        return Lacks([*self.files, *more.files], {**self.held, **more.held}, {**self.paused, **more.paused})


def lacks_of(state: State, missing: Iterable[Missing], paused_already: Collection[Key] = ()) -> Lacks:
    files = [one for one in missing if (owner := layout.owner_of(one.path)) is None or owner in state]
    if not files:
        return Lacks()
    table, lacked = JobTable(state), {owner: one for one in files if (owner := layout.owner_of(one.path))}
    # A folder above the sandboxes takes all of them along.
    folders = {one.path: one for one in files if not one.job}
    for key in sandboxed_jobs(state) if folders else ():
        above = map(str, PurePosixPath(layout.sandbox_of(*keys.numbers(key))).parents)
        for path in folders.keys() & above:
            lacked[key] = folders[path]
    for key, cluster in zip(table.keys, table.clusters, strict=True):
        if cluster in lacked and not layout.is_factory_file(lacked[cluster].path):
            lacked.setdefault(key, lacked[cluster])
    held = {}
    for key in kinds.with_all_nodes(table, set(keys.jobs_among(lacked))):
        if (job := state.job(key)).status not in codes.FINISHED and not lifecycle.is_waiting_for_input(job):
            what = printable(lacked[key].path[:200]) if key in lacked else "another node's files"
            held[key] = f"this job lacks {what}"
    making = [one.ad.key for one in unfinished_factories(state) if not one.paused and one.ad.key not in paused_already]
    return Lacks(files, held, {key: "its files were not all restored" for key in making if key in lacked})
