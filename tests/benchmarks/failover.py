"""How far a standby trails, and a promotion beside the schedd's own start.

python -m tests.benchmarks.failover [JOBS] [GIGABYTES]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jobqueue
from jobqueue.spool.layout import sandbox_of
from jobqueue_tools.safety.ownership import SILENCE_SECONDS
from tests.benchmarks.make_spool import make_spool
from tests.benchmarks.measuring import measure, schedd_on
from tests.support.cli import JOBQUEUE, running
from tests.support.processes import eventually
from tests.support.spools import append, transaction

SANDBOXES, COMMITS, ROUNDS = 2_000, 40, 3


def seconds_until(condition):
    began = time.perf_counter()
    while not condition():
        time.sleep(0.01)
    return time.perf_counter() - began


def ends_with(log, text):
    with log.open("rb") as file:
        file.seek(-4096, os.SEEK_END)
        return text in file.read()


def has_caught_up(standby):
    record = standby / "job_queue.log.standby"
    return record.exists() and json.loads(record.read_text())["level_at"] > time.time() - 2


def lags(primary, standby, job):
    """Of commits; of a new file of 10 MB; and of the commits in the ten seconds after each of some compactions."""

    def commit(mark):
        append(primary, transaction(line := f"103 {job} Step {mark}"))
        return seconds_until(lambda: ends_with(standby / "job_queue.log", f"{line}\n".encode()))

    commits = []
    for step in range(COMMITS):
        commits.append(commit(step))
        time.sleep(0.13)
    (primary / (name := f"{sandbox_of(*job)}/output")).write_bytes(os.urandom(10_000_000))
    append(primary, transaction(f"103 {job} StageInFinish 1"))
    file = seconds_until((standby / name).exists)
    after_compactions = []
    for round_ in range(ROUNDS):
        subprocess.run([JOBQUEUE, "compact", primary], check=True, stdout=subprocess.DEVNULL)
        ends = time.monotonic() + 10
        while time.monotonic() < ends:
            after_compactions.append(commit(f"{round_ + 1}{len(after_compactions):06}"))
    return commits, file, max(after_compactions)


def main(home, jobs, gigabytes):
    make_spool(primary := home / "primary", jobs)
    start = statistics.median(schedd_on(primary)[0].seconds for _ in range(ROUNDS))
    ids = [job.id for job in jobqueue.read(primary).jobs()[:SANDBOXES]]
    for job in ids:
        (sandbox := primary / sandbox_of(*job)).mkdir(parents=True)
        (sandbox / "input").write_bytes(os.urandom(int(gigabytes * 1e9 / SANDBOXES)))
    append(primary, transaction(*(f'103 {job} Iwd "{primary / sandbox_of(*job)}"' for job in ids)))
    repository, standby = home / "repository", home / "standby"
    measure([JOBQUEUE, "backup", primary, repository])
    first = measure([JOBQUEUE, "standby", repository, standby, "--once"]).seconds
    print(
        f"A new standby of {jobs:,} jobs and {gigabytes} GB in {SANDBOXES:,} sandboxes has caught up in {first:.0f} s."
    )
    with running("standby", repository, standby, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        with running("backup", primary, repository, "--follow"):
            time.sleep(15)
            eventually(lambda: has_caught_up(standby))
            commits, file, compaction = lags(primary, standby, ids[0])
            time.sleep(5)
            (primary / ".schedd_address").touch()
            time.sleep(6)
        primary.rename(home / "lost")
        time.sleep(SILENCE_SECONDS)
        promotion = measure([JOBQUEUE, "promote", standby, "--assume-source-down", "--json"])
    assert json.loads(promotion.output)["timeline"] == 2
    print(f"It trails by {statistics.median(commits):.2f} s, and at most {max(commits):.2f} s;")
    print(f"by {file:.2f} s for a file of 10 MB; and by at most {compaction:.1f} s after a compaction.")
    print(f"The schedd starts in {start:.1f} s. A promotion after a crash takes {promotion.seconds:.1f} s")
    print(f"({promotion.seconds / start:.2f} times).\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 100_000, float(sys.argv[2]) if sys.argv[2:] else 5)
