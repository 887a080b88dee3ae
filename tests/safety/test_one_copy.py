"""Each way to make a second copy leaves one that can start a job. ``test_any_sequence`` mixes these ways at random."""

import shutil
import subprocess
import sys
import time

import pytest

import jobqueue
from jobqueue.model import codes
from jobqueue_replay.repository.repository import Repository
from tests.support import cli
from tests.support.access_point import able_to_start, jobs_by_name, lets_a_schedd_start, schedd_on
from tests.support.cli import document, refusal, run
from tests.support.processes import eventually
from tests.support.spools import append, transaction

pytestmark = pytest.mark.slow
BOTH, ASSUMED = {"one", "two"}, "--assume-source-down"


@pytest.fixture(autouse=True)
def primary_and_standby(tmp_path, monkeypatch):
    """The spool ``a`` has two jobs, ``repo`` and ``copy`` have their backups, and ``b`` stands by."""
    monkeypatch.chdir(tmp_path)
    with schedd_on(tmp_path / "a") as schedd:
        schedd.submit("one")
        schedd.submit("two")
    for words in ("backup a repo", "snapshot a copy", "standby repo b --once"):
        run(*words.split())


@pytest.fixture
def starts(tmp_path):
    """What can start in each spool. Only the primary and its standby are behind a guard."""

    def able(*names):
        return [able_to_start(tmp_path / name, tmp_path / "repo" if name in "ab" else None) for name in names]

    return able


def crash(tmp_path, finishing=None):
    with schedd_on(tmp_path / "a", crashes=True) as schedd:
        if finishing:
            schedd.finish(finishing)


@pytest.mark.parametrize("source", ["a", "b", "repo", "copy"])
def test_a_copy_of_a_queue_that_lives_elsewhere_is_fenced_until_it_takes_over(starts, source):
    assert "jobqueue unfence" in run("restore", source, "new", code=1).stdout
    assert starts("a", "new") == [BOTH, set()]
    assert refusal("merge", "new", "other")["code"] == refusal("unfence", "new")["code"] == "lives-elsewhere"
    run("fence", "a")
    run("unfence", "new", code=None)
    assert (starts("a"), document("status", "a")["fence"]["kind"]) == ([set()], "superseded")
    run("review", "new", "--all", "--rerun")
    assert starts("new") == [BOTH]


@pytest.mark.parametrize("words", ["merge b other", "merge repo other", "merge copy other", "restore repo other"])
def test_nothing_takes_the_jobs_of_a_primary_that_is_heard_running(apart, starts, words):
    with jobqueue.Store.open("a"), cli.running("backup", "a", "repo", "--follow"):
        eventually(lambda: "a schedd is running" in run("promote", "b", "--dry-run", code=None).stderr)
        run(*words.split(), *[ASSUMED] * words.startswith("merge"), code=3 if words.startswith("merge") else 1)
    assert starts("a", "other") == [BOTH, set()]


@pytest.mark.parametrize("words", ["merge a other", "split a other 2", "migrate a other", "repair a --output other"])
def test_a_superseded_spool_gives_nothing_that_the_new_primary_has(starts, tmp_path, words):
    run("promote", "b")
    run(*words.split(), code=None)
    assert starts("a", "b", "other") == [set(), BOTH, set()]


@pytest.mark.parametrize("words", ["migrate a other", "merge a other", "split a other 2"])
@pytest.mark.parametrize("later", ["promote b --assume-source-down", "restore repo new", "restore copy new"])
def test_jobs_that_were_moved_come_back_from_no_older_copy(apart, starts, words, later):
    run(*words.split())
    run(*later.split(), code=None)
    moved, *others = starts("other", "a", "b", "new")
    assert ("two" in moved, moved & set().union(*others)) == (True, set())


def test_a_restore_in_place_from_before_a_split(starts, tmp_path):
    run("split", "a", "other", "2")
    shutil.rmtree("repo")
    (tmp_path / "a/job_queue.log").unlink()
    assert refusal("restore", "copy", "a")["code"] == "repository-unavailable"
    run("restore", "copy", "a", "--allow-unreachable", code=1)
    assert [able_to_start(tmp_path / name) for name in ("a", "other")] == [{"one"}, {"two"}]


