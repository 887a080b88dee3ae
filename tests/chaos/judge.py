"""The verdict on a run, from the jobs' ledger and the submitters' receipts."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.support.site import parsed

# A job that ends within this of a schedd's stop may be restarted by HTCondor itself, as after any restart.
ENDING_SECONDS = 10


@dataclass
class Verdict:
    counts: Counter = field(default_factory=Counter)
    twice: list = field(default_factory=list)
    lost: list = field(default_factory=list)


def judge(workload, faults):
    times, verdict = defaultdict(list), Verdict()
    for what, name, when in map(str.split, workload.ledger.read_text().splitlines()):
        times[what, name].append(float(when))
    for name, starts in ((name, starts) for (what, name), starts in list(times.items()) if what == "start"):
        verdict.counts["starts"] += len(starts)
        for start, again in pairwise(starts):
            end = min((end for end in times["end", name] if start <= end <= again), default=again)
            if any(start <= up and down <= min(end + ENDING_SECONDS, again) for down, up in faults.restarts):
                verdict.counts["restarted by HTCondor at a reboot or switchover"] += 1
            else:
                verdict.twice.append(name)
                print(f"{name} started at {starts} and ended at {times['end', name]}:", workload.events_of(name))

    names, clusters = _waiting_for_review(faults.primary)
    for receipt in workload.receipts:
        for name in receipt.names:
            if times["end", name]:
                verdict.counts["finished"] += 1
            elif name in names or (receipt.kind in ("dag", "factory") and receipt.cluster in clusters):
                verdict.counts["in review"] += 1
            elif any(since <= receipt.time <= until for since, until in faults.windows) and not _has(
                faults.primary, receipt
            ):
                verdict.counts["submitted in a lost window"] += 1
            elif _waits_out_its_lease(faults.primary, name):
                verdict.counts["waiting out a lease"] += 1
            else:
                verdict.lost.append(name)
    return verdict


def _waits_out_its_lease(point, name):
    """HTCondor 23's shadow does so if it cannot tell a slot to end a starter that has gone already."""
    ids = [job for job, ad in point.pool.ads().items() if ad.get("Args", "").startswith(f"{name} ")]
    said = (point.pool.home / "log/ShadowLog").read_text()
    return any(re.search(rf"\({re.escape(job)}\) .*sleeping for remaining lease", said) for job in ids)


def _waiting_for_review(point):
    """The names of the jobs that wait; and the clusters, with those of the DAGs whose nodes do."""
    waiting, ads = {one["job"] for one in parsed(point.jobqueue("review", "--json"))["jobs"]}, point.pool.ads()
    held = [ads[job] for job in waiting & ads.keys()]
    clusters = {int(job.partition(".")[0]) for job in waiting} | {ad.get("DAGManJobId") for ad in held}
    return {ad["Args"].split()[0] for ad in held if ad.get("Args")}, clusters


def _has(point, receipt):
    """Then its submission was not lost."""
    return f"101 0{receipt.cluster}.-1 ".encode() in point.pool.log.read_bytes()
