"""How long a commit takes to reach a repository in a directory, under `backup --follow`."""

import statistics
import tempfile
import time
from pathlib import Path

import jobqueue
from tests.support import cli
from tests.support.spools import JOB

COMMITS = 40


def main():
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as home,
        jobqueue.Store.open(Path(home, "spool"), create=True) as store,
        cli.running("backup", Path(home, "spool"), Path(home, "repo"), "--follow"),
    ):
        delays = []
        for _ in range(COMMITS + 1):
            with store.transaction() as tx:
                tx.submit(JOB)
            began = time.perf_counter()
            while not any(Path(home).glob(f"repo/timelines/*/*/log-*-{store.position.offset:014}-*.zst")):
                time.sleep(0.002)
            delays.append(time.perf_counter() - began)
    delays = delays[1:]  # the first waited for the follower to start
    print(f"A commit reaches the backup in {statistics.median(delays):.2f} s, and at most {max(delays):.2f} s.\n")


if __name__ == "__main__":
    main()
