"""DAGs as sites submit them: found by what they do, with their files where DAGMan has them, and never starting over."""

import getpass
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from jobqueue.model import kinds
from jobqueue.model.table import JobTable
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Settings
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_tools.dagman.files import files_of
from tests.support import cli
from tests.support.access_point import event, jobs_by_name, write_rescue
from tests.support.cli import document, run
from tests.support.pool import account
from tests.support.spools import JOB, changing, finish, submit_spooled

pytestmark = pytest.mark.slow
PLAIN = {"Cmd": "/usr/bin/condor_dagman", "Arguments": "-f -l . -Lockfile d.dag.lock -AutoRescue 1 -Dag d.dag"}
PEGASUS = PLAIN | {"Cmd": "/usr/bin/pegasus-dagman"}
CRAB = {"Cmd": "dag_bootstrap_startup.sh", "Arguments": "d.dag"}


def submit_dag(home, manager=PLAIN, *, has_node=True, owner=None):
    """It has begun, and is job 1.0 of the spool in its folder."""
    own = JOB | {"Owner": owner or getpass.getuser(), "Iwd": str(home)}
    with changing(spool := home / "spool") as tx:
        tx.start(*tx.submit(own | {"Name": "dag", "JobUniverse": 7, "DAG_JobsSubmitted": 1} | manager))
        if has_node:
            tx.submit(own | {"DAGManJobId": 1, "DAGManNodesLog": str(home / "d.dag.nodes.log")})
    (home / "d.dag.nodes.log").write_text(event("submit", 2) + event("terminate", 2) * (not has_node))
    return spool


def files_for(home, manager, knobs=None):
    job = jobs_by_name(submit_dag(home, manager, has_node=False))["dag"]
    return files_of([job], JobAccounts(state_of(home / "spool")), Settings(knobs or {}))[job.key]


def state_of(spool):
    with SpoolSource(Spool.at(spool)) as source:
        return source.replay()[0].state


@pytest.mark.parametrize(
    ("manager", "has_node", "is_one"),
    [
        (PLAIN, False, True),
        (PEGASUS, False, True),
        (CRAB, True, True),
        (CRAB | {"DAG_NodesTotal": 9}, False, True),
        (CRAB | {"OtherJobRemoveRequirements": "DAGManJobId =?= ClusterId"}, False, True),
        (CRAB, False, False),
        (PLAIN | {"JobUniverse": 5}, False, False),
    ],
)
def test_a_manager_is_known_by_what_it_does(tmp_path, manager, has_node, is_one):
    managers = kinds.dag_managers(JobTable(state_of(spool := submit_dag(tmp_path, manager, has_node=has_node))))
    assert [job.key for job in managers] == [b"1.0"] * is_one
    assert document("shutdown-check", spool, "--downtime", "5m", code=None)["dags"] == ["1.0"] * is_one


@pytest.mark.parametrize(
    ("manager", "knob", "own_file", "log", "lock"),
    [
        (PLAIN, None, None, "d.dag.nodes.log", "d.dag.lock"),
        (CRAB, None, None, "d.dag.nodes.log", "d.dag.lock"),
        (
            {"Arguments": "-DAG 'it''s here/a.dag' -Dag b.dag"},
            None,
            None,
            "it's here/a.dag.nodes.log",
            "it's here/a.dag.lock",
        ),
        ({"Args": "-lockfile /run/x -dag d.dag"}, None, None, "d.dag.nodes.log", "/run/x"),
        (PLAIN, "/ssd/@(OWNER)/@(CLUSTER).@(DAG_FILE)", None, f"/ssd/{getpass.getuser()}/1.d.dag", "d.dag.lock"),
        (PLAIN | {"DAGNodeName": "S"}, "@(DAG_DIR)/@(NODE_NAME).log", None, "S.log", "d.dag.lock"),
        (PLAIN | {"Environment": "_condor_DAGMAN_DEFAULT_NODE_LOG=own.log"}, "/ssd/x", None, "own.log", "d.dag.lock"),
        (PLAIN, "/ssd/x", "place = logs\ndagman_default_node_log = $(PLACE)/n.log\r\n", "logs/n.log", "d.dag.lock"),
        (PLAIN, None, "DAGMAN_DEFAULT_NODE_LOG = $(UNKNOWN)/n.log", None, "d.dag.lock"),
    ],
)
def test_its_files_are_found_as_dagman_finds_them(tmp_path, manager, knob, own_file, log, lock):
    if own_file:
        (tmp_path / "dag.config").write_text(own_file)
        manager = manager | {"Environment": "_CONDOR_DAGMAN_CONFIG_FILE=dag.config"}
    found = files_for(tmp_path, manager, knob and {"DAGMAN_DEFAULT_NODE_LOG": knob})
    assert (found.nodes_log, found.lock) == (log and str(tmp_path / log), str(tmp_path / lock))