def test_a_spool_that_is_restored_in_place_passes_its_guard(starts, tmp_path):
    (tmp_path / "a/job_queue.log").unlink()
    run("restore", "repo", "a")
    assert starts("a") == [BOTH]


def test_the_old_host_starts_nothing_that_was_merged_from_its_repository(apart, starts, tmp_path):
    crash(tmp_path)
    run("merge", "repo", "other")
    assert starts("a", "other") == [set(), BOTH]


def test_a_snapshot_of_a_standby_knows_the_repository(apart, starts):
    run("snapshot", "b", "of-standby")
    run("restore", "repo", "new")
    assert document("restore", "of-standby", "other", code=1)["lives_at"].endswith("/new")
    assert starts("new", "other") == [BOTH, set()]


def test_one_snapshot_does_not_give_two_queues(apart, tmp_path):
    with schedd_on(spool := tmp_path / "without-a-backup") as schedd:
        schedd.submit("three")
    run("snapshot", spool, "its-copy")
    run("restore", "its-copy", "new")
    run("restore", "its-copy", "other", code=1)
    assert [able_to_start(tmp_path / name) for name in ("new", "other")] == [{"three"}, set()]


@pytest.mark.parametrize("words", ["migrate a other", "split a other 2"])
def test_no_move_is_made_that_the_repository_cannot_be_told_of(starts, tmp_path, words):
    (tmp_path / "repo").rename(tmp_path / "away")
    assert refusal(*words.split())["code"] == "repository-unavailable"
    (tmp_path / "away").rename(tmp_path / "repo")
    assert starts("a", "other") == [BOTH, set()]


def test_no_fence_vouches_for_a_spool_that_has_run_since(apart, starts, tmp_path):
    for words in ("fence a", "backup a repo", "unfence a"):
        run(*words.split())
    crash(tmp_path, finishing="one")
    assert refusal("promote", "b")["code"] == "source-unknown"
    run("promote", "b", ASSUMED, code=1)
    assert starts("a", "b") == [set(), {"two"}]


def test_a_spool_that_takes_its_queue_back_holds_what_ran_elsewhere(starts, tmp_path):
    run("migrate", "a", "other")
    with schedd_on(tmp_path / "other") as schedd:
        schedd.finish("one")
    run("fence", "other")
    assert document("unfence", "a", code=1)["takeover"]["held"] == ["1.0"]
    assert starts("a", "other") == [{"two"}, set()]


@pytest.mark.parametrize("command", ["restore", "migrate", "merge"])
def test_a_plain_copy_without_an_address_is_no_proof_of_a_clean_stop(tmp_path, command):
    with schedd_on(live := tmp_path / "live") as schedd:
        schedd.submit("three")
        schedd.submit("four", has_log=False)
    shutil.copytree(live, "plain")
    with schedd_on(live) as schedd:
        schedd.finish("three")
    assert document(command, "plain", "new", "--retire-source", code=1)["held"] == ["1.0", "2.0"]


@pytest.mark.parametrize("way", ["snapshot", "backup"])
def test_a_copys_own_history_counts(apart, tmp_path, way):
    with schedd_on(live := tmp_path / "live") as schedd:
        schedd.submit("three", has_log=False)
    log = (live / "job_queue.log").read_bytes()
    with schedd_on(live) as schedd:
        schedd.finish("three")
    (live / "job_queue.log").write_bytes(log)
    run(way, live, "its-copy")
    assert document("restore", "its-copy", "new", "--start-unverified", code=1)["held"] == ["1.0"]


def test_a_job_that_lost_its_claim_outwaits_its_process_through_a_removal(tmp_path):
    with schedd_on(tmp_path / "a") as schedd:
        schedd.start("one")
    for words in ("migrate a new --drop-claims", "rm new 1.0", "undelete new 1.0 --release"):
        run(*words.split())
    assert run("q", "new", "1.0", "-af", "JobStatus", "JobCoolDownExpiration > time() + 2000").stdout == "1 true\n"


def test_a_heartbeat_counts_whatever_time_it_shows(apart, starts, tmp_path):
    """The follower's clock is a day behind."""
    slow = "import time; time.time = lambda now=time.time: now() - 86400; import jobqueue_tools.__main__"
    with jobqueue.Store.open("a"):
        follower = subprocess.Popen([sys.executable, "-c", slow, "backup", "a", "repo", "--follow"])
        try:
            eventually(lambda: Repository.open("repo").current.head.beat < time.time() - 80000)
            assert refusal("promote", "b", ASSUMED)["code"] == "source-running"
        finally:
            follower.kill()
            follower.wait()


