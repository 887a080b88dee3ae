"""A fleet's index in PostgreSQL, beside its spools and SQLite.

python -m tests.benchmarks.fleet [ACCESS_POINTS [JOBS]]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from pathlib import Path

import psycopg

from tests.benchmarks.make_spool import Traffic
from tests.benchmarks.measuring import as_installed, into_page_cache, measure, peak_megabytes
from tests.support import cli
from tests.support.cli import JOBQUEUE
from tests.support.postgres import execute, postgres_server
from tests.support.processes import eventually

RATE, SECONDS = 1000, 40  # transactions a second, and for how long


def make(spool, jobs, seed):
    spool.mkdir()
    (spool / "spool_version").write_text("minimum compatible spool version 1\ncurrent spool version 1\n")
    (traffic := Traffic((spool / "job_queue.log").open("w"), seed)).write(jobs)
    traffic.out.flush()
    return traffic


def median(*command, rounds=3):
    return sorted(measure([JOBQUEUE, *command]) for _ in range(rounds))[rounds // 2]


def processor_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / 100


def under_traffic(traffic, spool, url):
    """How long commits take to be seen, while jobs start, report, finish and arrive."""
    written, lags, size = deque(), [], len(traffic.status)
    running = deque(key for key, status in traffic.status.items() if status == 2)

    def write():
        began, first = time.monotonic(), traffic.now
        while (elapsed := time.monotonic() - began) < SECONDS:
            while (traffic.now - first) / 0.02 < elapsed * RATE:  # its clock counts its commits
                running.append(traffic.idle.popleft())
                traffic.start(running[-1])
                for _ in range(3):
                    traffic.report(running[traffic.random.randrange(len(running))])
                traffic.finish(running.popleft())
                if len(traffic.status) < size:
                    traffic.commit(traffic.cluster(10) + traffic.sets("0.0", NextClusterNum=traffic.next_cluster))
            traffic.out.flush()
            written.append((traffic.out.tell(), time.monotonic()))
            time.sleep(0.02)

    command = ("index", spool, url, "--name", spool.name, "--follow")
    with cli.running(*command, stdout=subprocess.PIPE) as follower, psycopg.connect(url, autocommit=True) as reader:
        follower.stdout.readline()
        query = f"select follower, \"offset\", doubt from _access_points where schedd = '{spool.name}'"
        eventually(lambda: not reader.execute(query).fetchone()[2])
        processes = (follower.pid, reader.execute(query).fetchone()[0])
        ((log_before,),), before = (
            execute(url, "select pg_current_wal_lsn() - '0/0'"),
            list(map(processor_seconds, processes)),
        )
        (writer := threading.Thread(target=write)).start()
        while writer.is_alive() or written:
            offset = reader.execute(query).fetchone()[1]
            while written and written[0][0] <= offset:
                lags.append(time.monotonic() - written.popleft()[1])
            time.sleep(0.02)
        ours, theirs = ((processor_seconds(pid) - was) / SECONDS for pid, was in zip(processes, before, strict=True))
        logged = (execute(url, "select pg_current_wal_lsn() - '0/0'")[0][0] - log_before) / SECONDS
        print(
            f"At {RATE:,} transactions a second, a commit is visible in {statistics.median(lags):.2f} s, and at most "
            f"{max(lags):.2f} s. The follower takes {ours:.0%} of a core and {peak_megabytes(follower.pid):.0f} MB, "
            f"its server process {theirs:.0%}, and the server logs {float(logged) / 1e6:.1f} MB a second."
        )
    assert cli.document("status", url, "--name", spool.name)["jobs"]["total"] == len(traffic.status)


def main(points=20, jobs=50_000):
    as_installed()
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as home,
        postgres_server(shared_buffers="2GB", max_wal_size="8GB") as server,
    ):
        url, spools = server.new_database(), [Path(home, f"ap{number:02}") for number in range(int(points))]
        traffics = [make(spool, int(jobs), seed) for seed, spool in enumerate(spools)]
        loads, in_sqlite = [], []
        for spool in spools:
            into_page_cache(spool)
            loads.append(measure([JOBQUEUE, "index", spool, url, "--name", spool.name]))
            if spool in spools[-3:]:
                in_sqlite.append(measure([JOBQUEUE, "index", spool, spool / "index.db"]).seconds)
        seconds, megabytes = statistics.mean(one.seconds for one in loads[-3:]), loads[-1].megabytes
        print(f"A first load takes {loads[0].seconds:.1f} s into an empty database. The last three take", end=" ")
        print(f"{seconds:.1f} s and {megabytes:.0f} MB each, and {statistics.mean(in_sqlite):.1f} s into SQLite.")
        owners = Counter(one.owner[job.partition(".")[0]] for one in traffics for job in one.status)
        owner, expected = owners.most_common()[len(owners) // 2]
        into_page_cache(*spools)
        print("\n| Question | From the spools, seconds | From PostgreSQL | Times as fast |\n|---|--:|--:|--:|")
        theirs, ours = median("fleet", *spools, "--json", rounds=1), median("fleet", url, "--json")
        assert json.loads(ours.output)["totals"] == json.loads(theirs.output)["totals"]
        print(f"| `fleet` | {theirs.seconds:.1f} | {ours.seconds:.2f} | {theirs.seconds / ours.seconds:.0f} |")
        seconds = sum(median("q", spool, owner, rounds=1).seconds for spool in spools)
        ours = median("q", url, owner)
        assert ours.output.count(f" {owner} ") == expected
        print(f"| `q OWNER`, {expected:,} jobs | {seconds:.1f} | {ours.seconds:.2f} | {seconds / ours.seconds:.0f} |\n")
        ((events, events_size, all_size),) = execute(
            url,
            "select (select count(*) from events), sum(pg_total_relation_size(relid))::bigint, "
            "pg_database_size(current_database()) from pg_partition_tree('events')",
        )
        of_a_job, of_an_event = (all_size - events_size) / owners.total(), events_size / events
        print(f"A queued job takes {of_a_job:,.0f} bytes, and an event {of_an_event:,.0f}.")
        under_traffic(traffics[0], spools[0], url)


if __name__ == "__main__":
    main(*sys.argv[1:])
