"""What a schedd would make of a log: whether it starts, which jobs it lists, and which it loses."""

from dataclasses import dataclass, field

from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.model.cluster_counter import Numbering
from jobqueue.model.table import JobTable
from jobqueue_replay.schedd import startup
from jobqueue_replay.schedd.loader import Loaded, load_as_schedd


@dataclass
class Start:
    loaded: Loaded
    loads_alike: bool  # its reader ends with the same ads as ours
    above_counter: list[Key] | None  # as ``startup.above_counter`` gives them
    starts: bool = False
    listed: set[Key] = field(default_factory=set)
    lost: set[Key] = field(default_factory=set)


def forecast(log: LogFile, queue: JobTable, faults: dict[Key, str], numbering: Numbering, *, is_sound: bool) -> Start:
    """``queue`` is every job that the log really holds, and ``faults`` are those of them that are unloadable.

    A schedd reads a sound log as we do, so its own reader is run only on one that is not.
    """
    loaded = Loaded(queue.state) if is_sound else load_as_schedd(log)
    loads_alike = is_sound or (not loaded.refuses and loaded.state.is_like(queue.state))
    start = Start(loaded, loads_alike, None if loaded.refuses else startup.above_counter(loaded.state, numbering))
    if not loaded.refuses and start.above_counter is None:
        routine = cleared = startup.cleared_away(queue)
        jobs = queue
        if not is_sound:
            jobs = JobTable(loaded.state)
            faults, cleared = startup.unloadable(jobs), startup.cleared_away(jobs)
        deleted = {key for key, fault in faults.items() if fault != startup.WRONG_PROC}
        start.starts, start.listed = True, set(jobs.keys) - deleted - cleared
        start.lost = set(queue.keys) - routine - start.listed
    if start.above_counter is None and not is_sound:
        start.above_counter = startup.above_counter(queue.state, numbering)
    return start
