"""A host's schedds, from its configuration. tests/schedd/test_host.py holds the same against real ones."""

import json
import shutil

import pytest

import jobqueue
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.manual import blocks
from tests.support.spools import CLEAN, JOB, ROOT, changing, spool_with

pytestmark = pytest.mark.slow
EMPTY = b"107 1 CreationTimestamp 5\n101 0.0 Job Machine\n103 0.0 NextClusterNum 1\n"
SECOND = """DAEMON_LIST = MASTER, SCHEDD, SCHEDD2
SCHEDD2 = $(SCHEDD)
SCHEDD2.SCHEDD_NAME = two@example.org
"""


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def write(text):
        base = f"LOCAL_DIR = {tmp_path}\nSCHEDD_NAME = one@example.org\nDAEMON_LIST = MASTER SCHEDD\n"
        (tmp_path / "config").write_text(base + text)
        monkeypatch.setenv("JOBQUEUE_CONFIGS", str(tmp_path / "config"))

    return write


@pytest.fixture
def spool(tmp_path):
    """It holds an old log without jobs."""
    return spool_with(tmp_path / "spool", EMPTY)


def test_the_manuals_list_of_schedds(configure, spool, clean):
    configure(f"SCHEDD_NAME = ap1@example.org\nJOB_QUEUE_LOG = {clean}/job_queue.log\n")
    (shown,) = blocks((ROOT / "docs/configuration.md").read_text(), "text")
    printed = run("schedds").stdout.replace(str(clean), "/fast").replace(str(spool), "/var/lib/condor/spool")
    assert f"$ jobqueue schedds\n{printed}" == shown


@pytest.mark.parametrize("knob", ["JOB_QUEUE_LOG", "SCHEDD.JOB_QUEUE_LOG"])
def test_an_old_log_left_in_the_spool_is_not_judged(configure, spool, clean, knob):
    configure(f"{knob} = {clean}/job_queue.log\n")
    for source in ([], [spool], ["--schedd", "one"], [clean / "job_queue.log"]):
        report = document("shutdown-check", *source, "--require-empty", code=1)
        assert (report["totals"]["total"], report["log"]) == (6, f"{clean}/job_queue.log")
    for source in ([spool / "job_queue.log"], [spool, "--log", spool / "job_queue.log"]):
        assert refusal("shutdown-check", *source, "--require-empty")["code"] == "not-current"
    run("hold", spool, "1.0")
    assert jobqueue.read(spool).job("1.0")["JobStatus"] == 5
    assert (spool / "job_queue.log").read_bytes() == EMPTY


@pytest.mark.parametrize(
    "text",
    [
        "SCHEDD2_ARGS = -f -local-name SCHEDD2\nSCHEDD2.SPOOL = {}",
        "SCHEDD2.SPOOL = {}",
        "SCHEDD2_ARGS = -local-name B -name two@example.org\nB.SPOOL = {}",
        'SCHEDD2_ENVIRONMENT = "_CONDOR_SPOOL={}"',
        "SCHEDD2.JOB_QUEUE_LOG = {}/job_queue.log",
    ],
)
def test_a_second_schedd_is_covered(configure, spool, clean, text):
    configure(SECOND + text.format(clean))
    listed = [(schedd["name"], schedd["log"], schedd["running"]) for schedd in document("schedds")]
    assert listed == [
        ("one@example.org", f"{spool}/job_queue.log", False),
        ("two@example.org", f"{clean}/job_queue.log", False),
    ]
    report = document("shutdown-check", "--require-empty", code=1)
    assert (report["totals"]["idle"], [one["verdict"] for one in report["schedds"]]) == (6, ["safe", "unsafe"])
    assert document("check")["schedd"] == {"starts": True, "jobs": 6, "loses": []}
    assert document("hold", "--schedd", "two", "2")["jobs"] == ["2.0", "2.1"]
    assert refusal("status")["code"] == "ambiguous-schedd"


def test_a_spool_that_holds_another_schedds_is_not_safe_to_throw_away(configure, spool):
    configure(SECOND + "SCHEDD2.SPOOL = $(SPOOL)/two")
    spool_with(spool / "two", CLEAN)
    assert "two@example.org" in refusal("shutdown-check", spool, "--require-empty")["message"]
    assert "two@example.org" in run("shutdown-check", spool).stderr


def test_a_spool_is_not_safe_to_throw_away_while_another_configuration_is_broken(
    configure, spool, tmp_path, monkeypatch
):
    configure("")
    (tmp_path / "other").write_text("this is no setting\n")
    monkeypatch.setenv("JOBQUEUE_CONFIGS", f"{tmp_path}/config:{tmp_path}/other")
    assert refusal("shutdown-check", spool, "--require-empty")["code"] == "bad-configuration"
    run("shutdown-check", spool)


def test_a_schedd_that_cannot_be_read_makes_the_host_unknown(configure, spool, tmp_path):
    configure(SECOND + f"SCHEDD2.SPOOL = {tmp_path}/absent")
    report = document("shutdown-check", code=3)
    assert (report["totals"]["total"], report["error"]["code"]) == (None, "missing-log")
    assert document("check", code=3)["error"]["code"] == "missing-log"


