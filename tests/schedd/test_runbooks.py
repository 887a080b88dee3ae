"""Each runbook's commands, as they are written, on a real pool."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import cli
from tests.support.load import STAYS_IDLE
from tests.support.manual import examples, sections
from tests.support.processes import eventually
from tests.support.spools import ROOT, SAMPLES, case_log, spool_with


class Administrator:
    def __init__(self, pool, home):
        self.pool, self.home = pool, home
        (config := pool.home / "config.d").mkdir()
        self.knobs = [f"LOCAL_CONFIG_DIR = {config}", "SCHEDD_JOB_QUEUE_TIMESTAMPS = true"]
        self.variables = {"SPOOL": pool.spool, "REPO": home / "repo", "SAFE": home, "CONFIG_DIR": config}

    def start(self):
        self.pool.start(*self.knobs)

    def follow(self, steps):
        for step in steps:
            if step.command == "systemctl stop condor":
                self.pool.stop()
            elif step.command == "systemctl start condor":
                self.start()
            elif step.command.startswith("condor_"):
                self.pool.output("sh", "-c", step.command)
            else:
                path = f"{Path(cli.JOBQUEUE).parent}:{os.environ['PATH']}"
                environment = os.environ | {name: str(value) for name, value in self.variables.items()} | {"PATH": path}
                done = subprocess.run(step.command, shell=True, env=environment, cwd=self.home, capture_output=True)
                assert done.returncode == step.exit_code, (step, done.stdout, done.stderr)

    def statuses(self):
        return {job: ad["JobStatus"] for job, ad in self.pool.ads().items()}


@pytest.fixture
def admin(new_pool, tmp_path):
    return Administrator(new_pool(25), tmp_path)


def test_the_schedd_will_not_start(admin):
    look, repair, review, hold = sections("schedd-will-not-start").values()
    log = case_log("full-disk-splice").replace(b"physics1", admin.pool.user.pw_name.encode())
    assert admin.pool.jobs_on(log) is None
    spool_with(admin.pool.spool, log)
    admin.follow(look + repair)
    assert list(admin.statuses().values()).count(5) == 2
    admin.follow(review + hold)
    assert admin.statuses() == {"1.0": 5, "1.1": 1, "2.0": 1, "2.1": 1, "3.0": 1, "3.1": 1}


def test_undo_condor_rm(admin):
    (steps,) = sections("undo-condor-rm").values()
    admin.start()
    for _ in range(4):
        admin.pool.submit(STAYS_IDLE.format(2))
    before = admin.statuses()
    admin.pool.output("condor_rm", "3")
    eventually(lambda: "3.1" not in cli.ads(admin.pool.spool))
    admin.follow(steps)
    assert admin.statuses() == before


def test_backup(admin):
    back_up, restore, go_back = sections("backup").values()
    admin.start()
    admin.pool.submit(STAYS_IDLE.format(1))
    admin.variables["TIME"] = time.time()
    admin.pool.submit(STAYS_IDLE.format(1))
    admin.follow(back_up)
    admin.pool.crash()
    shutil.rmtree(admin.pool.spool)
    admin.start()
    admin.follow(restore + go_back)
    assert admin.statuses() == {"1.0": 1, "2.0": 1}
    assert list(cli.ads(admin.home / "earlier-spool")) == ["1.0"]


def test_reboot(admin):
    ask, drain, restart = sections("reboot").values()
    admin.start()
    admin.pool.write("job.sh", "#!/bin/sh\nwhile [ ! -e go ]; do sleep 0.1; done\n")
    admin.pool.submit("executable = job.sh\nuniverse = local\nqueue\n")
    eventually(lambda: cli.ads(admin.pool.spool)["1.0"]["JobStatus"] == 2)
    admin.follow(ask + drain[:-1])
    eventually(lambda: "Reconfig" in (admin.pool.home / "log/MasterLog").read_text().title())
    admin.pool.submit("executable = /bin/sleep\narguments = 600\nuniverse = local\nqueue\n")
    admin.pool.write("go", "")
    admin.follow(drain[-1:])
    assert admin.statuses() == {"2.0": 1}
    admin.follow(restart)
    eventually(lambda: admin.statuses() == {"2.0": 2})


def test_reinstall(admin):
    ask, save, put_back = sections("reinstall").values()
    admin.start()
    admin.pool.submit(STAYS_IDLE.format(2), "-spool")
    eventually(lambda: [ad["JobStatus"] for ad in cli.ads(admin.pool.spool).values()] == [1, 1])
    admin.follow(ask + save)
    shutil.rmtree(admin.pool.spool)
    admin.start()
    admin.follow(put_back)
    assert admin.statuses() == {"1.0": 1, "1.1": 1}


def test_move(admin, new_pool, tmp_path):
    plan, (stop, move, *arrive) = sections("move").values()
    there = Administrator(new_pool(25), tmp_path)
    there.knobs.append("UID_DOMAIN = new.example.org")
    admin.variables["DEST"] = there.variables["NEW_SPOOL"] = there.pool.spool
    admin.start()
    admin.pool.submit(STAYS_IDLE.format(2))
    admin.follow([*plan, stop, move])
    there.follow(arrive)
    assert [ad["User"].partition("@")[2] for ad in there.pool.ads().values()] == ["new.example.org"] * 2


def test_advertising(admin):
    admin.home = admin.pool.work
    (admin.home / "sample_spools").symlink_to(SAMPLES)
    admin.start()
    admin.follow(step for step in examples((ROOT / "docs/inspecting.md").read_text()) if ".ads" in step.command)
    for kind in ("-schedd", "-submitters"):
        eventually(lambda kind=kind: admin.pool.output("condor_status", kind, "-constraint", "FromJobQueueLog"))
