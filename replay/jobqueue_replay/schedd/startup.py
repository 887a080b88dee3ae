"""What a schedd does, when it starts, with the ads that it has loaded."""

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.model import codes
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable, map_distinct

NEEDED = (b"clusterid", b"procid", b"jobuniverse", b"owner")
NO_CLUSTER_AD = "has no cluster ad"
WRONG_PROC = "has a ProcId that is not its key's"


def unloadable(table: JobTable) -> dict[bytes, str]:
    """The jobs that it would delete, each with the reason. One with ``WRONG_PROC`` it keeps, under another id."""
    clusters, procs, universes, owners = table.evaluate(*NEEDED)
    valid_universes = map_distinct(lambda universe: values.as_int(universe) in codes.UNIVERSES, universes)
    has_ad = {key[1:-3] for key in table.state.cluster_keys()}
    faults = {}
    for key, cluster, proc, valid_universe, owner in zip(
        table.keys, clusters, procs, valid_universes, owners, strict=True
    ):
        if cluster + b"." + proc == key and valid_universe and owner[:1] == b'"' and cluster in has_ad:
            continue
        cluster_number, proc_number = keys.numbers(key)
        if b"%d" % cluster_number not in has_ad:
            faults[key] = NO_CLUSTER_AD
        elif values.as_int(cluster) != cluster_number:
            faults[key] = "has no ClusterId, or one that is not its key's"
        elif values.as_str(owner) is None:
            faults[key] = "has no Owner"
        elif values.as_int(proc) is None:
            faults[key] = "has no ProcId"
        elif not valid_universe:
            faults[key] = "has no valid JobUniverse"
        elif values.as_int(proc) != proc_number:
            faults[key] = WRONG_PROC
    return faults


def cleared_away(table: JobTable) -> set[bytes]:
    """Finished jobs that nothing keeps in the queue. Their going is routine."""
    finished = table.kept(status in codes.FINISHED for status in table.integers(b"jobstatus")[0])
    return set(finished.keys) - set(finished.where(b"leavejobinqueue").keys)


def stored_counter(state: State) -> int:
    """``NextClusterNum``, or 0 where the schedd would work it out by itself."""
    header = JobTable(State({b"1.0": state.ads.get(keys.HEADER, b"")}))
    return header.integers(b"nextclusternum")[0][0] or 0


def factory_above_counter(state: State) -> bool:
    """A schedd starts on that, makes the factory's jobs, and refuses to start the next time."""
    counter = stored_counter(state)
    return any(factory.unfinished and 0 < counter <= factory.cluster for factory in factories(state))


def above_counter(state: State) -> list[bytes] | None:
    """The jobs at or above a cluster counter that is too low, or None if it is right."""
    counter = stored_counter(state)
    clusters = {key.partition(b".")[0] for key in state.job_keys()}
    if counter == 0 or max(map(int, clusters), default=0) < counter:
        return None
    return [key for key in state.job_keys() if keys.numbers(key)[0] >= counter]
