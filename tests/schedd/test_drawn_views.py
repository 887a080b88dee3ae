"""`q` and `history` beside condor_q and condor_history, over command lines that are drawn from a seed."""

import json
import os
import random
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support import command_lines
from tests.support.cli import run
from tests.support.pool import WITH_SLOTS
from tests.support.processes import eventually

LINES = int(os.environ.get("JOBQUEUE_DRAWN_LINES", "200"))


def comparable(text, words):
    """Without what the manual lists as different: the title, the caller's totals, and the order of whole ads."""
    text = re.sub(r"(ServerTime\D+)\d+", r"\g<1>0", text)
    if "-json" in words or "-jsonl" in words:
        ads = json.loads(text or "[]") if "-json" in words else map(json.loads, text.splitlines())
        return sorted(json.dumps(ad, sort_keys=True) for ad in ads)
    if "-xml" in words:
        return sorted(sorted(ElementTree.tostring(one).strip() for one in ad) for ad in ElementTree.fromstring(text))
    if "-long" in words:
        return sorted(text.split("\n\n"))
    return re.sub(r"-- S.*|\d\+\d\d:\d\d:\d\d|Total for pooluser.*\n", "", text)


@pytest.fixture
def settled(new_pool, monkeypatch):
    """A queue and a history in which nothing changes any more."""
    pool = new_pool(25).start(WITH_SLOTS)
    pool.write("job.sh", '#!/bin/sh\n[ "$1" = wait ] && exec sleep 3600\nexit $1\n')
    job = "executable = job.sh\nshould_transfer_files = no\n"
    pool.submit(f"{job}hold = true\n{command_lines.ODD_ATTRIBUTES}queue 4\n")
    pool.submit(f"{job}requirements = false\npriority = -2\nrequest_memory = 2500\nqueue 4\n")
    pool.submit(f"{job}arguments = wait\n{command_lines.ODD_ATTRIBUTES}queue 1\n")
    pool.submit(f"{job}arguments = $(Process)\nqueue 2\n")
    pool.output("condor_rm", "1.1", "1.3", "2.0")
    monkeypatch.chdir(pool.work)
    eventually(lambda: run("q", pool.spool, "-af", "JobStatus").stdout.split() == "5 5 1 1 1 2".split())
    eventually(lambda: run("q", pool.spool, "3", "-af", "JobCurrentStartExecutingDate").stdout.strip().isdigit())
    return pool


def test_every_line_that_both_take_prints_the_same(settled):
    pool, differences, compared = settled, [], 0
    for seed in range(2 * LINES):
        command, drawn = [("q", command_lines.for_q), ("history", command_lines.for_history)][seed % 2]
        words = drawn(random.Random(seed), pool.write)
        defaults = ["-allusers", *["-nobatch"] * ("-batch" not in words)] if command == "q" else []
        theirs = pool.run(f"condor_{command}", *defaults, *words, capture_output=True, text=True)
        ours = run(command, pool.spool, *words, code=None)
        if theirs.returncode or (ours.exit_code and "cannot go together" in ours.stderr):
            continue
        compared += 1
        if ours.exit_code or comparable(ours.stdout, words) != comparable(theirs.stdout, words):
            form = (pool.work / "drawn.pr").read_text() if "-pr" in words else ""
            differences.append(f"=== {command} {words}\n{form}theirs:\n{theirs.stdout}ours:\n{ours.output}")
    assert not differences, f"{len(differences)} of {compared} differ\n" + "\n".join(differences)
    assert compared > 1.7 * LINES


# A site's script. Only the line that makes the schedd differs.
MONITOR = """
import json, sys, classad2, htcondor2, jobqueue_replay
schedd = jobqueue_replay.Schedd(sys.argv[1]) if sys.argv[1:] else htcondor2.Schedd()
def plain(ads):
    return sorted(sorted((name.lower(), str(ad.lookup(name))) for name in ad if name != "ServerTime") for ad in ads)
ids = ["ClusterId", "ProcId"]
print(json.dumps([
    plain(schedd.query(projection=[*ids, "JobStatus", "Tags", "Nope"])),
    plain(schedd.query("JobStatus == 5", [*ids, "HoldReason"])),
    plain(schedd.query(constraint=classad2.ExprTree("JobPrio < 0"), projection=[*ids, "RequestDisk"])),
    sorted(ad.eval("RequestMemory") for ad in schedd.query("JobStatus != 2")),
    len(schedd.query(limit=2)),
    sorted(schedd.query(projection=["ProcId"], callback=lambda ad: ad["ProcId"] or None)),
    plain(schedd.history(None, [*ids, "ExitCode"])),
    [ad["ProcId"] for ad in schedd.history("ClusterId == 1", ["ProcId"], match=1)],
    [[ad["ClusterId"], ad["ProcId"]] for ad in schedd.history("true", ids, since="2.0")],
    plain(schedd.history("ExitCode == 1", [])),
]))
"""


def test_one_script_asks_the_schedd_and_its_spool(settled):
    def answers(*source):
        options = {"env": os.environ | {"CONDOR_CONFIG": str(settled.home / "config")}, "text": True}
        return json.loads(subprocess.check_output([sys.executable, "-c", MONITOR, *source], **options))

    theirs = answers()
    assert all(theirs)
    assert answers(settled.spool) == theirs
