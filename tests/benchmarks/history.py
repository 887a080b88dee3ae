"""`history` on a large file, beside condor_history.

python -m tests.benchmarks.history [JOBS]
"""

import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.measuring import into_page_cache, measure
from tests.support.cli import JOBQUEUE
from tests.support.pool import Pool
from tests.support.spools import BUSY

ROUNDS = 3
QUERY = ["-constraint", "ExitCode != 0 && RemoteWallClockTime > 600", "-af:j", "Owner", "LastRemoteHost", "ExitCode"]


def make_history(path, jobs):
    """From a real record of a job that ran, with what differs between jobs."""
    real = next(
        one for one in re.findall(r"(?s)(.*?\n)\*\*\* .*?\n", (BUSY / "history").read_text()) if "\nExitCode" in one
    )
    names = (
        "ClusterId|ProcId|Owner|ExitCode|RemoteWallClockTime|LastRemoteHost|CompletionDate|EnteredCurrentStatus|Args"
    )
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 500_000)
