"""A protected pair through random faults. It takes root, and about 40 s for each failover.

python -m tests.chaos.run FIRST_SEED LAST_SEED [FAILOVERS] [unsafe]

`unsafe` turns the gate off and starts unverified jobs, to show that second starts are found.
"""

import random
import sys
import time
from collections import Counter

from tests.chaos.faults import Faults
from tests.chaos.judge import judge
from tests.chaos.workload import Workload
from tests.support.protected import protected_site

QUIET_SECONDS, STUCK_SECONDS, LONGEST_DRAIN_SECONDS = 8, 15, 240
# Lost schedds keep their slots until the leases end. So there are slots to spare, and idle claims are given up.
EXECUTE_NODE = (
    "NUM_CPUS = 60",
    'START = State != "Claimed" || Activity != "Idle" || time() - EnteredCurrentActivity < 10',
    "POLLING_INTERVAL = 2",
    "CLAIM_WORKLIFE = 15",
    "NEGOTIATOR_TIMEOUT = 4",
    "NEGOTIATOR_PREFETCH_REQUESTS = false",
)


def run(seed, failovers, *, is_safe=True):
    """Even seeds have HTCondor 25, and odd ones 23."""
    chance = random.Random(seed)
    with protected_site(23 if seed % 2 else 25, *EXECUTE_NODE) as (site, add_host):
        site.use_small_disk()
        own = [f"JOBQUEUE_GATE = {is_safe}", "SCHEDULER_UNIVERSE_COOL_DOWN_DURATION = 5"]
        a, b = (add_host(f"SCHEDD_NAME = {name}@example.org", *own) for name in ("ap1", "ap2"))
        for point, other, flags in ((a, b, []), (b, a, ["--standby"])):
            point.start()
            point.protect(*flags, f"--map-path={other.pool.home}={point.pool.home}")
        with Workload(site, random.Random(seed)) as workload:
            faults = Faults(site, a, b, workload, chance, [] if is_safe else ["--start-unverified"])
            for _ in range(failovers):
                faults.next_failover()
        drain(site, faults.primary, workload)
        verdict = judge(workload, faults)
        verdict.counts["failovers with running jobs"] = sum(map(bool, faults.running))
        verdict.counts["running at a failover"] = sum(faults.running)
        verdict.counts.update(
            what.split(" {")[0].split(",")[0].split(":")[0].rstrip(" -0123456789") for what in faults.told
        )
        if is_safe and (verdict.twice or verdict.lost):
            print(faults.primary.pool.output("condor_q", "-af:j", "JobStatus", "Args", "HoldReason"))
        return verdict


def drain(site, point, workload):
    """Until nothing runs or waits for a slot, and the ledger has been quiet for a while."""
    deadline, stuck = time.monotonic() + LONGEST_DRAIN_SECONDS, 0
    while time.monotonic() < deadline:
        active = point.pool.ads("-constraint", "JobUniverse == 5 && JobStatus <= 2")
        quiet = time.time() - workload.ledger.stat().st_mtime
        if not active and quiet > QUIET_SECONDS:
            return
        stuck = stuck + 1 if {ad["JobStatus"] for ad in active.values()} == {1} and quiet > QUIET_SECONDS else 0
        if stuck == STUCK_SECONDS:  # lost schedds have all the slots, until their leases end
            site.manager.run("condor_vacate", "-fast", "-all", capture_output=True)
        time.sleep(1)


if __name__ == "__main__":
    first, last, failovers, *unsafe = [*sys.argv[1:], "10"][: max(len(sys.argv) - 1, 3)]
    total = Counter()
    for seed in range(int(first), int(last) + 1):
        found = run(seed, int(failovers), is_safe=not unsafe)
        total += found.counts + Counter({"STARTED TWICE": len(found.twice), "LOST": len(found.lost)})
        print(
            f"Seed {seed}: started twice {found.twice}, lost {found.lost}. So far: {dict(sorted(total.items()))}",
            flush=True,
        )
    sys.exit(bool(total["STARTED TWICE"] or total["LOST"]))
