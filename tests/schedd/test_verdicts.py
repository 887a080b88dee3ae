"""The verdict, and DAGs through transfers, held against a ledger in which jobs and scripts write each start."""

import os
from collections import Counter

import pytest

from tests.support.cli import document
from tests.support.network import network
from tests.support.processes import eventually
from tests.support.site import EXECUTE_NODE, Site, description, parsed

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces take root")
ON_THE_ACCESS_POINT = "requirements = TARGET.IsAccessPoint =?= true"
ELSEWHERE = "requirements = TARGET.IsAccessPoint =!= true"


@pytest.mark.parametrize("version", [23, 25])
def test_what_the_verdict_says_of_each_kind_of_job_comes_true(new_pool, held, version):
    net, pools, addresses = held.enter_context(network()), [new_pool(version) for _ in range(2)], []
    for pool in pools:
        pool.namespace, address = net.add_host()
        addresses.append(address)
        held.callback(pool.crash)
    site = Site(pools[0], held, addresses[0])
    own_startd = [
        *EXECUTE_NODE[2:],
        "DAEMON_LIST = MASTER SCHEDD STARTD",
        "STARTD_NAME = own",  # both hosts are localhost, and a collector keeps one ad of each name
        "IsAccessPoint = true",
        "STARTD_ATTRS = IsAccessPoint",
        "SCHEDULER_UNIVERSE_COOL_DOWN_DURATION = 5",  # 25 keeps a DAG whose end it has seen waiting for five minutes
    ]
    (point := site.access_point(pools[1], addresses[1], *own_startd)).start()
    kinds = {
        "leased": ELSEWHERE,
        "unleased": f"{ELSEWHERE}\nMY.JobLeaseDuration = undefined",
        "own-slot": ON_THE_ACCESS_POINT,
        "local": "universe = local\nshould_transfer_files = NO",
        "scheduler": "universe = scheduler",
    }
    names = {f"{point.pool.submit(description(name, lines))}.0": name for name, lines in kinds.items()}
    site.manager.write("node.sub", description("$(JOB)", ELSEWHERE))
    for name, script in (("waiting", ""), ("script", "SCRIPT PRE later job.sh script\n")):
        site.manager.write(f"{name}.dag", f"JOB {'later' if script else 'node'} node.sub\n{script}")
        point.pool.output("condor_submit_dag", f"{name}.dag")
    site.wait_until_running(*kinds, "node", "script")
    for job, ad in point.pool.ads().items():
        names.setdefault(job, ad.get("DAGNodeName") or os.path.basename(ad["UserLog"]).partition(".")[0])

    def verdict(*flags):
        report = parsed(point.jobqueue("shutdown-check", "--downtime", "5m", "--json", *flags))
        return sorted(names[risk["job"]] for risk in report["at_risk"]), sorted(names[job] for job in report["survive"])

    eventually(lambda: "node" in verdict()[1])
    at_risk, survive = verdict()
    assert (survive, verdict("--schedd-only")[1]) == (
        ["leased", "node", "waiting"],
        ["leased", "node", "own-slot", "waiting"],
    )
    # A schedd gives a killed job up only when its lease is over. One that had survived would still reconnect in time.
    point.pool.output("condor_qedit", "-constraint", 'Args == "own-slot"', "JobLeaseDuration", "30")
    point.pool.stop()
    point.start()
    eventually(lambda: all(site.starts()[name] == 2 for name in at_risk), 240)
    site.let_end()
    point.wait_until_empty()
    assert site.starts() == Counter([*at_risk, *at_risk, "leased", "node", "later"])


def submit_workflow(site, point):
    """It has come as far as the second node of its sub-DAG, and a spliced node that is on its second try."""
    write = site.manager.write
    write("node.sub", description("$(name)"))
    write("note.sh", f'#!/bin/sh\necho "$1 $$" >> {site.users}/starts\n')
    write("flaky.sub", description("try$(try)").replace("job.sh", "flaky.sh"))
    write("flaky.sh", (site.users / "job.sh").read_text() + '[ "$1" != try0 ]\n')

    def nodes(*names):
        return "".join(f'JOB {name} node.sub\nVARS {name} name="{name}"\n' for name in names)

    write("inner.dag", nodes("inner1", "inner2") + "PARENT inner1 CHILD inner2\nSCRIPT POST inner1 note.sh post\n")
    write("spliced.dag", 'JOB flaky flaky.sub\nVARS flaky try="$(RETRY)"\nRETRY flaky 2\n')
    lines = ["SCRIPT PRE first note.sh pre", "SUBDAG EXTERNAL sub inner.dag", "SPLICE part spliced.dag"]
    lines += ["PARENT first CHILD sub part", "PARENT sub part CHILD last"]
    write("outer.dag", nodes("first", "last") + "\n".join(lines) + "\n")
    for name in ("first", "inner1", "try0"):
        (site.users / f"go.{name}").touch()
    point.pool.output("condor_submit_dag", "outer.dag")
    site.wait_until_running("inner2", "try1")
    return ["pre", "first", "inner1", "post", "inner2", "try0", "try1", "last"]


