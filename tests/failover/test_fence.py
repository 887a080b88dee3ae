import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import jobqueue
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import Activity, activity_on
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import tree

pytestmark = pytest.mark.slow
ANYONE = "--allow-missing-accounts"
REASON = 'the disk "sdb" is failing\nminimum compatible spool version 1'


def test_unfence_gives_the_spool_back_as_it_was(clean):
    before = tree(clean)
    run("fence", clean, "--dry-run")
    assert tree(clean) == before
    assert document("fence", clean, "--reason", REASON)["changed"]
    lines = (clean / "spool_version").read_text().splitlines()
    assert (len(lines), lines[0]) == (3, "minimum compatible spool version 999")
    assert not document("fence", clean)["changed"]
    assert document("unfence", clean)["fence"]["reason"] == REASON
    assert tree(clean) == before
    assert not document("unfence", clean)["changed"]


@pytest.mark.parametrize(
    "words",
    [
        *("status", "q", "log", "check", "shutdown-check", "stats", "repair", "compact", "fleet", "hold {spool} 1.0"),
        *("diff {spool} {spool}", "index {spool} {out}", "report {spool} {out}", "undelete {spool} 9.0"),
        *(f"{command} {{spool}} {{out}}" for command in ("snapshot", "backup", "restore")),
        f"migrate {{spool}} {{out}} {ANYONE}",
    ],
)
def test_each_command_tells_of_a_fence(clean, tmp_path, words):
    run("fence", clean, "--reason", "for the test")
    done = run(
        *(words if " " in words else words + " {spool}").format(spool=clean, out=tmp_path / "out").split(), code=None
    )
    assert "for the test" in done.stdout + done.stderr


def test_one_made_by_hand_counts_and_none_is_copied(clean, tmp_path):
    (clean / "spool_version").write_text("minimum compatible spool version 999\ncurrent spool version 999\nask Ops\n")
    assert document("status", clean)["fence"]["reason"] == "ask Ops"
    assert "jobqueue_fenced 1.0" in run("status", clean, "--prometheus").stdout
    with pytest.raises(jobqueue.RefusedError, match="ask Ops"):
        jobqueue.Store.open(clean)
    run("restore", clean, tmp_path / "copy")
    assert "fence" not in document("status", tmp_path / "copy")


def test_a_fence_does_not_stop_what_is_running(clean, tmp_path):
    schedd = shutil.copy("/bin/cat", tmp_path / "condor_schedd")
    with (clean / "job_queue.log").open("ab") as log, subprocess.Popen([schedd], stdin=subprocess.PIPE, stdout=log):
        assert document("fence", clean, code=1)["running"]


def test_a_retired_source_says_where_its_queue_went_and_can_be_taken_back(clean, tmp_path):
    before = cli.ads(clean)
    run("migrate", clean, tmp_path / "new", "--retire-source", ANYONE)
    for words in (["status", clean], ["hold", clean, "1.0"], ["migrate", clean, tmp_path / "third"]):
        assert str(tmp_path / "new") in refusal(*words)["message"]
    assert refusal("restore", tmp_path / "new", clean)["code"] == "fenced"
    assert refusal("unfence", clean)["code"] == "lives-elsewhere"
    run("fence", tmp_path / "new")
    assert document("unfence", clean)["takeover"]["shut_out"][0].endswith("new")
    assert cli.ads(clean) == before


def test_only_a_spool_is_fenced(tmp_path):
    (tmp_path / "thesis.tex").touch()
    for place in (tmp_path, tmp_path / "typo"):
        run("fence", place, code=3)
    assert list(tree(tmp_path)) == ["thesis.tex"]


def test_a_fence_that_cannot_be_read_is_not_taken_for_none(clean, monkeypatch):
    run("fence", clean)
    real = Path.read_bytes

    def stale(path):
        if path.name == "spool_version":
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return real(path)

    monkeypatch.setattr(Path, "read_bytes", stale)
    with pytest.raises(jobqueue.UnreadableError, match="spool_version"):
        jobqueue.Store.open(clean)
    assert "spool_version" in refusal("hold", clean, "1.0")["message"]
    assert "spool_version" in run("status", clean).stderr


def test_a_store_on_a_linked_log_is_seen_and_kept_alone(clean, tmp_path):
    (clean / "job_queue.log").symlink_to((clean / "job_queue.log").rename(tmp_path / "real.log"))
    with jobqueue.Store.open(clean):
        assert activity_on(Spool.at(clean)) is Activity.RUNNING
        assert refusal("migrate", clean, tmp_path / "new", "--retire-source", ANYONE)["code"] == "locked"
