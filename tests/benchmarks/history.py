"""`history` and `accounting` on a large file, beside condor_history.

python -m tests.benchmarks.history [JOBS]
"""

import json
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.benchmarks.measuring import into_page_cache, measure
from tests.support.cli import JOBQUEUE
from tests.support.pool import Pool
from tests.support.spools import BUSY

ROUNDS = 3
ACCOUNTED = "Owner RemoteWallClockTime RemoteUserCpu RemoteSysCpu RequestCpus RequestGPUs EnteredCurrentStatus".split()
QUERY = ["-constraint", "ExitCode != 0 && RemoteWallClockTime > 600", "-af:j", "Owner", "LastRemoteHost", "ExitCode"]


def make_history(path, jobs):
    """From a real record of a job that ran, with what differs between jobs."""
    real = next(
        one for one in re.findall(r"(?s)(.*?\n)\*\*\* .*?\n", (BUSY / "history").read_text()) if "\nExitCode" in one
    )
    names = "ClusterId|ProcId|GlobalJobId|Owner|Args|LastRemoteHost"
    names += "|ExitCode|RemoteWallClockTime|CompletionDate|EnteredCurrentStatus"
    form = re.sub(rf"(?m)^({names}) = .*", r"\1 = %(\1)s", real.replace("%", "%%"))
    form += "*** Offset = %(Offset)s ClusterId = %(ClusterId)s ProcId = %(ProcId)s Owner = %(Owner)s "
    form += "CompletionDate = %(CompletionDate)s\n"
    chance, offset = random.Random(1), 0
    with path.open("w") as out:
        for number in range(jobs):
            job = {"ClusterId": number // 50 + 1, "ProcId": number % 50, "Owner": f'"user{number // 50 % 500}"'}
            job |= dict.fromkeys(("CompletionDate", "EnteredCurrentStatus"), 1798219703 + number)
            job |= {"ExitCode": int(chance.random() < 0.05), "RemoteWallClockTime": f"{chance.randrange(3600)}.0"}
            job |= {"LastRemoteHost": f'"slot1@node{chance.randrange(900)}"', "Args": f'"{number}"', "Offset": offset}
            job |= {"GlobalJobId": '"ap#{ClusterId}.{ProcId}#1798219703"'.format_map(job)}
            out.write(text := form % job)
            offset = out.tell() - len(text) + text.rindex("*** ")


def main(home, jobs):
    home.chmod(0o755)
    make_history(large := home / "history", jobs)
    make_history(small := home / "small", 100)
    (pool := Pool(25, home / "pool")).configure()
    ours, theirs, newest = [], [], {large: [], small: []}
    for _ in range(ROUNDS):
        into_page_cache(home)
        began = time.perf_counter()
        expected = pool.output("condor_history", "-file", large, *QUERY)
        theirs.append(time.perf_counter() - began)
        ours.append(measure([JOBQUEUE, "history", large, *QUERY]))
        assert ours[-1].output == expected != ""
        for file, seconds in newest.items():
            seconds.append(measure([JOBQUEUE, "history", file, "-limit", "10"]).seconds)
    seconds, rival = statistics.median(run.seconds for run in ours), statistics.median(theirs)
    print(
        f"{jobs:,} finished jobs in {large.stat().st_size / 1e6:,.0f} MB. A constraint with -af: {seconds:.1f} s, ",
        end="",
    )
    print(f"{max(run.megabytes for run in ours):.0f} MB; condor_history {rival:.1f} s: {rival / seconds:.1f} times.")
    print("-limit 10: {:.2f} s; on 100 jobs {:.2f} s.".format(*map(statistics.median, newest.values())))
    accounting(pool, large)


def accounting(pool, file):
    ours, theirs = [], []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        listed = pool.output("condor_history", "-file", file, "-af", *ACCOUNTED)
        theirs.append(time.perf_counter() - began)
        ours.append(measure([JOBQUEUE, "accounting", file, "--json"]))
    expected = Counter()
    for owner, wall, *_ in map(str.split, listed.splitlines()):
        expected[owner] += float(wall)
    assert {row["key"][0]: round(row["wall_hours"] * 3600) for row in json.loads(ours[-1].output)["rows"]} == expected
    seconds, rival = statistics.median(run.seconds for run in ours), statistics.median(theirs)
    print(f"accounting: {seconds:.1f} s, {max(run.megabytes for run in ours):.0f} MB; ", end="")
    print(f"condor_history -af {rival:.1f} s: {rival / seconds:.1f} times.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 500_000)
