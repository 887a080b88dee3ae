import errno
import os
import random
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

from jobqueue.model.state import State
from jobqueue.spool import fence
from jobqueue.spool.layout import sandbox_of
from jobqueue_tools.mirroring import log_mirror, units
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.processes import eventually
from tests.support.spools import (
    CLEAN,
    JOB,
    append,
    changing,
    finish,
    sandbox,
    spool_with,
    submit_spooled,
    transaction,
    tree,
)

pytestmark = pytest.mark.slow


def files_of(spool):
    return {
        name: data
        for name, data in tree(spool).items()
        if data is not False and not name.startswith(("job_", "spool_"))
    }


@pytest.mark.parametrize("seed", range(4))
def test_it_is_always_what_a_restore_would_give(a, repo, tmp_path, seed, plain_and_encrypted):
    chance, b, repo = random.Random(seed), tmp_path / "b", tmp_path / "own-repo"
    moved = [
        "--new-spool",
        "/new",
        "--map-path",
        "/home=/home/moved",
        "--uid-domain",
        "b.org",
        "--old-uid-domain",
        "a.org",
    ]
    for step in range(25):
        jobs = list(cli.ads(a))
        job = chance.choice(jobs)
        folder = a / sandbox_of(*map(int, job.split(".")))
        with changing(a) as tx:
            match chance.randrange(6) if len(jobs) > 1 else 0:
                case 0:
                    submit_spooled(tx, a)
                case 1:
                    tx.submit(JOB | {"Iwd": f"/home/{step}", "User": "ann@a.org"})
                case 2:
                    finish(tx, job)
                    shutil.rmtree(folder, ignore_errors=True)
                case 3:
                    tx.set(job, "Out", f"/home/out{step}")
                case _ if folder.exists():
                    (folder / f"file{step % 3}").write_bytes(chance.randbytes(chance.choice([0, 9, 200_000])))
        if chance.random() < 0.2:
            run("compact", a)
        run("backup", a, repo)
        if chance.random() < 0.6:
            run("standby", repo, b, "--once", *moved)
            run("restore", repo, back := tmp_path / f"back{step}", "--keep-source", *moved)
            assert (cli.ads(b), files_of(b)) == (cli.ads(back), files_of(back))


def test_a_recorded_queue_with_a_factory_and_a_dag(busy, tmp_path):
    run("backup", busy, repo := tmp_path / "other")
    moved = ["--new-spool", "/new", "--uid-domain", "b.org", "--map-path", "/home=/users"]
    run("standby", repo, tmp_path / "b", "--once", *moved)
    run("restore", repo, tmp_path / "back", "--keep-claims", *moved, code=None)
    assert cli.ads(tmp_path / "b", "--show-secrets").keys() == cli.ads(busy).keys()
    assert {job: ad["Iwd"] for job, ad in cli.ads(tmp_path / "b").items()} == {
        job: ad["Iwd"] for job, ad in cli.ads(tmp_path / "back").items()
    }
    assert tree(tmp_path / "b/10") == tree(tmp_path / "back/10")


def test_it_follows_waits_for_a_repository_that_is_away_and_resumes_after_a_kill(a, b, repo, tmp_path):
    def arrives(step):
        append(a, transaction(f"103 1.0 Step {step}"))
        (sandbox(a, 1) / "input").write_text(f"step {step}")
        run("backup", a, repo)
        eventually(lambda: has_arrived(step))

    def has_arrived(step):
        with suppress(FileNotFoundError):  # the standby is at work among them
            return cli.ads(b)["1.0"].get("Step") == step and files_of(b) == files_of(a)

    with cli.running("standby", repo, b) as process:
        arrives(1)
        repo.rename(tmp_path / "away")
        eventually(lambda: document("status", b)["standby"]["trouble"])
        (tmp_path / "away").rename(repo)
        arrives(2)
        eventually(lambda: not document("status", b)["standby"]["trouble"])
        process.send_signal(signal.SIGKILL)
    append(b, b"105 \n103 1.0 Torn")
    with cli.running("standby", repo, b, stdout=subprocess.PIPE) as process:
        arrives(3)
        assert "jobqueue_standby_lag_seconds" in run("status", b, "--prometheus").stdout
        run("promote", b)
        assert (process.wait(60), b"promoted" in process.stdout.read()) == (0, True)
    run("check", b, code=0)


def test_files_that_are_level_are_not_read_again(a, b, repo, monkeypatch):
    (sandbox(a, 2) / "output").write_text("new")
    run("backup", a, repo)
    read, real = [], units.chunks_here
    monkeypatch.setattr(units, "chunks_here", lambda root, entry: read.append(entry.path) or real(root, entry))
    run("standby", repo, b, "--once")
    assert {path.split("/")[0] for path in read} == {"2"}


