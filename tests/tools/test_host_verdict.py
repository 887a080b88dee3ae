"""The verdict and ``check``, where the host matters and not only its schedd's log."""

import getpass
import shutil
import subprocess
import time

import pytest

import jobqueue
from tests.support.access_point import event
from tests.support.cli import document, refusal, run
from tests.support.spools import CLEAN, JOB, ROOT, append, spool_with, transaction

pytestmark = pytest.mark.slow
EMPTY = b"107 1 CreationTimestamp 5\n101 0.0 Job Machine\n103 0.0 NextClusterNum 1\n"
BRIEFLY = ("shutdown-check", "--downtime", "5m")
DAG = ["JobStatus 2", "JobUniverse 7", 'Cmd "/usr/bin/condor_dagman"', 'Arguments "-Dag d.dag"']


@pytest.fixture
def configure(clean, tmp_path, monkeypatch):
    def write(*lines):
        (tmp_path / "config").write_text("\n".join([f"SPOOL = {clean}", "DAEMON_LIST = MASTER SCHEDD", *lines, ""]))
        monkeypatch.setenv("JOBQUEUE_CONFIGS", str(tmp_path / "config"))

    return write


def make(spool, *attributes):
    append(spool, transaction(*(f"103 1.0 {attribute}" for attribute in attributes)))


def at_risk(*words):
    return [risk["job"] for risk in document(*BRIEFLY, *words, code=None)["at_risk"]]


@pytest.mark.parametrize(("address", "is_own"), [("127.0.0.1", True), ("192.0.2.7", False)])
def test_a_job_in_a_slot_of_this_host(configure, clean, address, is_own):
    lease = ["JobStatus 2", "JobLeaseDuration 2400", f"LastJobLeaseRenewal {int(time.time())}"]
    make(clean, *lease, 'RemoteHost "slot1@localhost"', f'StartdIpAddr "<{address}:9618?sock=startd>"')
    assert at_risk(clean) == []  # a copy, which no configuration names
    configure()
    assert at_risk() == []
    configure("DAEMON_LIST = MASTER SCHEDD STARTD")
    assert (at_risk(), at_risk("--schedd-only")) == (["1.0"] * is_own, [])


@pytest.mark.parametrize(("words", "verdict"), [("-f slot1", "unsafe"), ("-classad", "safe")])
def test_a_starter_counts_only_if_it_has_a_job(configure, tmp_path, words, verdict):
    configure()
    for name in ("condor_startd", "condor_starter"):
        shutil.copy("/bin/sh", tmp_path / name)
    command = [tmp_path / "condor_startd", "-c", f"{tmp_path}/condor_starter -c 'echo; read line' {words}; true"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={"CONDOR_CONFIG": str(tmp_path / "config")}, **pipes) as startd:
        startd.stdout.readline()
        assert document(*BRIEFLY, code=None)["verdict"] == verdict


@pytest.mark.parametrize("script", ["Prerun", "Postrun", "Holdrun"])
def test_a_dag_with_a_running_script(clean, script):
    make(clean, *DAG, f"DAG_Nodes{script} 0")
    assert at_risk(clean) == []
    make(clean, f"DAG_Nodes{script} 1")
    assert at_risk(clean) == at_risk(clean, "--schedd-only") == ["1.0"]


def test_a_dag_that_would_start_over(configure, clean, tmp_path):
    make(clean, *DAG, f'Iwd "{tmp_path}"', f'Owner "{getpass.getuser()}"', "DAG_JobsSubmitted 2")
    configure()
    assert at_risk() == ["1.0"]
    (tmp_path / "d.dag.lock").touch()
    assert at_risk() == ["1.0"]
    (tmp_path / "d.dag.nodes.log").write_text(event("submit", 7))
    assert at_risk() == []


def test_a_job_that_a_worker_has_claimed(tmp_path):
    with jobqueue.Store.open(spool := tmp_path / "store", create=True) as store:
        with store.transaction() as tx:
            tx.submit(JOB)
        assert at_risk(spool) == []
        store.claim("worker", lease=3600)
        assert "worker" in document(*BRIEFLY, spool, code=1)["at_risk"][0]["reason"]


