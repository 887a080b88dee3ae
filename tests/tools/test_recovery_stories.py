"""Backups, restores and moves one after another, as they come in a bad week."""

import shutil
import signal

import pytest

import jobqueue
from tests.support import cli
from tests.support.cli import JOBQUEUE, document, refusal, run
from tests.support.processes import eventually
from tests.support.spools import JOB, append, changing, finish, submit_spooled, transaction, tree

pytestmark = pytest.mark.slow

ANYONE = "--allow-missing-accounts"
SAME_HOST = ["--rsh", "sh -c 'eval \"$2\"' rsh", "--remote-jobqueue", JOBQUEUE]


@pytest.fixture
def spool(tmp_path):
    """Job 1.0 has a sandbox; 2.0 and 2.1 have none."""
    with changing(spool := tmp_path / "spool") as tx:
        submit_spooled(tx, spool)
        tx.submit(JOB, 2)
    return spool


@pytest.fixture
def repo(spool, tmp_path):
    run("backup", spool, tmp_path / "repo")
    return tmp_path / "repo"


@pytest.mark.parametrize("option", ["--new-log", "--log"])
def test_a_log_outside_the_spool_goes_back_there(spool, tmp_path, option):
    (log := tmp_path / "ssd/job_queue.log").parent.mkdir()
    (spool / "job_queue.log").rename(log)
    run("backup", spool, tmp_path / "repo", "--log", log)
    for lost in (spool, log.parent):
        shutil.rmtree(lost)
    assert refusal("restore", tmp_path / "repo", spool)["code"] == "log-elsewhere"
    assert "--new-log" in run("restore", tmp_path / "repo", tmp_path / "other", "--keep-source").stderr
    run("restore", tmp_path / "repo", spool, option, log)
    assert (len(cli.ads(spool, "--log", log)), (spool / "job_queue.log").exists()) == (3, False)
    assert document("check", spool, "--log", log)["findings"] == []
    assert document("backups", "verify", tmp_path / "repo")["warnings"] == []


def test_a_spool_whose_log_is_elsewhere_is_no_empty_destination(spool, clean):
    (spool / "job_queue.log").unlink()
    for command in (["migrate", clean, spool, ANYONE], ["restore", clean, spool]):
        assert refusal(*command)["code"] == "destination-not-empty"


def test_a_log_named_alone_does_not_bring_its_directory_into_a_backup(spool, tmp_path):
    (spool / "spool_version").unlink()
    sent = document("backup", spool / "job_queue.log", tmp_path / "repo", code=1)
    assert (sent["files"], len(sent["warnings"])) == (0, 1)
    assert "not in the spool" in run("backups", "verify", tmp_path / "repo", code=1).stderr


def test_the_source_is_not_retired_for_itself_or_for_half_a_copy(spool, tmp_path):
    move = ["migrate", spool, "--retire-source", ANYONE]
    assert refusal(*move, f"alias:{spool}", *SAME_HOST)["code"] == "destination-not-empty"
    shutil.copytree(spool, tmp_path / "copy")
    assert refusal(*move, tmp_path / "copy", "--new-spool", spool)["code"] == "destination-not-empty"
    run("migrate", spool, tmp_path / "new", ANYONE, "--keep-source")
    next((tmp_path / "new").rglob("input")).write_text("changed")
    assert "input is missing or differs" in refusal(*move, tmp_path / "new")["message"]
    assert len(cli.ads(spool)) == 3


def test_going_back_twice_holds_a_finished_job_twice(spool, repo):
    moment = str(jobqueue.read(spool).position)
    with changing(spool) as tx:
        finish(tx, "2.0")
    for _ in range(2):
        run("backup", spool, repo)
        shutil.rmtree(spool)
        assert document("restore", repo, spool, "--at", moment, code=1)["held"] == ["2.0"]


@pytest.mark.parametrize("witness", ["history", "job_queue.log.1", "job_queue.log.damaged"])
def test_what_is_left_in_the_spool_tells_of_later_jobs(spool, repo, witness):
    with changing(spool) as tx:
        finish(tx, "2.0")
        finish(tx, tx.submit(JOB)[0])
    if witness == "history":
        (spool / "job_queue.log").unlink()
    else:
        (spool / "job_queue.log").rename(spool / witness)
        (spool / "history").unlink()
    assert document("restore", repo, spool, "--dry-run", code=1)["next_cluster"] > 1000
    report = document("restore", repo, spool, "--id-gap", "0", code=1)  # so that only the witness raises the counter
    assert (report["rerun"], report["unverified"], report["next_cluster"]) == (["2.0"], ["1.0", "2.1"], 4)


