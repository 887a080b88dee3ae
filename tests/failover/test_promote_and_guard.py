import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import jobqueue
from jobqueue.spool.layout import Spool
from jobqueue_tools.mirroring.record import read_record
from jobqueue_tools.safety import ownership
from tests.support import cli
from tests.support.cli import JOBQUEUE, document, refusal, run
from tests.support.processes import eventually
from tests.support.spools import JOB, ROOT, append, transaction, tree

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("apart")]
ASSUMED = "--assume-source-down"


def guard(spool, repo, *flags):
    command = [cli.JOBQUEUE, "guard", spool, repo, *flags, "--", "sh", "-c", 'echo "$0"; exit 7', "--started"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout == "--started\n") == (done.returncode == 7), done
    return done.returncode


def is_fenced(spool):
    return "fence" in document("status", spool)


def test_after_a_clean_stop_it_needs_no_flag_and_leaves_no_gap(a, b, repo):
    with cli.running("backup", a, repo, "--follow"):
        eventually(lambda: document("promote", b, "--dry-run", code=None).get("window_s", 1) is None)
    run("fence", a)
    run("backup", a, repo)
    assert document("promote", b, "--dry-run")["timeline"] is None
    assert is_fenced(b)
    report = document("promote", b)
    assert (report["timeline"], report["next_cluster"], report["window_s"], is_fenced(b)) == (2, 4, None, False)
    assert refusal("promote", b)["code"] == "no-standby"
    assert document("backup", b, repo)["timeline"] == 2
    assert refusal("backup", a, repo)["code"] == "superseded"
    run("backups", "verify", repo)


@pytest.mark.parametrize("way", ["promote", "restore"])
def test_a_clean_stop_that_nobody_watched_is_taken_as_the_latest(a, b, repo, tmp_path, way):
    report = document("promote", b, ASSUMED) if way == "promote" else document("restore", repo, tmp_path / "new")
    assert (report["next_cluster"] > 1000, report["held"], guard(a, repo)) == (True, [], 3)


def test_the_guard_takes_a_clean_stop_back(a, b, repo):
    assert guard(a, repo) == 7
    assert document("promote", b, ASSUMED, "--dry-run", code=1)["held"] == ["1.0", "2.0", "3.0"]
    run("backups", "verify", repo, code=0)


def test_a_repository_that_is_put_back_to_before_a_promotion(a, b, repo, tmp_path):
    shutil.copytree(repo, old := tmp_path / "old")
    run("promote", b, ASSUMED)
    run("backup", b, repo)
    shutil.copytree(repo / "timelines/000002", old / "timelines/000002")  # as a follower would still write
    shutil.rmtree(repo)
    old.rename(repo)
    assert guard(b, repo) == 3
    assert "the repository was put back" in document("status", b)["fence"]["reason"]
    assert document("backup", b, repo, "--supersede")["timeline"] == 3
    run("unfence", b)
    assert (guard(b, repo), guard(a, repo)) == (7, 3)
    run("backups", "verify", repo, code=0)


def test_a_follower_mends_a_repository_that_is_put_back(a, repo, tmp_path):
    def arrives(step):
        append(a, transaction(f"103 1.0 Step {step}"))
        eventually(lambda: f"Step = {step}" in run("q", repo, "-long", code=None).stdout)

    def is_mended():
        # Only the files as they were at the lost points cannot be had again.
        return all("of listings" in fault for fault in document("backups", "verify", repo, code=None)["faults"])

    with cli.running("backup", a, repo, "--follow", stderr=subprocess.PIPE) as follower:
        arrives(1)
        follower.send_signal(signal.SIGSTOP)
        shutil.copytree(repo, old := tmp_path / "old")
        follower.send_signal(signal.SIGCONT)
        arrives(2)
        beat = (head := repo / "timelines/000001.head").read_bytes()
        eventually(lambda: head.read_bytes() != beat)
        follower.send_signal(signal.SIGSTOP)
        repo.rename(tmp_path / "new")
        old.rename(repo)
        follower.send_signal(signal.SIGCONT)
        arrives(3)
        assert b"has gone back" in follower.stderr.readline()
        # The files trail the log.
        eventually(
            lambda: run("restore", repo, tmp_path / "back", "--keep-source", "--dry-run", code=None).exit_code == 0
        )
        eventually(is_mended)
    run("restore", repo, tmp_path / "back", "--keep-source", code=0)
    assert cli.ads(tmp_path / "back")["1.0"]["Step"] == 3
    assert is_mended()


def test_a_clean_stop_that_nobody_watches_counts_only_behind_a_fence(a, b, repo):
    assert refusal("promote", b)["code"] == "source-unknown"
    run("fence", a)
    run("backup", a, repo)
    run("promote", b)


def test_a_crashed_source_needs_the_flag_and_gets_a_gap(a, b, repo):
    (a / ".schedd_address").touch()
    run("backup", a, repo)
    assert refusal("promote", b)["code"] == "source-unknown"
    report = document("promote", b, ASSUMED, code=1)
    assert report["next_cluster"] > 1000
    assert report["held"] == report["unverified"] == ["1.0", "2.0", "3.0"]


