"""Protected hosts, held against a ledger in which the jobs write each start."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.chaos.run import run as chaos
from tests.support import cli
from tests.support.manual import blocks, fits, sections
from tests.support.network import inside
from tests.support.pool import prefix_of
from tests.support.processes import descendants, eventually
from tests.support.s3 import WEED
from tests.support.site import RUNNING, description, parsed
from tests.support.spools import ROOT

pytestmark = [pytest.mark.skipif(os.geteuid() != 0, reason="a site takes root"), pytest.mark.xdist_group("site")]
RUNBOOK = sections("failover")
SLOTS = 12


def need_s3():
    if not WEED.exists():
        pytest.skip("seaweedfs is not installed; `make test-schedd` installs it")


def error_of(done):
    assert done.returncode == 3, (done.stdout, done.stderr)
    return parsed(done)["error"]


def wait_for_dagman(site, starts):
    eventually(lambda: (site.users / "d.dag.dagman.out").read_text().count("Registering condor_event_timer") == starts)


def assert_none_ran_twice_or_is_lost(site, point, jobs):
    """Once those that can have ended, each has run or waits for review. Returns the latter."""
    eventually(lambda: {status for job, status in point.statuses().items() if job in jobs} <= {5}, 240)
    waiting = {one["job"] for one in parsed(point.jobqueue("review", "--json"))["jobs"]}
    assert set(site.short().values()) == {1}
    assert site.short("ends").keys() | waiting >= set(jobs)
    return waiting


@pytest.mark.parametrize(("old", "new", "storage"), [(23, 25, "folder"), (25, 25, "s3")])
def test_a_power_cut_and_the_way_back_by_the_runbook(pair, tmp_path, old, new, storage):
    site, a, b = pair(old, new)
    if storage == "s3":
        need_s3()
        site.use_s3(tmp_path)
    a.start()
    b.start()
    site.submit_each_kind(a)
    schedd = a.named("condor_schedd")
    for point, (protect, *others) in ((a, RUNBOOK["On the primary"]), (b, RUNBOOK["On the standby"])):
        point.follow([protect._replace(command=f"{protect.command} $KEYS $RELOCATION"), *others])
    assert (a.named("condor_schedd"), b.named("condor_schedd")) == (schedd, [])
    assert error_of(b.jobqueue("promote", "--assume-source-down", "--json"))["code"] == "source-running"

    jobs = a.submit_short_jobs(60)
    site.wait_for_short_jobs(12)
    a.stall_agent()
    time.sleep(4)
    a.cut_power()
    site.let_end("gap")
    done = b.jobqueue(*RUNBOOK["Fail over"][0].command.split()[1:], "--json")
    report = parsed(done)
    assert done.returncode in (0, 1), (done.stdout, done.stderr)
    # The starter of "gap", 2.0, answers only once its calls to the dead host have timed out, which promote may not see.
    assert set(report["still_trying"]) - set(jobs) <= {"2.0"}
    assert len({*report["reconnected"], *report["still_trying"]} - set(jobs)) == len(RUNNING)
    assert not set(report["reconnected"]) & set(parsed(b.jobqueue("review", "--json"))["reconnecting"])
    assert len(assert_none_ran_twice_or_is_lost(site, b, jobs)) <= SLOTS - len(RUNNING)

    a.boot()
    eventually(a.is_standby)
    assert not a.named("condor_schedd")
    wait_for_dagman(site, starts=2)
    eventually(lambda: "2.0" not in b.statuses())
    assert "4 of 4 running jobs reconnected" in a.follow(RUNBOOK["Swap the roles"])
    eventually(b.is_standby)
    assert a.jobqueue("review", "--all", "--finished").returncode == 0
    site.assert_each_ran_once(a)
    assert set(site.short().values()) == {1}

    for point in (b, a):
        point.follow(RUNBOOK["Take the protection away"])
        eventually(point.answers)
        assert (list(point.config_dir.parent.rglob("*")), point.named("jobqueue")) == ([point.config_dir], [])
    assert b.statuses() == {}


def in_general(output):
    """Without the paths, numbers and units that differ between sites."""
    return re.sub(r"\(.*?\)|\S*/\S*\w|\d+", "_", output).replace("_ file ", "_ files ")


def test_the_readme_shows_what_is_printed(pair):
    site, a, b = pair()
    a.start()
    b.start()
    a.pool.submit(description("running", count=2))
    site.wait_until_running("running")
    (block,) = blocks((ROOT / "README.md").read_text(), "text")
    steps = re.findall(r"(?m)^(ap[12])# jobqueue (.*)\n((?:.+\n)+)", block)
    for host, command, shown in steps:
        if command.startswith("promote"):
            a.cut_power()
        done = {"ap1": a, "ap2": b}[host].jobqueue(*command.replace("/mnt/backup/ap1", site.repository).split())
        assert fits(in_general(done.stdout), in_general(shown)), done
    assert (len(steps), b.reconnected()) == (3, 2)


def lock_is_sound(point):
    return {check["name"]: check["ok"] for check in parsed(point.jobqueue("doctor", "--json"))["checks"]}["lock"]


def test_htcondors_own_lock_decides(pair):
    site, a, b = pair(25, 25, "HA_SCHEDD_LOCK_HOLD_TIME = 15", "HA_SCHEDD_POLL_PERIOD = 3")
    # Each host reaches what they share by a mount of its own, which goes with its network.
    shared, link = Path(site.repository).parent, site.manager.home / "shared"
    site.manager.run("mkdir", shared / "locks", link, check=True)
    site.repository = f"{link}/ap"

    for point in (a, b):
        point.shell(f"mount --bind {shared} {link}")
        point.start()
    site.submit_each_kind(a)
    a.protect("--automatic", link / "locks", *a.relocation)
    eventually(lambda: a.reconnected() >= len(RUNNING))
    wait_for_dagman(site, starts=2)
    as_standby = ["--standby", "--automatic", link / "locks", *b.relocation]
    b.shell(forget := f"mount -t tmpfs -o mode=777 none {link}/locks")
    assert "not the folder" in error_of(b.jobqueue("protect", site.repository, *as_standby, "--json"))["message"]
    b.shell(mend := f"umount {link}/locks")
    b.protect(*as_standby)
    for breaks, mends in (
        (forget, mend),
        (f"mount --bind -o ro {link}/locks {link}/locks", mend),
        (f"echo MASTER_HA_LIST = > {b.config_dir}/zzz", f"rm {b.config_dir}/zzz"),
    ):
        b.shell(breaks)
        guarded = b.jobqueue("guard", b.spool, site.repository, "--promote", "--", "true")
        assert (lock_is_sound(b), "does not show that the primary is down" in guarded.stderr) == (False, True)
        b.shell(mends)
    assert lock_is_sound(b)
    jobs = a.submit_short_jobs(40)
    site.wait_for_short_jobs(10)
    assert not b.named("condor_schedd")

    site.network.plug(a.pool.namespace, is_in=False)
    a.shell(f"umount --lazy {link}")
    eventually(lambda: b.reconnected() >= len(RUNNING))
    a.shell(f"mount --bind {shared} {link}")
    site.network.plug(a.pool.namespace, is_in=True)
    eventually(a.is_standby)
    assert not a.named("condor_schedd")
    assert_none_ran_twice_or_is_lost(site, b, jobs)

    wait_for_dagman(site, starts=3)
    assert "5 of 5 running jobs reconnected" in a.follow(RUNBOOK["Swap the roles"])
    eventually(b.is_standby)
    assert a.jobqueue("review", "--all", "--finished").returncode == 0
    site.assert_each_ran_once(a)
    assert set(site.short().values()) == {1}


def test_while_the_repository_is_away_jobs_and_the_schedd_wait(pair):
    site, a, _ = pair(23, 23)
    a.start()
    a.protect()
    a.pool.submit(description("running"))
    site.wait_until_running("running")
    away = Path(site.repository).rename(site.manager.home / "away")
    jobs = a.submit_short_jobs(3, extra="log = short.log")
    eventually(lambda: len(a.named("gate")) == 3)
    a.pool.output("condor_vacate_job", jobs[0])
    eventually(lambda: "the gate is shut" in a.jobqueue("status").stderr)
    assert (site.short(), set(a.statuses().values())) == ({}, {2})
    assert parsed(a.jobqueue("shutdown-check", "--downtime", "5m", "--json"))["verdict"] != "safe"
    away.rename(site.repository)
    eventually(lambda: site.short("ends") == Counter(jobs))
    eventually(lambda: len(a.statuses()) == 1)
    assert a.pool.output("condor_history", "-af", "NumShadowStarts", "NumHolds") == "2 undefined\n" * 3
    assert site.short() == Counter(jobs)

    a.cut_power()
    Path(site.repository).rename(away)
    a.boot()
    eventually(lambda: "guard:" in a.said())
    assert not a.named("condor_schedd")
    away.rename(site.repository)
    eventually(a.reconnected, 60)
    site.let_end()
    eventually(lambda: not a.statuses())
    assert site.starts() == Counter(["running"])


def test_a_sites_own_hooks_schedd_and_daemons_stay(pair):
    site, a, _ = pair()
    (own := a.pool.home / "etc/own").mkdir()
    scripts = {
        "hook": f'echo "$1 $(sed -n "s/^ProcId = //p")" >> {site.users}/hooked',
        "schedd": f'touch {own}/wrapped; exec {a.pool.prefix}/usr/sbin/condor_schedd "$@"',
        "daemon": "trap '' HUP; exec sleep 1000",
    }
    for name, line in scripts.items():
        (own / name).write_text(f"#!/bin/sh\n{line}\n")
        (own / name).chmod(0o755)
    knobs = [f"SCHEDD = {own}/schedd", f"OWN = {own}/daemon", "DAEMON_LIST = $(DAEMON_LIST) OWN"]
    for keyword in ("USUAL", "ASKED"):
        hook = f"{keyword}_HOOK_SHADOW_PREPARE_JOB"
        knobs += [f"{hook} = {own}/hook", f"{hook}_ARGS = {keyword.lower()}"]
    (a.config_dir / "50-site").write_text("\n".join([*knobs, "SHADOW_DEFAULT_JOB_HOOK_KEYWORD = USUAL", ""]))
    a.start()
    processes = a.named("condor_schedd"), a.named("sleep")

    assert len(a.protect()["files"]) == 4
    assert (a.protect()["files"], (a.named("condor_schedd"), a.named("sleep"))) == ([], processes)
    a.submit_short_jobs(1)
    a.submit_short_jobs(1, extra='+HookKeyword = "asked"')
    eventually(lambda: site.short("ends").total() == 2)
    assert sorted((site.users / "hooked").read_text().splitlines()) == ["asked 0", "usual 0"]
    os.kill(processes[0][0], signal.SIGKILL)
    eventually(a.answers, 60)  # the master by itself would wait for 120 s
    (own / "wrapped").unlink()
    a.pool.stop()
    assert parsed(a.jobqueue("backups", "status", "--json"))["running"] is False
    a.start()
    assert (own / "wrapped").exists()


def test_what_cannot_be_protected_is_left_as_it_was(pair):
    site, a, b = pair()
    for point in (a, b):
        point.start()
        point.pool.submit(description("never", "hold = true"))
    schedds = a.named("condor_schedd"), b.named("condor_schedd")

    def refusal(point, *words):
        before = sorted(point.config_dir.parent.rglob("*"))
        code = error_of(point.jobqueue("protect", *words, "--json"))["code"]
        assert sorted(point.config_dir.parent.rglob("*")) == before
        return code

    assert refusal(b, site.repository, "--standby") == "missing-repository"
    assert a.jobqueue("protect", "s3://backups/ap").returncode == 2
    (later := a.config_dir / "zzz-site").write_text("SHADOW_JOB_HOOK_KEYWORD = OTHER\n")
    assert refusal(a, site.repository) == "bad-configuration"
    later.unlink()
    a.protect()
    assert refusal(b, site.repository, "--standby") == "destination-not-empty"
    assert refusal(b, site.repository) in ("other-queue", "locked")  # by whether they were born in one second
    assert (a.named("condor_schedd"), b.named("condor_schedd")) == schedds
    a.pool.output("condor_off", "-fast", "-schedd")
    eventually(lambda: not a.named("condor_schedd"))
    time.sleep(2)
    assert (a.named("condor_schedd"), "started again" in a.said()) == ([], False)


def test_a_switchover_that_fails_leaves_the_primary_at_work(pair):
    site, a, b = pair()
    a.start()
    a.protect()
    assert b.jobqueue("protect", site.repository, "--standby").returncode == 1  # HTCondor is stopped
    b.pool.start_master()
    eventually(b.is_standby)
    a.pool.submit(description("leased"))
    local = a.pool.submit(description("local", "universe = local\nshould_transfer_files = NO"))
    site.wait_until_running("leased", "local")
    schedd = a.named("condor_schedd")
    assert f"{local}.0" in error_of(b.jobqueue("switchover", "--json"))["message"]
    site.let_end("local")
    eventually(lambda: b.jobqueue("switchover", "--dry-run").returncode == 0)
    (small := b.config_dir / "50-small").write_text("MAX_JOBS_RUNNING = 0\n")
    assert "would evict 1 of 1 running jobs" in error_of(b.jobqueue("switchover", "--json"))["message"]
    small.unlink()
    jobs = a.submit_short_jobs(40, 0)
    while site.short().total() < len(jobs):  # the standby always trails a little, which is no lack
        assert b.jobqueue("switchover", "--dry-run").stderr == ""
    eventually(lambda: len(a.statuses()) == 1)
    assert a.named("condor_schedd") == schedd

    command = [*inside(b.pool.namespace), cli.JOBQUEUE, "switchover"]
    with subprocess.Popen(command, env=b.environment()) as process:
        eventually(lambda: "for a switchover" in a.said())
        os.kill(descendants(process.pid)[0], signal.SIGTERM)
    eventually(a.reconnected, 60)
    assert b.is_standby()
    site.let_end()
    eventually(lambda: not a.statuses())
    assert site.starts() == Counter(["leased", "local"])


@pytest.mark.parametrize("has_gate", [True, False])
def test_only_the_gate_proves_that_a_job_has_not_started(pair, has_gate):
    site, a, _ = pair(25, 25, f"JOBQUEUE_GATE = {has_gate}", "JOBQUEUE_INDEX = $(LOG)/index.db")
    a.start()
    assert a.protect()["has_gate"] == has_gate
    (job,) = a.submit_short_jobs(1, extra="requirements = MY.May =?= true")
    count = ["sql", a.pool.home / "log/index.db", "select count(*) as n from jobs", "--json"]
    eventually(lambda: parsed(a.jobqueue(*count)) == [{"n": 1}])
    a.wait_for_backup()
    a.stall_agent()
    a.pool.output("condor_qedit", job, "May", "true")
    eventually(lambda: a.named("gate") if has_gate else site.short())
    a.cut_power()
    shutil.rmtree(a.spool)
    a.pool.configure(*a.knobs)
    a.boot()
    eventually(lambda: "Restore that" in a.said())
    a.pool.stop()
    assert parsed(a.jobqueue("restore", "--json"))["held"] == [job] * (not has_gate)
    a.start()
    a.pool.output("condor_qedit", job, "May", "true")
    eventually(lambda: a.statuses() == ({} if has_gate else {job: 5}))
    assert site.short() == {job: 1}


def test_changes_to_a_stopped_primary_reach_the_standby(pair):
    site, a, b = pair()
    a.start()
    a.protect()
    b.start()
    b.protect("--standby")
    held, removed, kept = a.submit_short_jobs(3, extra="requirements = false")
    assert parsed(b.jobqueue("shutdown-check", "--json"))["verdict"] == "safe"
    a.pool.stop()
    assert b.jobqueue("promote", "--dry-run").returncode == 0
    assert (a.jobqueue("hold", held).returncode, a.jobqueue("rm", removed).returncode) == (0, 0)
    assert b.jobqueue("promote").returncode == 0
    assert (b.statuses(), site.short()) == ({held: 5, kept: 1}, {})
    assert b.protect("--standby")["role"] == "primary"
    assert error_of(a.jobqueue("hold", kept, "--json"))["code"] == "superseded"


def test_a_killed_protect_is_finished_and_a_lost_repository_replaced(pair):
    site, a, b = pair()
    for point in (a, b):
        point.start()
    a.protect()
    (job,) = a.submit_short_jobs(1, extra="requirements = MY.May =?= true")
    with subprocess.Popen(
        [*inside(b.pool.namespace), cli.JOBQUEUE, "protect", site.repository, "--standby"], env=b.environment()
    ) as process:
        while not (b.config_dir / "zz-jobqueue.conf").exists():
            assert process.poll() is None
        os.kill(descendants(process.pid)[0], signal.SIGKILL)
    assert (b.protect("--standby")["role"], b.named("condor_schedd")) == ("standby", [])

    a.cut_power()
    shutil.rmtree(site.repository)
    report = parsed(b.jobqueue("promote", "--assume-source-down", "--allow-unreachable", "--json"))
    assert "protect --off --allow-unreachable" in report["unfinished"]
    assert "lost for good" in error_of(b.jobqueue("protect", "--json"))["message"]
    assert "vouches for the gate" in b.jobqueue("protect", "--off", "--allow-unreachable").stderr
    assert not os.path.exists(site.repository)
    eventually(b.answers, 30)
    assert (b.protect()["role"], list(b.statuses())) == ("primary", [job])


def test_one_seed_of_the_chaos_test():
    if not (prefix_of(23) / ".ready").exists():
        pytest.skip("HTCondor is not installed; `make test-schedd` installs it")
    verdict = chaos(seed=1, failovers=2)
    assert (verdict.twice, verdict.lost, verdict.counts["finished"] > 10) == ([], [], True)
