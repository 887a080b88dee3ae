"""`history` beside the schedd's own condor_history."""

import json

import pytest

from tests.support.cli import document, run
from tests.support.pool import WITH_SLOTS
from tests.support.processes import eventually

VIEWS = [
    ["-af:j", "Owner", "JobStatus", "ExitCode", "RequestMemory * 2"],
    ["-af:h", "Owner", "ExitCode"],
    ["-format", "%d.", "ClusterId", "-format", "%-3d", "ProcId", "-format", "%s\\n", "Owner"],
    ["-completedsince", "1700000000", "-af:j", "CompletionDate"],
    ["-forwards", "-af:,V", "Cmd", "Args"],
    ["2", "-limit", "2", "-af:lrng", "Args", "JobStatus"],
    ["-const", "ExitCode == 1", "-af", "ProcId"],
    ["-since", "1.1", "-af:j", "Owner"],
    ["-limit", "0", "-af:j", "Owner"],
    ["-scanlimit", "3", "-af:j", "Owner"],
    ["-long", "-attributes", "Owner,Cmd"],
    ["-epochs", "-af:j", "NumShadowStarts"],
]


def test_each_view_is_condor_historys(pool, monkeypatch):
    pool.start(WITH_SLOTS, "MAX_HISTORY_LOG = 9000", "MAX_HISTORY_ROTATIONS = 20", "JOB_EPOCH_HISTORY = $(SPOOL)/runs")
    pool.write("job.sh", "#!/bin/sh\nexit $1\n")
    pool.submit("executable = job.sh\narguments = $(Process)\nqueue 3\n")
    pool.submit("executable = job.sh\nhold = true\nqueue 3\n")
    eventually(lambda: len(pool.completed()) == 1 and len(pool.ids()) == 3)
    for job in pool.ids():  # two rotations in one second would have one name
        pool.output("sh", "-c", f"sleep 1; condor_rm {job}")
    eventually(lambda: not pool.ids())
    assert list(pool.spool.glob("history.2*"))
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
    for words in VIEWS + [[], ["-af:jh", "Owner"]] * (pool.version == 25):
        theirs = pool.output("condor_history", *words)
        assert (run("history", *words).stdout, bool(theirs)) == (theirs, True), words
    assert json.loads(run("history", "-json").stdout) == json.loads(pool.output("condor_history", "-json"))
    used = pool.output("condor_history", "-af", "RemoteWallClockTime", "RemoteUserCpu + RemoteSysCpu").splitlines()
    wall, cpu = (sum(map(float, column)) for column in zip(*map(str.split, used), strict=True))
    (row,) = document("accounting")["rows"]
    assert (row["jobs"], row["wall_hours"] * 3600, row["cpu_hours"] * 3600) == pytest.approx((6, wall, cpu))
    lines = (text.splitlines() for text in (run("history", "-jsonl").stdout, pool.output("condor_history", "-jsonl")))
    assert all(json.loads(ours) == json.loads(theirs) for ours, theirs in zip(*lines, strict=True))
