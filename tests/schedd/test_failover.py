"""Taking running jobs over, held against a ledger in which the jobs write each start."""

import os
import re
import shutil
import time
from collections import Counter

import pytest

from jobqueue.spool import fence
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.manual import sections
from tests.support.pool import RefusedToStart
from tests.support.processes import eventually
from tests.support.site import RUNNING, description, parsed

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="a guard and network namespaces take root")
RUNBOOK = sections("failover")


def test_fail_over_and_back_with_the_parts_of_protection(two):
    site, a, b = two(23, 25)

    def stand_by(point):
        run("standby", site.repository, point.spool, "--once", *point.relocation)
        point.start_service("standby")
        point.start_service("backup")

    a.start_service("backup")
    a.wait_for_backup()
    for point in (a, b):
        point.guard()
    stand_by(b)
    site.submit_each_kind(a)
    a.wait_for_backup()
    assert refusal("promote", b.spool, "--assume-source-down")["code"] == "source-running"
    with pytest.raises(RefusedToStart):
        b.start()
    a.lose()
    site.let_end("gap")
    assert refusal("promote", b.spool)["code"] == "source-unknown"

    assert b.jobqueue("promote", b.spool, "--assume-source-down").returncode == 0
    b.start()
    assert b.services["standby"].wait(60) == 0
    eventually(lambda: b.reconnected() >= len(RUNNING))
    with pytest.raises(RefusedToStart):
        a.start()
    assert document("status", a.spool)["fence"]["kind"] == "superseded"

    stand_by(a)
    eventually(lambda: "2.0" not in b.statuses())
    eventually(lambda: "Bootstrapping" in (site.users / "d.dag.dagman.out").read_text().rpartition("STARTING UP")[2])
    b.pool.output("condor_off", "-fast", "-schedd")
    assert a.jobqueue("promote", a.spool).returncode == 0
    a.start()
    assert b.services["backup"].wait(60) == 3
    eventually(lambda: a.reconnected() >= len(RUNNING) - 1)
    site.assert_each_ran_once(a)


def test_a_dag_that_a_newer_htcondor_has_run_is_held_on_the_way_back(two):
    site, a, b = two(23, 25)
    site.submit_dag(a)
    site.wait_until_running("node2")
    a.pool.stop()
    run("backup", a.spool, site.repository)
    run("standby", site.repository, b.spool, "--once", *b.relocation)
    assert parsed(b.jobqueue("promote", b.spool, "--json"))["held"] == []
    b.start()
    site.let_end("node2")
    site.wait_until_running("node3")
    b.pool.stop()
    run("backup", b.spool, site.repository)

    run("standby", site.repository, a.spool, "--once", *a.relocation)
    assert parsed(a.jobqueue("promote", a.spool, "--json"))["held"] == ["1.0"]
    (log,) = re.findall(r"(/\S+nodes\.log),", cli.ads(a.spool)["1.0"]["HoldReason"])
    a.follow(RUNBOOK["Go to an older HTCondor"], NODES_LOG=log, DAG="1.0")
    a.start()
    site.let_end()
    eventually(lambda: not a.statuses())
    assert "EXITING WITH STATUS 0" in (site.users / "d.dag.dagman.out").read_text()
    assert site.starts() == Counter(["node1", "node2", "node3"])


def test_a_move_keeps_claims_and_the_old_host_does_not_start(two):
    site, a, b = two(23, 25)
    site.submit_each_kind(a)
    a.pool.stop()
    report = document("migrate", a.spool, b.spool, *b.relocation)
    assert (len(report["reconnecting"]), report["restarted"]) == (len(RUNNING), [])
    with pytest.raises(RefusedToStart, match="999"):
        a.start()
    assert not a.pool.log.exists()
    b.start()
    site.assert_each_ran_once(b)


