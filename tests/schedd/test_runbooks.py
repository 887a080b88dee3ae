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
from tests.support.pool import RefusedToStart
from tests.support.processes import eventually
from tests.support.spools import CLEAN, ROOT, SAMPLES, case_log


class Administrator:
    def __init__(self, pool, home, *, log_elsewhere=False):
        self.pool, self.home = pool, home
        (config := pool.home / "config.d").mkdir()
        (safe := home / "safe").mkdir(exist_ok=True)
        self.knobs = [f"LOCAL_CONFIG_DIR = {config}", "SCHEDD_JOB_QUEUE_TIMESTAMPS = true"]
        if log_elsewhere:
            pool.run("mkdir", pool.home / "fast", check=True)
            pool.log = pool.home / "fast/queue.log"
            self.knobs.append(f"SCHEDD.JOB_QUEUE_LOG = {pool.log}")
        self.variables = {
            "SPOOL": pool.spool,
            "LOG": pool.log,
            "REPO": home / "repo",
            "SAFE": safe,
            "CONFIG_DIR": config,
        }
        self.variables["JOBQUEUE_CONFIGS"] = pool.home / "config"

    def start(self):
        self.pool.start(*self.knobs)

    def start_on(self, log):
        self.pool.log.parent.mkdir(exist_ok=True)
        self.pool.log.write_bytes(log.replace(b"physics1", self.pool.user.pw_name.encode()))
        self.pool.log.chmod(0o600)
        shutil.chown(self.pool.log, self.pool.user.pw_uid)
        self.start()

    def lose_the_disks(self):
        shutil.rmtree(self.pool.spool)
        for path in self.pool.log.parent.glob("*"):
            path.unlink()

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


@pytest.fixture(params=[False, True], ids=["log in the spool", "log elsewhere"])
def admin(request, new_pool, tmp_path):
    return Administrator(new_pool(25), tmp_path, log_elsewhere=request.param)


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/runbooks/*.md")), ids=lambda page: page.stem)
def test_each_begins_by_saving_the_evidence(page):
    (steps,) = sections("evidence").values()
    if page.stem == "failover":  # it begins long before the outage
        assert "(evidence.md)" in page.read_text().partition("## Fail over")[2].partition("```")[0]
    else:
        assert next(iter(sections(page.stem).values()))[-1] == steps[-1]


def test_the_schedd_has_dropped_jobs(admin):
    (evidence,), (*_, bring_back) = sections("evidence").values(), sections("schedd-will-not-start").values()
    admin.start_on(CLEAN.replace(b"101 02.-1", b"\n101 02.-1"))
    assert list(admin.statuses()) == ["1.0", "1.1"]
    admin.follow(evidence + bring_back)
    assert admin.statuses() == {"1.0": 1, "1.1": 1, "2.0": 5, "2.1": 5, "3.0": 5, "3.1": 5}


def test_the_schedd_will_not_start(admin):
    evidence, look, repair, review, hold, _ = sections("schedd-will-not-start").values()
    with pytest.raises(RefusedToStart):
        admin.start_on(case_log("full-disk-splice"))
    admin.follow(evidence + look + repair)
    assert list(admin.statuses().values()).count(5) == 2
    admin.follow(review + hold)
    assert admin.statuses() == {"1.0": 5, "1.1": 1, "2.0": 1, "2.1": 1, "3.0": 1, "3.1": 1}


def test_undo_condor_rm(admin):
    evidence, looking, steps, _ = sections("undo-condor-rm").values()
    admin.start()
    for _ in range(4):
        admin.pool.submit(STAYS_IDLE.format(2))
    before = admin.statuses()
    admin.pool.output("condor_rm", "3")
    eventually(lambda: "3.1" not in cli.ads(admin.pool.log))
    admin.follow(evidence + looking + steps)
    assert admin.statuses() == before


@pytest.mark.skipif(os.geteuid() != 0, reason="a protected master takes root")
def test_backup(admin):
    evidence, back_up, restore, go_back = sections("backup").values()
    admin.pool.master_is_root = True
    admin.start()
    admin.pool.submit(STAYS_IDLE.format(1))
    admin.variables["TIME"] = time.time()
    admin.pool.submit(STAYS_IDLE.format(1))
    admin.follow(back_up)
    admin.pool.crash()
    admin.follow(evidence)
    admin.lose_the_disks()
    admin.pool.configure(*admin.knobs)
    admin.pool.start_master()
    eventually(lambda: "Restore that" in (admin.pool.home / "log/JobQueueLog").read_text())
    admin.follow(restore + go_back)
    assert admin.statuses() == {"1.0": 1, "2.0": 1}  # they have no event logs, but the gate speaks for them
    assert list(cli.ads(admin.home / "earlier-spool")) == ["1.0"]


def test_reboot(admin):
    evidence, ask, drain, restart = sections("reboot").values()
    admin.start()
    admin.pool.write("job.sh", "#!/bin/sh\nwhile [ ! -e go ]; do sleep 0.1; done\n")
    admin.pool.submit("executable = job.sh\nuniverse = local\nqueue\n")
    eventually(lambda: cli.ads(admin.pool.log)["1.0"]["JobStatus"] == 2)
    admin.follow(evidence + ask + drain[:-1])
    eventually(lambda: "Reconfig" in (admin.pool.home / "log/MasterLog").read_text().title())
    admin.pool.submit("executable = /bin/sleep\narguments = 600\nuniverse = local\nqueue\n")
    admin.pool.write("go", "")
    admin.follow(drain[-1:])
    assert admin.statuses() == {"2.0": 1}
    admin.follow(restart)
    eventually(lambda: admin.statuses() == {"2.0": 2})


def test_reinstall(admin):
    evidence, ask, save, put_back = sections("reinstall").values()
    admin.start()
    admin.pool.submit(STAYS_IDLE.format(2), "-spool")
    eventually(lambda: [ad["JobStatus"] for ad in cli.ads(admin.pool.log).values()] == [1, 1])
    admin.follow(evidence + ask + save)
    admin.lose_the_disks()
    admin.start()
    admin.follow(put_back)
    assert admin.statuses() == {"1.0": 1, "1.1": 1}


def test_move(admin, new_pool, tmp_path):
    evidence, plan, (stop, move, *arrive) = sections("move").values()
    there = Administrator(new_pool(25), tmp_path)
    there.knobs.append("UID_DOMAIN = new.example.org")
    admin.variables["DEST"] = there.variables["NEW_SPOOL"] = there.pool.spool
    admin.start()
    admin.pool.submit(STAYS_IDLE.format(2))
    admin.follow([*evidence, *plan, stop, move])
    there.follow(arrive)
    assert [ad["User"].partition("@")[2] for ad in there.pool.ads().values()] == ["new.example.org"] * 2


def test_advertising(admin):
    admin.home = admin.pool.work
    (admin.home / "sample_spools").symlink_to(SAMPLES)
    admin.start()
    admin.follow(step for step in examples((ROOT / "docs/inspecting.md").read_text()) if ".ads" in step.command)
    for kind in ("-schedd", "-submitters"):
        eventually(lambda kind=kind: admin.pool.output("condor_status", kind, "-constraint", "FromJobQueueLog"))
