"""Removed factories of which only an older copy is left. They have made jobs since, and must not make those again."""

from jobqueue.classad import values
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.model import codes
from jobqueue.model.factories import factory_of
from jobqueue.model.state import State
from jobqueue.spool.history_file import departures
from jobqueue.spool.layout import Spool
from jobqueue_tools.undeleting.choosing import Chosen
from jobqueue_tools.undeleting.past import Past
from jobqueue_tools.undeleting.report import UndeleteReport, outcomes


def catch_up(chosen: Chosen, past: Past, today: State, spool: Spool, report: UndeleteReport) -> dict[Key, str]:
    """Catch factories up by ``history``. Returns those of which nothing tells how far they came."""
    outdated = {key for key in chosen.factories - past.seen_leaving if key not in today}
    made, was_removed, unsafe = dict.fromkeys(outdated, 0), set[Key](), {}
    for gone in departures(spool) if outdated else ():
        if (key := keys.cluster_of(gone.key)) in made and gone.time >= (past.state.job(key).integer("QDate") or 0):
            made[key] = max(made[key], keys.numbers(gone.key)[1] + 1)
            was_removed |= {key} if gone.status == codes.REMOVED else set()
    for factory in filter(None, map(factory_of, map(past.state.ad, sorted(outdated, key=keys.numbers)))):
        key, since = factory.ad.key, made[factory.ad.key] - factory.next_proc
        first = f"{factory.cluster}.{max(made[key], factory.next_proc)}"
        if factory.unmade is not None and since >= factory.unmade:
            chosen.factories.remove(key)
        elif since > 0 and factory.items:  # which item is the next depends on its slice and its jobs for each
            chosen.factories.remove(key)
            why = f"this factory went on after the last copy of it. Submit the items from job {first} on again"
            report.not_back += outcomes([key], why)
        else:
            if since > 0:
                past.state.apply(records.setting(key, "JobMaterializeNextProcId", values.encode(made[key])))
            if key in was_removed:
                report.warnings.append(f"only history tells how far factory {factory.cluster} came: up to {first}")
            else:
                unsafe[key] = f"nothing records this factory's removal, so it may have made the jobs from {first} on"
    return unsafe
