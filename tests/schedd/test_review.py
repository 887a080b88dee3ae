"""Our holds and ``review`` on real pools, held against a ledger in which the jobs write each start."""

import os
import time
from collections import Counter

import pytest

from tests.support import cli
from tests.support.access_point import event
from tests.support.cli import document, refusal, run
from tests.support.load import STAYS_IDLE
from tests.support.processes import eventually
from tests.support.site import description, parsed

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as the jobs' owners takes root")
EVERY_SECOND = "PERIODIC_EXPR_INTERVAL = 1"
LOGS = ["log = events.log", "log =", "log = events.xml\nlog_xml = true"]
CHURNING = """#!/bin/sh
echo "$1 $$" >> {users}/starts
sleep $2
touch {users}/ended.$1
"""


@pytest.mark.parametrize("version", [23, 25])
def test_after_a_restore_amid_churn_no_job_starts_twice_and_review_settles_the_rest(two, version):
    site, a, b = two(version, version, EVERY_SECOND)
    site.manager.write("churn.sh", CHURNING.format(users=site.users))
    for kind, log in enumerate(LOGS):
        a.pool.submit(description(f"long{kind}", log))
        a.pool.submit(description(f"ends{kind}", log))
    site.wait_until_running(*(f"{name}{kind}" for name in ("long", "ends") for kind in range(len(LOGS))))
    for kind, log in enumerate(LOGS):
        a.pool.submit(
            description(f"short{kind}-$(Process) 8", f"executable = churn.sh\npriority = -$(Process)\n{log}", 24)
        )
    names = {job: ad["Args"].split()[0] for job, ad in a.pool.ads().items()}
    eventually(lambda: len(site.starts()) > 8)
    assert a.jobqueue("backup", a.spool, site.repository).returncode == 0
    backed_up = time.time()
    for kind in range(len(LOGS)):
        site.let_end(f"ends{kind}")
    time.sleep(backed_up + 60 - time.time())
    a.lose()
    a.spool.rename(a.spool.with_name("lost"))
    before = site.starts()

    report = parsed(b.jobqueue("restore", site.repository, b.spool, *b.relocation, "--json"))
    assert report["window_s"] >= 60 and report["held"] and len(report["held"]) < len(names) - 3
    b.start()
    eventually(lambda: b.reconnected() >= len(LOGS))
    site.let_end()
    eventually(lambda: set(b.statuses().values()) == {5}, 240)
    twice = [job for job, name in names.items() if site.starts()[name] > 1]
    assert (twice, len(site.starts()) > len(before)) == ([], True)

    cases = parsed(b.jobqueue("review", "--json"))["jobs"]
    assert sorted(case["job"] for case in cases) == sorted(b.statuses())
    assert {case["why"] for case in cases} == {"finished", "started", "unverified"}
    have_run = [case["job"] for case in cases if names[case["job"]] in site.starts()]
    assert b.jobqueue("review", *have_run, "--finished").returncode == 1
    assert b.jobqueue("review", "--all", "--rerun").returncode == 0
    eventually(lambda: not b.statuses(), 240)
    assert site.starts() == Counter(names.values())


def restored_in_place(pool, tmp_path, *knobs):
    """With nothing to tell what its jobs did since the backup."""
    run("backup", pool.spool, tmp_path / "repo")
    pool.crash()
    pool.log.unlink()
    run("restore", tmp_path / "repo", pool.spool, "--assume-stopped", code=1)
    pool.start(EVERY_SECOND, *knobs)


@pytest.fixture
def on_its_host(pool, monkeypatch):
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
    return pool.start()


def test_no_policy_of_a_job_lifts_our_hold_and_each_is_back_after_a_release(on_its_host, tmp_path):
    pool = on_its_host
    for policy in ("periodic_remove = JobStatus == 5", "periodic_release = true", "periodic_remove = NumHolds > 0"):
        pool.submit(f"{policy}\n{STAYS_IDLE.format(1)}")
    restored_in_place(pool, tmp_path, "SYSTEM_PERIODIC_RELEASE = true")
    sentinel = pool.submit(f"hold = true\nperiodic_remove = true\n{STAYS_IDLE.format(1)}")
    eventually(lambda: f"{sentinel}.0" not in pool.ids())
    assert {job: ad["JobStatus"] for job, ad in pool.ads().items()} == {"1.0": 5, "2.0": 5, "3.0": 5}
    assert len(document("review", "--all", "--rerun")["released"]) == 3
    eventually(lambda: pool.ids() == ["1.0", "2.0"])
    pool.output("condor_hold", "1.0")
    eventually(lambda: pool.ids() == ["2.0"])


def test_a_job_that_the_sites_policy_takes_is_brought_back(on_its_host, tmp_path):
    (pool := on_its_host).submit(STAYS_IDLE.format(2))
    restored_in_place(pool, tmp_path, "SYSTEM_PERIODIC_REMOVE = JobStatus == 5 && HoldReasonCode == 1")
    eventually(lambda: not pool.ids() and not cli.ads(pool.spool))
    assert [case["removed"] for case in document("review", code=1)["jobs"]] == [True, True]
    run("review", "1.1", "--finished", code=1)
    (new,) = document("review", "--all", "--rerun")["new_ids"].values()
    assert {job: ad["JobStatus"] for job, ad in pool.ads().items()} == {new: 1}
    run("review")


