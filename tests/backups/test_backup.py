import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jobqueue
import jobqueue_replay
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_tools.backups.shipping import Shipper
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.processes import eventually
from tests.support.spools import BEFORE_ACCIDENT, BUSY, CLEAN, JOB, ROTATED, append, spool_with, transaction, tree

pytestmark = pytest.mark.slow


def step_of(source, **options):
    try:
        return jobqueue_replay.read(source, **options).job("1.0").get("Step")
    except (jobqueue.UnreadableError, jobqueue.NoSuchJobError):  # a follower has not sent it yet
        return None


def contents(queue):
    return {job.id: dict(job) for job in queue.jobs()}


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 5)
@given(st.lists(st.sampled_from(["submit", "edit", "edit", "remove", "compact", "backup", "backup"]), max_size=14))
def test_a_snapshot_and_its_segments_equal_a_full_replay_at_every_position(actions):
    with tempfile.TemporaryDirectory() as root:
        spool, repo, expected = Path(root, "spool"), Path(root, "repo"), {}
        with jobqueue.Store.open(spool, create=True, keep_generations=20) as store:
            for number, action in enumerate([*actions, "backup"]):
                if action == "compact":
                    store.compact()
                elif action == "backup":
                    run("backup", spool, repo)
                else:
                    with store.transaction(durable=False) as tx:
                        if action == "submit" or not tx.jobs():
                            tx.submit(JOB, 2)
                        elif action == "edit":
                            tx.set(tx.jobs()[-1].id, "Step", number)
                        else:
                            tx.remove(tx.jobs()[0].id)
                expected[store.position] = contents(store)
        for position, jobs in expected.items():
            assert contents(jobqueue_replay.read(repo, at=position)) == jobs
            assert contents(jobqueue_replay.read(spool, at=position)) == jobs


def test_a_run_sends_only_what_is_new(busy, repo, tmp_path):
    assert document("backup", busy, repo, "--dry-run")["files"] > 0
    assert not repo.exists()
    time.sleep(0.03)  # a file that is fresher than a tick of the clock is read again
    run("backup", busy, repo)
    before = tree(repo)
    run("backup", busy, repo)
    assert [name for name, content in tree(repo).items() if content != before.get(name)] == ["timelines/000001.head"]
    append(busy, change := transaction("103 1.0 Step 1"))
    (busy / "15/0/cluster15.proc0.subproc0/result").write_text("new")
    (busy / "15/0/cluster15.proc0.subproc0/calib.dat").unlink()
    sent = document("backup", busy, repo)
    assert (sent["log_bytes"], sent["files"], sent["file_bytes"]) == (len(change), 1, 3)
    run("restore", repo, tmp_path / "back", "--keep-source")
    assert tree(tmp_path / "back/15") == tree(busy / "15")
    assert {path.stat().st_mode & 0o777 for path in (repo, *repo.rglob("*"))} == {0o600, 0o700}


def test_going_back_brings_a_sandbox_that_has_been_deleted_since(busy, repo, tmp_path):
    then = document("backup", busy, repo)["position"]
    run("rm", busy, "15")
    shutil.rmtree(busy / "15")
    run("compact", busy)
    run("backup", busy, repo)
    run("restore", repo, tmp_path / "now", "--keep-source")
    assert not (tmp_path / "now/15/0/cluster15.proc0.subproc0").exists()
    run("restore", repo, tmp_path / "then", "--at", "{generation}:{offset}".format(**then), "--keep-source", code=1)
    assert tree(tmp_path / "then/15") == tree(BUSY / "15")


def test_list_and_time_travel(crashed, repo):
    run("backup", crashed, repo)
    spans = document("backups", "list", repo)["spans"]
    assert [(span["generation"], span["complete"]) for span in spans] == [
        (number, number < 5) for number in range(1, 6)
    ]
    assert spans[2]["first_time"] < BEFORE_ACCIDENT < spans[2]["last_time"]
    assert "latest" in run("backups", "list", repo).stdout
    assert cli.ads(repo, "--at", BEFORE_ACCIDENT) == cli.ads(ROTATED, "--at", BEFORE_ACCIDENT)


@pytest.mark.parametrize(
    ("log", "code"),
    [
        (b"", "empty-log"),
        (CLEAN[:600], "log-diverged"),
        (CLEAN.replace(b"physics1", b"physics2"), "log-diverged"),
        (CLEAN + b"junk\n" + transaction("102 1.0"), "damaged-log"),
        (CLEAN.replace(b"1790000000\n101", b"1790000001\n101"), "other-queue"),
    ],
    ids=["emptied", "cut", "edited", "damaged", "other"],
)
def test_a_bad_log_pushes_nothing_out(clean, repo, log, code):
    run("backup", clean, repo)
    before = tree(repo)
    assert refusal("backup", spool_with(clean, log), repo)["code"] == code
    assert tree(repo) == before


def test_a_directory_with_other_things_in_it_is_no_repository(clean, busy):
    assert refusal("backup", clean, busy)["code"] == "destination-not-empty"
    assert "inside the spool" in refusal("backup", clean, clean / "repo")["message"]


