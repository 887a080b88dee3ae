"""A store that finishes one keyed job each second of a simulated clock, and keeps a day's history."""

import sys
import tempfile
import time
import uuid
from pathlib import Path

import jobqueue
from tests.benchmarks.measuring import as_installed, measure

BATCH, DAY = 100, 86400
REOPEN = f"""
import jobqueue, sys, time
time.time = lambda: float(sys.argv[2])
began = time.perf_counter()
with jobqueue.Store.open(sys.argv[1], keep_history={DAY}) as store, store.transaction() as tx:
    tx.submit({{"Owner": "web", "Cmd": "resize", "JobStatus": 5}}, key=str(began))
print(time.perf_counter() - began)
"""


def main(*sizes):
    as_installed()
    now, finished = time.time(), 0
    time.time = lambda: now
    print("| Finished jobs | Opening, and a keyed submit | Memory | Disk |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        for size in sizes:
            with jobqueue.Store.open(home, create=True, keep_history=DAY) as store:
                while finished < size:
                    with store.transaction() as tx:
                        for _ in range(BATCH):
                            tx.submit({"Owner": "web", "Cmd": "resize"}, key=str(uuid.uuid4()))
                    store.complete_many(store.claim_many("worker", BATCH), results=range(BATCH))
                    now, finished = now + BATCH, finished + BATCH
            runs = [measure([sys.executable, "-c", REOPEN, home, now]) for _ in range(5)]
            seconds, megabytes = min(float(run.output) for run in runs), max(run.megabytes for run in runs)
            disk = sum(path.stat().st_size for path in Path(home).iterdir()) / 1e6
            print(f"| {size:,} | {seconds:.2f} s | {megabytes:.0f} MB | {disk:.0f} MB |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or (100_000, 1_000_000)))