def test_a_factory_goes_on_after_its_review(on_its_host, tmp_path):
    (pool := on_its_host).write("factory.sub", f"max_idle = 2\n{STAYS_IDLE.format(5)}")
    pool.output("condor_submit", "factory.sub")
    eventually(lambda: len(cli.ads(pool.spool)) == 2)
    restored_in_place(pool, tmp_path)
    assert [case["why"] for case in document("review", code=1)["jobs"]] == ["factory", "unverified", "unverified"]
    run("review", "--why", "unverified", "--finished", code=1)
    eventually(lambda: not pool.ids())
    run("review", "--all", "--rerun")
    eventually(lambda: pool.ids() == ["1.2", "1.3"])
    # Jobs of these ids may have started in the lost window.
    assert pool.output("condor_q", "-af", "JobCoolDownExpiration > time() + 2000").split() == ["true", "true"]


@pytest.mark.parametrize("version", [23, 25])
def test_a_dag_goes_on_after_its_node_is_taken_as_finished(two, version):
    site, a, b = two(version, version, EVERY_SECOND)
    site.submit_dag(a)
    site.wait_until_running("node2")
    a.pool.stop()
    (site.users / "events.log").unlink()
    with (log := site.users / "d.dag.nodes.log").open("a") as file:
        file.write("a torn event\n...\n")
    (a.spool / ".schedd_address").touch()
    assert a.jobqueue("backup", a.spool, site.repository).returncode == 0
    held = parsed(b.jobqueue("restore", site.repository, b.spool, *b.relocation, "--drop-claims", "--json"))["held"]
    assert held == ["1.0", "3.0"]
    log.write_text(log.read_text().replace("a torn event\n...\n", ""))
    b.start()
    site.let_end()
    assert [b.jobqueue("review", *words).returncode for words in (["3.0", "--finished"], ["1.0", "--rerun"])] == [1, 0]
    eventually(lambda: not b.statuses())
    assert "EXITING WITH STATUS 0" in (site.users / "d.dag.dagman.out").read_text()
    assert site.starts() == Counter(["node1", "node2", "node3"])


@pytest.mark.parametrize("asked", ["its address", "the collector"])
def test_no_flag_promotes_over_a_schedd_that_answers(pool, tmp_path, apart, asked):
    pool.start().submit(STAYS_IDLE.format(1))
    run("backup", pool.spool, repository := tmp_path / "repo", "--knob", "SCHEDD_NAME=ap1@example.org")
    run("standby", repository, standby := tmp_path / "standby", "--once")
    flags = ["--assume-source-down", "--allow-unreachable"]
    if asked == "the collector":
        pool.stop()
        pool.start()  # at another port
        eventually(lambda: pool.output("condor_status", "-schedd", "-af", "Name"))
        flags += ["--pool", pool.output("condor_config_val", "COLLECTOR_HOST").strip()]
    assert refusal("promote", standby, *flags)["code"] == "source-running"
    pool.crash()
    run("promote", standby, *flags[:2], code=1)


def test_a_running_schedd_gets_earlier_holds_and_real_ends_back(on_its_host, tmp_path):
    (pool := on_its_host).submit(f"hold = true\n{STAYS_IDLE.format(1)}")
    for cluster in (2, 3):
        pool.submit(f"log = {cluster}.log\n{STAYS_IDLE.format(1)}")
    for cluster, end in ((2, event("terminate", 2).replace("value 0", "value 7")), (3, event("abort", 3))):
        with (pool.work / f"{cluster}.log").open("a") as log:
            log.write(end)
    before = pool.ads()["1.0"]
    restored_in_place(pool, tmp_path)
    run("review", "--why", "finished", "--finished", code=1)
    assert document("review", "--all", "--rerun")["held_as_before"] == ["1.0"]
    eventually(lambda: pool.ids() == ["1.0"])
    assert pool.output("condor_q", "-af", "HoldReasonCode", "HoldReason") == f"15 {before['HoldReason']}\n"
    ends = pool.output("condor_history", "-af", "ClusterId", "JobStatus", "ExitCode").splitlines()
    assert sorted(ends) == ["2 4 7", "3 3 undefined"]
    run("review")


def test_a_job_that_cannot_reconnect_is_held_once_whatever_releases_it(two):
    site, a, b = two(25, 25, EVERY_SECOND, "SYSTEM_PERIODIC_RELEASE = true")
    a.pool.submit(description("unlogged", "log =\njob_lease_duration = 20"))
    site.wait_until_running("unlogged")
    assert a.jobqueue("backup", a.spool, site.repository).returncode == 0
    site.let_end()
    eventually(lambda: not a.statuses())
    a.lose()
    a.spool.rename(a.spool.with_name("lost"))
    b.jobqueue("restore", site.repository, b.spool, *b.relocation)
    b.start()
    eventually(lambda: b.pool.ads()["1.0"].get("ReleaseReason"))
    sentinel = b.pool.submit(description("sentinel", "periodic_remove = time() > QDate + 4\nrequirements = false"))
    eventually(lambda: f"{sentinel}.0" not in b.statuses())
    assert (b.pool.ads()["1.0"]["NumHolds"], site.starts()) == (1, {"unlogged": 1})
    assert parsed(b.jobqueue("review", "--all", "--rerun", "--json"))["released"] == ["1.0"]
    eventually(lambda: site.starts()["unlogged"] == 2)


def test_the_collector_shows_that_a_snapshots_queue_runs_under_another_name(two, tmp_path):
    site, a, b = two()
    a.pool.submit(STAYS_IDLE.format(1))
    a.pool.stop()
    run("snapshot", a.spool, snapshot := tmp_path / "snapshot")
    run("migrate", a.spool, b.spool, *b.relocation)
    a.spool.rename(a.spool.with_name("lost"))
    b.start()
    eventually(lambda: "ap2@" in site.manager.output("condor_status", "-schedd", "-af", "Name"))
    assert document("restore", snapshot, a.spool, "--pool", site.collector, code=1)["lives_at"] == "ap2@example.org"