@pytest.mark.parametrize("way", ["promote", "restore"])
@pytest.mark.parametrize("version", [23, 25])
def test_nothing_of_the_lost_window_runs_twice(two, version, way):
    site, a, b = two(version, version)
    a.start_service("backup")
    ids = {name: a.pool.submit(description(name)) for name in ("plain", "finishes")}
    ids["starts"] = a.pool.submit(description("starts", "requirements = MY.May =?= true"))
    ids["unlogged"] = a.pool.submit(description("unlogged", "requirements = MY.May =?= true\nlog ="))
    site.submit_dag(a)
    site.wait_until_running("plain", "finishes", "node2")
    (dag,) = (job for job, ad in a.pool.ads().items() if ad["JobUniverse"] == 7)
    a.wait_for_backup()
    a.services["backup"].kill()
    stopped = time.time()
    if way == "promote":
        run("standby", site.repository, b.spool, "--once", *b.relocation)

    a.pool.output("condor_qedit", "-constraint", "JobStatus == 1", "May", "true")
    late = a.pool.submit(description("late"))
    site.let_end("finishes")
    site.let_end("node2")
    site.wait_until_running("starts", "unlogged", "late", "node3")
    last = max(ad["ClusterId"] for ad in a.pool.ads().values())
    time.sleep(max(stopped + 60 - time.time(), 0))
    a.lose()
    a.spool.rename(a.spool.with_name("lost"))

    words = ["promote", b.spool, "--assume-source-down"]
    if way == "restore":
        words = ["restore", site.repository, b.spool, *b.relocation]
    without_pool = document(*words, "--no-pool", "--dry-run", code=1)
    assert without_pool["unverified"] == [f"{ids[name]}.0" for name in ("plain", "unlogged")]
    report = document(*words, "--pool", site.collector, code=1)
    assert report["window_s"] >= 60
    assert report["lost"] == [f"{late}.0", f"{last}.0"]
    assert report["reconnecting"] == [f"{ids['plain']}.0"]
    assert {*report["held"]} > {dag, *(f"{ids[name]}.0" for name in ("finishes", "starts", "unlogged"))}
    b.start()
    assert b.pool.submit(description("new")) > last
    site.let_end()
    eventually(lambda: set(b.statuses().values()) == {5})
    assert set(site.starts().values()) == {1}
    assert sorted(b.statuses()) == sorted(report["held"])
    if way == "promote":  # the manual's review of a DAG
        assert b.jobqueue("review", "--constraint", "DAGManJobId isnt undefined", "--finished").returncode == 1
        assert b.jobqueue("review", "--why", "dag", "--rerun").returncode == 1
        eventually(lambda: dag not in b.statuses())
        b.pool.output("condor_submit_dag", "d.dag")
        eventually(lambda: "EXITING WITH STATUS 0" in (site.users / "d.dag.dagman.out").read_text())
        assert [site.starts()[f"node{node}"] for node in (1, 2, 3)] == [1, 1, 2]


def test_a_dag_whose_nodes_log_is_stale_is_held(two):
    site, a, b = two()
    site.submit_dag(a)
    eventually(lambda: "node1" in site.starts())
    stale = (log := site.users / "d.dag.nodes.log").read_bytes().partition(b"...\n")[0] + b"...\n"
    site.wait_until_running("node2")
    a.pool.stop()
    run("backup", a.spool, site.repository)
    run("standby", site.repository, b.spool, "--once", *b.relocation)
    assert document("promote", b.spool, "--dry-run")["held"] == []
    log.write_bytes(stale)
    assert document("promote", b.spool, code=1)["held"] == ["1.0"]
    assert "older than the queue" in cli.ads(b.spool)["1.0"]["HoldReason"]


@pytest.mark.parametrize("version", [23, 25])
def test_a_job_that_loses_its_claim_waits_for_its_lease_and_an_old_copy_still_reconnects(two, version):
    site, a, b = two(version, version)
    a.pool.submit(description("first"))
    site.wait_until_running("first")
    run("snapshot", a.spool, snapshot := site.manager.home / "ap.tar.zst")
    a.lose()

    warned = run("restore", snapshot, b.spool, "--drop-claims", *b.relocation, code=1).stderr
    assert "may run on until its lease ends" in warned
    assert document("review", b.spool, "--all", "--rerun")["released"] == ["1.0"]
    b.start()
    second = b.pool.submit(description("second"))
    site.wait_until_running("second")
    assert site.starts() == Counter(["first", "second"])
    b.lose()

    shutil.rmtree(b.spool)
    fence.lift(a.spool / "spool_version")
    run("edit", a.spool, "1.0", "--set", f"LastJobLeaseRenewal={int(time.time()) - 86400}", "--assume-stopped")
    run("snapshot", a.spool, snapshot)
    report = document("restore", snapshot, b.spool, *b.relocation)
    assert (report["lease_left_s"], report["next_cluster"] > second) == (0, True)
    b.start()
    eventually(b.reconnected)
    assert site.starts()["first"] == 1
