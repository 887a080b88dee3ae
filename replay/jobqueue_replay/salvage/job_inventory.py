"""Which of the jobs that a damaged log names were really in the queue."""

from dataclasses import dataclass

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.model import ads
from jobqueue.model.table import JobTable
from jobqueue.model.totals import KIND_ATTRIBUTES
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.schedd import startup

NEVER_COMMITTED = "its transaction never committed"
NEVER_CREATED = "the log changes it but never creates it"
NEVER_ISSUED = "its cluster has no ad, and a number that this queue never gave out"


@dataclass
class Census:
    jobs: JobTable  # of the state as the census leaves it
    adopted: set[bytes]  # ads whose 101 is lost, and which are now in the state
    ignored: dict[bytes, str]  # jobs that are named but were not in the queue, and why
    faults: dict[bytes, str]  # jobs that a schedd would not load as they are


def take_census(salvage: Salvage) -> Census:
    """Brings the salvaged state in line with its findings."""
    adopted, ignored, table = set[bytes](), dict[bytes, str](), salvage.ads
    hidden = any(flaw.wide for flaw in salvage.flaws)
    named = {key for flaw in salvage.flaws if not flaw.dropped for key in flaw.keys}
    unborn = dict.fromkeys(named - salvage.destroyed, ads.JOB_TYPES) | salvage.unborn
    for key, ad in unborn.items():
        if key in table or key in salvage.uncommitted:
            continue
        if keys.is_job(key):
            if hidden or key in named or values.as_int(ads.lookup(ad, b"procid")) == keys.numbers(key)[1]:
                adopted.add(key)
            else:
                ignored[key] = NEVER_CREATED
        elif key == keys.HEADER and salvage.flaws:
            table[key] = ad
    table.update({key: unborn[key] for key in adopted})
    if unborn:
        for key in {keys.cluster_of(job) for job in salvage.job_keys()} & salvage.unborn.keys() - table.keys():
            table[key] = unborn[key]
            adopted.add(key)
    jobs = JobTable(salvage)
    jobs.raw(*startup.NEEDED, *KIND_ATTRIBUTES)  # one pass over the ads, for all who use this table
    census = Census(jobs, adopted, ignored, startup.unloadable(jobs))
    counter = startup.stored_counter(salvage)
    for key, fault in list(census.faults.items()):
        never_seen = fault == startup.NO_CLUSTER_AD and keys.cluster_of(key) not in salvage.destroyed
        if never_seen and salvage.flaws and not hidden and 0 < counter <= keys.numbers(key)[0]:
            census.ignored[key] = NEVER_ISSUED
            census.adopted.discard(key)
            del table[key], census.faults[key]
    if NEVER_ISSUED in ignored.values():
        census.jobs = JobTable(salvage)
    for key in salvage.uncommitted - table.keys() - salvage.destroyed:
        if keys.is_job(key):
            census.ignored[key] = NEVER_COMMITTED
    return census