@pytest.mark.parametrize("flag", ["", "--allow-unreachable"])
@pytest.mark.parametrize("trouble", ["away", "superseded"])
def test_a_schedd_that_its_guard_would_not_let_come_back(configure, clean, tmp_path, apart, flag, trouble):
    script = (ROOT / "docs/examples/guarded-schedd").read_text().replace("jobqueue guard", f"jobqueue guard {flag}")
    (wrapper := tmp_path / "guarded").write_text(script.replace("/backup/ap1", str(repository := tmp_path / "repo")))
    run("backup", clean, repository)
    configure(f"SCHEDD = {wrapper}")
    run(*BRIEFLY)
    if trouble == "away":
        repository.rename(tmp_path / "unmounted")
    else:
        run("restore", repository, tmp_path / "new", "--no-pool")
    report = document(*BRIEFLY, code=None)
    assert ("guard" in report["reason"]) == (report["verdict"] == "unsafe") == (trouble == "superseded" or not flag)


@pytest.mark.parametrize(
    "lines",
    [
        ["JOB_QUEUE_LOG = {empty}/job_queue.log"],
        ["SCHEDD.SPOOL = {empty}"],
        ["SPOOL = {empty}", "OLD.SPOOL = {full}"],
        ["SPOOL = {empty}", "CE.JOB_QUEUE_LOG = {full}/job_queue.log"],
        [
            "SPOOL = {empty}",
            "DAEMON_LIST = MASTER SCHEDD X",
            "X = /site/wrapper",
            "X_ENVIRONMENT = _CONDOR_SPOOL={full}",
        ],
    ],
)
def test_jobs_in_a_log_that_no_schedd_uses(configure, clean, tmp_path, lines):
    configure(*(line.format(empty=spool_with(tmp_path / "empty", EMPTY), full=clean) for line in lines))
    for flags in ([], ["--require-empty"]):
        assert refusal("shutdown-check", *flags)["code"] == "stranded-jobs"
    (finding,) = (one for one in document("check")["findings"] if one["severity"] == "warning")
    assert (finding["code"], "6 jobs" in finding["message"]) == ("stranded-jobs", True)
    (clean / "job_queue.log").rename(clean / "job_queue.log.unused")
    run("shutdown-check", "--require-empty")


def test_a_log_that_was_copied_to_its_new_place_strands_nothing(configure, tmp_path):
    configure(f"JOB_QUEUE_LOG = {spool_with(tmp_path / 'fast', CLEAN)}/job_queue.log")
    run("rm", "--schedd", document("schedds")[0]["name"], "1")
    run("shutdown-check")
    assert [one["code"] for one in document("check")["findings"]] == ["unused-log"]


def test_check_warns_of_a_missing_iwd_on_the_schedds_own_host(configure, clean, tmp_path):
    append(
        clean, transaction(*(f'103 0{cluster}.-1 Iwd "{tmp_path}"' for cluster in (1, 2, 3)), '103 2.1 Iwd "/no/such"')
    )
    assert document("check", clean)["findings"] == []
    configure()
    assert [(one["code"], one["jobs"]) for one in document("check")["findings"]] == [("missing-iwd", ["2.1"])]


def test_a_second_schedd_is_judged_by_its_own_guard(configure, tmp_path):
    second, repository = spool_with(tmp_path / "second", CLEAN), tmp_path / "repo"
    script = (ROOT / "docs/examples/guarded-schedd").read_text().replace("/var/lib/condor/spool", str(second))
    (wrapper := tmp_path / "guarded").write_text(script.replace("/backup/ap1", str(repository)))
    run("backup", second, repository)
    configure(
        f"TWO = {wrapper}", "TWO_ARGS = -local-name two", f"TWO.SPOOL = {second}", "DAEMON_LIST = MASTER SCHEDD TWO"
    )
    run(*BRIEFLY)
    repository.rename(tmp_path / "unmounted")
    assert [one["verdict"] for one in document(*BRIEFLY, code=1)["schedds"]] == ["safe", "unsafe"]


def test_a_job_that_has_yet_to_get_its_claim_loses_nothing(clean):
    make(clean, "JobStatus 2", "JobLeaseDuration 2400")
    assert at_risk(clean) == []
    make(clean, 'RemoteHost "slot1@node1"')
    assert at_risk(clean) == ["1.0"]
