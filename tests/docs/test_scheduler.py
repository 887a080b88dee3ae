import os
import signal
import subprocess
import sys

import pytest

import jobqueue
import jobqueue_replay
from tests.support.processes import eventually
from tests.support.spools import ROOT


@pytest.mark.slow
def test_it_retries_and_carries_on_after_a_kill(tmp_path):
    scheduler = [sys.executable, ROOT / "docs/examples/scheduler.py", spool := tmp_path / "spool"]
    slow = "echo {0} >> started; while [ ! -e go ]; do sleep 0.05; done; echo {0} >> ended"
    scripts = {"quick": "echo 'quick' >> ended", **{name: slow.format(name) for name in "abc"}, "bad": "exit 3"}
    for name in [*scripts, "quick"]:
        subprocess.run([*scheduler, "submit", name, scripts[name]], cwd=tmp_path, check=True)
    started = tmp_path / "started"
    with subprocess.Popen([*scheduler, "run"], start_new_session=True) as first:
        try:
            eventually(lambda: started.exists() and len(started.read_text().split()) == 2)
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    assert [job.status for job in jobqueue.read(spool).jobs("ClusterId > 1")] == [2, 2, 1, 1]

    with subprocess.Popen([*scheduler, "run", "3"]) as second:
        eventually(lambda: len(started.read_text().split()) == 5)
        (tmp_path / "go").touch()
    assert second.returncode == 0
    assert sorted((tmp_path / "ended").read_text().split()) == ["a", "b", "c", "quick"]
    assert sorted((job.id.cluster, job.status) for job in jobqueue_replay.history(spool)) == [
        (n, 4) for n in range(1, 5)
    ]
    assert [job["HoldReason"] for job in jobqueue.read(spool).jobs()] == ["given up after 3 tries: exit code 3"]
