import os
import shutil

import pytest

import jobqueue
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import BEFORE_ACCIDENT, BUSY, ROTATED, SAMPLES, append, stopped_copy, tree

pytestmark = pytest.mark.slow

CLUSTER_3 = [f"3.{proc}" for proc in range(6)]


def test_going_back_reuses_no_id_and_holds_what_would_run_again(rotated, tmp_path):
    report = document("restore", rotated, tmp_path / "back", "--at", BEFORE_ACCIDENT, "--retire-source", code=1)
    assert report["held"] == report["rerun"] == [*CLUSTER_3, "4.1"]
    assert cli.ads(tmp_path / "back")["4.1"]["JobStatus"] == 5
    with jobqueue.Store.open(tmp_path / "back") as store, store.transaction() as tx:
        assert tx.submit({"Owner": "a", "Cmd": "/bin/true"}) == [(9, 0)]
        assert store.position.generation == 6
    flags = ("--at", BEFORE_ACCIDENT, "--rerun-finished", "--keep-source")
    report = document("restore", ROTATED, tmp_path / "again", *flags, "--keep-source")
    assert (report["held"], len(report["rerun"]), cli.ads(tmp_path / "again")["4.1"]["JobStatus"]) == ([], 7, 1)


def test_an_old_generation_as_the_source_knows_of_the_later_ones(rotated, crashed, tmp_path):
    assert document("restore", rotated / "job_queue.log.2", tmp_path / "back", code=1)["next_cluster"] == 9
    # The recording itself is a copy of a live spool, whose schedd may have given out more numbers.
    assert document("restore", crashed / "job_queue.log.2", tmp_path / "live", code=1)["next_cluster"] > 1009


def test_a_factory_that_went_on_is_paused(busy, tmp_path):
    assert document("restore", busy, tmp_path / "back", "--at", "2026-12-25T17:27:30Z", code=1)["paused_factories"] == [
        10
    ]


def test_a_fresh_installs_spool_is_taken_and_nothing_of_it_deleted(busy, tmp_path):
    fresh = stopped_copy(SAMPLES / "empty-25/spool", tmp_path / "fresh")
    append(fresh, b"103 0.0 NextClusterNum 50\n")
    before = tree(fresh)
    report = document("restore", busy, fresh, "--keep-source")
    assert (len(cli.ads(fresh)), report["next_cluster"]) == (30, 50)
    assert tree(fresh / report["set_aside"]) == before


def test_a_mount_point(tmp_path):
    (tmp_path / "lost+found").mkdir()
    inode = tmp_path.stat().st_ino
    run("restore", BUSY, tmp_path, "--keep-source")
    assert (len(cli.ads(tmp_path)), tmp_path.stat().st_ino) == (30, inode)


@pytest.mark.parametrize("occupant", ["drained-25/spool", "factory-only-25/spool", "busy-25/expected"])
def test_an_occupied_destination_is_refused(busy, tmp_path, occupant):
    before = tree(there := stopped_copy(SAMPLES / occupant, tmp_path / "there"))
    assert refusal("restore", busy, there, "--retire-source")["code"] == "destination-not-empty"
    assert refusal("restore", busy, there, "--dry-run")["code"] == "destination-not-empty"
    assert (tree(there), "fence" in document("status", busy)) == (before, False)


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ([], True),
        (["--drop-claims"], False),
        (["--uid-domain", "b.org"], True),
        (["--uid-domain", "b.org", "--keep-claims"], True),
    ],
)
def test_claims_are_kept_unless_they_are_dropped(busy, tmp_path, flags, kept):
    run("restore", busy, tmp_path / "back", "--retire-source", "--new-spool", "/srv/ap1/spool", *flags)
    job = jobqueue.read(tmp_path / "back").job("1.0")
    assert ("ClaimId" in job, job["JobStatus"]) == (kept, 2 if kept else 1)


def test_modes_times_links_and_owners(busy, tmp_path):
    sandbox = busy / "15/0/cluster15.proc0.subproc0"
    (sandbox / "link").symlink_to("/etc/passwd")
    os.utime(sandbox / "sum.sh", (1e9, 1e9))
    if os.geteuid() == 0:
        shutil.chown(sandbox / "sum.sh", "daemon")
    (sandbox / "sum.sh").chmod(0o4750)
    run("restore", busy, tmp_path / "back", "--keep-source")
    copy = tmp_path / "back" / sandbox.relative_to(busy)
    status = (copy / "sum.sh").stat()
    assert (status.st_mode & 0o7777, status.st_mtime, status.st_uid) == (0o750, 1e9, (sandbox / "sum.sh").stat().st_uid)
    assert os.readlink(copy / "link") == "/etc/passwd"
    assert (tmp_path / "back/job_queue.log").stat().st_mode & 0o777 == 0o600


def test_undelete_keeps_everything_since(rotated):
    before = cli.ads(rotated)
    assert document("undelete", rotated, "3")["jobs"] == CLUSTER_3
    after = cli.ads(rotated)
    assert {job: ad for job, ad in after.items() if job not in CLUSTER_3} == before
    assert (after["3.2"]["JobStatus"], after["3.2"]["LastJobStatus"], after["3.2"]["RequestMemory"]) == (5, 1, 4096)
    assert not {"RemoveReason", "JobFinishedHookDone", "JobAbortEventLogged"} & after["3.2"].keys()
    assert document("undelete", rotated, "4.1")["jobs"] == ["4.1"]


@pytest.mark.parametrize("job", ["5", "1.0", "99"], ids=["completed", "present", "unknown"])
def test_only_removed_jobs_come_back(rotated, job):
    log = tree(rotated)["job_queue.log"]
    run("undelete", rotated, "3", job, code=1)
    assert tree(rotated)["job_queue.log"] == log


def test_beside_a_live_schedd_it_says_to_save_the_generations_first():
    assert "jobqueue backup" in refusal("undelete", ROTATED, "3")["message"]
    assert "jobqueue backup" not in refusal("undelete", ROTATED, "3", "--from", ROTATED)["message"]
    assert document("undelete", ROTATED, "3", "--dry-run")["jobs"] == CLUSTER_3


@pytest.mark.parametrize("command", ["backup", "snapshot"])
def test_from_a_backup_with_sandboxes_claims_and_a_factory(busy, tmp_path, command):
    run(command, busy, backup := tmp_path / "backup")
    run("rm", busy, "1", "10", "15")
    for folder in ("10", "15"):
        shutil.rmtree(busy / folder)
    assert "no backup has" in run("undelete", busy, "15", "--dry-run", code=1).stderr
    run("compact", busy, "--keep", "0")
    run("undelete", busy, "15", code=1)
    report = document("undelete", busy, "1", "10", "15", "--from", backup)
    assert (report["files_missing"], report["factories"]) == ([], [10])
    assert [tree(busy / folder) for folder in ("10", "15")] == [tree(BUSY / folder) for folder in ("10", "15")]
    assert "ClaimId" not in jobqueue.read(busy).job("1.0")
    assert document("status", busy)["unmaterialized"] == 16


def test_a_backup_of_another_queue_is_refused(rotated):
    assert refusal("undelete", rotated, "3", "--from", BUSY)["code"] == "other-queue"
