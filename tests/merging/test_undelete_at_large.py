"""Undoing a removal of many jobs. tests/schedd/test_merge.py has a real one."""

import getpass
import shutil
import time

import pytest

import jobqueue
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import JOB, append, changing, finish, transaction

pytestmark = pytest.mark.slow


@pytest.fixture
def spool(tmp_path):
    with changing(spool := tmp_path / "spool") as tx:
        for owner in ("ann", "bob", "ann", "ann", "ann"):
            tx.submit(JOB | {"Owner": owner, "JobCoolDownExpiration": int(time.time()) + 999})
        tx.hold("3.0")
        finish(tx, "4.0")
    append(spool, transaction("103 5.0 JobStatus 3", "103 5.0 EnteredCurrentStatus 1700000000", "102 5.0", "102 05.-1"))
    run("rm", spool, "--constraint", "true")
    return spool


@pytest.mark.parametrize(
    ("selection", "jobs"),
    [
        ([], ["1.0", "2.0", "3.0", "5.0"]),
        (["ann"], ["1.0", "3.0", "5.0"]),
        (["ann", "--since", "1h"], ["1.0", "3.0"]),
        (["--until", "2024-01-01T00:00:00Z"], ["5.0"]),
        (["--constraint", 'Owner == "bob"'], ["2.0"]),
    ],
)
def test_selections(spool, selection, jobs):
    assert document("undelete", spool, *selection)["jobs"] == jobs == list(cli.ads(spool))
    run("undelete", spool, *selection, code=1)


def test_release_spares_what_was_on_hold_and_clears_the_cool_down(spool):
    assert document("undelete", spool, "--since", "1h", "--release")["released"] == ["1.0", "2.0"]
    assert [(job["JobStatus"], job.get("JobCoolDownExpiration")) for job in jobqueue.read(spool).jobs()] == [
        (1, None),
        (1, None),
        (5, None),
    ]


def test_from_history_when_the_generations_are_gone(spool):
    run("undelete", twin := shutil.copytree(spool, spool.with_name("twin")), "--since", "1h")
    expected = cli.ads(twin)
    run("compact", spool, "--keep", "0")
    run("undelete", spool)
    for ads in (expected, found := cli.ads(spool)):
        for ad in ads.values():
            del ad["EnteredCurrentStatus"]
            assert ad.pop("JobCoolDownExpiration", None) is None
    assert found == expected
    run("check", spool)


def test_a_job_that_left_without_a_record_comes_back_only_by_name(spool):
    with changing(spool) as tx:
        tx.submit(JOB)
    append(spool, transaction("102 6.0", "102 06.-1"))
    assert [one["job"] for one in document("undelete", spool)["passed_over"]] == ["6.0"]
    assert document("undelete", spool, "6")["jobs"] == ["6.0"]


def test_a_policy_that_would_remove_it_again(tmp_path):
    with changing(spool := tmp_path / "spool") as tx:
        for policy in ("JobStatus == 5", "time() > QDate - 1"):
            tx.remove(*tx.submit(JOB | {"PeriodicRemove": jobqueue.Expr(policy)}))
    assert [one["job"] for one in document("undelete", spool, code=1)["kept_on_hold"]] == ["2.0"]
    assert [job.evaluate("PeriodicRemove") for job in jobqueue.read(spool).jobs()] == [False, False]
    run("release", spool, "2.0")
    assert jobqueue.read(spool).job("2.0").evaluate("PeriodicRemove") is True


def test_what_lacks_its_files_is_not_brought_back(busy):
    run("rm", busy, "1", "10", "15")
    for folder in ("10", "15"):
        shutil.rmtree(busy / folder)
    report = document("undelete", busy, "1", "10", "15", code=1)
    assert ([one["job"] for one in report["not_back"]], report["factories"]) == (["15.0", "15.1", "10"], [])
    assert not {"15.0", "15.1"} & {*report["jobs"], *cli.ads(busy)}
    assert document("status", busy)["unmaterialized"] == 0


@pytest.mark.parametrize(
    ("left", "last_event", "back", "code"),
    [("d.dag.rescue001", "009", ["1.0"], 0), ("d.dag.lock", "001", ["1.0", "2.0"], 0), ("other", "009", ["1.0"], 1)],
    ids=["by condor_rm", "offline", "without a trace"],
)
def test_a_dag_comes_back_whole_and_its_nodes_only_if_it_awaits_them(tmp_path, left, last_event, back, code):
    texts = {"009": "Job was aborted.\n\tby someone", "001": "Job executing on host: <127.0.0.1:1>"}
    (nodes := tmp_path / "nodes.log").write_text(
        f"{last_event} (002.000.000) 2026-12-25 17:30:00 {texts[last_event]}\n...\n"
    )
    own = JOB | {"Owner": getpass.getuser(), "Iwd": str(tmp_path)}
    with changing(spool := tmp_path / "spool") as tx:
        tx.start(*tx.submit(own | {"Cmd": "/bin/condor_dagman", "JobUniverse": 7, "Arguments": "-Dag d.dag"}))
        tx.submit(own | {"DAGManJobId": 1, "DAGManNodesLog": str(nodes)})
    run("rm", spool, "1", "2")
    time.sleep(0.02)
    (tmp_path / left).touch()
    report = document("undelete", spool, "2", "--release", code=code)
    assert (report["jobs"], report["released"]) == (back, [] if code else back)


def test_live_needs_a_schedd(spool):
    assert refusal("undelete", spool, "--live")["code"] == "schedd-stopped"