@pytest.mark.parametrize("version", [23, 25])
def test_a_workflow_goes_through_a_failover_and_a_merge(two, version):
    site, a, b = two(version, version)
    a.start_service("backup")
    expected = submit_workflow(site, a)
    a.wait_for_backup()
    a.lose()
    document("standby", site.repository, b.spool, "--once", *b.relocation)
    assert parsed(b.jobqueue("promote", b.spool, "--assume-source-down", "--json"))["held"] == []
    b.start()
    eventually(lambda: b.reconnected() >= 2)
    for name in ("outer", "inner"):
        said = site.users / f"{name}.dag.dagman.out"
        eventually(lambda said=said: said.read_text().count("Registering condor_event_timer") == 2)
    b.pool.stop()

    a.spool.rename(a.spool.with_name("lost"))
    a.start()
    for _ in range(9):  # so that every cluster gets a new number
        a.pool.submit(description("never", "hold = true\nlog ="))
    a.pool.stop()
    report = parsed(a.jobqueue("merge", b.spool, a.spool, *a.relocation, "--rewrite-event-logs", "--json"))
    assert (report["held"], len(report["reconnecting"]), report["clusters"]["1"] > 9) == ([], 2, True)
    a.start()
    site.let_end()
    eventually(lambda: set(a.statuses().values()) == {5})
    assert "EXITING WITH STATUS 0" in (site.users / "outer.dag.dagman.out").read_text()
    assert site.starts() == Counter(expected)


@pytest.mark.parametrize("version", [23, 25])
def test_a_dag_without_its_lock_file_recovers_once_it_is_released(two, version):
    site, a, b = two(version, version)
    site.submit_dag(a)
    site.wait_until_running("node2")
    a.pool.stop()
    (site.users / "d.dag.lock").unlink()
    assert document("migrate", a.spool, b.spool, *b.relocation, code=1)["held"] == ["1.0"]
    b.start()
    assert b.jobqueue("review", "--all", "--rerun").returncode == 0
    site.let_end()
    eventually(lambda: not b.statuses())
    assert site.starts() == Counter(["node1", "node2", "node3"])


def test_the_configuration_is_read_as_the_installed_version_reads_it(pool, monkeypatch):
    pool.start(
        "if version >= 24.0", "JOB_QUEUE_LOG = $(SPOOL)/new.log", "else", "JOB_QUEUE_LOG = $(SPOOL)/old.log", "endif"
    )
    pool.stop()
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
    (written,) = pool.spool.glob("???.log")
    assert document("shutdown-check", "--require-empty")["log"] == str(written)


@pytest.mark.parametrize("version", [23, 25])
def test_a_live_undelete_keeps_a_checkpoint_and_transforms_nothing_twice(two, version):
    transform = [
        "JOB_TRANSFORM_NAMES = Double",
        "JOB_TRANSFORM_Double @=end",
        "EVALSET RequestMemory RequestMemory * 2",
        "RENAME Wish Granted",
        "RENAME Plan Wish",
        "@end",
    ]
    site, point, _ = two(version, version, *transform, "SHADOW_QUEUE_UPDATE_INTERVAL = 2")
    site.manager.write(
        "steps.sh",
        f"#!/bin/sh\n[ -e state ] && exec {site.users}/job.sh resumed\n"
        f"echo fresh >> {site.users}/starts\ntouch state\nexit 85\n",
    )
    point.pool.submit(
        description(
            "", "executable = steps.sh\ncheckpoint_exit_code = 85\ntransfer_checkpoint_files = state\n+Plan = 1"
        )
    )
    site.wait_until_running("resumed")
    eventually(lambda: "CheckpointNumber" in point.pool.log.read_text())
    assert point.jobqueue("backup", point.spool, site.repository).returncode == 0
    point.pool.output("condor_rm", "1")
    eventually(lambda: not point.statuses())
    words = ["undelete", point.spool, "1", "--live", "--release", "--json"]
    assert "checkpoint" in parsed(point.jobqueue(*words))["not_back"][0]["reason"]
    assert parsed(point.jobqueue(*words, "--from", site.repository))["released"] == ["1.0"]
    eventually(lambda: site.starts().total() == 3)
    assert (site.starts()["resumed"], point.pool.output("condor_q", "-af", "RequestMemory", "Wish", "Granted")) == (
        2,
        "64 1 undefined\n",
    )
