"""Durable commits of two attributes each: the store beside SQLite (WAL, synchronous=FULL), on the same disk."""

import os
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import jobqueue

JOBS, COMMITS, ROUNDS = 10_000, 2_000, 9
JOB = {"Owner": "physics1", "Cmd": "/bin/true"}


def rate(commit, threads=1):
    def work(first):
        for number in range(first, COMMITS, threads):
            commit(number * 37 % JOBS)

    workers = [threading.Thread(target=work, args=[first]) for first in range(threads)]
    began = time.perf_counter()
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)
    return COMMITS / (time.perf_counter() - began)


def main():
    with (
        tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else "/var/tmp") as home,
        jobqueue.Store.open(Path(home, "spool"), create=True) as store,
    ):
        with store.transaction() as tx:
            ids = tx.submit(JOB, JOBS)
        database = sqlite3.connect(Path(home, "queue.db"), check_same_thread=False)
        database.executescript(
            "pragma journal_mode = wal; pragma synchronous = full;"
            "create table attributes (job text, name text, value, primary key (job, name))"
        )
        upsert = "insert into attributes values (?, ?, ?) on conflict do update set value = excluded.value"
        with database:
            database.executemany(upsert, ((str(job), *pair) for job in ids for pair in JOB.items()))

        def in_the_store(index):
            with store.transaction() as tx:
                tx.set(ids[index], "ImageSize", time.monotonic_ns())
                tx.set(ids[index], "JobPrio", time.monotonic_ns())

        def in_sqlite(index):
            with database:
                database.execute(upsert, (str(ids[index]), "ImageSize", time.monotonic_ns()))
                database.execute(upsert, (str(ids[index]), "JobPrio", time.monotonic_ns()))

        plain = os.open(Path(home, "plain"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)

        def in_a_plain_file(_):
            os.write(plain, bytes(110))
            os.fdatasync(plain)

        # In turns, so that a disk that speeds up or slows down treats them alike.
        rounds = [
            (rate(in_sqlite), rate(in_a_plain_file), rate(in_the_store), rate(in_the_store, 8)) for _ in range(ROUNDS)
        ]
    sqlite, floor, one, eight = map(statistics.median, zip(*rounds, strict=True))
    print("| Writer | Commits a second | Ratio |\n|---|--:|---|")
    print(f"| SQLite | {sqlite:,.0f} | |")
    print(f"| a bare append and `fdatasync` | {floor:,.0f} | {floor / sqlite:.2f} times SQLite |")
    print(f"| store, one thread | {one:,.0f} | {one / sqlite:.2f} times SQLite |")
    print(f"| store, eight threads | {eight:,.0f} | {eight / one:.2f} times one thread |\n")


if __name__ == "__main__":
    main()