def test_a_sandbox_that_vanishes_at_the_primary_stays(a, b, repo):
    shutil.rmtree(sandbox(a, 2))
    run("backup", a, repo, code=1)
    run("standby", repo, b, "--once", code=1)
    assert document("promote", b, code=1)["held"] == ["2.0"]
    assert (sandbox(b, 2) / "input").read_text() == "of 2.0"


def test_a_lost_piece_holds_only_its_job(a, b, repo):
    (sandbox(a, 2) / "output").write_bytes(os.urandom(5 << 20))
    packs = set(repo.glob("timelines/*/packs/*"))
    run("backup", a, repo)
    max(set(repo.glob("timelines/*/packs/*")) - packs, key=os.path.getsize).unlink()
    assert [one["job"] for one in document("standby", repo, b, "--once", code=1)["missing"]] == ["2.0"]
    assert document("promote", b, code=1)["held"] == ["2.0"]


def test_no_link_that_a_user_puts_on_the_standby_is_followed(a, b, repo, tmp_path):
    (sandbox(a, 1) / "folder").mkdir()
    (sandbox(a, 1) / "folder/file").write_text("theirs")
    (tmp_path / "etc").mkdir()
    (sandbox(b, 1) / "folder").symlink_to(tmp_path / "etc")
    run("backup", a, repo)
    run("standby", repo, b, "--once")
    assert (tree(tmp_path / "etc"), files_of(b)) == ({}, files_of(a))


def test_nothing_else_writes_to_a_standby(b, repo):
    for words in (["hold", b, "1.0"], ["compact", b], ["unfence", b], ["backup", b, repo], ["repair", b]):
        assert refusal(*words)["code"] == "fenced"


def test_what_cannot_become_one(a, repo, clean, tmp_path):
    before = tree(tmp_path)
    assert refusal("standby", repo, a, "--once")["code"] == "is-primary"
    assert refusal("standby", repo, clean, "--once")["code"] == "destination-not-empty"
    assert refusal("standby", tmp_path / "typo", tmp_path / "b", "--once")["code"] == "missing-repository"
    run("standby", repo, tmp_path / "b", "--dry-run")
    assert tree(tmp_path) == before


def test_a_former_primary_names_and_keeps_what_diverged(a, b, repo):
    run("promote", b, "--id-gap", 0)
    run("backup", b, repo)
    fence.lift(a / "spool_version")  # as on a host that could not be reached
    with changing(a) as tx:
        finish(tx, "1.0")
        tx.start("2.0")
        tx.hold("3.0")
        submit_spooled(tx, a)
        finish(tx, *tx.submit(JOB))
    log = (a / "job_queue.log").read_bytes()
    diverged = document("standby", repo, a, "--once", code=1)["diverged"]
    assert [diverged[what] for what in ("submitted", "started", "finished", "changed")] == [
        ["4.0", "5.0"],
        ["2.0"],
        ["1.0"],
        ["3.0"],
    ]
    kept = tree(next(a.glob("job_queue.log.diverged-*")))
    assert (kept["job_queue.log"], kept[sandbox_of(4, 0) + "/input"], "history" in kept) == (log, b"of 4.0", True)
    assert (list(cli.ads(a)), files_of(a)) == (["1.0", "2.0", "3.0"], files_of(b))
    report = document("promote", a, "--id-gap", 0)
    assert (report["timeline"], report["next_cluster"]) == (3, 6)
    assert cli.ads(a)["1.0"]["Iwd"] == str(sandbox(a, 1))


def test_a_second_standby_follows_to_the_next_timeline(a, b, repo, tmp_path):
    run("standby", repo, c := tmp_path / "c", "--once")
    run("promote", b, "--id-gap", 0)
    with changing(b) as tx:
        submit_spooled(tx, b)
    run("backup", b, repo)
    assert document("standby", repo, c, "--once")["timeline"] == 2
    assert (cli.ads(c)["4.0"]["Iwd"], files_of(c)) == (str(sandbox(c, 4)), files_of(b))


