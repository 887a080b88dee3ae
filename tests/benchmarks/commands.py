"""Time whole commands beside a real schedd, and check each answer against the generator's truth.

python -m tests.benchmarks.commands JOBS [ROUNDS [NAME...]]

A name is that of a case or of a shape. The cases with --index need "first index".
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import jobqueue
from tests.benchmarks.make_spool import Traffic, make_spool
from tests.benchmarks.make_workflow_spool import make_workflow_spool
from tests.benchmarks.measuring import LIST_ALL, as_installed, into_page_cache, measure, schedd_on
from tests.support.cli import JOBQUEUE

BEHIND = 1000  # transactions
OPEN = """import jobqueue, sys
jobqueue.allow_forking()
with jobqueue.Store.open(sys.argv[1]) as store: print(store.position.offset)"""

# Each with its generator, and the cases for it if not all.
SHAPES = {
    "large clusters": (make_spool, None),
    "workflow": (make_workflow_spool, ("status", "check")),
    "workflow, 4,000 forms": (partial(make_workflow_spool, shapes=4000), ("status", "check")),
}


class Bench:
    """Each case prepares its files, and gives a command and a test of that command's output."""

    def __init__(self, home, jobs, make):
        self.home, self.spool, self.work = home, home / "spool", home / "work"
        self.truth = make(self.spool, jobs)
        self.log, self.behind = self.spool / "job_queue.log", home / "behind.db"

    def copy(self):
        return shutil.copytree(self.spool, self.work / "copy")

    def holds_all(self, spool):
        return jobqueue.read(spool).totals().jobs.total == self.truth["jobs"]

    def counts_are_right(self, output):
        status = json.loads(output)
        found = {name: status["jobs"][name] for name in ("idle", "running", "held")}
        return found | {"jobs": status["jobs"]["total"], "flocked": status["flocked"]} == self.truth

    def first_index(self):
        """Of all but the last transactions. The cases that use an index start from this one."""
        log = self.log.read_bytes()
        end = len(log)
        for _ in range(BEHIND):
            if (begin := log.rfind(b"105 \n", 0, end)) < 0:  # a workflow site's log has few
                break
            end = begin
        (self.work / "job_queue.log").write_bytes(memoryview(log)[:end])
        self.behind.unlink(missing_ok=True)
        command = ["index", self.work, self.behind, "--json"]
        return command, lambda output: json.loads(output)["position"]["offset"] == end

    def index_behind(self):
        return shutil.copy(self.behind, self.work / "index.db")

    def cases(self):
        return {
            "status": lambda: (["status", self.spool, "--json"], self.counts_are_right),
            "q -constraint -af": self.constraint,
            "q": lambda: (["q", self.spool], lambda output: output.count(" run.sh") == self.truth["jobs"]),
            "q -json": lambda: (
                ["q", self.spool, "-json"],
                lambda output: output.count('"ProcId"') == self.truth["jobs"],
            ),
            "check": lambda: (["check", self.spool, "--json"], self.forecast_is_right),
            "shutdown-check": lambda: (["shutdown-check", self.spool, "--json"], self.verdict_is_right),
            "compact": lambda: (["compact", copy := self.copy()], lambda _: self.holds_all(copy)),
            "snapshot": lambda: (["snapshot", self.spool, self.work / "copy.tar.zst", "--json"], self.says_all),
            "Store.open": self.store,
            "first index": self.first_index,
            "status --index": lambda: (
                ["status", self.spool, "--json", "--index", self.index_behind()],
                self.counts_are_right,
            ),
            "q -af:j --index": self.list_all,
            "repair": self.repair,
            "restore": self.restore,
            "migrate": lambda: (["migrate", self.copy(), self.work / "new", "--allow-missing-accounts"], self.arrived),
            "log": lambda: (["log", self.spool], self.events_add_up),
            "log JOB": lambda: (
                ["log", self.spool, "1.0"],
                lambda output: "  1.0  " in output and "  2.0  " not in output,
            ),
            "log --constraint": lambda: (
                ["log", self.spool, "--constraint", "ProcId == 0 && Requirements =!= false"],
                lambda output: "  1.0  " in output and "  1.1  " not in output,
            ),
            "q of a dump": self.dump,
            "stats --by host": lambda: (["stats", self.spool, "--by", "host", "--json"], self.runs_add_up),
            "report": self.report,
            "status, few jobs": self.few_jobs,
        }

    def says_all(self, output):
        return json.loads(output)["jobs"] == self.truth["jobs"]

    def arrived(self, _):
        return self.holds_all(self.work / "new")

    def forecast_is_right(self, output):
        return json.loads(output)["schedd"] == {"starts": True, "jobs": self.truth["jobs"], "loses": []}

    def verdict_is_right(self, output):
        return len(json.loads(output)["at_risk"]) == self.truth["running"]

    def events_add_up(self, output):
        return (
            output.count("  present  ") + output.count("  submitted  ") - output.count("  left  ") == self.truth["jobs"]
        )

    def runs_add_up(self, output):
        finished = self.log.read_bytes().count(b" JobStatus 4\n")
        return sum(row["overall"]["count"] for row in json.loads(output)["rows"]) == finished

    def report(self):
        page = self.work / "report.html"
        return ["report", self.spool, page], lambda _: f"{self.truth['idle']:,}" in page.read_text()

    def constraint(self):
        query = ["-constraint", "JobStatus == 5 && RequestMemory > 256", "-af:j", "Owner", "HoldReason"]
        return ["q", self.spool, *query], lambda output: output.count("files failure\n") == self.truth["held"]

    def dump(self):
        (dump := self.work / "jobs.ads").write_text(
            measure([JOBQUEUE, "q", self.spool, "-long", "-limit", 5000]).output
        )
        return ["q", dump, "-af", "Owner"], lambda output: output.count("\n") == min(self.truth["jobs"], 5000)

    def store(self):
        return [sys.executable, "-c", OPEN, self.copy()], lambda output: int(output) == self.log.stat().st_size

    def list_all(self):
        measure([JOBQUEUE, "index", self.spool, index := self.index_behind()])
        return ["q", self.spool, "--index", index, *LIST_ALL], lambda output: output.count("\n") == self.truth["jobs"]

    def repair(self):
        with ((copy := self.copy()) / "job_queue.log").open("r+b") as log:
            log.seek(self.log.stat().st_size * 97 // 100)  # late, so that the job is still in the queue
            log.seek(log.tell() + log.read(1 << 20).index(b" ShadowBday "))
            log.write(bytes(40))
        return ["repair", copy], lambda output: "Put on hold" in output and self.holds_all(copy)

    def restore(self):
        """After a crash, so that every job is judged."""
        ((lost := self.copy()) / ".schedd_address").touch()
        measure([JOBQUEUE, "snapshot", lost, self.work / "copy.tar.zst"])
        shutil.rmtree(lost)
        return ["restore", self.work / "copy.tar.zst", self.work / "new"], self.arrived

    def few_jobs(self):
        """A hundred jobs, and about forty updates for each job of the large queue."""
        with (self.work / "job_queue.log").open("w") as out:
            traffic = Traffic(out, seed=1, sizes=(10,))
            traffic.write(100)
            running = [key for key, status in traffic.status.items() if status == 2]
            for number in range(3 * self.truth["jobs"]):
                traffic.report(running[number % len(running)])
        return [
            "status",
            self.work,
            "--json",
        ], lambda output: json.loads(output)["jobs"]["total"] == len(traffic.status)

    def run(self, case):
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()
        command, is_right = case()
        os.sync()
        into_page_cache(self.spool, self.work)
        result = measure(command if command[0] == sys.executable else [JOBQUEUE, *command])
        assert is_right(result.output), (command, result.output[:2000])
        return result._replace(output="")


def compare(shape, jobs, rounds, names):
    make, usual = SHAPES[shape]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        bench, runs, listings, starts = Bench(Path(home), jobs, make), defaultdict(list), [], []
        cases = {name: case for name, case in bench.cases().items() if name in (names or usual or [name])}
        # In turns, so that a machine that speeds up or slows down treats all alike.
        for _ in range(rounds):
            start, listing = schedd_on(bench.spool)
            starts.append(start)
            listings.append(listing)
            for name, case in cases.items():
                runs[name].append(bench.run(case))
        print(f"\n{shape}: {bench.truth['jobs']:,} jobs, {bench.log.stat().st_size / 1e6:,.0f} MB of log\n")
    start, listing = sorted(starts)[len(starts) // 2], statistics.median(listings)
    print("| Command | Seconds | Times as fast | Peak MB |\n|---|--:|--:|--:|")
    print(f"| schedd, to its first answer | {start.seconds:.2f} | | {start.megabytes:,.0f} |")
    print(f"| `condor_q -af:j`, schedd running | {listing:.2f} | | |")
    for name in cases:
        seconds, rival = (
            statistics.median(run.seconds for run in runs[name]),
            listing if name == "q -af:j --index" else start.seconds,
        )
        print(f"| `{name}` | {seconds:.2f} | {rival / seconds:.1f} | {max(run.megabytes for run in runs[name]):,.0f} |")


def main(jobs, rounds=3, *names):
    as_installed()
    measure([JOBQUEUE, "--help"])
    for shape in [name for name in SHAPES if name in names] or SHAPES:
        compare(shape, int(jobs), int(rounds), [name for name in names if name not in SHAPES])


if __name__ == "__main__":
    main(*sys.argv[1:])
