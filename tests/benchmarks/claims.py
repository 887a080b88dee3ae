"""Taking and finishing jobs, beside other queues that sync each commit to the same disk."""

import itertools
import os
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jobqueue

WAITING, CYCLES, ROUNDS, BATCH = 20_000, 800, 11, 50
JOB = {"Owner": "web", "Cmd": "resize", "Queue": "images"}


@contextmanager
def ours(home, waiting):
    """Each job is a submission of its own. Each queue gives a step that takes a job and finishes it."""
    with jobqueue.Store.open(home, create=True) as store:
        for start in range(0, waiting, 1000):
            with store.transaction() as tx:
                for number in range(start, start + 1000):
                    tx.submit(JOB | {"JobPrio": number % 3}, payload={"image": number})

        def step():
            store.claim("worker", "Queue =?= name", params={"name": "images"}, lease=30).complete()

        step()
        yield step


@contextmanager
def in_batches(home, waiting):
    """Each fiftieth step does the work of all fifty."""
    with ours(home, waiting):
        pass
    with jobqueue.Store.open(home) as store:
        steps = itertools.count()

        def step():
            if not next(steps) % BATCH:
                store.complete_many(store.claim_many("worker", BATCH, "Queue =?= name", params={"name": "images"}))

        for _ in range(BATCH):
            step()
        yield step


@contextmanager
def persist_queue(home, waiting):
    import persistqueue

    queue = persistqueue.SQLiteAckQueue(str(home), multithreading=True)
    for connection in (queue._putter, queue._getter):
        connection.execute("pragma synchronous = off")
    for number in range(waiting):
        queue.put({"image": number})
    for connection in (queue._putter, queue._getter):
        connection.execute("pragma synchronous = full")
    yield lambda: queue.ack(id=queue.get(raw=True)["pqid"])
    queue.close()


@contextmanager
def huey(home, waiting):
    """It deletes a task as it takes it, so the second commit is the task's result."""
    from huey.storage import SqliteStorage

    filling = SqliteStorage("images", filename=str(home / "huey.db"), fsync=False)
    for number in range(waiting):
        filling.enqueue(b"%d" % number, priority=number % 3)
    filling.close()
    storage = SqliteStorage("images", filename=str(home / "huey.db"), fsync=True, timeout=60)
    assert storage.conn.execute("pragma synchronous").fetchone() == (2,)
    yield lambda: storage.put_data(storage.dequeue().decode(), b"done")
    storage.close()


@contextmanager
def plain_sqlite(home, waiting):
    database, lock = sqlite3.connect(home / "queue.db", check_same_thread=False), threading.Lock()
    database.executescript(
        "pragma journal_mode = wal; pragma synchronous = full;"
        "create table jobs (id integer primary key, queue, status, priority, worker, lease_end, payload);"
        "create index best on jobs (queue, status, priority desc, id)"
    )
    with database:
        rows = ((number % 3, f'{{"image": {number}}}') for number in range(waiting))
        database.executemany("insert into jobs values (null, 'images', 1, ?, null, null, ?)", rows)
    best = "select id from jobs where queue = 'images' and status = 1 order by priority desc, id limit 1"
    take = f"update jobs set status = 2, worker = 'worker', lease_end = ? where id = ({best}) returning id"

    def step():
        with lock, database:
            (job,) = database.execute(take, (time.time() + 30,)).fetchall()
        with lock, database:
            database.execute("update jobs set status = 4 where id = ? and worker = 'worker'", job)

    yield step
    database.close()


@contextmanager
def bare(home, _):
    file = os.open(home / "plain", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def step():
        for _ in range(2):
            os.write(file, bytes(400))
            os.fdatasync(file)

    yield step
    os.close(file)


def rate(step, threads, cycles):
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as workers:
        shares = [workers.submit(lambda: [step() for _ in range(cycles // threads)]) for _ in range(threads)]
    assert sum(len(share.result()) for share in shares) == cycles
    return cycles / (time.perf_counter() - began)


def rates(queues, threads, cycles=CYCLES):
    """Of each queue with its number of waiting jobs. They take turns, since the machine's speed drifts."""
    with ExitStack() as held:
        homes = (Path(held.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))) for _ in queues)
        steps = [held.enter_context(queue(home, waiting)) for (queue, waiting), home in zip(queues, homes, strict=True)]
        os.sync()
        rounds = [[rate(step, threads, cycles) for step in steps] for _ in range(ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def main(*only):
    queues = {"jobqueue": ours, f"jobqueue, in batches of {BATCH}": in_batches, "plain SQLite": plain_sqlite}
    queues |= {"huey": huey, "persist-queue": persist_queue, "two bare appends and syncs": bare}
    names = [name for name in queues if name in only or not only]
    columns = [rates([(queues[name], WAITING) for name in names], threads) for threads in (1, 8)]
    print(f"| With {WAITING:,} waiting | One thread, jobs a second | Eight threads |\n|---|--:|--:|")
    for row in zip(names, *columns, strict=True):
        print("| {} | {:,.0f} | {:,.0f} |".format(*row))
    if not only:
        few, many = rates([(ours, 2_000), (ours, 200_000)], 1, 96)
        print(f"\nOne thread with 2,000 waiting: {few:,.0f} a second; with 200,000: {many:,.0f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
