"""Which of the jobs that a damaged log names were really in the queue."""

from dataclasses import dataclass

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.model import ads
from jobqueue.model.table import JobTable
from jobqueue.model.totals import COUNT_KEY_ATTRIBUTES
from jobqueue_replay.salvage.reader import Salvage
from jobqueue_replay.schedd import startup

NEVER_COMMITTED = "its transaction never committed"
NEVER_CREATED = "the log changes it but never creates it"
NEVER_ISSUED = "its cluster has no ad, and a number that this queue never gave out"


@dataclass
class JobInventory:
    jobs: JobTable  # of the state as the inventory leaves it
    adopted: set[bytes]  # ads whose creation is lost, and which are now in the state
    ignored: dict[bytes, str]  # jobs that are named but were not in the queue, and why
    faults: dict[bytes, str]  # jobs that a schedd would not load as they are


def take_inventory(salvage: Salvage) -> JobInventory:
    """Brings the salvaged state in line with its findings."""
    adopted, ignored, table = set[bytes](), dict[bytes, str](), salvage.ads
    hidden = any(damage.may_hide_records for damage in salvage.damage)
    named = {key for damage in salvage.damage if not damage.dropped for key in damage.keys}
    never_created = dict.fromkeys(named - salvage.destroyed, ads.JOB_TYPES) | salvage.never_created
    for key, ad in never_created.items():
        if key in table or key in salvage.uncommitted:
            continue
        if keys.is_job(key):
            if hidden or key in named or values.as_int(ads.lookup(ad, b"procid")) == keys.numbers(key)[1]:
                adopted.add(key)
            else:
                ignored[key] = NEVER_CREATED
        elif key == keys.HEADER and salvage.damage:
            table[key] = ad
    table.update({key: never_created[key] for key in adopted})
    if never_created:
        for key in {keys.cluster_of(job) for job in salvage.job_keys()} & salvage.never_created.keys() - table.keys():
            table[key] = never_created[key]
            adopted.add(key)
    jobs = JobTable(salvage)
    jobs.raw(*startup.NEEDED, *COUNT_KEY_ATTRIBUTES)  # one pass over the ads, for all who use this table
    inventory = JobInventory(jobs, adopted, ignored, startup.unloadable(jobs))
    counter = startup.stored_counter(salvage)
    for key, fault in list(inventory.faults.items()):
        never_seen = fault == startup.NO_CLUSTER_AD and keys.cluster_of(key) not in salvage.destroyed
        if never_seen and salvage.damage and not hidden and 0 < counter <= keys.numbers(key)[0]:
            inventory.ignored[key] = NEVER_ISSUED
            inventory.adopted.discard(key)
            del table[key], inventory.faults[key]
    if NEVER_ISSUED in ignored.values():
        inventory.jobs = JobTable(salvage)
    for key in salvage.uncommitted - table.keys() - salvage.destroyed:
        if keys.is_job(key):
            inventory.ignored[key] = NEVER_COMMITTED
    return inventory
