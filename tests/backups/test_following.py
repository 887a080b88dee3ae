"""A follower is never held up, and shows that it is alive."""

import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobqueue.spool.layout import Spool
from jobqueue.threads import started
from jobqueue_replay.archive import reading
from jobqueue_replay.repository import lock
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import RepositoryUnavailableError
from jobqueue_tools.backups import file_shipping, following, log_shipping
from jobqueue_tools.follow import log
from tests.support import cli
from tests.support.cli import document, run
from tests.support.processes import eventually
from tests.support.spools import append, changing, sandbox, spool_with, submit_spooled, transaction

pytestmark = pytest.mark.slow


@contextmanager
def followed(spool, repo):
    stop, said = threading.Event(), []
    log.addFilter(listening := lambda record: said.append(record.getMessage()))
    work = started(lambda: following.follow(Spool.at(spool), str(repo), stop=stop))
    try:
        yield said
    finally:
        stop.set()
        log.removeFilter(listening)
        work.result()


def status(repo, *options):
    return document("backups", "status", repo, *options, code=None)


def arrives(spool, repo, step):
    append(spool, transaction(f"103 1.0 Step {step}"))
    eventually(lambda: run("q", repo, "1.0", "-af", "Step", code=None).stdout == f"{step}\n")


def test_commits_flow_during_a_copy_that_is_stuck_and_across_a_compaction(spool, repo, tmp_path, monkeypatch):
    is_stuck, goes_on, real = threading.Event(), threading.Event(), reading.OpenFile.read
    monkeypatch.setattr(reading.OpenFile, "read", lambda *given: is_stuck.set() or (goes_on.wait() and real(*given)))
    with followed(spool, repo):
        is_stuck.wait()
        for step in range(4):
            arrives(spool, repo, step)
            run("compact", spool, "--keep", "0")
        goes_on.set()
        eventually(lambda: any(repo.glob("timelines/*/0000000005/listings-*")))
    run("backups", "verify", repo)


def test_sigterm_ends_a_copy_that_would_take_an_hour(spool, repo):
    with (sandbox(spool, 1) / "huge").open("wb") as huge:
        huge.truncate(4 << 40)
    with cli.running("backup", spool, repo, "--follow") as follower:
        eventually(lambda: any(repo.glob("timelines/*/packs/*")))
        append(spool, transaction("103 1.0 Step 1"))
        follower.terminate()
        assert follower.wait(120) == 143
    assert cli.ads(repo)["1.0"]["Step"] == 1
    assert not list(repo.glob("lock*"))


def test_a_new_sandbox_follows_its_job(spool, repo, tmp_path):
    with followed(spool, repo):
        eventually(lambda: any(repo.glob("timelines/*/*/listings-*")))
        with changing(spool) as tx:
            submit_spooled(tx, spool)
        eventually(lambda: len(list(repo.glob("timelines/*/*/listings-*"))) > 1)
        run("backups", "verify", repo)
        run("restore", repo, tmp_path / "back", "--keep-source")
    assert (sandbox(tmp_path / "back", 4) / "input").read_text() == "of 4.0"


def test_a_quiet_queue_stays_fresh_and_a_damaged_one_does_not(spool, repo, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.1)
    with followed(spool, repo) as said:
        eventually(lambda: status(repo).get("ok"))
        quiet_since = time.time()
        eventually(lambda: status(repo)["age_s"] < time.time() - quiet_since - 1)
        assert status(repo)["running"]
        append(spool, b"junk\n" + transaction("102 1.0"))
        eventually(lambda: any("damaged" in problem for problem in status(repo)["problems"]))
        assert "damaged" in said[0]


def test_status_of_a_follower_that_was_killed(spool, repo):
    with cli.running("backup", spool, repo, "--follow") as follower:
        eventually(lambda: status(repo).get("ok"))
        follower.send_signal(signal.SIGKILL)
    assert document("backups", "status", repo, code=1)["problems"] == ["the follower has died"]
    run("backup", spool, repo)
    run("backups", "status", repo)