@pytest.mark.parametrize("command", ["migrate", "merge"])
@pytest.mark.parametrize(
    ("manager", "added"),
    [(PLAIN, " -DoRecov"), (PEGASUS, " -DoRecov"), (CRAB, ""), (PLAIN | {"Arguments": "-Dag d.dag -load_save s"}, "")],
)
def test_without_its_lock_file_it_is_held_and_recovers_once_released(tmp_path, command, manager, added):
    spool = submit_dag(tmp_path, manager)
    (lock := tmp_path / "d.dag.lock").touch()
    assert document(command, spool, tmp_path / "new", "--dry-run")["held"] == []
    lock.unlink()
    assert document(command, spool, tmp_path / "new", code=1)["held"] == ["1.0"]
    job = cli.ads(tmp_path / "new")["1.0"]
    assert (str(lock) in job["HoldReason"], job["Arguments"]) == (True, manager["Arguments"] + added)


def test_a_spooled_dags_lock_file_is_looked_for_in_the_copy(tmp_path):
    with changing(spool := tmp_path / "spool") as tx:
        folder = submit_spooled(tx, spool)
        for name, value in (CRAB | {"JobUniverse": 7, "DAG_NodesTotal": 2, "DAG_JobsSubmitted": 1}).items():
            tx.set("1.0", name, value)
        tx.start("1.0")
    words = ["migrate", spool, tmp_path / "new", "--allow-missing-accounts", "--dry-run"]
    assert document(*words, code=1)["held"] == ["1.0"]
    (folder / "d.dag.lock").touch()
    assert document(*words)["held"] == []


@pytest.mark.parametrize(
    ("manager", "knobs", "age", "is_released"),
    [
        (PLAIN, [], 0, True),
        (PEGASUS, [], 0, True),
        (PLAIN, [], 3600, False),
        (CRAB | {"DAG_NodesTotal": 2}, [], 0, False),
        (PLAIN | {"Arguments": "-Dag d.dag -LOAD_SAVE first.save"}, [], 0, False),
        (PLAIN | {"Arguments": "-Dag d.dag"}, ["--knob", "DAGMAN_AUTO_RESCUE=False"], 0, False),
    ],
)
def test_a_removed_one_is_released_only_if_it_goes_on_from_its_own_rescue_file(
    tmp_path, manager, knobs, age, is_released
):
    run("rm", spool := submit_dag(tmp_path, manager, has_node=False), "1")
    write_rescue(rescue := tmp_path / "d.dag.rescue001", seconds_ago=age)
    os.utime(rescue, (0, 0))  # by a file server's clock
    assert document("undelete", spool, "--release", *knobs, code=None)["released"] == ["1.0"] * is_released


@pytest.mark.parametrize(
    ("flag", "has_rescue", "is_released"), [("", True, True), ("", False, False), (" -force", True, False)]
)
def test_nor_unless_its_sub_dags_do(tmp_path, flag, has_rescue, is_released):
    spool = submit_dag(tmp_path, PLAIN | {"Arguments": PLAIN["Arguments"] + flag}, has_node=False)
    inner = PLAIN | {"Arguments": "-Dag inner.dag", "JobUniverse": 7, "DAGManJobId": 1}
    with changing(spool) as tx:
        tx.start(*tx.submit(JOB | inner | {"Owner": getpass.getuser(), "Iwd": str(tmp_path)}))
    run("rm", spool, "1", "2")
    for name in ("d.dag", *["inner.dag"] * has_rescue):
        write_rescue(tmp_path / f"{name}.rescue001")
    report = document("undelete", spool, "1", "--release", code=None)
    assert (report["jobs"], report["released"]) == (["1.0"], ["1.0"] * is_released)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as someone else")