def test_paths_are_mapped_in_every_attribute_that_submit_fills_with_one(tmp_path):
    names = ("CommonInputFiles", "ContainerImageFullPath", "OutputDirectory", "x509userproxy", "ScitokensFile")
    append(tmp_path / "a", transaction(*(f'103 1.0 {name} "/home/ann/x"' for name in names)))
    run("migrate", "a", "new", "--map-path", "/home=/users")
    assert [cli.ads("new")["1.0"][name] for name in names] == ["/users/ann/x"] * len(names)


@pytest.mark.parametrize("first", ["restore monday", "restore tuesday", "merge tuesday"])
def test_two_snapshots_in_one_folder_do_not_give_two_queues(tmp_path, first):
    for name in ("monday", "tuesday"):
        with schedd_on(spool := tmp_path / "without-a-backup") as schedd:
            schedd.submit(name)
        run("snapshot", spool, name)
    shutil.rmtree(spool)
    run(*first.split(), "new", code=None)
    run("restore", "tuesday" if "monday" in first else "monday", "other", code=1)
    assert ["monday" in able_to_start(tmp_path / name) for name in ("new", "other")] == [True, False]


def test_a_snapshot_of_a_restored_queue_is_not_behind_that_restore(apart, tmp_path):
    with schedd_on(spool := tmp_path / "without-a-backup") as schedd:
        schedd.submit("three")
    for source, name in ((spool, "new"), ("new", "other")):
        run("snapshot", source, f"before-{name}")
        run("restore", f"before-{name}", name)
    assert able_to_start(tmp_path / "other") == {"three"}


def test_a_move_counts_when_its_destination_has_been_deleted(tmp_path):
    with schedd_on(spool := tmp_path / "without-a-backup") as schedd:
        schedd.submit("three")
    run("snapshot", spool, "its-copy")
    run("migrate", spool, "between")
    run("migrate", "between", "new")
    shutil.rmtree("between")
    run("restore", "its-copy", "other", code=1)
    assert [able_to_start(tmp_path / name) for name in ("new", "other")] == [{"three"}, set()]


@pytest.mark.parametrize(
    ("before", "words", "place", "limit"),
    [
        ("", f"promote b {ASSUMED}", "b", 1),
        ("", "restore repo new --retire-source", "new", 1),
        ("", "migrate a new", "new", 1),
        ("", "merge a other", "other", 2),
        ("restore a new; fence a", "unfence new", "new", 1),
    ],
)
def test_no_transfer_brings_more_running_jobs_than_the_schedd_keeps(tmp_path, monkeypatch, before, words, place, limit):
    def configure(limit):
        knobs = f"SPOOL = {tmp_path / place}\nMAX_JOBS_RUNNING = MIN({{$(DETECTED_MEMORY), {limit}}})\n"
        (tmp_path / "config").write_text(f"LOCAL_DIR = {tmp_path}\nDAEMON_LIST = MASTER SCHEDD\n{knobs}")
        monkeypatch.setenv("JOBQUEUE_CONFIGS", str(tmp_path / "config"))

    with schedd_on(tmp_path / "a") as schedd, schedd_on(tmp_path / "other") as other:
        other.submit("three")
        for one, name in ((schedd, "one"), (schedd, "two"), (other, "three")):
            one.start(name)
    run("backup", "a", "repo")
    configure(limit)
    for command in filter(None, before.split("; ")):
        assert run(*command.split(), code=None).exit_code < 2
    could_start = able_to_start(tmp_path / place)
    error = refusal(*words.split())
    assert (error["code"], f"evict 1 of {limit + 1} running" in error["message"]) == ("jobs-at-risk", True)
    assert able_to_start(tmp_path / place) == could_start
    configure(limit + 1)
    run(*words.split(), code=None)
    assert {name for name, job in jobs_by_name(tmp_path / place).items() if job.status == codes.RUNNING} >= BOTH
    assert lets_a_schedd_start(tmp_path / place)
