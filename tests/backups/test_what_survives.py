"""A spool that is lost in part: what the backup makes of that, and what a restore learns from the rest."""

import os
import shutil
import time

import pytest

from jobqueue.errors import UnreadableError
from jobqueue.spool.layout import Spool
from jobqueue_tools.backups.shipping import Shipper
from tests.support import cli
from tests.support.cli import document, run
from tests.support.spools import JOB, append, changing, finish, sandbox, submit_spooled, transaction

pytestmark = pytest.mark.slow


def lose_log(spool):
    for log in spool.glob("job_queue.log*"):
        log.unlink()


def test_the_files_of_an_unmounted_spool_do_not_count_as_deleted(spool, repo, tmp_path):
    with Shipper(Spool.at(spool), str(repo)) as shipper:
        chain, _ = shipper.log.ship()
        shipper.files.ship(chain, chain.end, None)
        spool.rename(tmp_path / "away")
        spool.mkdir()
        with pytest.raises(UnreadableError):
            shipper.files.ship(chain, chain.end, None)
    run("restore", repo, tmp_path / "back", "--keep-source")
    assert (sandbox(tmp_path / "back", 2) / "input").read_text() == "of 2.0"


def test_a_sandbox_that_vanishes_under_its_job(spool, repo, tmp_path):
    run("backup", spool, repo)
    shutil.rmtree(sandbox(spool, 2))
    for _ in range(3):
        assert [one["job"] for one in document("backup", spool, repo, code=1)["missing"]] == ["2.0"]
        run("compact", spool)
    run("backups", "status", repo, code=1)
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [1, 3]
    assert document("restore", repo, tmp_path / "back", code=1)["held"] == ["2.0"]
    assert (sandbox(tmp_path / "back", 2) / "input").read_text() == "of 2.0"
    run("rm", spool, "2.0")
    run("backup", spool, repo)


def test_a_factorys_items_are_missed(busy, repo):
    next(busy.glob("*/condor_submit.*.digest")).unlink()
    assert "digest" in document("backup", busy, repo, code=1)["missing"][0]["path"]
    assert "digest" in document("backups", "verify", repo, code=1)["faults"][0]


def test_history_tells_that_a_factory_went_on(busy, repo):
    cluster = int(next(busy.glob("*/condor_submit.*.digest")).parent.name)
    append(busy, transaction(f"103 0{cluster}.-1 JobMaterializePaused 0"))
    run("backup", busy, repo)
    lose_log(busy)
    with (busy / "history").open("a") as history:
        history.write(f'JobStatus = 4\n*** Offset = 0 ClusterId = {cluster} ProcId = 900 Owner = "a"\n')
    assert document("restore", repo, busy, code=1)["paused_factories"] == [cluster]


def test_a_history_outside_a_spool_that_has_gone_is_still_read(spool, repo, tmp_path):
    with changing(spool) as tx:
        finish(tx, "3.0")
    (history := tmp_path / "done").write_text("")
    run("backup", spool, repo, "--knob", f"HISTORY={history}")
    with changing(spool) as tx:
        finish(tx, "1.0")
        finish(tx, *tx.submit(JOB))
    shutil.copy(spool / "history", history)
    shutil.rmtree(spool)
    report = document("restore", repo, spool, code=1)
    assert "1.0" in report["held"]
    assert report["next_cluster"] > 4


@pytest.mark.parametrize("name", ["history", "history.20261225T101500"])
def test_a_newer_history_stays(spool, repo, name):
    with changing(spool) as tx:
        finish(tx, "1.0")
    os.utime(spool / "history", (time.time() - 5,) * 2)
    run("backup", spool, repo)
    with changing(spool) as tx:
        finish(tx, "2.0")
    (spool / "history").rename(spool / name)
    lose_log(spool)
    newer = (spool / name).read_bytes()
    run("restore", repo, spool, code=1)
    assert [path.read_bytes() for path in spool.glob("history*")] == [newer]


def test_sandboxes_of_later_jobs_are_named_and_keep_their_ids(spool, repo):
    run("backup", spool, repo)
    append(spool, transaction("103 0.0 NextClusterNum 7000"))
    with changing(spool) as tx:
        submit_spooled(tx, spool)
    lose_log(spool)
    report = document("restore", repo, spool, code=None)
    assert report["next_cluster"] > 7000
    assert any("came after this copy: 7000" in warning for warning in report["warnings"])


def test_an_old_timeline_learns_from_the_later_ones(spool, repo, tmp_path):
    run("backup", spool, repo)
    run("restore", repo, new := tmp_path / "new", "--retire-source")
    append(new, transaction("103 0.0 NextClusterNum 700000"))
    with changing(new) as tx:
        finish(tx, "2.0")
    run("compact", new)
    run("backup", new, repo)
    report = document("restore", f"{repo}@1", tmp_path / "old", code=1)
    assert report["held"] == ["2.0"]
    assert report["next_cluster"] >= 700000
    assert cli.ads(tmp_path / "old").keys() == {"1.0", "2.0", "3.0"}

    run("backup", spool, repo, "--supersede")
    report = document("restore", repo, tmp_path / "third", "--keep-source")
    assert report["next_cluster"] >= 700000


def test_output_that_waits_for_its_owner_is_not_pruned_when_its_job_vanishes(spool, repo):
    with changing(spool) as tx:
        tx.set("2.0", "LeaveJobInQueue", True)
        finish(tx, "2.0")
    run("backup", spool, repo)
    run("compact", spool)
    log = spool / "job_queue.log"
    log.write_bytes(b"".join(line for line in log.read_bytes().splitlines(True) if b" 2.0 " not in line))
    run("backup", spool, repo)
    assert "2.0" in document("backups", "prune", repo, "--keep", "1")["spared"][0]


def test_verify_beside_a_backup_that_is_stuck(spool, repo):
    with Shipper(Spool.at(spool), str(repo)) as shipper:
        shipper.ship()
        assert document("backups", "verify", repo)["warnings"] == []
        shipper.writer.head.trouble = "the disk is full"
        shipper.writer.beat()
        assert "the disk is full" in document("backups", "verify", repo, code=1)["faults"][0]
