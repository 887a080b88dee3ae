"""Which copy of a queue may write to a repository."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import jobqueue
import jobqueue_tools
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository import lock
from jobqueue_tools.backups.shipping import Shipper
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.processes import eventually
from tests.support.spools import BEFORE_ACCIDENT, ROTATED, append, transaction, tree, with_sandboxes

pytestmark = pytest.mark.slow
VERSION_1 = Path(__file__).parents[1] / "formats/1/repository"


def step(spool, value):
    append(spool, transaction(f'103 1.0 Step "{value}"'))


def step_in(source):
    return run("q", source, "1.0", "-af", "Step", code=None).stdout.strip()


def refused(spool, repo):
    before = tree(repo)
    code = refusal("backup", spool, repo)["code"]
    assert tree(repo) == before
    return code


def test_a_restored_spool_starts_the_next_timeline_and_the_old_one_stays_readable(spool, repo, tmp_path):
    step(spool, "old")
    run("backup", spool, repo)
    run("restore", repo, new := tmp_path / "new", "--retire-source")
    step(new, "new")
    assert document("backup", new, repo, "--dry-run")["timeline"] == 2
    assert step_in(repo) == "old"
    assert document("backup", new, repo)["timeline"] == 2
    assert (step_in(repo), step_in(f"{repo}@1"), step_in(f"{repo}@2")) == ("new", "old", "new")
    assert [(one["timeline"], one["generation"]) for one in document("backups", "list", repo)["spans"]] == [
        (1, 1),
        (2, 2),
    ]
    assert cli.ads(repo, "--at", "1:0") == {}
    (spool / "spool_version").unlink()  # as if it lay on another host, where no fence could be put up
    for _ in range(3):  # however far it gets ahead
        run("compact", spool)
    assert refused(spool, repo) == "superseded"
    assert document("backup", spool, repo, "--supersede")["timeline"] == 3
    assert document("backup", spool, repo, "--supersede")["timeline"] == 3
    assert (step_in(repo), refused(new, repo)) == ("old", "superseded")
    run("backups", "verify", repo)


def test_a_drill_does_not_shut_out_the_spool_that_went_on(spool, repo, tmp_path):
    run("backup", spool, repo)
    run("restore", repo, drill := tmp_path / "drill", "--keep-source")
    time.sleep(0.02)
    step(spool, "went on")
    run("backup", spool, repo)
    assert refused(drill, repo) == "fenced"


@pytest.mark.parametrize("compactions", [0, 1, 3])
def test_a_plain_copy_that_has_diverged_is_refused(spool, repo, tmp_path, compactions):
    run("backup", spool, repo)
    step(other := shutil.copytree(spool, tmp_path / "other"), "theirs")
    step(spool, "ours")
    run("backup", spool, repo)
    for _ in range(compactions):
        run("compact", other, "--keep", "1")
    assert refused(other, repo) == "log-diverged"


def test_a_plain_copy_that_continues_takes_over_in_a_timeline_of_its_own(spool, repo, tmp_path):
    run("backup", spool, repo)
    assert "starts timeline 2" in run("backup", shutil.copytree(spool, tmp_path / "other"), repo).stderr
    assert refused(spool, repo) == "superseded"


def test_a_spool_that_was_renamed_keeps_its_timeline(spool, repo, tmp_path):
    run("backup", spool, repo)
    step(moved := spool.rename(tmp_path / "moved"), "later")
    assert document("backup", moved, repo)["timeline"] == 1
    run("compact", moved, "--keep", "0")
    assert document("backup", moved, repo)["timeline"] == 1


def test_a_store_of_the_same_second_is_another_queue(tmp_path, repo, monkeypatch):
    with monkeypatch.context() as frozen:
        frozen.setattr(time, "time", lambda: 1798219800.0)
        one, other = (with_sandboxes(tmp_path / name, 1) for name in "ab")
    run("backup", one, repo)
    run("compact", other, "--keep", "0")
    shutil.rmtree(one)
    assert refused(other.rename(one), repo) == "other-queue"


def test_a_follower_keeps_other_copies_out_until_it_is_superseded(spool, repo, tmp_path):
    new = tmp_path / "new"
    with cli.running("backup", spool, repo, "--follow", stderr=subprocess.PIPE) as follower:
        eventually(lambda: run("backups", "status", repo, code=None).exit_code == 0)
        assert document("restore", repo, new, code=1)["lives_at"].endswith(str(spool))
        (new / "spool_version").unlink()
        assert refusal("backup", new, repo)["code"] == "locked"
        run("backup", new, repo, "--supersede")
        assert follower.wait() == 3
        assert b"superseded" in follower.stderr.read()
    run("backups", "verify", repo)


def test_a_follower_goes_on_when_its_spool_is_restored_in_place(spool, repo):
    with cli.running("backup", spool, repo, "--follow", stderr=subprocess.DEVNULL):
        eventually(lambda: run("backups", "status", repo, code=None).exit_code == 0)
        (spool / "job_queue.log").rename(spool / "job_queue.log.damaged")
        run("restore", repo, spool)
        step(spool, "restored")
        eventually(lambda: step_in(repo) == "restored")
    assert document("backups", "list", repo)["spans"][-1]["timeline"] == 2


def test_of_several_copies_that_start_at_once_one_has_the_last_timeline(spool, repo, tmp_path):
    run("backup", spool, repo)
    copies = [tmp_path / name for name in "abcd"]
    for copy in copies:
        run("restore", repo, copy, "--keep-source")
        (copy / "spool_version").unlink()
        step(copy, copy.name)

    def may_write(copy):
        try:
            return bool(jobqueue_tools.backup(copy, repo))
        except jobqueue.JobQueueError:
            return False

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(may_write, copies))
    assert [copy.name for copy in copies if may_write(copy)] == [step_in(repo)]


def test_the_lock_of_another_host_holds_while_it_is_renewed_and_its_holder_then_stops(spool, repo, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(lock, "RENEW_SECONDS", 0.1)
        with Shipper(Spool.at(spool), str(repo)):
            patched.setattr(lock, "_this_system", lambda real=lock._this_system: real() + " elsewhere")
            assert refusal("backup", spool, repo)["code"] == "locked"
    with Shipper(Spool.at(spool), str(repo)) as paused:
        paused.ship()
        monkeypatch.setattr(lock, "_this_system", lambda real=lock._this_system: real() + " elsewhere")
        monkeypatch.setattr(lock, "LOCK_SECONDS", 0)
        run("backup", spool, repo)
        monkeypatch.setattr(lock, "RENEW_SECONDS", 0)
        with pytest.raises(jobqueue.InUseError):
            paused.ship()
    assert not list(repo.glob("lock*"))


def test_a_repository_of_version_1_is_upgraded_in_place_and_keeps_its_past(rotated, repo, tmp_path):
    before = tree(shutil.copytree(VERSION_1, repo))
    run("backup", rotated, repo, "--dry-run")
    assert tree(repo) == before
    run("compact", rotated)
    (rotated / "history").write_text("later")
    assert document("backup", rotated, repo)["timeline"] == 1
    assert [name for name in before if tree(repo)[name] != before[name]] == ["repository.json"]
    assert cli.ads(repo, "--at", BEFORE_ACCIDENT) == cli.ads(ROTATED, "--at", BEFORE_ACCIDENT)
    run("restore", repo, tmp_path / "then", "--at", "5:21317", "--keep-source")
    assert (tmp_path / "then/history").read_bytes() == (ROTATED / "history").read_bytes()
    for old in sorted(repo.glob("chains/*/*.zst")):  # from now on, even the loss of an old file shows
        old.rename(tmp_path / "aside")
        run("backups", "verify", repo, code=1)
        (tmp_path / "aside").rename(old)
    run("backups", "verify", repo)
    assert document("backups", "prune", repo, "--keep", "1")["objects"] == 1
    assert os.listdir(repo / "chains") == []
    run("backups", "verify", repo)


def test_a_refused_backup_leaves_version_1_as_it_is(rotated, repo):
    shutil.copytree(VERSION_1, repo)
    log = rotated / "job_queue.log"
    log.write_bytes(log.read_bytes().replace(b"JobPrio 0", b"JobPrio 1"))
    assert refused(rotated, repo) == "log-diverged"


def test_a_spool_restored_from_version_1_starts_timeline_2(repo, tmp_path):
    run("restore", shutil.copytree(VERSION_1, repo), tmp_path / "new", "--start-unverified")
    assert document("backup", tmp_path / "new", repo)["timeline"] == 2
    assert document("backups", "verify", repo)["chains"] == 6


def test_version_1_without_its_last_segment_is_not_an_older_queue(repo, tmp_path):
    max(shutil.copytree(VERSION_1, repo).glob("chains/*/*-segment-*")).unlink()
    run("backups", "verify", repo, code=1)
    assert refusal("restore", repo, tmp_path / "back")["message"].endswith("--at 5:18498")


@pytest.mark.parametrize("harmed", ["000002/*/log-*", "000002.[ch]*"], ids=["its log", "its records"])
def test_a_later_timeline_that_cannot_be_read_is_not_passed_over_in_silence(spool, repo, tmp_path, harmed):
    run("fence", spool)
    run("backup", spool, repo)
    run("restore", repo, tmp_path / "new")
    run("backup", tmp_path / "new", repo)
    for path in repo.glob(f"timelines/{harmed}"):
        path.write_bytes(b"junk")
    shutil.rmtree(tmp_path / "new")
    report = document("restore", f"{repo}@1", tmp_path / "again", "--allow-unreachable", code=1)
    assert any("later timeline" in warning for warning in report["warnings"])
    assert report["unverified"] == ["1.0", "2.0", "3.0"]


def test_a_restore_says_that_it_could_not_look_for_vanished_jobs(spool, repo, tmp_path):
    run("compact", spool)
    run("backup", spool, repo)
    next(repo.glob("timelines/*/0000000001/log-*")).write_bytes(b"junk")
    assert "whether jobs vanished" in " ".join(run("restore", repo, tmp_path / "new", "--keep-source").stderr.split())


def test_an_old_generation_knows_its_successor_under_any_name(spool, tmp_path):
    log = (spool / "job_queue.log").rename(spool / "queue.log")
    run("compact", spool, "--log", log)
    run("rm", spool, "2.0", "--log", log)
    (spool / "history").unlink()
    assert document("restore", spool / "queue.log.1", tmp_path / "new", code=1)["held"] == ["2.0"]
