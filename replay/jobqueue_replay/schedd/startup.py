"""What a schedd does, when it starts, with the ads that it has loaded."""

import re

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model import cluster_counter, codes, kinds
from jobqueue.model.cluster_counter import Numbering
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable

NEEDED = ("ClusterId", "ProcId", "JobUniverse", "Owner")
NO_CLUSTER_AD = "has no cluster ad"
WRONG_PROC = "has a ProcId that is not its key's"
KNOWN_SPOOL_VERSION = 1
_VERSIONS = re.compile(rb"minimum compatible spool version\s*(-?\d{1,9})\s*current spool version\s*(-?\d{1,9})")


def needed_spool_version(version_file: bytes) -> int | None:
    """It refuses to start if it does not know that version, or if it cannot read the file, which gives None."""
    found = _VERSIONS.match(version_file)
    return int(found[1]) if found and int(found[2]) >= 0 else None


def unloadable(table: JobTable) -> dict[Key, str]:
    """The jobs that it would delete, each with the reason. One with ``WRONG_PROC`` it keeps, under another id."""
    clusters, procs, universes, owners = table.values(*NEEDED)
    valid_universes = map_distinct(lambda universe: values.as_int(universe) in codes.UNIVERSES, universes)
    owned = map_distinct(lambda owner: values.as_str(owner) is not None, owners)
    has_cluster_ads = map_distinct(table.state.__contains__, table.clusters)
    faults = {}
    for key, cluster, proc, has_cluster_ad, has_owner, valid_universe in zip(
        table.keys, clusters, procs, has_cluster_ads, owned, valid_universes, strict=True
    ):
        # Nearly every job spells its ids as its key does, and comparing the text saves parsing four numbers.
        if cluster + b"." + proc == key and has_cluster_ad and has_owner and valid_universe:
            continue
        cluster_number, proc_number = keys.numbers(key)
        if not has_cluster_ad:
            faults[key] = NO_CLUSTER_AD
        elif values.as_int(cluster) != cluster_number:
            faults[key] = "has no ClusterId, or one that is not its key's"
        elif not has_owner:
            faults[key] = "has no Owner"
        elif values.as_int(proc) is None:
            faults[key] = "has no ProcId"
        elif not valid_universe:
            faults[key] = "has no valid JobUniverse"
        elif values.as_int(proc) != proc_number:
            faults[key] = WRONG_PROC
    return faults


def deletes(state: State, job: Key) -> bool:
    return unloadable(JobTable(state, [job])).get(job, WRONG_PROC) != WRONG_PROC


def cleared_away(table: JobTable) -> set[Key]:
    """Finished jobs that nothing keeps in the queue. Their going is routine."""
    finished = table.with_status(*codes.FINISHED)
    kept = finished.kept(map_distinct(values.is_true, finished.values("LeaveJobInQueue")[0]))
    # It lists a job that has a remote one until that is cancelled.
    waiting = (
        job.key for name in ("GridJobId", "Managed") for job in finished.having(name) if kinds.has_remote_job(job)
    )
    return set(finished.keys).difference(kept.keys, waiting)


def factory_above_counter(state: State, numbering: Numbering) -> bool:
    """A schedd starts on that, makes the factory's jobs, and refuses to start the next time."""
    counter = _checked_counter(state, numbering)
    return any(factory.unfinished and 0 < counter <= factory.cluster for factory in factories(state))


def above_counter(state: State, numbering: Numbering) -> list[Key] | None:
    """The jobs at or above a cluster counter that is too low, or None if it is right."""
    counter = _checked_counter(state, numbering)
    if counter == 0 or max(keys.cluster_numbers(state.job_keys()), default=0) < counter:
        return None
    return [key for key in state.job_keys() if keys.cluster_number(key) >= counter]


def _checked_counter(state: State, numbering: Numbering) -> int:
    """0 if it does not hold the counter against the clusters, as when numbers wrap."""
    return 0 if numbering.last else cluster_counter.stored(state)
