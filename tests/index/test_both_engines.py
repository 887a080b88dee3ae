"""What an index does, whichever engine keeps it."""

import json
import os
import tracemalloc
from collections import Counter
from functools import partial

import pytest

from jobqueue import second_core
from jobqueue_replay.index import batches, rows
from tests.support.cli import document, run
from tests.support.processes import eventually
from tests.support.spools import (
    BUSY,
    CLEAN,
    JOB,
    RECORDINGS,
    SAMPLES,
    append,
    changing,
    finish,
    spool_with,
    transaction,
)

pytestmark = pytest.mark.slow


def tables(index):
    """Without what is counted from the moment of writing."""
    found = [
        document("sql", index.where, f"select * from {name} order by 1, 2") for name in ("jobs", "clusters", "users")
    ]
    return [[row | {"back_by": None} for row in table] for table in found]


@pytest.mark.parametrize("name", RECORDINGS)
def test_same_answers_as_without(name, index):
    index.require_answers_of(SAMPLES / name / "spool")


def test_growing_step_by_step_equals_building_at_once(tmp_path, index, new_index):
    log = (BUSY / "job_queue.log").read_bytes()
    for end in [*range(3000, len(log), 4999), len(log)]:
        index.update(spool_with(tmp_path / "spool", log[:end]))
    (fresh := new_index()).update(BUSY)
    assert tables(index) == tables(fresh)
    query = "select job, event, events.offset from events order by id"
    assert index.rows(query) == fresh.rows(query)
    assert index.report(tmp_path / "spool")["new_events"] == 0
    index.require_answers_of(tmp_path / "spool")


def test_every_attribute_is_reachable_and_no_secret_is(busy, index):
    append(busy, transaction('103 1.-2 Token "ffffffffff"', '103 1.0 _condor_privKey "ffffffffff"'))
    history = (busy / "history").read_bytes().replace(b"\nCmd = ", b'\nClaimId = "ffffffffff"\nCmd = ')
    (busy / "history").write_bytes(history)
    index.update(busy)
    append(busy, transaction('103 1.0 Mine "<127.0.0.1:9>#1#2#ffffffffff"', '103 1.0 TransferKey "ffffffffff"'))
    index.update(busy)
    assert index.rows("select job from job_attributes where lower(name) = 'project' order by 1") == [["2.0"], ["2.1"]]
    assert index.rows("select RequestMemory from jobs where id = '5.0'") == [[2048]]
    assert index.rows("select count(*) from finished_jobs") == [[history.count(b"ffffffffff")]]
    assert b"ffffffff" not in (everything := index.everything())
    assert b"\\012JobStatus " in everything or b"\nJobStatus " in everything  # so the stored ads were looked at too


def test_a_change_to_a_cluster_reaches_its_rows(clean, index):
    index.update(clean)
    append(clean, transaction('103 02.-1 Owner "caf\xe9"').replace(b"\xc3\xa9", b"\xe9") + transaction("102 3.0"))
    index.require_answers_of(clean)
    append(clean, transaction('103 01.-1 Owner "other"'))
    run("compact", clean, "--keep", "0")
    index.require_answers_of(clean)
    assert index.rows("select id from jobs where Owner = 'other' order by 1") == [["1.0"], ["1.1"]]


@pytest.mark.parametrize("keep", ["5", "0"])
def test_compaction(clean, index, keep):
    index.update(clean)
    run("hold", clean, "1.0")
    run("compact", clean, "--keep", keep)
    run("rm", clean, "2.0")
    index.require_answers_of(clean)
    assert index.words() == ["submitted"] * 6 + ["gap"] * (keep == "0") + ["held", "removed", "left"]


@pytest.mark.parametrize("changed", [CLEAN.replace(b"1.0 JobStatus 1", b"1.0 JobStatus 5"), CLEAN[:500], b"\n" + CLEAN])
def test_a_log_changed_in_place(clean, index, changed):
    padding = transaction("103 1.1 A 1") * 9000
    index.update(spool_with(clean, CLEAN + padding))
    spool_with(clean, changed + padding + transaction("103 1.1 A 2") if changed.endswith(b"\n") else changed)
    assert "changed in place" in index.update(clean).stderr
    index.require_answers_of(clean)


def test_another_queue_starts_afresh_or_takes_the_past_over(clean, index):
    run("rm", clean, "1.0")
    index.update(clean)
    assert json.loads(index.update(BUSY, code=3).stdout)["error"]["code"] == "other-queue"
    earlier = index.words()
    assert index.report(BUSY, "--supersede")["jobs"] == 30
    assert index.words()[: len(earlier) + 1] == [*earlier, "gap"]
    assert ["1.0"] in index.rows("select id from finished_jobs")
    index.require_answers_of(BUSY)
    assert index.report(clean, "--rebuild")["jobs"] == 5
    assert (index.words(), index.rows("select id from finished_jobs")) == (earlier, [["1.0"]])


