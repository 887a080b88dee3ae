import re
import sqlite3
import subprocess

import pytest

from jobqueue_replay.index import rows
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.processes import eventually
from tests.support.spools import BUSY, CLEAN, RECORDINGS, SAMPLES, append, case_log, spool_with, transaction

pytestmark = pytest.mark.slow


@pytest.fixture
def index(tmp_path):
    return tmp_path / "queue.db"


def require_same_answers(spool, index):
    for command in (["status", "--json"], ["q", "-json"], ["q", "-af:j", "Owner", "RequestDisk", "ClaimId"]):
        assert (
            run(command[0], spool, "--index", index, *command[1:]).stdout == run(command[0], spool, *command[1:]).stdout
        )


def tables(index):
    return [document("sql", index, f"select * from {name} order by 1") for name in ("jobs", "clusters", "users")]


@pytest.mark.parametrize("name", RECORDINGS)
def test_same_answers_as_without(name, index):
    require_same_answers(SAMPLES / name / "spool", index)


def test_growing_step_by_step_equals_building_at_once(tmp_path, index):
    log = (BUSY / "job_queue.log").read_bytes()
    for end in [*range(3000, len(log), 4999), len(log)]:
        run("index", spool_with(tmp_path / "spool", log[:end]), index)
    run("index", BUSY, tmp_path / "fresh.db")
    assert tables(index) == tables(tmp_path / "fresh.db")
    query = "select job, event, offset from events"
    assert document("sql", index, query) == document("sql", tmp_path / "fresh.db", query)
    assert document("index", tmp_path / "spool", index)["new_events"] == 0


def test_every_attribute_is_reachable_and_no_secret_is(busy, index):
    append(busy, transaction('103 1.-2 Token "ffffffffff"', '103 1.0 _condor_privKey "ffffffffff"'))
    run("index", busy, index)
    query = "select job, value from job_attributes where name = 'Project' collate nocase order by 1"
    assert [row["job"] for row in document("sql", index, query)] == ["2.0", "2.1"]
    assert document("sql", index, "select RequestMemory as m from jobs where id = '5.0'") == [{"m": 2048}]
    assert b"ffffffff" not in index.read_bytes()
    assert index.stat().st_mode & 0o777 == 0o600


def test_a_change_to_a_cluster_reaches_its_rows(clean, index):
    run("index", clean, index)
    append(clean, transaction('103 02.-1 Owner "caf\xe9"').replace(b"\xc3\xa9", b"\xe9") + transaction("102 3.0"))
    require_same_answers(clean, index)


@pytest.mark.parametrize("keep", ["5", "0"])
def test_compaction(clean, index, keep):
    run("index", clean, index)
    run("hold", clean, "1.0")
    run("compact", clean, "--keep", keep)
    run("rm", clean, "2.0")
    require_same_answers(clean, index)
    words = [row["event"] for row in document("sql", index, "select event from events order by id")]
    assert words == ["submitted"] * 6 + ["gap"] * (keep == "0") + ["held", "removed", "left"]


@pytest.mark.parametrize("changed", [CLEAN.replace(b"1.0 JobStatus 1", b"1.0 JobStatus 5"), CLEAN[:500], b"\n" + CLEAN])
def test_a_log_changed_in_place(clean, index, changed):
    padding = transaction("103 1.1 A 1") * 9000
    run("index", spool_with(clean, CLEAN + padding), index)
    spool_with(clean, changed + padding + transaction("103 1.1 A 2") if changed.endswith(b"\n") else changed)
    assert "changed in place" in run("index", clean, index, code=None).stderr
    require_same_answers(clean, index)


def test_another_queue_and_another_database_are_refused(clean, index, tmp_path):
    run("index", clean, index)
    assert refusal("status", BUSY, "--index", index)["code"] == "other-queue"
    assert document("index", BUSY, index, "--rebuild")["jobs"] == 30
    sqlite3.connect(tmp_path / "theirs.db").executescript("create table mine (a)").connection.close()
    assert refusal("index", clean, tmp_path / "theirs.db")["code"] == "not-an-index"


def test_rows_and_position_move_together(clean, index, monkeypatch):
    run("index", clean, index)
    run("hold", clean, "1.0")
    with monkeypatch.context() as patch:
        patch.setattr(rows, "_write_jobs", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        run("index", clean, index, code=130)
    assert document("index", clean, index)["new_events"] == 1
    require_same_answers(clean, index)


def test_damage_and_warnings_are_the_same_with_an_index(tmp_path, index):
    spool = spool_with(tmp_path / "spool", case_log("crlf"))
    for _ in range(2):
        assert run("status", spool, "--index", index).stderr == run("status", spool).stderr
    append(spool, b"junk\n")
    assert refusal("status", spool, "--index", index)["code"] == "damaged-log"


@pytest.mark.parametrize(
    "query", ["delete from jobs", "pragma user_version = 9", "attach '{}' as x", "vacuum into '{}'"]
)
def test_sql_only_reads(clean, index, tmp_path, query):
    run("index", clean, index)
    before = index.read_bytes()
    assert refusal("sql", index, query.format(tmp_path / "new.db"))["code"] == "read-only"
    assert (index.read_bytes(), (tmp_path / "new.db").exists()) == (before, False)


def test_sql_errors(clean, index):
    assert refusal("sql", index, "select 1")["code"] == "missing-index"
    assert not index.exists()
    run("index", clean, index)
    assert re.search("no such table.*nope", run("sql", index, "select * from nope", code=2).stderr)
    assert run("sql", index, "select '=1' as a, -1 as b", "--csv").stdout == "a,b\n'=1,-1\n"


def test_bytes_that_are_not_utf8_break_no_query(clean, index):
    append(clean, transaction(r'103 1.0 Project "cafX \udce9"').replace(b"X", b"\xe9"))
    run("index", clean, index)
    query = "select value from job_attributes where name = 'Project'"
    assert document("sql", index, query) == [{"value": r"caf\xe9 \udce9"}]


def test_json_from_sql_is_json_and_whole(clean, index):
    run("index", clean, index)
    assert document("sql", index, "select 1e999 as a") == [{"a": "inf"}]
    run("sql", index, "select 1 a, 2 a", "--json", code=2)


def test_watch_keeps_the_index_level_through_a_compaction_without_events(clean, index):
    def generations():
        return run("sql", index, "select generation from position", "--csv", code=None).stdout.split()[1:]

    with cli.running("watch", clean, "--index", index, stdout=subprocess.DEVNULL):
        eventually(lambda: generations() == ["1"])
        run("compact", clean)
        eventually(lambda: generations() == ["2"])