@pytest.mark.parametrize("harm", ["cut", "delete"])
def test_a_bad_segment_is_named_with_the_latest_point_that_can_be_restored(clean, repo, tmp_path, harm):
    offsets = []
    for step in range(3):
        append(clean, transaction(f"103 1.0 Step {step}", f"103 0.0 NextClusterNum {10 + step}"))
        offsets.append(document("backup", clean, repo)["position"]["offset"])
    (segment,) = repo.glob(f"timelines/*/*/log-{offsets[0]:014}-*")
    segment.write_bytes(segment.read_bytes()[:-1]) if harm == "cut" else segment.unlink()
    message = refusal("restore", repo, tmp_path / "back")["message"]
    assert (segment.name if harm == "cut" else "missing") in message
    assert message.endswith(f"--at 1:{offsets[0]}")
    assert not (tmp_path / "back").exists()
    assert not document("backups", "verify", repo, code=1)["ok"]
    report = document("restore", repo, tmp_path / "back", "--at", message.split()[-1], "--id-gap", 0, "--keep-source")
    assert report["next_cluster"] == 12
    assert step_of(tmp_path / "back") == 0


def test_a_bad_file_is_named_and_the_queue_can_be_had_without_files(busy, repo, tmp_path):
    run("backup", busy, repo)
    assert document("backups", "verify", repo)["jobs"] == 30
    (piece := min(repo.glob("timelines/*/packs/*"))).write_bytes(b"junk")
    assert piece.name in document("backups", "verify", repo, code=1)["faults"][0]
    assert piece.name in refusal("restore", repo, tmp_path / "back")["message"]
    assert document("restore", repo, tmp_path / "back", "--no-files", code=1)["paused_factories"] == [10]


def test_prune_by_count_and_age(rotated, repo):
    (rotated / "history").write_bytes(os.urandom(8 << 20))
    run("backup", rotated, repo)
    (rotated / "history").write_text("rotated")
    run("compact", rotated)
    run("backup", rotated, repo)
    assert document("backups", "prune", repo, "--older-than", "1h")["dropped"] == []
    assert document("backups", "prune", repo, "--keep", "2", "--dry-run")["dropped"] == [1, 2, 3, 4]
    pruned = document("backups", "prune", repo, "--keep", "0")
    assert (pruned["kept"], pruned["objects"]) == ([6], 2)
    assert document("backup", rotated, repo)["log_bytes"] == 0
    run("backups", "verify", repo)


def test_prune_does_not_take_a_chain_of_unknown_age_for_old(rotated, repo):
    run("backup", rotated, repo)
    next(repo.glob("timelines/*/0000000003.end")).write_bytes(b"junk")
    assert document("backups", "prune", repo, "--older-than", "30d")["dropped"] == []


def test_a_dry_run_after_a_compaction(rotated, repo):
    run("backup", rotated, repo)
    run("compact", rotated)
    assert document("backup", rotated, repo, "--dry-run")["position"]["generation"] == 6


def test_a_repository_inside_the_spool_is_refused_as_a_url_too(clean):
    assert "inside the spool" in refusal("backup", clean, f"file://{clean}/backup")["message"]


def test_prune_spares_the_last_good_chain(rotated, repo):
    run("backup", rotated, repo)
    next(repo.glob("timelines/*/0000000005/log-00000000000000-*")).write_bytes(b"junk")
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [4, 5]
    assert refusal("status", repo)["message"].endswith("--at 4:19136")


def test_prune_spares_a_chain_whose_jobs_vanished_without_a_record(clean, repo, tmp_path):
    run("backup", clean, repo)
    run("backup", spool_with(clean, b"107 2 CreationTimestamp 1790000000\n101 0.0 Job Machine\n"), repo)
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [1, 2]
    assert "no record says" in run("restore", repo, tmp_path / "back", "--keep-source").stderr
    assert document("backups", "prune", repo, "--keep", "1", "--accept-job-loss")["kept"] == [2]


def test_generations_that_rotate_away_while_the_repository_is_away_are_not_lost(clean, repo, tmp_path):
    with Shipper(Spool.at(clean), str(repo)) as shipper:
        shipper.ship()
        repo.rename(tmp_path / "away")
        for job in ("1.0", "2.0", "3.0"):
            run("hold", clean, job)
            run("compact", clean, "--keep", "0")
            with pytest.raises(RepositoryUnavailableError):
                shipper.ship()
        assert not repo.exists()
        (tmp_path / "away").rename(repo)
        shipper.ship()
    assert [event["event"] for event in cli.events("log", repo)] == ["submitted"] * 6 + ["held"] * 3


@pytest.mark.slow
def test_follow_gives_a_clock_and_goes_on_after_a_kill(clean, repo):
    def advance(step):
        append(clean, transaction(f"103 1.0 Step {step}"))
        eventually(lambda: step_of(repo) == step)

    with cli.running("backup", clean, repo, "--follow", stderr=subprocess.DEVNULL):
        advance(1)
        advance(2)
        between = str(time.time())
        advance(3)
        assert refusal("backup", clean, repo, "--follow")["code"] == "locked"
    assert step_of(repo, at=between) == 2
    assert not document("status", repo, "--at", between)["reached"]["estimated"]
    with cli.running("backup", clean, repo, "--follow", env=os.environ | {"WATCHFILES_FORCE_POLLING": "1"}):
        advance(4)
        run("compact", clean, "--keep", "0")
        advance(5)
        eventually(lambda: document("backups", "verify", repo, code=None)["ok"])  # the files trail the log
    run("backups", "verify", repo)