def test_a_damaged_destination_says_how_to_go_on(spool, repo):
    (spool / "job_queue.log").write_bytes((spool / "job_queue.log").read_bytes().replace(b"101 2.0", b"1x1 2.0"))
    assert "rename it to job_queue.log.damaged" in refusal("restore", repo, spool)["message"]


def test_undelete_raises_the_cluster_counter(spool, repo, tmp_path):
    run("snapshot", spool, tmp_path / "old.tar.zst")
    with changing(spool) as tx:
        tx.submit(JOB)
    run("backup", spool, repo)
    run("restore", tmp_path / "old.tar.zst", tmp_path / "back", "--retire-source", "--start-unverified", code=1)
    append(tmp_path / "back", transaction("103 0.0 NextClusterNum 3"))
    run("undelete", tmp_path / "back", "3", "--from", repo)
    assert document("check", tmp_path / "back")["schedd"] == {"starts": True, "jobs": 4, "loses": []}


def test_undelete_does_not_put_old_jobs_into_a_new_cluster_of_the_same_number(spool, repo, tmp_path):
    shutil.copytree(spool, tmp_path / "back")
    for place, date, count in ((spool, 1000, 2), (tmp_path / "back", 2000, 1)):
        with changing(place) as tx:
            tx.submit(JOB | {"QDate": date}, count)
    run("backup", spool, repo)
    run("undelete", tmp_path / "back", "3.1", "--from", repo, code=1)


def test_undelete_after_a_move(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    with jobqueue.Store.open(old, create=True, uid_domain="old.example.org") as store, store.transaction() as tx:
        sandbox = submit_spooled(tx, old)
        tx.submit(JOB)
    run("backup", old, tmp_path / "repo")
    run("rm", old, "1")
    shutil.rmtree(sandbox)
    run("backup", old, tmp_path / "repo")
    run("migrate", old, new, ANYONE, "--uid-domain", "new.example.org")
    run("undelete", new, "1", "--from", tmp_path / "repo")
    job = cli.ads(new)["1.0"]
    assert (job["Iwd"], job["User"]) == (str(new / sandbox.relative_to(old)), "physics1@new.example.org")
    assert document("check", new)["findings"] == []


@pytest.mark.parametrize("keep", ["5", "0"], ids=["every commit seen", "across a gap"])
def test_prune_tells_one_vanished_job_from_one_that_left(spool, repo, keep):
    run("rm", spool, "2.0")
    run("compact", spool, "--keep", keep)
    run("backup", spool, repo)
    run("compact", spool, "--keep", keep)
    lines = (spool / "job_queue.log").read_bytes().splitlines(keepends=True)
    (spool / "job_queue.log").write_bytes(b"".join(line for line in lines if b" 2.1 " not in line))
    run("backup", spool, repo)
    assert "where they went: 2.1" in run("backups", "verify", repo).stderr
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [2, 3]


@pytest.mark.parametrize(
    "piece", ["*/packs/*", "*/*1/log-00000000000000-*", "*/*1/log-0*[1-9]*-0*-*", "*/*1.end", "*.head", "*.claim"]
)
def test_a_piece_that_is_gone_is_sent_again(spool, repo, piece):
    run("hold", spool, "2.0")
    run("compact", spool)
    run("backup", spool, repo)
    max(repo.glob(f"timelines/{piece}")).unlink()
    run("backups", "verify", repo, code=1)
    run("backup", spool, repo)
    run("backups", "verify", repo)


def test_one_bad_file_need_not_cost_the_others(spool, repo, tmp_path):
    with changing(spool) as tx:
        submit_spooled(tx, spool)
    run("backup", spool, repo)
    max(repo.glob("timelines/*/*/data-*")).write_bytes(b"junk")
    assert "--skip-bad-files" in refusal("restore", repo, tmp_path / "back")["message"]
    report = document("restore", repo, tmp_path / "back", "--skip-bad-files", code=1)
    assert ([one["path"] for one in report["missing"]], report["held"]) == (
        ["3/0/cluster3.proc0.subproc0/input"],
        ["3.0"],
    )
    assert tree(tmp_path / "back/3/0") == {"cluster3.proc0.subproc0": False}
    assert tree(tmp_path / "back/1") == tree(spool / "1")


def test_a_follower_that_is_told_to_stop_sends_the_last_commit(spool, tmp_path):
    with cli.running("backup", spool, tmp_path / "repo", "--follow") as follower:
        eventually(lambda: any(tmp_path.glob("repo/timelines/*/*/listings-*.zst")))
        follower.send_signal(signal.SIGSTOP)
        run("hold", spool, "2.0")
        follower.terminate()
        follower.send_signal(signal.SIGCONT)
        assert follower.wait() == 143
    assert cli.ads(tmp_path / "repo")["2.0"]["JobStatus"] == 5
