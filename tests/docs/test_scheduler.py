import os
import signal
import subprocess
import sys

import pytest

import jobqueue
from jobqueue.spool.history_file import departures
from jobqueue.spool.layout import Spool
from tests.support.processes import eventually
from tests.support.spools import ROOT


@pytest.mark.slow
def test_it_carries_on_after_a_kill(tmp_path):
    scheduler = [sys.executable, ROOT / "docs/examples/scheduler.py", tmp_path / "spool"]
    slow = "echo {0} >> started; while [ ! -e go ]; do sleep 0.05; done; echo {0} >> ended"
    commands = ["echo quick >> ended", *map(slow.format, "abc")]
    started = tmp_path / "started"
    with subprocess.Popen([*scheduler, *commands], cwd=tmp_path, start_new_session=True) as first:
        try:
            eventually(lambda: started.exists() and len(started.read_text().split()) == 2)
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    assert [job["JobStatus"] for job in jobqueue.read(tmp_path / "spool").jobs()] == [2, 2, 1]

    (tmp_path / "go").touch()
    subprocess.run(scheduler, cwd=tmp_path, check=True)
    assert sorted((tmp_path / "ended").read_text().split()) == ["a", "b", "c", "quick"]
    assert sorted(gone[:2] for gone in departures(Spool.at(tmp_path / "spool"))) == [
        (b"%d.0" % cluster, 4) for cluster in range(1, 5)
    ]
    assert jobqueue.read(tmp_path / "spool").jobs() == []