def test_a_broken_or_missing_configuration(configure, spool):
    assert refusal("shutdown-check")["code"] == "no-configuration"
    configure("this is no setting\n")
    for command in ("shutdown-check", "check", "status", "schedds"):
        error = refusal(command)
        assert (error["code"], "Line 4" in error["message"]) == ("bad-configuration", True)
    for source in (spool, spool / "job_queue.log"):
        assert refusal("shutdown-check", source)["code"] == "bad-configuration"
    assert "Line 4" in run("status", spool).stderr
    run("shutdown-check", spool, "--log", spool / "job_queue.log")


def test_restore_puts_the_log_where_the_configuration_wants_it(configure, clean, tmp_path):
    configure(f"JOB_QUEUE_LOG = {tmp_path}/fast/queue.log\n")
    run("restore", clean, "--schedd", "one@example.org", "--keep-source")
    assert (len(cli.ads(tmp_path / "fast/queue.log")), (tmp_path / "spool/job_queue.log").exists()) == (6, False)
    assert refusal("restore", clean, tmp_path / "spool")["code"] == "destination-not-empty"


def test_history_goes_where_the_configuration_wants_it(configure, tmp_path):
    spool = spool_with(tmp_path / "spool", CLEAN)
    configure(f"HISTORY = {tmp_path}/done\n")
    run("rm", spool, "1.0")
    configure("HISTORY =\n")
    run("rm", spool, "2.0")
    assert ((tmp_path / "done").read_text().count("\n*** "), (spool / "history").exists()) == (1, False)


@pytest.fixture
def wrapped(tmp_path):
    """Clusters 1, 2 and 6, and 2 is the next number."""
    log = CLEAN.replace(b" 3.", b" 6.").replace(b" 03.", b" 06.").replace(b"ClusterId 3", b"ClusterId 6")
    return spool_with(tmp_path / "wrapped", log + b"103 0.0 NextClusterNum 2\n")


def test_numbers_that_wrap(wrapped, tmp_path):
    knob = ["--knob", "SCHEDD_CLUSTER_MAXIMUM_VALUE=6"]
    run("check", wrapped, code=1)
    assert document("check", wrapped, *knob) | {"log": ""} == {
        "findings": [],
        "schedd": {"starts": True, "jobs": 6, "loses": []},
        "log": "",
    }
    assert not document("repair", wrapped, *knob)["changed"]
    run("snapshot", wrapped, tmp_path / "copy.tar.zst", *knob)
    run("backup", wrapped, tmp_path / "repo")
    run("backup", wrapped, tmp_path / "repo", *knob)
    for copy in (tmp_path / "copy.tar.zst", tmp_path / "repo"):
        run("check", copy)
        assert document("restore", copy, tmp_path / "back", "--keep-source")["next_cluster"] == 2
        shutil.rmtree(tmp_path / "back")
    with changing(jobqueue.Configured(wrapped, {"SCHEDD_CLUSTER_MAXIMUM_VALUE": "6"})) as tx:
        assert [tx.submit(JOB)[0].cluster for _ in range(3)] == [3, 4, 5]
        with pytest.raises(jobqueue.InvalidValueError, match="used up"):
            tx.submit(JOB)


def test_a_knob_that_means_nothing_here_or_is_no_number(clean):
    assert "changes no answer" in run("status", clean, "--knob", "SCHEDD_CLUSTER_MAXIMUM=6").stderr
    assert (
        "whole number"
        in json.loads(run("check", clean, "--json", "--knob", "SCHEDD_CLUSTER_MAXIMUM_VALUE=x", code=2).stdout)[
            "error"
        ]["message"]
    )


def test_the_schedd_of_a_merge_may_be_named_anywhere(configure, spool, clean):
    configure("")
    for words in (
        [clean, "--schedd", "one", "2"],
        ["--schedd", "one", clean, "2"],
        ["--dry-run", clean, "2", "--schedd=one"],
    ):
        report = document("merge", *words, "--dry-run")
        assert (report["destination"], list(report["clusters"])) == (str(spool), ["2"])
    assert len(document("merge", "--schedd", "one", clean)["clusters"]) == 3


def test_a_slip_does_not_become_a_question_about_the_local_schedd(configure, spool, clean, tmp_path, monkeypatch):
    configure("")
    monkeypatch.chdir(tmp_path)
    run("q", "--schedd", "one", clean, code=2)
    for command in ("report", "index"):
        run(command, "spol", code=2)
    assert not (tmp_path / "spol").exists()


def test_q_of_one_schedd_by_its_name_and_of_all(configure, spool, clean, monkeypatch, tmp_path):
    configure(SECOND + f"SCHEDD2.SPOOL = {clean}")
    with changing(spool) as tx:
        tx.submit(JOB | {"Cmd": "first"})
    assert run("q", "-name", "one@example.org", "-af", "Cmd").stdout == "first\n"
    assert len(run("q", "-global", "-af", "ProcId").stdout.split()) == 7
    table = run("q", "-global").stdout
    assert (table.count("one@example.org"), table.count("two@example.org"), "query: 7 jobs" in table) == (1, 6, True)
    assert refusal("q", "-name", "three")["code"] == "no-such-schedd"

    monkeypatch.delenv("JOBQUEUE_CONFIGS")
    monkeypatch.setenv("CONDOR_CONFIG", str(tmp_path / "config"))
    assert run("q", "-af", "Cmd").stdout == "first\n"
    assert document("shutdown-check", "--require-empty", code=None)["verdict"] != "safe"
