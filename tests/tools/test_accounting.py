"""`accounting`. tests/schedd/test_history.py holds it against a sum over condor_history's output."""

import time

import pytest

from tests.support.cli import document, refusal, run
from tests.support.spools import CLEAN, spool_with

pytestmark = pytest.mark.usefixtures("in_utc")
JANUARY, FEBRUARY = 1_769_903_999, 1_769_904_000  # its last second, and its first
JOBS = [
    {"Owner": '"ann"', "RemoteWallClockTime": 3600.0, "RemoteUserCpu": 900.0, "RemoteSysCpu": 900.0, "RequestCpus": 4},
    {"Owner": '"ann"', "RemoteWallClockTime": 7200.0, "RequestGPUs": 2, "ProjectName": '"p"', "AcctGroup": '"g"'},
    {"Owner": '"bo"', "RemoteWallClockTime": 1800.0, "RemoteUserCpu": 1.0, "CumulativeRemoteUserCpu": 1800.0},
    {"Owner": '"bo"', "RemoteWallClockTime": 3600.0, "RequestCpus": "Half * 2", "Half": 4, "JobStatus": 3},
]


@pytest.fixture
def in_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def record(number):
    ad = {"ClusterId": 50, "ProcId": number, "GlobalJobId": f'"ap#50.{number}#9"', "QDate": 9, "JobStatus": 4}
    ad |= {"EnteredCurrentStatus": JANUARY if number < 2 else FEBRUARY} | JOBS[number]
    return "".join(f"{name} = {value}\n" for name, value in ad.items()) + f"*** ClusterId = 50 ProcId = {number}\n"


@pytest.fixture(params=["files", pytest.param("postgres", marks=pytest.mark.slow)])
def source(request, tmp_path):
    """The second job is in both files."""
    spool = spool_with(tmp_path / "spool", CLEAN)
    (spool / "history.20260201T000000").write_text(record(0) + record(1))
    (spool / "history").write_text(record(1) + record(2) + record(3))
    if request.param == "files":
        return spool
    run("index", spool, url := request.getfixturevalue("postgres").new_database(), "--name", "ap")
    return url


def table(source, *words):
    return [[*row.pop("key"), *row.values()] for row in document("accounting", source, *words)["rows"]]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], [["ann", 2, 3, 0.5, 6, 4], ["bo", 2, 1.5, 0.5, 8.5, 0]]),
        (["--by", "month"], [["2026-01", 2, 3, 0.5, 6, 4], ["2026-02", 2, 1.5, 0.5, 8.5, 0]]),
        (["ann", "--by", "project", "group"], [["p", "g", 1, 2, 0, 2, 4], [None, None, 1, 1, 0.5, 4, 0]]),
        (["--by", "day", "--since", "2026-02-01T00:00:00Z"], [["2026-02-01", 2, 1.5, 0.5, 8.5, 0]]),
        (["--by", "RequestCpus", "--constraint", "JobStatus == 3"], [[8, 1, 1, 0, 8, 0]]),
        (["nobody"], []),
    ],
)
def test_each_job_counts_once(source, words, expected):
    assert table(source, *words) == expected


def test_it_says_what_span_it_covers_whatever_is_selected(source):
    found = document("accounting", source, "bo")
    assert (found["first"], found["last"]) == (JANUARY, FEBRUARY)
    assert "The history covers 2026-01-31" in run("accounting", source).stdout
    assert run("accounting", source, "--csv").stdout.splitlines()[1] == "ann,2,3.0,0.5,6.0,4.0"


@pytest.mark.parametrize("sources", [["old", "new"], ["new", "old"]])
def test_a_job_that_has_left_twice_counts_by_its_latest_record(tmp_path, monkeypatch, sources):
    monkeypatch.chdir(tmp_path)
    again = record(0).replace(str(JANUARY), str(FEBRUARY)).replace("3600.0", "7200.0")
    for name, history in (("old", record(0)), ("new", again)):
        (spool_with(tmp_path / name, CLEAN) / "history").write_text(history)
    assert table(*sources, "--by", "month") == [["2026-02", 1, 2, 0.5, 8, 0]]
    assert table(*sources, "--until", JANUARY) == []
    assert "one source" in run("history", *sources, code=2).stderr


def test_records_that_cannot_be_told_apart_are_refused(tmp_path):
    (tmp_path / "whole").write_text(record(0))
    (tmp_path / "part").write_text(record(0).replace("GlobalJobId", "Other"))
    assert "GlobalJobId" in refusal("accounting", tmp_path / "whole", tmp_path / "part")["message"]


def test_the_same_id_on_two_access_points_is_two_jobs(tmp_path):
    (tmp_path / "one").write_text(record(0))
    (tmp_path / "two").write_text(record(0) + record(0).replace('"ap#', '"other#'))
    assert table(tmp_path / "one", tmp_path / "two") == [["ann", 2, 2, 1, 8, 0]]
