"""Undoing a removal of many jobs. tests/schedd/test_merge.py has a real one."""

import getpass
import gzip
import re
import shutil
import time
from pathlib import Path

import pytest

import jobqueue
from jobqueue_replay.archive import reading
from tests.support import cli
from tests.support.access_point import write_rescue
from tests.support.cli import document, refusal, run
from tests.support.spools import JOB, append, changing, finish, sandbox, transaction, with_sandboxes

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


def test_release_spares_what_was_on_hold_and_keeps_the_cool_down(spool):
    assert document("undelete", spool, "--since", "1h", "--release")["released"] == ["1.0", "2.0"]
    assert [job["JobStatus"] for job in jobqueue.read(spool).jobs("JobCoolDownExpiration > time()")] == [1, 1, 5]


def test_from_history_when_the_generations_are_gone(spool):
    run("undelete", twin := shutil.copytree(spool, spool.with_name("twin")), "--since", "1h")
    expected = cli.ads(twin)
    run("compact", spool, "--keep", "0")
    run("undelete", spool)
    for ads in (expected, found := cli.ads(spool)):
        for ad in ads.values():
            del ad["EnteredCurrentStatus"]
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
    (nodes := tmp_path / "d.dag.nodes.log").write_text(
        f"{last_event} (002.000.000) 2026-12-25 17:30:00 {texts[last_event]}\n...\n"
    )
    own = JOB | {"Owner": getpass.getuser(), "Iwd": str(tmp_path)}
    with changing(spool := tmp_path / "spool") as tx:
        tx.start(*tx.submit(own | {"Cmd": "/bin/condor_dagman", "JobUniverse": 7, "Arguments": "-Dag d.dag"}))
        tx.submit(own | {"DAGManJobId": 1, "DAGManNodesLog": str(nodes)})
    run("rm", spool, "1", "2")
    time.sleep(0.02)
    write_rescue(tmp_path / left)
    report = document("undelete", spool, "2", "--release", code=code)
    assert (report["jobs"], report["released"]) == (back, [] if code else back)


def test_live_needs_a_schedd(spool):
    assert refusal("undelete", spool, "--live")["code"] == "schedd-stopped"


def removed_dag(home, arguments=""):
    dag = JOB | {"Owner": getpass.getuser(), "Iwd": str(home), "Cmd": "/bin/condor_dagman", "JobUniverse": 7}
    dag |= {"Arguments": f"-Dag d.dag {arguments}", "UserLog": "d.dag.dagman.log"}
    (nodes := home / "nodes.log").write_text(
        "009 (002.000.000) 2026-12-25 17:30:00 Job was aborted.\n\tby someone\n...\n"
    )
    with changing(home / "spool") as tx:
        tx.start(*tx.submit(dag))
        tx.submit(JOB | {"Owner": getpass.getuser(), "DAGManJobId": 1, "DAGManNodesLog": str(nodes)})
        tx.submit(JOB)
    run("rm", home / "spool", "1", "2", "3")
    time.sleep(0.02)
    return dag


@pytest.mark.parametrize(
    ("arguments", "is_safe"),
    [("-AutoRescue 1 -DoRescueFrom 0", True), ("-AutoRescue 0", False), ("-AutoRescue 1 -DoRescueFrom 1", False)],
)
def test_a_dag_that_would_ignore_its_rescue_file_stays_on_hold(tmp_path, arguments, is_safe):
    removed_dag(tmp_path, arguments)
    write_rescue(tmp_path / "d.dag.rescue002")
    report = document("undelete", tmp_path / "spool", "--release", code=0 if is_safe else 1)
    assert ("1.0" in report["released"], report["jobs"]) == (is_safe, ["1.0", "3.0"])


@pytest.mark.parametrize("witness", ["queue", "event log"])
def test_a_dag_that_its_owner_has_submitted_again_stays_away(tmp_path, witness):
    dag = removed_dag(tmp_path)
    write_rescue(tmp_path / "d.dag.rescue001")
    if witness == "queue":
        with changing(tmp_path / "spool") as tx:
            finish(tx, *tx.submit(dag))
    else:
        later = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + 60))
        (tmp_path / "d.dag.dagman.log").write_text(f"000 (004.000.000) {later} Job submitted from host: <x>\n...\n")
    report = document("undelete", tmp_path / "spool", "--release")
    assert (report["jobs"], report["passed_over"][0]["reason"].endswith("as 4.0")) == (["3.0"], True)


def test_a_node_that_its_dag_will_count_as_failed_is_named(tmp_path):
    removed_dag(tmp_path)
    (tmp_path / "d.dag.lock").touch()
    assert [one["job"] for one in document("undelete", tmp_path / "spool", code=1)["not_back"]] == ["2.0"]


