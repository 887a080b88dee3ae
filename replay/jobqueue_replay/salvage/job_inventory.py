"""Which of the jobs that a damaged log names were really in the queue."""

from dataclasses import dataclass

from jobqueue.classad import values
from jobqueue.classad.types import Name
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.model import cluster_counter
from jobqueue.model.cluster_counter import Numbering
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
    adopted: set[Key]  # ads whose creation is lost, and which are now in the state
    ignored: dict[Key, str]  # jobs that are named but were not in the queue, and why
    faults: dict[Key, str]  # jobs that a schedd would not load as they are


def take_inventory(salvage: Salvage, numbering: Numbering, also_wanted: tuple[Name, ...] = ()) -> JobInventory:
    """Brings the salvaged state in line with its findings."""
    state = salvage.state
    may_hide_records = any(damage.may_hide_records for damage in salvage.damage)
    adopted, ignored = _adopt_never_created(salvage, may_hide_records)
    jobs = JobTable(state)
    jobs.raw(*startup.NEEDED, *COUNT_KEY_ATTRIBUTES, *also_wanted)  # one pass over the ads, for all who use this table
    inventory = JobInventory(jobs, adopted, ignored, startup.unloadable(jobs))
    if salvage.damage and not may_hide_records and not numbering.last:
        _drop_never_issued(salvage, inventory)
    for key in salvage.uncommitted - state.all_keys() - salvage.destroyed:
        if keys.is_job(key):
            inventory.ignored[key] = NEVER_COMMITTED
    return inventory


def _adopt_never_created(salvage: Salvage, may_hide_records: bool) -> tuple[set[Key], dict[Key, str]]:
    """Ads that the log changes or names without creating them. Damage may have taken their creation."""
    state, orphans = salvage.state, salvage.never_created
    adopted, ignored = set[Key](), dict[Key, str]()

    def adopt(key: Key) -> None:
        ad = orphans.ad(key)
        state.apply(ad.as_records() if ad else records.create(key))

    named = {key for damage in salvage.damage if not damage.dropped for key in damage.keys}
    candidates = ((named - salvage.destroyed) | orphans.all_keys()) - state.all_keys() - salvage.uncommitted
    for key in sorted(candidates, key=keys.numbers):
        if key == keys.HEADER and salvage.damage:
            adopt(key)
        elif not keys.is_job(key):
            continue
        elif may_hide_records or key in named or values.as_int(orphans.value(key, "ProcId")) == keys.numbers(key)[1]:
            adopt(key)
            adopted.add(key)
        else:
            ignored[key] = NEVER_CREATED
    if orphans.all_keys():
        for key in (set(keys.clusters_of(state.job_keys())) & orphans.all_keys()) - state.all_keys():
            adopt(key)
            adopted.add(key)
    return adopted, ignored


def _drop_never_issued(salvage: Salvage, inventory: JobInventory) -> None:
    """A damaged key can spell a job that never was."""
    counter = cluster_counter.stored(salvage.state)
    for key, fault in list(inventory.faults.items()):
        never_seen = fault == startup.NO_CLUSTER_AD and keys.cluster_of(key) not in salvage.destroyed
        if never_seen and 0 < counter <= keys.cluster_number(key):
            inventory.ignored[key] = NEVER_ISSUED
            inventory.adopted.discard(key)
            del inventory.faults[key]
            salvage.state.apply(records.destroy(key))
    if NEVER_ISSUED in inventory.ignored.values():
        inventory.jobs = JobTable(salvage.state)
