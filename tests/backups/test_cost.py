"""What a backup costs stays bounded, however long it runs."""

import os
import resource
import subprocess
import time
from collections import Counter

import pytest

import jobqueue
import jobqueue_replay
from jobqueue.spool.layout import Spool
from jobqueue_replay.repository import storage
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.backups import consolidation
from jobqueue_tools.backups.shipping import Shipper
from tests.support import cli
from tests.support.cli import JOBQUEUE, document, run
from tests.support.spools import JOB, append, sandbox, transaction, tree, with_sandboxes

pytestmark = pytest.mark.slow


def stored(repo):
    return [path for path in repo.rglob("*") if path.is_file()]


def test_merged_pieces_are_few_and_keep_their_times(spool, repo, plain_and_encrypted):
    times = []
    with Shipper(Spool.at(spool), str(repo)) as shipper:
        shipper.ship()
        for step in range(100):
            append(spool, transaction(f"103 1.0 Step {step}"))
            shipper.ship()
            times.append(time.time())
    assert len(stored(repo)) < 50
    run("compact", spool)
    run("backup", spool, repo)
    assert len(list(repo.glob("timelines/*/0000000001/*"))) == 4
    assert [jobqueue_replay.read(repo, at=str(at)).job("1.0")["Step"] for at in times[:-1:7]] == [*range(0, 99, 7)]
    run("backups", "verify", repo)


def test_prune_merges_what_no_follower_did(spool, repo, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(Shipper, "consolidate", lambda *_: None)
        for step in range(20):
            append(spool, transaction(f"103 1.0 Step {step}"))
            run("backup", spool, repo)
    assert document("backups", "prune", repo, "--keep", "5")["merged"] > 30
    assert document("backups", "verify", repo)["ok"]


def test_a_reader_is_not_misled_by_a_merge_beside_it(spool, repo):
    for step in range(5):
        append(spool, transaction(f"103 1.0 Step {step}"))
        run("backup", spool, repo)
    (chain,) = Repository.open(str(repo)).chains()
    assert len(chain.stock.log.pieces) == 6
    consolidation.consolidate(chain, is_growing=False)
    opened = chain.open_log()
    assert (opened.fault, opened.log.read(0, 1 << 20)) == (None, (spool / "job_queue.log").read_bytes())


def test_a_growing_file_sends_only_what_it_gained(spool, repo, tmp_path):
    sent = 0
    for _ in range(30):
        with (spool / "history").open("ab") as history:
            history.write(os.urandom(200_000))
        sent += document("backup", spool, repo)["file_bytes"]
    assert sent - 30 * 200_000 < 100
    run("compact", spool)
    run("backup", spool, repo)
    run("backups", "prune", repo, "--keep", "1")
    assert sum(path.stat().st_size for path in stored(repo)) < 6_100_000
    run("restore", repo, tmp_path / "back", "--keep-source")
    assert (tmp_path / "back/history").read_bytes() == (spool / "history").read_bytes()


def test_the_same_input_in_many_sandboxes_is_stored_once(spool, repo):
    content = os.urandom(100_000)
    for job in (1, 2, 3):
        (sandbox(spool, job) / "shared").write_bytes(content)
    assert document("backup", spool, repo)["file_bytes"] < 101_000


def test_a_restore_touches_only_the_last_chains_and_few_files(tmp_path, repo, monkeypatch):
    spool = with_sandboxes(tmp_path / "spool", 200)
    for _ in range(8):
        run("compact", spool)
        run("backup", spool, repo)
    asked = Counter()
    for name in ("get", "names"):
        real = getattr(storage.Directory, name)
        monkeypatch.setattr(storage.Directory, name, lambda self, it, real=real: asked.update([it]) or real(self, it))
    run("restore", repo, tmp_path / "back", "--keep-source")
    assert asked.total() < 20
    assert {name[17:27] for name in asked if name[17:27].isdigit()} == {"0000000008", "0000000009"}
    assert tree(tmp_path / "back/200") == tree(spool / "200")


def test_more_generations_than_files_may_be_open(tmp_path, repo):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    with jobqueue.Store.open(spool := tmp_path / "spool", create=True, keep_generations=200) as store:
        for generation in range(100):
            with store.transaction(durable=False) as tx:
                tx.submit(JOB, 2) if generation == 0 else tx.set("1.0", "Step", generation)
                if generation == 98:
                    tx.remove("1.1")
            store.compact()
    for command, code in (
        (["backup", spool, repo], 0),
        (["undelete", spool, "1.1", "--from", repo, "--dry-run"], 0),
        (["restore", repo, tmp_path / "back", "--at", "2:0"], 1),
        (["index", repo, tmp_path / "index.db"], 0),
        (["log", spool, "1.0"], 0),
        (["backups", "verify", repo], 0),
    ):
        done = subprocess.run([JOBQUEUE, *command], preexec_fn=few_files, capture_output=True)
        assert done.returncode == code, (command, done.stderr)
    assert len(cli.events("log", repo, "1.0")) == 100