@pytest.mark.parametrize(
    ("has_items", "has_history", "next_proc", "paused", "code"),
    [(False, True, 3, 0, 0), (True, True, 1, 3, 1), (False, False, 1, 1, 1)],
    ids=["caught up", "with items", "without history"],
)
def test_a_factory_from_an_older_backup_makes_no_job_again(tmp_path, has_items, has_history, next_proc, paused, code):
    (digest := tmp_path / "digest").touch()
    factory = {"JobMaterializeDigestFile": f'"{digest}"', "JobMaterializeNextProcId": 1, "TotalSubmitProcs": 5}
    factory |= {"JobMaterializeItemsFile": f'"{digest}"'} if has_items else {}
    with changing(spool := tmp_path / "spool") as tx:
        tx.submit(JOB)
    append(spool, transaction(*(f"103 01.-1 {name} {value}" for name, value in factory.items())))
    run("snapshot", spool, earlier := tmp_path / "earlier")
    for proc in (1, 2):
        made = (f"103 1.{proc} {setting}" for setting in (f"ProcId {proc}", "JobStatus 1"))
        append(spool, transaction(f"101 1.{proc} Job Machine", *made))
    with changing(spool) as tx:
        finish(tx, "1.0")
        finish(tx, "1.1")
    run("rm", spool, "1")
    run("compact", spool, "--keep", "0")
    if not has_history:
        (spool / "history").unlink()
    report = document("undelete", spool, "--from", earlier, "--release", code=code)
    assert report["jobs"] == (["1.2"] if has_history else [])
    log = (spool / "job_queue.log").read_text()
    last = [re.findall(rf"01\.-1 JobMaterialize{name} (\d)", log)[-1] for name in ("NextProcId", "Paused")]
    assert last == [str(next_proc), str(paused)]


def test_a_factory_that_was_on_hold_stays_so(busy):
    run("hold", busy, "10")
    run("rm", busy, "10")
    run("undelete", busy, "10", "--release")
    assert re.findall(r"010\.-1 JobMaterializePaused (\d)", (busy / "job_queue.log").read_text())[-1] == "1"


def test_a_job_whose_stand_in_was_split_away_stays_away(spool, tmp_path):
    date = re.search(r"01\.-1 QDate (\d+)", (spool / "job_queue.log").read_text())[1]
    with changing(spool) as tx:
        tx.submit(JOB | {"JobQueueUndeletedFrom": f"1.0#{date}"})
    run("split", spool, tmp_path / "b", "6", "--allow-missing-accounts")
    run("compact", spool, "--keep", "0")
    assert document("undelete", spool)["jobs"] == ["2.0", "3.0"]


def test_sandboxes_come_back_with_their_siblings(tmp_path):
    spool = with_sandboxes(tmp_path / "spool", 2)
    for cluster in (1, 2):
        Path(f"{sandbox(spool, cluster)}.tmp").mkdir()
    run("snapshot", spool, earlier := tmp_path / "earlier")
    run("rm", spool, "1", "2")
    for cluster in "12":
        shutil.rmtree(spool / cluster)
    assert len(document("undelete", spool, "--from", earlier)["files_restored"]) == 4
    assert (sandbox(spool, 2) / "input").read_text() == "of 2.0"


def test_from_a_history_file_that_was_rotated_and_compressed(spool):
    run("compact", spool, "--keep", "0")
    (spool / "history.20261225T101500.gz").write_bytes(gzip.compress((spool / "history").read_bytes()))
    (spool / "history").unlink()
    assert document("undelete", spool)["jobs"] == ["1.0", "2.0", "3.0"]


def test_jobs_whose_executable_no_backup_has_stay_away(tmp_path, monkeypatch):
    spool, real = with_sandboxes(tmp_path / "spool", 2), reading.open_file
    (executable := spool / "1/cluster1.ickpt.subproc0").write_text("#!/bin/sh")

    def unless_executable(path, *others):
        if "ickpt" in path:
            raise reading.BadFileError("Input/output error")
        return real(path, *others)

    with monkeypatch.context() as patched:
        patched.setattr(reading, "open_file", unless_executable)
        run("backup", spool, tmp_path / "repo", code=1)
    run("rm", spool, "1", "2")
    executable.unlink()
    report = document("undelete", spool, "--from", tmp_path / "repo", code=1)
    assert (report["jobs"], report["files_missing"]) == (["2.0"], [str(executable)])


def test_a_raised_counter_stays_in_the_schedds_series(spool):
    append(spool, transaction("103 0.0 NextClusterNum 1"))
    run("undelete", spool, "3", "--knob", "SCHEDD_CLUSTER_INCREMENT_VALUE=2")
    assert b"103 0.0 NextClusterNum 5\n106" in (spool / "job_queue.log").read_bytes()
