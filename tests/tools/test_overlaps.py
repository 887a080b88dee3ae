"""Commands that meet each other, or are cut off. Exit 3 means that nothing was changed, and a rerun finishes."""

import errno
import os
import socket
import sqlite3
import subprocess
import sys

import pytest

from jobqueue import disk
from jobqueue_tools.transfer.ends import stopped_spool
from jobqueue_tools.transfer.ends.moved_spool import MovedSpool
from jobqueue_tools.transfer.ends.new_spool import NewSpool
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import BUSY, spool_with, tree

MOVE = ("--allow-missing-accounts", "--retire-source")
pytestmark = pytest.mark.slow


def meanwhile(monkeypatch, owner, name, action):
    """Run ``action`` just before the next call of a function."""
    real = getattr(owner, name)

    def once(*arguments):
        monkeypatch.setattr(owner, name, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, once)


def test_of_two_snapshots_to_one_name_the_second_is_refused_and_the_first_is_whole(busy, clean, tmp_path, monkeypatch):
    file, answers = tmp_path / "s.tar.zst", []
    meanwhile(monkeypatch, disk, "sync_whole", lambda: answers.append(refusal("snapshot", clean, file)["code"]))
    run("snapshot", busy, file)
    assert answers == ["locked"]
    assert cli.ads(file) == cli.ads(busy)


def test_what_a_killed_snapshot_left_does_not_stop_the_next(clean, tmp_path):
    (tmp_path / "s.tar.zst.tmp").write_text("half")
    run("snapshot", clean, tmp_path / "s.tar.zst")
    assert [path.name for path in tmp_path.glob("s.*")] == ["s.tar.zst"]


@pytest.mark.parametrize(("end", "step"), [(NewSpool, "plan"), (MovedSpool, "let_go")])
def test_of_two_moves_of_one_spool_only_one_arrives(clean, tmp_path, monkeypatch, end, step):
    answers = []
    meanwhile(monkeypatch, end, step, lambda: answers.append(refusal("migrate", clean, tmp_path / "b", *MOVE)))
    run("migrate", clean, tmp_path / "a", *MOVE)
    assert [answer["code"] for answer in answers] == ["locked"]
    assert not (tmp_path / "b").exists()


def test_a_move_that_opened_the_log_before_another_finished_is_refused(clean, tmp_path, monkeypatch):
    meanwhile(monkeypatch, stopped_spool, "locked", lambda: run("migrate", clean, tmp_path / "a", *MOVE))
    refusal("migrate", clean, tmp_path / "b", *MOVE)
    assert not (tmp_path / "b").exists()


def test_a_source_that_cannot_be_retired_is_refused_before_the_move(clean, tmp_path, monkeypatch):
    real = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: real(path, mode) and (path, mode) != (clean, os.W_OK))
    for flags in (["--dry-run"], []):
        assert refusal("migrate", clean, tmp_path / "new", *MOVE, *flags)["code"] == "read-only"
    assert not (tmp_path / "new").exists()


def test_a_source_that_fails_after_the_move_is_no_refusal_and_a_rerun_retires_it(clean, tmp_path, monkeypatch):
    def fail():
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    meanwhile(monkeypatch, MovedSpool, "let_go", lambda: meanwhile(monkeypatch, disk, "rename", fail))
    assert "NOT RETIRED" in run("migrate", clean, tmp_path / "new", *MOVE, code=1).stdout
    assert document("migrate", clean, tmp_path / "new", *MOVE)["retired"]


@pytest.mark.parametrize("is_spool", [False, True])
def test_a_stop_at_any_rename_leaves_the_destination_as_it_was(busy, tmp_path, monkeypatch, is_spool):
    (there := tmp_path / "there").mkdir()
    if is_spool:
        (spool_with(there, b"107 1 CreationTimestamp 5\n101 0.0 Job Machine\n") / "history").write_text("theirs")
    before, real = tree(there) | {"job_queue.log.lock": b""}, disk.rename
    for stop_at in range(100):
        renames = iter(range(1000))

        def rename(old, new, renames=renames, stop_at=stop_at):
            if next(renames) == stop_at:
                sys.exit(143)
            real(old, new)

        monkeypatch.setattr(disk, "rename", rename)
        if run("restore", busy, there, "--retire-source", code=None).exit_code == 0:
            break
        assert tree(there) | {"job_queue.log.lock": b""} == before
        assert "fence" not in document("status", busy)
    assert stop_at > 4
    assert tree(there / "15") == tree(BUSY / "15")


def test_sql_after_an_index_was_killed(tmp_path):
    run("index", BUSY, index := tmp_path / "index.db")
    dying = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('pragma cache_size = 1');"
        "db.execute('update jobs set attributes = zeroblob(99999)'); db.execute('delete from jobs'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", dying, index], check=True)
    with pytest.raises(sqlite3.OperationalError):
        sqlite3.connect(f"file:{index}?mode=ro", uri=True).execute("select * from jobs")
    assert document("sql", index, "select count(*) as n from jobs") == [{"n": 30}]


def test_watch_writes_each_event_in_one_piece(clean):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)  # which keeps writes apart
    with ours, theirs, cli.running("watch", clean, "--json", stdout=theirs, env=os.environ | {"PYTHONUNBUFFERED": "1"}):
        assert [ours.recv(1 << 20)[-2:] for _ in range(6)] == [b"}\n"] * 6
