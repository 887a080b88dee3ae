"""What a month of following leaves behind, and a restore from a slow S3 beside one from a directory.

python -m tests.benchmarks.backups [month | s3]
"""

import asyncio
import os
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import jobqueue
from jobqueue.spool.layout import Spool, sandbox_of
from jobqueue_tools.backups import following
from jobqueue_tools.backups.shipping import Shipper
from tests.benchmarks.make_spool import make_spool
from tests.benchmarks.measuring import measure
from tests.support.cli import JOBQUEUE
from tests.support.processes import free_port
from tests.support.s3 import s3_server
from tests.support.spools import JOB, append

DAYS, GENERATION_SECONDS, MONTH_JOBS = 30, 8 * 3600, 10_000
# A closed chain ends up merged into the same pieces however it was sent, so earlier ones are sent in larger steps.
EARLY_STEP = 300
JOBS, SANDBOXES, DELAY = 100_000, 2_000, 0.02
ROUNDS = 3


def restore_seconds(home, *repositories):
    """Medians, in turns."""
    times = {repository: [] for repository in repositories}
    for _ in range(ROUNDS):
        for repository in repositories:
            times[repository].append(measure([JOBQUEUE, "restore", repository, home / "back", "--keep-source"]).seconds)
            assert (home / "back/job_queue.log").exists()
            shutil.rmtree(home / "back")
    return [statistics.median(some) for some in times.values()]


def month(home):
    """A commit a second, a compaction every eight hours, and a history file that grows by a job a minute."""
    spool, chance, generations = home / "spool", random.Random(1), DAYS * 86400 // GENERATION_SECONDS
    with jobqueue.Store.open(spool, create=True) as store, store.transaction() as tx:
        ids = tx.submit(JOB, MONTH_JOBS)
    with Shipper(Spool.at(spool), str(home / "month")) as shipper:
        for generation in range(generations):
            with jobqueue.Store.open(spool, keep_generations=1) as store:
                store.compact()
            step = 1 if generation == generations - 1 else EARLY_STEP
            for second in range(step, GENERATION_SECONDS + 1, step):
                commit = "105 \n103 {} ImageSize {}\n106 \n"
                append(spool, "".join(commit.format(chance.choice(ids), second) for _ in range(step)).encode())
                chain, _ = shipper.log.ship()
                if second % following.RESCAN_SECONDS == 0:
                    grow_history(spool, max(step, following.RESCAN_SECONDS) / 60, chance)
                    shipper.files.ship(chain, chain.end, None)
                if second % following.CONSOLIDATE_SECONDS == 0:
                    shipper.consolidate(chain)
    measure([JOBQUEUE, "backup", spool, home / "fresh"])
    files = [path.stat().st_size for path in (home / "month").rglob("*") if path.is_file()]
    old, fresh = restore_seconds(home, home / "month", home / "fresh")
    print(f"A month of following leaves {len(files):,} files, of {sum(files) / 1e6:.0f} MB.")
    print(f"Its latest point restores in {old:.2f} s, and a fresh backup in {fresh:.2f} s: {old / fresh:.2f} times.\n")


def grow_history(spool, jobs, chance):
    """Like a schedd, it starts a new file at 20 MB and keeps two old ones."""
    if (history := spool / "history").exists() and history.stat().st_size > 20e6:
        history.rename(spool / f"history.2{time.time_ns()}")
        for old in sorted(spool.glob("history.2*"))[:-2]:
            old.unlink()
    with history.open("ab") as file:
        file.write(b'Attribute = "%s"\n' % chance.randbytes(8).hex().encode() * int(jobs * 130))


def delay_requests_to(port, address="127.0.0.1"):
    """Starts a proxy that holds each request back, and returns its port."""

    async def pipe(reader, writer, is_request):
        try:
            while data := await reader.read(1 << 20):
                if is_request and b" HTTP/1.1\r\n" in data[:2000]:
                    await asyncio.sleep(DELAY)
                writer.write(data)
                await writer.drain()
        except OSError:
            pass
        writer.close()

    async def serve(reader, writer):
        answers, requests = await asyncio.open_connection(address, port)
        await asyncio.gather(pipe(reader, requests, True), pipe(answers, writer, False))

    loop, own_port = asyncio.new_event_loop(), free_port()
    loop.run_until_complete(asyncio.start_server(serve, address, own_port))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return own_port


def s3(home):
    make_spool(spool := home / "spool", JOBS)
    for job in jobqueue.read(spool).jobs()[:SANDBOXES]:
        (sandbox := spool / sandbox_of(*job.id)).mkdir(parents=True)
        for name, size in (("input", 100_000), ("run.sh", 500), ("settings", 2_000)):
            (sandbox / name).write_bytes(os.urandom(size))
    (home / "server").mkdir()
    with s3_server(home / "server"):
        for repository in (home / "directory", "s3://backups/ap"):
            measure([JOBQUEUE, "backup", spool, repository])
        port = delay_requests_to(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        near, far = restore_seconds(home, home / "directory", "s3://backups/ap")
    print(f"{JOBS:,} jobs and {SANDBOXES:,} sandboxes restore from a directory in {near:.1f} s,")
    print(f"and from S3 with {DELAY * 1000:.0f} ms added to each request in {far:.1f} s: {far / near:.2f} times.\n")


if __name__ == "__main__":
    for benchmark in (month, s3):
        if sys.argv[1:] in ([], [benchmark.__name__]):
            with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                benchmark(Path(folder))
