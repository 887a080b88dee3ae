"""A small scheduler on the store. Kill it at any moment; started again, it goes on.

python scheduler.py SPOOL [COMMAND...]      queue each shell command, then run the queue until no job is idle
"""

import getpass
import subprocess
import sys
import time

import jobqueue

SLOTS = 2


def main(spool: str, *commands: str) -> None:
    with jobqueue.Store.open(spool, create=True) as store:
        with store.transaction() as tx:
            # These ran when the last scheduler died. Nobody saw how they ended, so they run again.
            for job in tx.jobs("JobStatus == 2"):
                tx.evict(job.id)
            for command in commands:
                tx.submit({"Owner": getpass.getuser(), "Cmd": "/bin/sh", "ShellCommand": command})

        running: dict[jobqueue.JobId, subprocess.Popen[bytes]] = {}
        while (idle := store.jobs("JobStatus == 1")) or running:
            for job in idle[: SLOTS - len(running)]:
                with store.transaction() as tx:  # on disk first, so that no process is ever unaccounted for
                    tx.start(job.id)
                running[job.id] = subprocess.Popen([job["Cmd"], "-c", job["ShellCommand"]], cwd=job["Iwd"])
            time.sleep(0.05)
            for job_id, process in list(running.items()):
                if process.poll() is not None:
                    with store.transaction() as tx:
                        tx.complete(job_id, process.returncode)
                    del running[job_id]


if __name__ == "__main__":
    main(*sys.argv[1:])
