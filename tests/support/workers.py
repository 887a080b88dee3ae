"""Worker processes on a shared store, and the ledger in which they and their jobs write what they do."""

import multiprocessing
import os
import random
import time
from collections import Counter
from contextlib import suppress

import jobqueue

OPTIONS = {"shared": True, "compact_above": 200_000, "max_retries": 1000}


def work(spool, ledger):
    notes = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    with jobqueue.Store.open(spool, **OPTIONS) as store:
        while claim := store.claim(f"worker-{os.getpid()}", lease=2, timeout=None):
            os.write(notes, f"ran {claim.job.id} {os.getpid()}\n".encode())
            with suppress(jobqueue.LeaseLostError):
                claim.complete(result=os.getpid())
                os.write(notes, f"completed {claim.job.id} {os.getpid()}\n".encode())
            if random.random() < 0.002:
                store.compact()


def noted(ledger, what):
    """How often each job is there."""
    lines = ledger.read_text().splitlines() if ledger.exists() else []
    return Counter(line.split()[1] for line in lines if line.startswith(what))


def work_under_kills(spool, ledger, is_enough):
    """Four workers, of which one is killed every moment, and at the end all. Returns how many were killed."""

    def start():
        (worker := multiprocessing.get_context("fork").Process(target=work, args=(spool, ledger))).start()
        return worker

    def kill(worker):
        worker.kill()
        worker.join()
        assert worker.exitcode == -9

    chance, workers, kills = random.Random(1), [start() for _ in range(4)], 4
    try:
        while not is_enough():
            time.sleep(chance.uniform(0.1, 0.6))
            kill(workers.pop(chance.randrange(4)))
            workers.append(start())
            kills += 1
    finally:
        for worker in workers:
            worker.kill()
    for worker in workers:
        kill(worker)
    return kills
