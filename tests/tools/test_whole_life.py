"""Finished jobs in `log`, `stats`, the index and the report; and `log`'s selections."""

import re
import shutil

import pytest

from tests.support.cli import document, events, run
from tests.support.spools import BUSY, JOB, append, changing, finish, transaction

pytestmark = pytest.mark.slow


def record(job, host="node1", start=1000, seconds=600, code=0, banner="Offset = 0", **more):
    cluster, proc = job.split(".")
    ad = {"ClusterId": cluster, "ProcId": proc, "Owner": '"ann"', "JobStatus": 4, "QDate": 900, "ExitCode": code}
    ad |= {"LastRemoteHost": f'"slot1@{host}"', "JobCurrentStartDate": start, "RemoteWallClockTime": seconds}
    ad |= dict.fromkeys(("CompletionDate", "EnteredCurrentStatus"), start + seconds) | more
    lines = "".join(f"{name} = {value}\n" for name, value in ad.items())
    return f"{lines}*** {banner} ClusterId = {cluster} ProcId = {proc}\n"


def finished_ids(database):
    return [row["id"] for row in document("sql", database, "select id from finished_jobs order by rowid")]


def test_log_ends_with_the_record_even_if_no_generation_has_the_job(rotated):
    assert [one["event"] for one in events("log", rotated, "3.0")][-2:] == ["left", "recorded"]
    for old in rotated.glob("job_queue.log.*"):
        old.unlink()
    (only,) = events("log", rotated, "5")
    assert re.fullmatch(r"in history: completed, exit code 0, ran \w+, last on \S+, by genomics: \S+", only["detail"])
    run("log", rotated, "99", code=1)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--owner", "CLIMATE", "--event", "held"], [("5.1", "held")]),
        (["--event", "suspended", "--event", "removed", "--host", "localhost"], [("1.1", "suspended")]),
        (["--constraint", "ClusterId == 6", "--event", "completed", "--host", "localhost"], [("6.0", "completed")]),
        (["--host", "elsewhere"], []),
        (["--since", "1m"], []),
        (["--until", "1m", "--event", "suspended"], [("1.1", "suspended")]),
    ],
)
def test_log_selects(words, expected):
    assert [(one["job"], one["event"]) for one in events("log", BUSY, *words)] == expected


def test_log_names_the_events_that_there_are():
    assert "evicted" in run("log", BUSY, "--event", "killed", code=2).stderr


def test_a_job_without_an_owner_is_by_no_one(clean, tmp_path):
    before = shutil.copytree(clean, tmp_path / "before")
    append(clean, transaction("101 9.0 Job Machine", "103 9.0 JobStatus 1"))
    assert "None" not in run("log", clean).stdout + run("diff", before, clean, code=1).stdout


def test_stats_count_finished_jobs(clean):
    (clean / "history").write_text(record("7.0") + record("7.1", code=1) + record("7.2", seconds=0, JobStatus=3))
    ann = next(row for row in document("stats", clean)["rows"] if row["owner"] == "ann")
    assert (ann["jobs"]["total"], ann["finished"]) == (
        0,
        {"succeeded": 1, "failed": 1, "removed": 1, "run_time_s": 1200},
    )


def test_a_black_hole_shows_in_the_history_files_and_no_run_counts_twice(clean):
    good = [record(f"7.{proc}", f"node{proc % 3}") for proc in range(30)]
    (clean / "history").write_text("".join(good + [record(f"8.{proc}", "hole", seconds=1) for proc in range(4)]))
    runs = [record("8.0", "hole", start, 1, banner="EPOCH", EpochWriteDate=start + 1) for start in (500, 700, 1000)]
    assert not any(row["black_hole"] for row in document("stats", clean, "--by", "host")["rows"])
    (clean / "epoch_history").write_text("".join(runs))
    first = document("stats", clean, "--by", "host")["rows"][0]
    assert (first["host"], first["black_hole"], first["overall"]["count"]) == ("hole", True, 6)


def test_a_run_that_the_log_and_history_both_have_counts_once(rotated):
    with_history = document("stats", rotated, "--by", "host")
    (rotated / "history").unlink()
    assert with_history == document("stats", rotated, "--by", "host") != {"by": "host", "rows": []}


def test_the_index_keeps_level_through_rotations(clean, tmp_path):
    history, database, jobs = clean / "history", tmp_path / "queue.db", [f"7.{proc}" for proc in range(6)]
    texts = [record(job, ClaimId='"<1.2.3.4>#1#2#hush"') for job in jobs]

    def write(text):
        with history.open("a") as file:
            file.write(text)

    write(texts[0] + texts[1][:40])
    run("index", clean, database)
    write(texts[1][40:] + texts[2])
    history.rename(older := clean / "history.20261225T000000")
    write(texts[3])
    run("status", clean, "--index", database)
    assert finished_ids(database) == jobs[:4]
    older.unlink()
    history.write_text(texts[3] + texts[5] + texts[4])
    run("index", clean, database)
    history.write_text(texts[3] + texts[4] + texts[5] + record("8.0"))  # as after a restore
    run("index", clean, database)
    assert sorted(finished_ids(database)) == [*jobs, "8.0"]
    assert b"hush" not in database.read_bytes()
    query = "select Owner, status, attributes ->> 'ExitCode' as code from finished_jobs where id = '8.0'"
    assert document("sql", database, query) == [{"Owner": "ann", "status": "completed", "code": 0}]


def test_the_index_of_a_backup_has_them_too(crashed, tmp_path):
    run("backup", crashed, tmp_path / "repository")
    run("index", tmp_path / "repository", tmp_path / "queue.db")
    assert len(finished_ids(tmp_path / "queue.db")) == 8


def test_the_report_has_finished_jobs_dags_and_disk_use(tmp_path):
    dag = {
        "Cmd": "/bin/condor_dagman",
        "JobUniverse": 7,
        "Arguments": "-Dag <b>.dag",
        "DAG_NodesTotal": 8,
        "DAG_NodesDone": 2,
    }
    with changing(spool := tmp_path / "spool") as tx:
        tx.submit(JOB | dag)
        for number in range(40):
            finish(tx, *tx.submit(JOB | {"Owner": f"user{number}"}))
    run("report", spool, page := tmp_path / "report.html")
    for part in ("&lt;b&gt;.dag", "width: 25.0%", "<b>40</b>succeeded", "30 more owners", "The spool holds"):
        assert part in page.read_text()


def test_tables_fit_80_columns(busy, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    long = "x" * 70
    append(busy, transaction(f'103 5.1 HoldReason "{long} {long}"', f'103 05.-1 Owner "{long}"'))
    (busy / "history").write_text("".join(record(f"7.{proc}", long, seconds=9**proc) for proc in range(9)))
    far = shutil.copytree(busy, tmp_path / long / "spool")
    run("backup", busy, tmp_path / "repository")
    views = [["stats", busy, "--by", by] for by in ("owner", "host", "hold-reason")]
    for words in [*views, ["fleet", busy, far], ["status", busy], ["backups", "list", tmp_path / "repository"]]:
        table = [line for line in run(*words).stdout.splitlines() if "  " in line]
        assert 0 < max(map(len, table)) <= 80, words
