"""Users who keep submitting, and keep a receipt for whatever a schedd has acknowledged."""

import itertools
import re
import subprocess
import threading
import time
from datetime import datetime
from typing import NamedTuple

from tests.support.site import description

JOB = '#!/bin/sh\necho "start $1 $(date +%s.%N)" >> {ledger}\nsleep "$2"\necho "end $1 $(date +%s.%N)" >> {ledger}\n'
POLICIES = ("", "", "periodic_release = true", "periodic_remove = JobStatus == 5 && HoldReasonCode != 16")
MOST_ACTIVE = 24


class Receipt(NamedTuple):
    kind: str
    cluster: int
    names: list[str]
    time: float  # at which it was acknowledged


class Workload:
    def __init__(self, site, chance):
        self._site, self._chance, self._numbers = site, chance, itertools.count()
        self.point, self.receipts, self._stop = None, [], threading.Event()
        self.ledger = site.users / "ledger"
        site.manager.write("ledger", "")
        site.manager.write("chaos.sh", JOB.format(ledger=self.ledger))
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def starts(self):
        return self.ledger.read_text().count("start ")

    def events_of(self, name):
        """The number and time of each of that job's events, as far as it has a log."""
        stem, _, number = name.partition("-")
        logs = (self._site.users / file for file in (f"{stem}.dag.nodes.log", f"{stem}.log", "shared.log"))
        text = next((path.read_text() for path in logs if path.exists()), "")
        if stem.startswith("dag"):
            ids = re.findall(rf"(?m)^000 \((\S+)\) .*\n.*\bN{number}\b", text)
        else:
            ids = [f"{one.cluster:03}.{int(number):03}.000" for one in self.receipts if name in one.names]
        events = re.findall(r"(?m)^(\d{3}) \((\S+)\) (\S+ \S+)", text)
        return [(int(kind), datetime.fromisoformat(f"{when}Z").timestamp()) for kind, job, when in events if job in ids]

    def _run(self):
        while not self._stop.wait(0.7):
            if point := self.point:
                kind = self._chance.choice(["plain"] * 4 + ["long", "spooled", "factory", "factory", "dag"])
                try:
                    if self._active(point) < MOST_ACTIVE:
                        self._submit(point, kind, f"{kind}{next(self._numbers)}")
                except (KeyError, subprocess.SubprocessError):  # its host is off, or its schedd is down
                    pass

    def _active(self, point):
        active = "JobUniverse == 5 && JobStatus <= 2 && (JobCoolDownExpiration ?: 0) < time()"
        return len(self._tool(point, "condor_q", "-constraint", active, "-af", "ProcId").split())

    def _tool(self, point, *words):
        return point.pool.run(*words, capture_output=True, text=True, check=True, timeout=20).stdout

    def _submit(self, point, kind, name):
        chance, write = self._chance, self._site.manager.write
        seconds, count = (
            (chance.randint(15, 40), 1) if kind == "long" else (chance.choice([0, 1, 2]), chance.randint(2, 6))
        )
        lines = ["executable = chaos.sh", f"arguments = {name}-$(Which:$(Process)) {seconds}", chance.choice(POLICIES)]
        lines += [
            chance.choice(["log =", f"log = {name}.log", "log = shared.log"]),
            "max_materialize = 2" * (kind == "factory"),
            "should_transfer_files = NO" * (kind != "spooled" and chance.random() < 0.3),
        ]
        write(f"{name}.sub", description("", "\n".join(lines), 1 if kind == "dag" else count))
        if kind == "dag":
            nodes = "".join(f'JOB N{node} {name}.sub\nVARS N{node} Which="{node}"\n' for node in range(count))
            write(f"{name}.dag", nodes + "".join(f"PARENT N{node} CHILD N{node + 1}\n" for node in range(count - 1)))
            cluster = self._tool(point, "condor_submit_dag", f"{name}.dag").rpartition("cluster ")[2]
        else:
            cluster = self._tool(point, "condor_submit", *["-spool"] * (kind == "spooled"), f"{name}.sub").rpartition(
                "cluster "
            )[2]
        names = [f"{name}-{which}" for which in range(count)]
        self.receipts.append(Receipt(kind, int(cluster.partition(".")[0]), names, time.time()))
