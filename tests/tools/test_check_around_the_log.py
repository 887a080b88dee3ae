"""What `check` sees beyond the log's own lines."""

import os
import pwd
import shutil
import time

import pytest

from jobqueue_tools.checking import job_file_checks
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import (
    CLEAN,
    append,
    case_log,
    changing,
    sandbox,
    spool_with,
    submit_spooled,
    transaction,
    with_sandboxes,
)

NEXT = CLEAN[: CLEAN.index(b"101 02.-1")].replace(b"107 1 ", b"107 2 ").replace(b"105 \n", b"").replace(b"106 \n", b"")


def findings(*arguments):
    return {finding["code"]: finding for finding in document("check", *arguments, code=None)["findings"]}


@pytest.fixture
def dropped(tmp_path):
    """As a schedd leaves it that stopped reading at an empty line before cluster 2."""
    spool = spool_with(tmp_path / "spool", NEXT)
    (spool / "job_queue.log.1").write_bytes(CLEAN.replace(b"101 02.-1", b"\n101 02.-1"))
    return spool


def test_jobs_that_the_last_start_dropped_are_named_until_they_are_back(dropped, tmp_path):
    lost = ["2.0", "2.1", "3.0", "3.1"]
    finding = document("check", dropped, code=1)["findings"][0]
    assert (finding["code"], finding["jobs"]) == ("dropped-at-start", lost)
    assert finding["fix"].startswith(f"mkdir ~/evidence && cp -a {dropped}/job_queue.log* ")
    assert [risk["job"] for risk in document("shutdown-check", dropped, code=1)["at_risk"]] == lost
    run("migrate", dropped, tmp_path / "new", "--allow-missing-accounts", code=3)
    run("compact", dropped)
    run("undelete", dropped, "2")
    run("rm", dropped, "2.1")
    assert findings(dropped)["dropped-at-start"]["jobs"] == lost[2:]
    run("undelete", dropped, "3")
    assert findings(dropped) == {}


def test_a_new_job_with_a_dropped_ones_id_does_not_hide_it(dropped):
    append(dropped, b"103 0.0 NextClusterNum 2\n")
    with changing(dropped) as tx:
        assert str(tx.submit({"Owner": "climate", "Cmd": "x"})[0]) == "2.0"
    finding = findings(dropped)["dropped-at-start"]
    assert ("2.0" in finding["jobs"], f"undelete {dropped} 3 --from" in finding["fix"]) == (True, True)
    assert "given to another cluster" in run("undelete", dropped, "2", "3", code=1).stderr


def test_a_job_whose_removal_the_schedd_did_not_read(dropped):
    with (dropped / "job_queue.log.1").open("ab") as old:
        old.write(transaction("103 1.1 JobStatus 3", "102 1.1") + transaction("103 1.0 NumJobMatches 1"))
    run("hold", dropped, "1.1")
    assert findings(dropped)["revived-at-start"]["jobs"] == ["1.1"]
    with (dropped / "job_queue.log.1").open("ab") as old:
        old.write(transaction('103 1.0 Args "other"'))
    assert findings(dropped)["revived-at-start"]["jobs"] == ["1.0", "1.1"]


def test_a_flat_spool(clean, tmp_path):
    for name in ("cluster1.proc0.subproc0", "cluster9.proc0.subproc0"):
        (clean / name).mkdir()
    assert "cluster1." in findings(clean)["preen-would-delete"]["message"]
    (clean / "spool_version").unlink()
    found = findings(clean)
    assert (list(found), "cluster1." in found["preen-would-delete"]["message"]) == (
        ["preen-would-delete", "flat-spool"],
        False,
    )
    run("restore", clean, tmp_path / "back", "--retire-source", code=1)  # it may be a copy of a live schedd's files
    assert not (tmp_path / "back/spool_version").exists()


def test_preens_list_in_both_directions(clean):
    for name in ("notes.txt", "my_history", "done.2026", "TokensDatabase", "host.ccb_reconnect", "history.1"):
        (clean / name).touch()
    assert "delete done.2026, my_history, notes.txt," in findings(clean)["preen-would-delete"]["message"]
    knobs = ["--knob", "VALID_SPOOL_FILES=*.txt, my_history", "--knob", "HISTORY=$(SPOOL)/done"]
    assert "delete history.1," in findings(clean, *knobs)["preen-would-delete"]["message"]


