import re
import sqlite3
import subprocess

import pytest

from tests.support import cli
from tests.support.cli import refusal, run
from tests.support.processes import eventually
from tests.support.spools import BUSY, append, case_log, spool_with

pytestmark = pytest.mark.slow


@pytest.fixture
def index(tmp_path):
    return tmp_path / "queue.db"


def test_it_is_private_and_takes_no_other_queue_or_database(clean, index, tmp_path):
    run("index", clean, index)
    assert index.stat().st_mode & 0o777 == 0o600
    assert refusal("status", BUSY, "--index", index)["code"] == "other-queue"
    sqlite3.connect(tmp_path / "theirs.db").executescript("create table mine (a)").connection.close()
    assert refusal("index", clean, tmp_path / "theirs.db")["code"] == "not-an-index"
    run("index", clean, index, "--keep-for", "7d", code=2)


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


def test_a_follower_keeps_the_index_level_through_a_compaction_without_events(clean, index):
    def generations():
        return run("sql", index, "select generation from position", "--csv", code=None).stdout.split()[1:]

    with cli.running("index", clean, index, "--follow", stdout=subprocess.DEVNULL):
        eventually(lambda: generations() == ["1"])
        run("compact", clean)
        eventually(lambda: generations() == ["2"])
