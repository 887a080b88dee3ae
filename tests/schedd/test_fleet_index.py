"""PostgreSQL against three real schedds, while followers and the server are killed."""

import contextlib
import json
import random
import subprocess
import time
from collections import Counter

from tests.support import cli
from tests.support.load import RESTLESS, generation, under_load
from tests.support.postgres import execute, postgres_server
from tests.support.processes import eventually
from tests.support.spools import comparable

# Every generation is kept, so that the spool can tell all events afterwards.
KNOBS = (*RESTLESS, "MAX_JOB_QUEUE_LOG_ROTATIONS = 500", "MAX_HISTORY_LOG = 40000", "MAX_HISTORY_ROTATIONS = 100")
QUICK = "executable = /bin/true\nuniverse = scheduler\nqueue 3\n"


def test_the_database_ends_equal_to_each_schedd(new_pool):
    pools = {f"ap{number}": new_pool(version).start(*KNOBS) for number, version in enumerate((23, 25, 25))}
    chance, followers = random.Random(3), {}
    with postgres_server() as server, contextlib.ExitStack() as held:
        url = server.new_database()

        def restart(name):
            if name in followers:
                followers[name].kill()
            command = ("index", pools[name].spool, url, "--name", name, "--follow")
            followers[name] = held.enter_context(
                cli.running(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            )
            assert b" holds " in followers[name].stdout.readline()

        with contextlib.ExitStack() as loads:
            for name, pool in pools.items():
                restart(name)
                loads.enter_context(under_load(pool))
            for step in range(12):
                time.sleep(chance.uniform(0.2, 1))
                pools[name := chance.choice(list(pools))].submit(QUICK)
                if step == 6:
                    server.stop()
                    server.start()
                else:
                    restart(name)

        for name, pool in pools.items():
            eventually(
                lambda pool=pool: all(
                    ad["JobStatus"] in (1, 5) and ad["JobUniverse"] == 5 for ad in pool.ads().values()
                )
            )
            eventually(lambda name=name, pool=pool: comparable(cli.ads(url, "--name", name)) == comparable(pool.ads()))
            theirs = json.loads(pool.output("condor_history", "-json"))
            assert cli.document("history", url, "--name", name) == theirs
            assert generation(pool) > 3
            assert len(list(pool.spool.glob("history.*"))) > 1
            told = [one for one in cli.events("log", pool.spool) if one["event"] != "updated"]
            rows = execute(
                url, f"""select job, event, generation, "offset" from events where schedd = '{name}' order by id"""
            )
            assert rows == [
                (one["job"], one["event"], one["position"]["generation"], one["position"]["offset"]) for one in told
            ]
            # And by the schedd's own word: each job came once, and left once if it is in the history.
            left = [f"{ad['ClusterId']}.{ad['ProcId']}" for ad in theirs]
            assert Counter(job for job, event, *_ in rows if event == "left") == Counter(left)
            assert Counter(job for job, event, *_ in rows if event in ("submitted", "present")) == Counter(
                [*left, *pool.ids()]
            )
        eventually(lambda: [one["verdict"] for one in cli.document("fleet", url)["sources"]] == ["safe"] * 3)