def test_a_ha_lock_is_found_and_never_copied(clean, tmp_path):
    (lock := clean / "SCHEDD.lock").touch()
    assert findings(clean) == {}
    os.utime(lock, (time.time() + 3600,) * 2)
    assert list(findings(clean)) == ["stale-ha-lock"]
    run("snapshot", clean, tmp_path / "copy.tar.zst")
    run("backup", clean, tmp_path / "repo")
    for number, source in enumerate((clean, tmp_path / "copy.tar.zst", tmp_path / "repo")):
        run("restore", source, tmp_path / str(number), "--keep-source")
        assert not (tmp_path / str(number) / "SCHEDD.lock").exists()


def test_a_half_written_per_job_history_file(clean, tmp_path):
    append(clean, transaction("103 1.0 JobStatus 4"))
    knob = ["--knob", f"PER_JOB_HISTORY_DIR={tmp_path}"]
    (tmp_path / ".history.2.0.tmp").touch()
    assert findings(clean, *knob) == {}
    (tmp_path / ".history.1.0.tmp").touch()
    assert findings(clean, *knob)["per-job-history-leftover"]["jobs"] == ["1.0"]
    run("shutdown-check", clean, *knob, code=1)
    assert "jobqueue rm" in refusal("hold", clean, "1.0")["message"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_job_runs_under_its_user_records_account(tmp_path):
    with changing(spool := tmp_path / "spool") as tx:
        sandbox = submit_spooled(tx, spool)
        tx.set("1.0", "User", "physics1@example.org")
    os.chown(sandbox, pwd.getpwnam("nobody").pw_uid, -1)
    assert list(findings(spool)) == ["wrong-sandbox-owner"]
    append(
        spool, transaction("101 0.1 Owner (empty)", '103 0.1 User "physics1@example.org"', '103 0.1 OsUser "nobody"')
    )
    assert findings(spool) == {}
    assert document("migrate", spool, tmp_path / "new")["missing_accounts"] == []


@pytest.mark.parametrize("job_leaves", [True, False])
def test_a_sandbox_that_goes_during_the_check(tmp_path, monkeypatch, job_leaves):
    with changing(spool := tmp_path / "spool") as tx:
        shutil.rmtree(submit_spooled(tx, spool))
    (spool / ".schedd_address").touch()
    later = transaction("103 1.0 JobStatus 4", "102 1.0") if job_leaves else b""
    monkeypatch.setattr(job_file_checks.time, "sleep", lambda _: append(spool, later))
    assert list(findings(spool)) == ([] if job_leaves else ["missing-sandbox"])


@pytest.mark.parametrize(
    ("case", "cause"), [("full-disk-splice", "the disk was full"), ("nul-hole-inside-line", "the machine crashed")]
)
def test_damage_comes_with_its_likely_cause(tmp_path, case, cause):
    assert cause in run("check", spool_with(tmp_path, case_log(case)), code=1).stdout


def test_credentials_are_moved_and_listed(clean, tmp_path):
    append(
        clean,
        transaction(
            '103 1.0 EC2AccessKeyId "/home/a/key"', '103 1.0 OAuthServicesNeeded "box"', "103 2.0 SendCredential true"
        ),
    )
    move = ["migrate", clean, tmp_path / "new", "--allow-missing-accounts", "--map-path", "/home=/users"]
    report = document(*move, "--knob", "SEC_CREDENTIAL_DIRECTORY_OAUTH=/creds")
    assert {"/users/a/key", "/creds/physics1"} <= {*report["missing_paths"]}
    assert "SEC_CREDENTIAL_DIRECTORY_KRB" in report["warnings"][0]
    assert cli.ads(tmp_path / "new")["1.0"]["EC2AccessKeyId"] == "/users/a/key"


@pytest.mark.parametrize(("there", "warns"), [("23.9.6", True), ("25.0.1", False), (None, False)])
def test_only_a_move_to_an_older_htcondor_warns_of_dags(busy, tmp_path, there, warns):
    (tmp_path / "new").mkdir()
    if there:
        (tmp_path / "new/.schedd_classad").write_text(f'CondorVersion = "$CondorVersion: {there} 2024-08-08 $"\n')
    assert ("older" in run("migrate", busy, tmp_path / "new", "--allow-missing-accounts").stderr) == warns


def test_a_job_that_is_about_to_leave_needs_no_sandbox(tmp_path):
    spool = with_sandboxes(tmp_path / "spool", 2)
    append(spool, transaction("103 1.0 JobStatus 4"))
    for cluster in (1, 2):
        shutil.rmtree(sandbox(spool, cluster))
    findings = document("check", spool, code=1)["findings"]
    assert [finding["jobs"] for finding in findings if finding["code"] == "missing-sandbox"] == [["2.0"]]