def test_status_by_age_and_as_metrics(spool, repo, monkeypatch):
    position = document("backup", spool, repo)["position"]
    found = document("backups", "status", repo, "--max-age", "1h")
    assert (found["ok"], found["position"], found["missing"], found["running"]) == (True, position, [], False)
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    assert "NOT OK" in run("backups", "status", repo, "--max-age", "1h", code=1).stdout
    text = run("backups", "status", repo, "--max-age", "1h", "--prometheus", code=1).stdout
    metrics = {family.name: family.samples[0].value for family in text_string_to_metric_families(text)}
    assert (metrics["jobqueue_backup_ok"], metrics["jobqueue_backup_age_seconds"] >= 7200) == (0, True)
    assert cli.refusal("backups", "status", repo / "none")["code"] == "missing-repository"


COMPACTED = b"107 2 CreationTimestamp 1790000000\n101 0.0 Job Machine\n101 1.0 Job Machine\n"


def test_records_outside_a_transaction_are_not_a_copy_cut_short(tmp_path, repo, monkeypatch):
    spool, real = spool_with(tmp_path / "live", COMPACTED), log_shipping.base_end
    monkeypatch.setattr(log_shipping, "base_end", lambda log: append(spool, b"103 1.0 StageInStart 1\n") or real(log))
    run("backup", spool, repo)


def test_half_of_such_a_record_is_a_copy_cut_short_only_if_nobody_is_writing(tmp_path, repo):
    spool = spool_with(tmp_path / "live", COMPACTED + b"103 1.0 Stage")
    for way in ("backup", "snapshot"):
        assert cli.refusal(way, spool, tmp_path / way)["code"] == "needs-repair"
        with (spool / "job_queue.log").open("ab") as log, subprocess.Popen(["cat"], stdin=-1, stdout=log):
            run(way, spool, tmp_path / way)


def test_a_follower_ends_when_its_spool_is_retired_so_that_the_new_one_can_be_saved(spool, repo, tmp_path):
    with cli.running("backup", spool, repo, "--follow", stderr=subprocess.PIPE, text=True) as follower:
        eventually(lambda: status(repo).get("ok"))
        run("migrate", spool, new := tmp_path / "new", "--retire-source", "--allow-missing-accounts")
        assert follower.wait(120) == 3
        assert "the queue was moved to" in " ".join(follower.stderr.read().split())
    assert not status(repo)["ok"]
    run("backup", new, repo)
    assert status(repo)["ok"]


def test_status_counts_all_missing_files_and_names_the_first(spool, repo, monkeypatch):
    monkeypatch.setattr(file_shipping, "_MOST_MISSING_IN_HEAD", 1)
    for cluster in (1, 2):
        shutil.rmtree(sandbox(spool, cluster))
    run("backup", spool, repo, code=1)
    found = status(repo)
    assert (len(found["missing"]), found["missing_count"], found["problems"]) == (1, 2, ["2 files could not be saved"])


def test_a_follower_outlasts_a_repository_that_is_away_when_it_starts_over(spool, repo, tmp_path, monkeypatch):
    real = log_shipping.LogShipper.ship

    def once(_):
        monkeypatch.setattr(log_shipping.LogShipper, "ship", real)
        monkeypatch.setattr(Repository, "open", away)
        raise log_shipping.NewCopyError("it was restored over")

    def away(*_, **__):
        monkeypatch.undo()
        raise RepositoryUnavailableError("it is away")

    monkeypatch.setattr(log_shipping.LogShipper, "ship", once)
    with followed(spool, repo) as said:
        eventually(lambda: any("it is away" in line for line in said))
        arrives(spool, repo, 1)


def test_a_backup_beside_the_follower_waits_until_that_has_everything(spool, repo, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "RESCAN_SECONDS", 0.5)
    follower = threading.Thread(
        target=following.follow, args=(Spool.at(spool), str(repo)), kwargs={"stop": (stop := threading.Event())}
    )
    follower.start()
    try:
        eventually(lambda: run("backups", "status", repo, code=None).exit_code == 0)
        append(spool, transaction("103 1.0 Step 1"))
        (spool / "history").write_text("later")
        assert document("backup", spool, repo)["by_follower"]
        run("restore", repo, tmp_path / "back", "--keep-source")
        assert (cli.ads(tmp_path / "back")["1.0"]["Step"], (tmp_path / "back/history").read_text()) == (1, "later")
        assert cli.refusal("backup", spool, repo, "--include", tmp_path / "back")["code"] == "locked"
    finally:
        stop.set()
        follower.join()