def test_rows_and_position_move_together(clean, index, monkeypatch):
    index.update(clean)
    run("hold", clean, "1.0")
    with monkeypatch.context() as patch:
        patch.setattr(rows, "of_clusters", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        index.update(clean, code=130)
    assert index.report(clean, "--dry-run")["new_events"] == 1
    assert index.report(clean)["new_events"] == 1
    index.require_answers_of(clean)


def test_a_first_dry_run_leaves_nothing(index):
    assert index.report(BUSY, "--dry-run")["jobs"] == 30
    assert document("sql", index.where, "select 1", code=3)["error"]["code"] == "missing-index"


def test_odd_values_break_neither_the_writer_nor_a_query(clean, index):
    odd = [
        r'Project "cafX \udce9 \u0000 \\ é 😀 \N"',
        "JobPrio 1e30",
        "EnteredCurrentStatus 9999999999",
        f'Owner "{"".join(chr(0x4E00 + number * 7919 % 20000) for number in range(5000))}"',
        'RemoteHost "slot1@{aX},\\"b"',
        "JobStatus 2",
        "JobLeaseDuration 999999999999999999",
        "LastJobLeaseRenewal 1",
        'RemotePool "X\x01\u2028"',
    ]
    index.update(clean)
    append(clean, transaction(*(f"103 1.0 {line}" for line in odd)).replace(b"X", b"\xe9"))
    index.require_answers_of(clean)
    assert index.rows("select value from job_attributes where name = 'Project'") == [
        [r"caf\xe9 \udce9 \u0000 \\ é 😀 \N"]
    ]
    run("rm", clean, "1.0", code=None)
    index.update(clean)
    assert index.rows("select count(*) from events where job = '1.0' and event = 'started'") == [[1]]


def test_json_from_sql_is_json_and_whole(clean, index):
    index.update(clean)
    infinity = "'inf'::float" if index.is_server else "1e999"
    assert index.rows(f"select {infinity} a, sum(ProcId) b, avg(ProcId) c from jobs") == [["inf", 3, 0.5]]
    run("sql", index.where, "select 1 a, 2 a", "--json", code=2)


def test_a_history_file_that_is_read_again_doubles_nothing(busy, index):
    index.update(busy)
    before = index.rows("select id from finished_jobs order by 1")
    (busy / "history").write_bytes((busy / "history").read_bytes().split(b"\n*** ", 1)[1].partition(b"\n")[2])
    run("rm", busy, "2.0")
    index.update(busy)
    assert index.rows("select id from finished_jobs order by 1") == sorted([*before, ["2.0"]])


@pytest.mark.parametrize("is_from_backup", [False, True], ids=["spool", "repository"])
def test_following_through_compactions_and_a_source_that_is_away(tmp_path, index, is_from_backup):
    def step(change):
        with changing(spool) as tx:
            change(tx)
        if is_from_backup:
            run("backup", spool, source)

    spool = tmp_path / "spool"
    source = tmp_path / "repository" if is_from_backup else spool
    step(lambda tx: tx.submit(JOB, count=3))
    with index.following(source) as follower:
        step(lambda tx: tx.hold("1.0", "wait"))
        eventually(lambda: "held" in index.words())
        source.rename(tmp_path / "away")
        assert "Trying again" in follower.stderr.readline()
        (tmp_path / "away").rename(source)
        run("compact", spool)
        step(lambda tx: finish(tx, "1.1"))
        eventually(lambda: index.rows("select id from finished_jobs") == [["1.1"]] and "left" in index.words())
    assert index.words() == ["submitted"] * 3 + ["held", "completed", "left"]
    index.require_answers_of(source)


def test_a_lost_end_of_the_log_takes_no_event_away(clean, index):
    run("hold", clean, "1.0")
    index.update(clean)
    index.update(spool_with(clean, CLEAN))
    assert index.words() == ["submitted"] * 6 + ["held", "gap", "released"]


def test_one_jobs_attribute_does_not_date_anothers_event_back(clean, index):
    run("hold", clean, "1.0")
    index.update(clean)
    append(clean, transaction("103 2.0 LastMatchTime 1000000000") + transaction("103 3.0 Mine 1"))
    index.update(clean)
    (held,), (edited,) = index.rows("select time from events where event in ('held', 'edited') order by id")
    assert edited == held


@pytest.mark.parametrize("dies_in", [None, "of_events", "of_clusters"])
def test_a_helper_that_makes_a_first_loads_rows_changes_none(index, new_index, monkeypatch, dies_in):
    index.update(BUSY)
    monkeypatch.setattr(second_core, "_may_fork", lambda _: True)
    monkeypatch.setattr(second_core, "_has_answer", lambda *_, **__: True)  # or who makes which rows is by chance
    monkeypatch.setattr(batches, "_MOST_ITEMS", 7)
    parent, calls = os.getpid(), Counter()

    def watched(make, *given):
        calls[make.__name__] += 1
        if os.getpid() != parent and make.__name__ == dies_in and calls[dies_in] == 3:
            os._exit(1)
        return make(*given)

    for make in (rows.of_events, rows.of_clusters):
        monkeypatch.setattr(rows, make.__name__, partial(watched, make))
    assert (helped := new_index()).report(BUSY)["new_events"] == len(index.words())
    made_here = {None: [], "of_events": ["of_events", "of_clusters"], "of_clusters": ["of_clusters"]}
    assert list(calls) == made_here[dies_in]
    assert tables(helped) == tables(index)
    queries = ["select job, event, time, estimated, events.offset, detail, changes from events order by id"]
    if index.is_server:
        queries += ["select id, kind, md5(ad) from _ads order by 1", "select _kind, jobs from job_counts order by 1"]
    else:
        queries += ["select hex(key), hex(ad) from _ads order by 1"]
    for query in queries:
        assert helped.rows(query) == index.rows(query) != []


def test_events_of_a_huge_ad_are_not_all_kept_in_memory(clean, index):
    append(clean, transaction(f'103 1.0 Huge "{"x" * 1_000_000}"'))
    append(clean, b"".join(transaction(f"103 1.0 Mine {number}") for number in range(200)))
    tracemalloc.start()
    try:
        index.update(clean)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert index.words().count("edited") == 201
    assert peak < 100_000_000
