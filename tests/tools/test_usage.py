import os

import pytest

from tests.support.cli import document, run
from tests.support.spools import append, changing, finish, sandbox, transaction, with_sandboxes


@pytest.fixture
def spool(tmp_path):
    """Of four jobs with sandboxes one has completed, one was removed, one has left no record, and one is queued."""
    with changing(spool := with_sandboxes(tmp_path / "spool", 4)) as tx:
        finish(tx, "1.0")
        tx.remove("2.0")
    append(spool, transaction("102 3.0", "102 03.-1"))
    run("compact", spool)
    (spool / "core.1234").write_bytes(bytes(5000))
    (spool / "4/stray").write_bytes(bytes(7))
    (sandbox(spool, 4) / "big").write_bytes(bytes(9000))
    os.link(sandbox(spool, 4) / "big", sandbox(spool, 4) / "same")
    (sandbox(spool, 4) / "out").symlink_to("/usr")
    return spool


def rows(spool, by):
    return {row["name"]: row["bytes"] for row in document("usage", spool, "--by", by)["rows"]}


def safe(spool):
    return [os.path.relpath(one["path"], spool) for one in document("usage", spool)["deletable"] if one["safe"]]


def test_every_byte_is_in_one_row(spool):
    logs, history = (sum(path.stat().st_size for path in spool.glob(name)) for name in ("job_queue.log*", "history"))
    other, own = 5007 + (spool / "spool_version").stat().st_size, len("of 4.0") + 9000 + len("/usr")
    assert rows(spool, "kind") == {"logs": logs, "history": history, "sandboxes": own, "orphans": 18, "other": other}
    shared = {"(logs)": logs, "(history)": history, "(other)": other}
    assert rows(spool, "owner") == shared | {"physics1": own, "physics1 (orphans)": 12, "(orphans)": 6}
    assert rows(spool, "job") == shared | {"4.0": own} | {f"{number}.0 (orphan)": 6 for number in (1, 2, 3)}
    assert document("usage", spool)["total_bytes"] == logs + history + other + own + 18


def test_only_what_a_completed_job_has_left_is_safe_to_delete(spool):
    assert safe(spool) == ["1/0/cluster1.proc0.subproc0"]
    assert len(document("usage", spool)["deletable"]) == 4  # with the old generation


@pytest.mark.parametrize("doubt", ["damage", "no log", "an older log", "a live schedd", "another job's input"])
def test_nothing_is_safe_in_doubt(spool, doubt):
    if doubt == "damage":
        append(spool, b'105 \n103 4.0 A "torn' + transaction("103 4.0 B 1"))
    elif doubt == "no log":
        (spool / "job_queue.log").unlink()
    elif doubt == "an older log":
        (spool / "job_queue.log.9").write_bytes((spool / "job_queue.log").read_bytes().replace(b"107 2", b"107 9"))
    elif doubt == "another job's input":
        run("edit", spool, "4", "--set", f'TransferInput="a,{sandbox(spool, 1)}/input"')
    else:
        (spool / ".schedd_address").touch()
    assert safe(spool) == []


def test_files_elsewhere_are_told_apart(spool, tmp_path):
    (spool / "history").rename(done := tmp_path / "done")
    report = document("usage", spool, "--knob", f"HISTORY={done}")
    assert [(row["name"], row["bytes"]) for row in report["outside"]] == [(str(done), done.stat().st_size)]
    assert {row["name"]: row["bytes"] for row in report["rows"]}["history"] == 0


def test_a_dangling_link_beside_a_log_outside_the_spool(spool, tmp_path):
    log = (spool / "job_queue.log").rename(tmp_path / "job_queue.log")
    (tmp_path / "job_queue.log.9").symlink_to("nowhere")
    assert [row["bytes"] for row in document("usage", spool, "--log", log)["outside"]] == [log.stat().st_size]
