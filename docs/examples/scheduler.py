"""A small scheduler on the store. Kill any part of it at any moment; started again, it goes on.

python scheduler.py SPOOL submit NAME SCRIPT    queue a shell script, unless one of that name has been queued
python scheduler.py SPOOL run [WORKERS]         run the queue until no job is idle or running
"""

import getpass
import multiprocessing
import os
import socket
import subprocess
import sys
from contextlib import suppress

import jobqueue

LEASE, RETRY_AFTER, MAX_RETRIES = 5, 1, 2


def submit(spool: str, name: str, script: str) -> None:
    # With these a real schedd can run the job too, and in the same folder.
    quoted = script.replace("'", "''")
    ad = {"Owner": getpass.getuser(), "Cmd": "/bin/sh", "Arguments": f"-c '{quoted}'", "Iwd": os.getcwd()}
    ad["ShouldTransferFiles"] = "NO"
    with jobqueue.Store.open(spool, create=True, shared=True) as store, store.transaction() as tx:
        print(*tx.submit(ad, key=name, payload=script))


def run(spool: str, workers: str = "2") -> None:
    processes = [multiprocessing.Process(target=work, args=[spool]) for _ in range(int(workers))]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def work(spool: str) -> None:
    with jobqueue.Store.open(spool, shared=True, max_retries=MAX_RETRIES) as store:
        while (left := store.totals().jobs).idle or left.running:
            if claim := store.claim(f"{os.getpid()}@{socket.gethostname()}", lease=LEASE, timeout=1):
                with suppress(jobqueue.LeaseLostError):  # it has been held, removed, or given to another worker
                    execute(claim)


def execute(claim: jobqueue.Claim) -> None:
    # When this worker ends, so does the pipe, and with it the script: it must not run beside its next try.
    watched = 'exec 3<&0; (read _ <&3; kill -KILL 0) & sh -c "$0" </dev/null 3<&-'
    command = ["/bin/sh", "-c", watched, claim.job.payload]
    with subprocess.Popen(command, cwd=claim.job["Iwd"], stdin=subprocess.PIPE, start_new_session=True) as process:
        while process.poll() is None:
            try:
                process.wait(LEASE / 3)
            except subprocess.TimeoutExpired:
                claim.renew()
    if process.returncode:
        claim.retry(after=RETRY_AFTER, reason=f"exit code {process.returncode}")
    else:
        claim.complete()


if __name__ == "__main__":
    try:
        {"submit": submit, "run": run}[sys.argv[2]](sys.argv[1], *sys.argv[3:])
    except jobqueue.JobQueueError as error:
        sys.exit(f"error: {error}")