def test_in_a_home_that_root_may_not_enter(tmp_path):
    """Root without its right to pass file modes stands in for root_squash."""

    def squashed(*words):
        rights = "-dac_override,-dac_read_search"
        command = [
            "setpriv",
            f"--bounding-set={rights}",
            f"--inh-caps={rights}",
            cli.JOBQUEUE,
            *map(str, words),
            "--json",
        ]
        return json.loads(subprocess.run(command, capture_output=True).stdout)

    with tempfile.TemporaryDirectory() as name:
        spool = submit_dag(home := Path(name), PLAIN | {"Cmd": "/bin/true", "In": "absent"}, owner=account().pw_name)
        spool = Path(shutil.move(spool, tmp_path / "spool"))
        for file in ("d.dag", "d.dag.lock"):
            (home / file).touch()
        shutil.chown(home, account().pw_uid)
        report = squashed("migrate", spool, tmp_path / "new", "--dry-run")
        assert (report["held"], report["missing_paths"]) == ([], [f"{home}/absent"])
        run("rm", spool, "1", "2")
        (home / "d.dag.lock").unlink()
        write_rescue(home / "d.dag.rescue001")
        assert "1.0" in squashed("undelete", spool, "--release")["released"]


def held_and_not_settled(*words):
    """A transfer holds the DAG, and a review of all releases none that would start over. Returns why."""
    assert document(*words, code=1)["held"] == ["1.0"]
    (refused,) = document("review", words[2], "--all", "--rerun", *words[3:], code=1)["not_settled"]
    return refused["reason"]


def test_one_that_would_open_another_log_on_its_new_host_is_held(tmp_path):
    spool, knob = submit_dag(tmp_path), "--knob=DAGMAN_DEFAULT_NODE_LOG=@(DAG_DIR)/other.log"
    (tmp_path / "d.dag.lock").touch()
    run("snapshot", spool, copy := tmp_path / "copy")
    shutil.rmtree(spool)
    assert f"would open {tmp_path}/other.log" in held_and_not_settled("restore", copy, new := tmp_path / "new", knob)
    os.link(tmp_path / "d.dag.nodes.log", tmp_path / "other.log")
    assert document("review", new, "--all", "--rerun", knob)["released"] == ["1.0"]


def test_one_whose_log_is_named_after_its_cluster_is_held_by_a_merge(tmp_path):
    own = {"Environment": "_CONDOR_DAGMAN_DEFAULT_NODE_LOG=@(CLUSTER).log"}
    spool = submit_dag(tmp_path, PLAIN | own, has_node=False)
    (tmp_path / "d.dag.lock").touch()
    (tmp_path / "d.dag.nodes.log").rename(tmp_path / "1.log")
    with changing(spool) as tx:
        finish(tx, *tx.submit(JOB))  # the node that the log names
    assert document("migrate", spool, tmp_path / "new", "--dry-run")["held"] == []
    assert document("merge", spool, tmp_path / "new", code=1)["held"] == ["1.0"]


@pytest.mark.parametrize("missing", ["d.dag.lock", "d.dag.nodes.log"])
def test_an_ad_that_trails_hides_no_missing_file(tmp_path, missing):
    spool = submit_dag(tmp_path, CRAB | {"DAG_NodesTotal": 3, "DAG_JobsSubmitted": 0}, has_node=False)
    (tmp_path / "d.dag.lock").touch()
    verdict = ["shutdown-check", spool, "--downtime", "5m", f"--knob=SPOOL={spool}"]
    run(*verdict)
    (tmp_path / missing).unlink()
    assert missing in document(*verdict, code=1)["at_risk"][0]["reason"]
    assert missing in held_and_not_settled("migrate", spool, new := tmp_path / "new")
    assert "runs finished nodes again" in run("review", new, "1", "--rerun").stderr


def test_one_whose_files_cannot_be_told_makes_the_verdict_unknown(tmp_path):
    spool = submit_dag(tmp_path, CRAB | {"Arguments": "", "DAG_NodesTotal": 3}, has_node=False)
    assert (
        document("shutdown-check", spool, "--downtime", "5m", f"--knob=SPOOL={spool}", code=3)["verdict"] == "unknown"
    )


def test_a_removed_one_with_a_lock_file_needs_its_log(tmp_path):
    run("rm", spool := submit_dag(tmp_path, has_node=False), "1")
    (tmp_path / "d.dag.lock").touch()
    (tmp_path / "d.dag.nodes.log").unlink()
    assert document("undelete", spool, "--release", code=None)["released"] == []


def test_a_review_releases_none_that_its_owner_has_submitted_again(tmp_path):
    run("rm", spool := submit_dag(tmp_path, PLAIN | {"UserLog": "d.dag.dagman.log"}, has_node=False), "1")
    write_rescue(tmp_path / "d.dag.rescue001")
    run("undelete", spool)
    (tmp_path / "d.dag.dagman.log").write_text(event("submit", 7) + event("terminate", 7))
    assert "as 7.0" in document("review", spool, "--all", "--rerun", code=1)["not_settled"][0]["reason"]
