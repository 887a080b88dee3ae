"""Work for a real schedd: submit descriptions, and a thread that keeps it busy."""

import contextlib
import random
import threading
import time

STAYS_IDLE = "executable = /bin/true\nrequirements = false\nqueue {}\n"
# Compact every two seconds.
RESTLESS = ("QUEUE_CLEAN_INTERVAL = 2", "MAX_JOB_QUEUE_LOG_ROTATIONS = 20")


@contextlib.contextmanager
def under_load(pool):
    """Gives the jobs that were acknowledged and never removed, each with the time of its acknowledgement."""
    acknowledged, stop, chance = {}, threading.Event(), random.Random(0)

    def work():
        while not stop.is_set():
            with contextlib.suppress(AssertionError):  # the schedd may be killed meanwhile
                cluster = pool.submit(STAYS_IDLE.format(3))
                acknowledged.update(dict.fromkeys((f"{cluster}.{proc}" for proc in range(3)), time.time()))
                job = chance.choice(list(acknowledged))
                pool.run("condor_" + chance.choice(["hold", "release"]), job, capture_output=True)
                pool.run("condor_qedit", job, "JobPrio", str(chance.randrange(9)), capture_output=True)
                del acknowledged[gone := chance.choice(list(acknowledged))]
                pool.run("condor_rm", gone, capture_output=True)
            time.sleep(0.05)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        thread.join()


def generation(pool):
    with pool.log.open("rb") as log:
        return int(log.readline().split()[1])