def test_a_live_primary_is_refused_and_its_follower_steps_down_later(a, b, repo):
    with cli.running("backup", a, repo, "--follow", stderr=subprocess.PIPE) as follower:
        with jobqueue.Store.open(a) as store:
            eventually(lambda: "a schedd is running" in run("promote", b, "--dry-run", code=None).stderr)
            assert refusal("promote", b, ASSUMED)["code"] == "source-running"
            with store.transaction() as tx:
                tx.submit(JOB)
        assert document("promote", b)["jobs"] == 4
        assert (follower.wait(60), b"is fenced now" in follower.stderr.read()) == (3, True)
    assert document("status", a)["fence"]["went_to"].endswith(str(b))


def test_of_two_promotions_one_wins(a, repo, tmp_path, monkeypatch):
    spools = [tmp_path / name for name in "bcde"]
    for spool in spools:
        run("standby", repo, spool, "--once")
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(lambda one: subprocess.run([cli.JOBQUEUE, "promote", one, ASSUMED]), spools[:3])
        assert sorted(done.returncode for done in runs) == [0, 3, 3]
    assert [is_fenced(spool) for spool in spools].count(False) == 1
    assert refusal("promote", spools[3], ASSUMED)["code"] == "superseded"
    monkeypatch.setattr(ownership, "FIRST_BACKUP_SECONDS", 0)  # the winner never came up
    assert document("promote", spools[3], ASSUMED, code=1)["timeline"] == 3


def test_without_its_repository(b, repo):
    shutil.rmtree(repo)
    assert refusal("promote", b, ASSUMED)["code"] == "repository-unavailable"
    assert guard(b, repo, "--promote", "--allow-unreachable") == 3
    report = document("promote", b, ASSUMED, "--allow-unreachable", code=1)
    assert (report["timeline"], report["jobs"], len(report["held"])) == (None, 3, 3)


def test_the_guard_lets_only_the_current_timeline_start(a, b, repo):
    assert (guard(a, repo), guard(b, repo)) == (7, 3)
    assert guard(b, repo, "--promote") == 7
    assert (guard(a, repo), is_fenced(a), guard(a, repo, "--promote"), guard(b, repo)) == (3, True, 3, 7)


def test_the_guard_and_a_repository_that_is_away(a, tmp_path):
    assert (guard(a, tmp_path / "away"), is_fenced(a)) == (3, False)
    assert guard(a, tmp_path / "away", "--allow-unreachable") == 7


@pytest.mark.parametrize("loss", ["an older log", "no log"])
def test_the_guard_refuses_a_spool_that_has_lost_jobs(a, repo, loss):
    log = (a / "job_queue.log").read_bytes()
    append(a, transaction(f"103 1.0 Step {time.time()}"))
    run("backup", a, repo)
    (a / "job_queue.log").write_bytes(log if loss == "an older log" else b"")
    assert (guard(a, repo), bool(Spool.at(a).fence)) == (3, loss == "an older log")


def test_a_dry_run_of_the_guard_neither_promotes_nor_fences_nor_executes(a, b, repo):
    before = tree(repo)
    assert (guard(a, repo, "--dry-run"), guard(b, repo, "--dry-run"), guard(b, repo, "--promote", "--dry-run")) == (
        0,
        3,
        0,
    )
    assert (tree(repo), is_fenced(b)) == (before, True)
    run("promote", b, ASSUMED)
    assert (guard(a, repo, "--dry-run"), is_fenced(a)) == (3, False)


def environment_printed_by(command, given):
    printed = subprocess.run(command, env=given, capture_output=True, text=True, check=True).stdout
    return dict(line.split("=", 1) for line in printed.splitlines())


def test_the_schedd_gets_the_masters_environment_and_nothing_of_ours(a, repo):
    masters = {"PATH": os.defpath, "CONDOR_PARENT_ID": "master:1:2", "X509_CERT_DIR": "/etc/certificates"}
    ours = "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN FSSPEC_S3_SECRET PGPASSWORD".split()
    given = masters | dict.fromkeys(ours, "dummy") | {"JOBQUEUE_CONFIGS": "", "AWS_EC2_METADATA_DISABLED": "true"}
    assert environment_printed_by([JOBQUEUE, "guard", a, repo, "--", "env"], given) == masters


def test_nothing_in_the_file_of_keys_reaches_the_schedd_through_the_manuals_script(a, repo, tmp_path):
    (keys := tmp_path / "keys").write_text("AWS_SECRET_ACCESS_KEY=dummy\nANY_OTHER_NAME=dummy\nJOBQUEUE_CONFIGS=\n")
    script = (ROOT / "docs/examples/guarded-schedd").read_text()
    for old, new in {
        "/usr/bin/jobqueue": JOBQUEUE,
        "/var/lib/condor/spool": a,
        "/backup/ap1": repo,
        "/usr/sbin/condor_schedd": "env",
        "/var/log/condor": tmp_path,
        "/etc/jobqueue-backup.env": keys,
    }.items():
        script = script.replace(old, str(new))
    found = environment_printed_by(["sh", "-c", script], {"PATH": os.defpath, "CONDOR_PARENT_ID": "master"})
    assert found.keys() - {"PWD", "SHLVL", "_"} == {"PATH", "CONDOR_PARENT_ID"}
    run("fence", a)
    assert subprocess.run(["sh", "-c", script], capture_output=True).returncode == 3


def test_a_clock_that_was_set_back_does_not_lengthen_the_watch(a, b, monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now - 600)
    run("standby", read_record(Spool.at(b)).repository, b, "--once")
    record = read_record(Spool.at(b))
    assert (record.heard_at, record.caught_up_at) == (now - 600, now - 600)