def test_files_go_outside_the_spool_only_at_the_promotion(tmp_path, repo):
    def knobs(site):
        return ["--knob", f'ALTERNATE_JOB_SPOOL="{site}/big"', "--knob", f"HISTORY={site}/done"]

    (old := tmp_path / "old").mkdir()
    with changing(old / "spool") as tx:
        submit_spooled(tx, old / "big")
    (old / "done").write_text("history")
    run("backup", old / "spool", repo, *knobs(old))
    run("standby", repo, (new := tmp_path / "new") / "spool", "--once", *knobs(new))
    assert os.listdir(new) == ["spool"]
    run("promote", new / "spool", *knobs(new))
    assert cli.ads(new / "spool")["1.0"]["Iwd"] == str(sandbox(new / "big", 1))
    assert [(sandbox(new / "big", 1) / "input").read_text(), (new / "done").read_text()] == ["of 1.0", "history"]
    assert not sandbox(new / "spool", 1).exists()

    run("backup", new / "spool", repo, *knobs(new))
    (sandbox(new / "big", 1) / "output").write_text("made there")
    (new / "done").write_text("longer history")
    run("backup", new / "spool", repo, *knobs(new))
    run("standby", repo, old / "spool", "--once", *knobs(old))
    assert document("promote", old / "spool", *knobs(old))["held"] == []
    assert (tree(sandbox(old / "big", 1)), (old / "done").read_text()) == (
        tree(sandbox(new / "big", 1)),
        "longer history",
    )
    assert [path.read_text() for path in old.glob("job_queue.log.replaced-*/done")] == ["history"]


class Rebuilding:
    """Calls a function whenever a standby has written a piece of its new log."""

    def __init__(self, monkeypatch):
        self.meanwhile, real = lambda: None, State.compacted

        def compacted(state, *arguments):
            for piece in real(state, *arguments):
                self.meanwhile()
                yield piece

        monkeypatch.setattr(log_mirror, "State", type("State", (State,), {"compacted": compacted}))
        monkeypatch.setattr(log_mirror, "PAUSE_SECONDS", 0)

    def break_off(self, repo, b):
        def fail():
            raise OSError(errno.ENOSPC, "full")

        self.meanwhile = fail
        assert refusal("standby", repo, b, "--once")["code"] == "write-failed"
        self.meanwhile = lambda: None


@pytest.fixture
def rebuilding(monkeypatch):
    return Rebuilding(monkeypatch)


def test_commits_arrive_while_a_compaction_is_rebuilt(a, b, repo, rebuilding):
    def commit():
        seen.append(cli.ads(b)["1.0"].get("Out"))
        append(a, transaction(f'103 1.0 Out "{a}/out{len(seen)}"'))
        run("backup", a, repo)

    seen, rebuilding.meanwhile = [], commit
    run("compact", a)
    commit()
    run("standby", repo, b, "--once")
    assert seen == ["/dev/null", f"{b}/out1"]
    assert cli.ads(b)["1.0"]["Out"] == f"{b}/out2"
    commit()
    run("standby", repo, b, "--once", code=0)
    assert cli.ads(b)["1.0"]["Out"] == f"{b}/out3"


@pytest.mark.parametrize("compactions_since", [0, 1])
def test_a_rebuild_that_breaks_off_keeps_those_commits(a, b, repo, rebuilding, tmp_path, compactions_since):
    run("compact", a)
    with changing(a) as tx:
        tx.submit(JOB)
        finish(tx, "2.0")
    run("backup", a, repo)
    rebuilding.break_off(repo, b)
    repo.rename(tmp_path / "away")
    words = ["promote", b, "--assume-source-down", "--allow-unreachable", "--dry-run"]
    assert (document(*words, code=1)["jobs"], list(cli.ads(b))) == (3, ["1.0", "3.0", "4.0"])
    (tmp_path / "away").rename(repo)
    for _ in range(compactions_since):
        run("compact", a)
        run("backup", a, repo)
    assert document("standby", repo, b, "--once")["warnings"] == []
    assert list(cli.ads(b)) == ["1.0", "3.0", "4.0"]


def test_a_compaction_that_differs_is_taken_as_it_comes(a, b, repo, rebuilding):
    run("compact", a)
    log = a / "job_queue.log"
    log.write_bytes(log.read_bytes().replace(b" 3.0 ", b" 3.1 ").replace(b"3.1 ProcId 0", b"3.1 ProcId 1"))
    append(a, transaction("103 3.1 Step 1", "103 1.0 Step 1"))
    run("backup", a, repo, code=None)
    rebuilding.break_off(repo, b)
    assert "Step" not in cli.ads(b)["1.0"]
    (warning,) = document("standby", repo, b, "--once", code=1)["warnings"]
    assert "where they went: 3.0" in warning
    assert {job: ad.get("Step") for job, ad in cli.ads(b).items()} == {"1.0": 1, "2.0": None, "3.1": 1}


def test_an_administrators_own_copy_of_history_is_left_alone(b, repo):
    (b / "history.bak").write_text("mine")
    run("standby", repo, b, "--once")
    assert (b / "history.bak").read_text() == "mine"


def test_a_schedd_that_was_born_in_the_same_second_is_no_former_primary(clean, repo, tmp_path):
    run("backup", clean, repo)
    twin = spool_with(tmp_path / "twin", CLEAN.replace(b"physics1", b"genomics"))
    assert refusal("standby", repo, twin, "--once")["code"] == "destination-not-empty"
