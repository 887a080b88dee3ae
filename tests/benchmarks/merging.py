"""Merging one large queue into another, beside the schedd's start on the result.

python -m tests.benchmarks.merging [JOBS]
"""

import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import jobqueue
from tests.benchmarks.make_spool import make_spool
from tests.benchmarks.measuring import measure, schedd_on
from tests.support.cli import JOBQUEUE

ROUNDS = 3


def main(home, jobs):
    make_spool(ours := home / "ours", jobs)
    log = (shutil.copytree(ours, theirs := home / "theirs") / "job_queue.log").read_bytes()
    other = log.replace(b"CreationTimestamp ", b"CreationTimestamp 1", 1).replace(b'GlobalJobId "', b'GlobalJobId "2')
    (theirs / "job_queue.log").write_bytes(other.replace(b"/home/", b"/users/"))
    merges, starts = [], []
    for _ in range(ROUNDS):
        source, spool = (shutil.copytree(one, one.with_suffix(".copy")) for one in (theirs, ours))
        merges.append(measure([JOBQUEUE, "merge", source, spool, "--allow-missing-accounts", "--json"]))
        moved = json.loads(merges[-1].output)["jobs"]
        assert jobqueue.read(spool).totals().jobs.total == 2 * moved >= 2 * jobs
        starts.append(schedd_on(spool)[0])
        for folder in (source, spool):
            shutil.rmtree(folder)
    for what, runs in ((f"Merging {moved:,} jobs into as many", merges), ("The schedd's start on the result", starts)):
        seconds, megabytes = (statistics.median(run[field] for run in runs) for field in (0, 1))
        print(f"{what}: {seconds:.1f} s, {megabytes:.0f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 100_000)
