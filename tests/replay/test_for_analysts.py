"""`rows`, `--parquet` and `Schedd`. tests/schedd/test_drawn_views.py holds the last against htcondor2's."""

import time

import pyarrow.parquet
import pytest

import jobqueue_replay
from jobqueue import Expr, ExpressionError
from tests.support.cli import run
from tests.support.spools import BEFORE_ACCIDENT, BUSY, JOB, ROTATED, changing

COLUMNS = ["Owner", "Size * 2", "Share", "Flag", "Tags", "Mixed", "Nope"]
ROWS = [
    dict(zip(COLUMNS, ["physics1", 6, 0.5, True, ["a"], 1, None], strict=True)),
    dict(zip(COLUMNS, ["physics1", None, 2, False, [], "one", None], strict=True)),
]


@pytest.fixture
def spool(tmp_path):
    procs = [
        {"Size": Expr("1 + 2"), "Share": 0.5, "Flag": True, "Tags": ["a"], "Mixed": 1},
        {"Size": "large", "Share": 2, "Flag": False, "Tags": [], "Mixed": "one"},
    ]
    with changing(tmp_path / "spool") as tx:
        tx.submit(JOB, procs=procs)
    return tmp_path / "spool"


def test_rows_are_evaluated_and_plain(spool):
    assert list(jobqueue_replay.rows(spool, COLUMNS)) == ROWS
    assert list(jobqueue_replay.rows(spool, "ProcId", constraint="!Flag")) == [{"ProcId": 1}]
    finished = jobqueue_replay.rows(ROTATED, ["ClusterId"], finished=True, constraint="ClusterId > 3")
    assert list(finished) == [{"ClusterId": 4}, {"ClusterId": 5}]
    with pytest.raises(ExpressionError):
        list(jobqueue_replay.rows(spool, ["1 +"]))


def test_parquet_has_real_types(spool, tmp_path):
    run("q", spool, "-af", *COLUMNS, "--parquet", tmp_path / "out")
    table = pyarrow.parquet.read_table(tmp_path / "out")
    assert [str(field.type).partition("<")[0] for field in table.schema] == (
        "string int64 double bool list string string".split()
    )
    assert table.to_pylist() == [ROWS[0] | {"Mixed": "1"}, ROWS[1]]
    run("history", ROTATED, "-limit", "2", "--parquet", tmp_path / "out")
    assert pyarrow.parquet.read_table(tmp_path / "out")["ID"].to_pylist() == ["4.1", "3.5"]


def test_no_secret_comes_out(tmp_path):
    assert {row["ClaimId"] for row in jobqueue_replay.rows(BUSY, ["ClaimId"])} == {None}
    for projection in ([], ["ClaimId"]):
        assert not any("ClaimId" in ad for ad in jobqueue_replay.Schedd(BUSY).query(projection=projection))


def test_server_time_is_that_of_the_question(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.5)
    assert set(run("q", ROTATED, "-af", "ServerTime").stdout.split()) == {"1800000000"}
    assert {ad["ServerTime"] for ad in jobqueue_replay.Schedd(ROTATED).query()} == {1_800_000_000}
    then = run("q", ROTATED, "-af", "ServerTime", "--at", BEFORE_ACCIDENT, "--log-timezone", "UTC")
    assert set(then.stdout.split()) == {"1798219823"}
